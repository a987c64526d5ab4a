"""Keeping what is cached small, by sharing what each object has in common with the others."""

import functools
import sys
import zlib
from typing import TypeVar

from msgspec.structs import asdict, replace

from towline.k8s.keys import ObjectKey
from towline.protocol.messages import Memo
from towline.protocol.objects import ObservedChild

T = TypeVar("T", bytes, tuple[str, ...])

_OWNER = b"\0"
"""Stands for the parent's uid, which is all that most field sets of one slot differ by."""
_MAX_SHARED_BYTES = 16384
_WINDOW_BITS = 12
_MAX_PACKED_BYTES = 3000
"""A larger body is mostly its own content, and is out of the window's reach of its sample."""
_EMPTY_MEMO = Memo()

_samples: dict[str, bytes] = {}
"""For each kind, the first body that was seen. The rest are stored as how they differ from it."""


def compact(child: ObservedChild, *, pack: bool = True) -> ObservedChild:
    fields = child.applied.replace(child.owner.encode(), _OWNER)
    return replace(
        child,
        identity=ObjectKey(*map(sys.intern, child.identity)),
        owner=sys.intern(child.owner),
        slot=sys.intern(child.slot),
        written=sys.intern(child.written),
        applied=shared(fields),
        body=_pack(child.identity.kind_key, child.body) if pack else child.body,
    )


def expand(child: ObservedChild) -> ObservedChild:
    fields = child.applied.replace(_OWNER, child.owner.encode())
    return replace(child, applied=fields, body=_unpack(child.identity.kind_key, child.body))


def compact_memo(memo: Memo) -> Memo:
    """An equal one, whose empty lists and maps are everyone's."""
    fields = {name: value for name, value in asdict(memo).items() if value}
    fields["unread"] = shared(memo.unread)
    if memo.streaks:
        fields["streaks"] = {
            sys.intern(key): replace(each, inputs=sys.intern(each.inputs), why=sys.intern(each.why))
            for key, each in memo.streaks.items()
        }
    return replace(_EMPTY_MEMO, **fields)


def shared(value: T) -> T:
    return _first_seen(value) if len(value) <= _MAX_SHARED_BYTES else value


@functools.lru_cache(maxsize=1024)
def _first_seen(value: T) -> T:
    return value


def _pack(kind: str, body: bytes) -> bytes:
    if len(body) > _MAX_PACKED_BYTES or kind == "Secret":  # a sample outlives its object
        return body
    sample = _samples.setdefault(kind, body)
    packer = zlib.compressobj(1, zlib.DEFLATED, _WINDOW_BITS, 3, zlib.Z_FIXED, sample)
    return packer.compress(body) + packer.flush()


def _unpack(kind: str, body: bytes) -> bytes:
    if body.startswith(b"{"):
        return body
    return zlib.decompressobj(_WINDOW_BITS, _samples[kind]).decompress(body)
