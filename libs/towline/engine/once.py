"""Judging, in one render, the children that are work: Jobs, and those that are made only once."""

import functools
from typing import Any

import msgspec

from towline.engine.snapshot import Snapshot
from towline.features.finished import children
from towline.features.finished.once import JOB, has_ttl
from towline.features.finished.work import Work
from towline.protocol import marks
from towline.protocol.messages import DesiredChild, Handling, Once
from towline.protocol.names import canonical, digest
from towline.protocol.objects import ObservedChild, read_meta
from towline.protocol.slots import SlotOptions


def judge(
    snapshot: Snapshot, slot: str, options: SlotOptions, child: DesiredChild, manifest: Any
) -> Work | None:
    """Sets the child's `once` and its readiness, if it is made only once."""
    kind, notes = child.identity.kind_key, manifest["metadata"].get("annotations", {})
    key = notes.get(marks.ONCE_PER)
    if not (key or options.once or (kind == JOB and options.once is None)):
        return None
    live, render = snapshot.children.get(child.identity), _digest(manifest)
    # The second digest is that of a record from before it left out Towline's own annotations.
    alike = (render, digest(msgspec.Raw(child.manifest)))
    id_ = key or render
    stored = next((snapshot.stored[e] for e in (id_, *alike) if e in snapshot.stored), None)
    is_once = bool(key or options.once or has_ttl(kind, manifest) or stored is not None)
    record, ended = stored, snapshot.ended.get(id_)
    if record is None and ended and (is_once or ended.is_shelved):
        record, is_once = ended.failure, True

    is_current = live is not None and live.hash == child.hash
    if key and live is not None and not is_current:
        made_for = read_meta(live.body).annotations.get(marks.ONCE_PER)
        is_current = made_for == key
        if record is not None and made_for not in (None, key):
            child.handling, child.hash, live = Handling.UNTOUCHED, live.hash, None
        elif made_for not in (None, key):
            child.handling = Handling.REMOVED
    read = functools.partial(_body, snapshot, live)
    once, state = children.judge(
        id_, record, live, child.readiness, is_current=is_current, read=read
    )
    has_ended = is_current and once.failure is not None
    if key and has_ended and live is not None and live.hash != child.hash:
        child.handling, child.hash = Handling.UNTOUCHED, live.hash
    if is_once:
        child.once, child.readiness = once, state
    return _work(
        slot, options, child, live, once, is_current=is_current, is_stored=stored is not None
    )


def _work(
    slot: str,
    options: SlotOptions,
    child: DesiredChild,
    live: ObservedChild | None,
    once: Once,
    *,
    is_current: bool,
    is_stored: bool,
) -> Work:
    is_outdated = live is not None and not is_current
    is_replaced = options.strategy == "recreate" or child.handling is Handling.REMOVED
    starts = live is None or live.terminating or (is_outdated and is_replaced)
    is_gone = live is None and once.failure is not None
    return Work(
        slot,
        once.render,
        once.failure,
        is_due=starts and once.failure is None,
        target=child.identity,
        is_keyed=marks.ONCE_PER.encode() in child.manifest,
        is_settled=is_stored if is_gone else starts or not is_outdated,
    )


def _digest(manifest: Any) -> str:
    """With no uid, to hold after a restore, and without what only a slot's options put there."""
    metadata = dict(manifest["metadata"])
    notes = metadata.get("annotations", {})
    if rest := {k: v for k, v in notes.items() if k not in (marks.PRECIOUS, marks.ONCE_PER)}:
        metadata["annotations"] = rest
    elif notes:
        del metadata["annotations"]
    return digest(msgspec.Raw(canonical(manifest | {"metadata": metadata})))


def _body(snapshot: Snapshot, live: ObservedChild | None) -> dict[str, Any]:
    assert live is not None
    return snapshot.body_of(live)
