"""Bringing one child to its render. `write`, `create` and `update` act; the rest decide."""
