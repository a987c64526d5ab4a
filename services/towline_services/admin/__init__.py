"""What the commands do to a cluster, or find out about it."""
