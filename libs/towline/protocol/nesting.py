"""JSON that is nested too deep for Python to decode, though the API server stores it.

Such an object is truncated as it arrives, a little past the limit. So it can be listed, cached and
decoded like any other, and `is_too_deep` still knows it when something is about to rely on it.
"""

import itertools
import re
from collections.abc import Callable
from typing import TypeVar

from towline.protocol.limits import MAX_STORED_DEPTH

T = TypeVar("T")

_KEPT_DEPTH = MAX_STORED_DEPTH + 10
"""The margin covers the levels of a list or a watch event around the object."""
_STRING = rb'"[^"\\]*(?:\\.[^"\\]*)*"'
_STRINGS = re.compile(_STRING)
_TOKENS = re.compile(_STRING + rb"|[\[\]{}]")
_STEPS = {ord("{"): 1, ord("["): 1, ord("}"): -1, ord("]"): -1}
_NOT_BRACKETS = bytes(set(range(256)) - _STEPS.keys())


def is_too_deep(data: bytes, limit: int = MAX_STORED_DEPTH) -> bool:
    opened = data.count(b"{") + data.count(b"[")
    if opened < limit or opened - data.count(b"{}") < limit:
        return False
    brackets = _STRINGS.sub(b"", data).translate(None, _NOT_BRACKETS)
    return max(itertools.accumulate(map(_STEPS.__getitem__, brackets)), default=0) > limit


def why_too_deep(what: object) -> str:
    return f"{what} is nested more than {MAX_STORED_DEPTH} deep; flatten it"


def truncate(data: bytes) -> bytes:
    """The same JSON, with the containers that lie too deep emptied."""
    if not is_too_deep(data, _KEPT_DEPTH):
        return data
    parts, start, depth = [], 0, 0
    for token in _TOKENS.finditer(data):
        step = _STEPS.get(data[token.start()], 0)
        depth += step
        if step > 0 and depth == _KEPT_DEPTH:
            parts.append(data[start : token.end()])
        elif step < 0 and depth == _KEPT_DEPTH - 1:
            start = token.start()
    return b"".join([*parts, data[start:]])


def decode_envelope(decode: Callable[[bytes], T], data: bytes) -> T:
    """For a list or a watch event, which are too large or too many to measure beforehand."""
    try:
        return decode(data)
    except RecursionError:
        return decode(truncate(data))
