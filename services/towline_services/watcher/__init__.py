"""The watcher: the only cache, and the scheduler. It reads the cluster and never writes."""
