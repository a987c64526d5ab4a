"""The record of children that are made only once: which renders have finished, and how.

It is an annotation on the parent, so it outlives the child, every process and the bus, and it is
there for kinds whose status is not Towline's. A Job gets its `ttlSecondsAfterFinished` only once
its end is on record. Until then nothing deletes it, however long Towline is down.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from towline.k8s.keys import ObjectKey
from towline.k8s.readiness import READY, Readiness
from towline.protocol import marks
from towline.protocol.limits import shorten
from towline.protocol.messages import SlotResult
from towline.protocol.names import canonical

Records = dict[str, dict[str, str]]
"""By slot, then by a digest of the render: why it failed, or "" if it completed."""

JOB, TTL = "Job.batch", "ttlSecondsAfterFinished"

_REASON_LENGTH = 64
"""So that the records of a parent's every child fit in its annotations."""

_decode = msgspec.json.Decoder(dict[str, Any]).decode


def has_ttl(key: str, manifest: Mapping[str, Any]) -> bool:
    return key == JOB and isinstance(spec := manifest.get("spec"), dict) and TTL in spec


def is_reset(parent: bytes) -> bool:
    """Whether someone has emptied the records. That they are absent is no sign that anyone did."""
    return marks.FINISHED.encode() in parent and (
        _decode(parent)["metadata"].get("annotations", {}).get(marks.FINISHED) in ("{}", "")
    )


def split(parent: bytes) -> tuple[bytes, Records]:
    """The parent as a render sees it, and its records. A slot that copied them would change."""
    if marks.FINISHED.encode() not in parent:
        return parent, {}
    body = _decode(parent)
    metadata = body["metadata"]
    stored = metadata.get("annotations", {}).pop(marks.FINISHED, "{}")
    if not metadata.get("annotations"):
        metadata.pop("annotations", None)
    try:
        return msgspec.json.encode(body), msgspec.json.decode(stored, type=Records)
    except msgspec.DecodeError:
        return msgspec.json.encode(body), {}


def state_when_gone(failure: str) -> Readiness:
    if not failure:
        return Readiness("Ready", "it has completed, and is not made again for this render")
    remedy = f"change its render, or set the parent's annotation {marks.FINISHED} to {{}}"
    return Readiness("Failed", f"{failure}; to run it again, {remedy}")


def failure_of(state: Readiness) -> str | None:
    """What to record for a child that has ended in this state. None if that is no end."""
    if state.state == "Failed":
        return shorten(state.message, _REASON_LENGTH) or "it failed"
    return "" if state.state == READY.state else None


def next_records(
    records: Records,
    slots: Sequence[SlotResult],
    applied: Collection[str],
    ends: Mapping[ObjectKey, str | None],
) -> Records:
    """`ends` has what is newer than the snapshot. A record stays until its successor is applied."""
    names = {slot.name for slot in slots}
    claimed = {child.once.render for slot in slots for child in slot.wanted if child.once}
    # A slot that is no more may come back with a rollback, unless another has its children now.
    former = ((slot, ends) for slot, ends in records.items() if slot not in names)
    result = {slot: dict(found) for slot, found in former if not found.keys() <= claimed}
    for slot in slots:
        kept = {} if slot.name in applied else dict(records.get(slot.name, {}))
        for child in slot.wanted:
            if child.once is not None:
                kept.pop(child.once.render, None)
                if (failure := ends.get(child.identity, child.once.failure)) is not None:
                    kept[child.once.render] = failure
        if kept:
            result[slot.name] = kept
    return result


def patch(records: Records) -> dict[str, Any]:
    stored = canonical(records).decode() if records else None
    return {"metadata": {"annotations": {marks.FINISHED: stored}}}
