"""The status-patcher: it writes the status of parents and of Controllers, and Events."""
