"""Each feature's types and decisions, with no I/O. The four services only carry them."""
