"""The applier: every write but status. Children, pruning, the finalizer."""
