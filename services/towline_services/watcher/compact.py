"""Keeping a cached child small, by sharing what it has in common with the others."""

import functools
import sys

from msgspec.structs import replace

from towline.protocol.keys import ObjectKey
from towline.protocol.objects import ObservedChild

_OWNER = b"\0"
"""Stands for the parent's uid, which is all that most field sets of one slot differ by."""
_MAX_SHARED_BYTES = 16384


def compact(child: ObservedChild) -> ObservedChild:
    fields = child.applied.replace(child.owner.encode(), _OWNER)
    return replace(
        child,
        identity=ObjectKey(*map(sys.intern, child.identity)),
        owner=sys.intern(child.owner),
        slot=sys.intern(child.slot),
        written=sys.intern(child.written),
        applied=shared(fields),
    )


def expand(child: ObservedChild) -> ObservedChild:
    return replace(child, applied=child.applied.replace(_OWNER, child.owner.encode()))


def shared(data: bytes) -> bytes:
    return _first_seen(data) if len(data) <= _MAX_SHARED_BYTES else data


@functools.lru_cache(maxsize=1024)
def _first_seen(data: bytes) -> bytes:
    return data
