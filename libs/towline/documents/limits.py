"""How much a file may hold. The API server takes 3 MiB an object, so real files stay far below."""

MAX_BYTES = 16 * 2**20
"""The size of a file, and of its text once aliases are expanded."""

MAX_DEPTH = 100
"""Mappings and lists inside each other."""

MAX_VALUES = 500_000
"""Keys and values in a file, with aliases expanded."""
