"""What the four services have in common: starting, beating, being probed, and draining."""
