"""Fitting a snapshot that is too large into one message.

The render must still run: only a render can drop the lookups and the children that made the parent
too large. So whole slots and lookups are left out, the largest first, and only the functions that
read those fail. What the last render lacked is left out last, so each gets its turn.
"""

from collections import Counter
from typing import Any

import msgspec
from msgspec.structs import replace

from towline.bus import codec
from towline.protocol.messages import Change, Memo, RelatedResult
from towline.protocol.objects import TRIMMED, status_of

_MIB = 1024 * 1024
_ROOM = 512
"""Each thing that is left out adds a message that says so."""


class _Head(msgspec.Struct):
    apiVersion: str
    kind: str
    metadata: dict[str, Any]


def trim(change: Change, size: int, limit: int) -> Change:
    """`size` is that of the whole message. The result is past the limit only if the status is."""
    why = (
        f"with its children and related objects it is {size / _MIB:.1f} MiB, "
        f"and the NATS server's max_payload allows {limit / _MIB:.1f} MiB"
    )
    savings: Counter[str] = Counter()
    for child in change.children:
        savings[child.slot] += len(child.body) + len(child.applied) - len(_stub(change, child.body))
    for found in change.related:
        savings[str(found.need)] += sum(len(b) - len(_stub(change, b)) for b in found.bodies)

    def order(name: str) -> tuple[bool, int]:
        return name in change.memo.lacked and savings[name] < limit, -savings[name]

    left_out = set()
    for name in sorted(savings, key=order):
        left_out.add(name)
        size -= savings[name] - _ROOM
        if size <= limit and len(codec.encode(trimmed := _without(change, left_out, why))) <= limit:
            return trimmed
    return _status_alone(change, why)


def _without(change: Change, names: set[str], why: str) -> Change:
    children = [
        replace(child, body=_stub(change, child.body), applied=b"")
        if child.slot in names
        else child
        for child in change.children
    ]
    related = [_left_out(change, f, why) if str(f.need) in names else f for f in change.related]
    too_large = "" if change.parent.deleting else why
    return replace(change, children=children, related=related, too_large=too_large)


def _left_out(change: Change, found: RelatedResult, why: str) -> RelatedResult:
    if change.parent.deleting:
        return replace(found, bodies=[_stub(change, body) for body in found.bodies])
    return RelatedResult(found.need, error=why)


def _stub(change: Change, body: bytes) -> bytes:
    """Deleting is always a way out, so a finalizer is given names rather than a failure."""
    return msgspec.json.encode(_names(body)) if change.parent.deleting else TRIMMED


def _names(body: bytes) -> dict[str, Any]:
    head = msgspec.json.decode(body, type=_Head)
    metadata = {k: v for k, v in head.metadata.items() if k in ("name", "namespace", "uid")}
    return {"apiVersion": head.apiVersion, "kind": head.kind, "metadata": metadata}


def _status_alone(change: Change, why: str) -> Change:
    body = _names(change.body) | {"status": msgspec.Raw(status_of(change.body))}
    return replace(
        change,
        parent_trimmed=True,
        memo=Memo(strays=change.memo.strays, posted=change.memo.posted),
        body=msgspec.json.encode(body),
        children=[],
        related=[],
        too_large=why,
    )
