"""JSON that the API server stores, and that Python's usual limit can't encode or decode."""

import contextlib
import sys

DEPTH = 1500


def deep():
    value = {}
    for _ in range(DEPTH):
        value = {"a": value}
    return value


@contextlib.contextmanager
def deep_recursion():
    """For the tests' own process. The services keep their limit."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(before + 4 * DEPTH)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)
