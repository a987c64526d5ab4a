"""What the watcher knows of the cluster, and the watches that keep it current."""
