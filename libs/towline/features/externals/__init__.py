"""Things outside the cluster. Each has a record, which is stored before a provider acts."""
