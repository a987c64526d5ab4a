"""`towline diff`: the real renderer and the real applier, on a client that makes only dry runs."""
