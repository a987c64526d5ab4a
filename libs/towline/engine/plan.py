"""From what a Program said in a render to the message that leaves the renderer."""

from dataclasses import dataclass, field

import msgspec

from towline.engine.conflicts import fail_conflicts
from towline.engine.snapshot import Snapshot
from towline.k8s import readiness
from towline.k8s.readiness import Readiness
from towline.protocol import limits
from towline.protocol.holds import Evidence
from towline.protocol.messages import (
    Deletes,
    Event,
    Lookup,
    Memo,
    Mode,
    Patch,
    Plan,
    Probed,
    Problem,
    SlotResult,
    StatusInput,
    StepRecord,
)
from towline.protocol.objects import ObservedChild, status_of
from towline.protocol.records import EXTERNAL

_MAX_LOOKUP_ROUNDS = 20


@dataclass(slots=True)
class Output:
    """Everything that a Program has said so far."""

    mode: Mode
    status: StatusInput
    memo: Memo
    finalized: list[str]
    pending: bool
    """The parent waits for its turn in a paced rollout, so no step runs."""
    withheld_steps: bool = False
    unchecked: set[str] = field(default_factory=set)
    """The steps that did not run, since that might have repeated finished work."""
    evidence: Evidence = field(default_factory=Evidence)
    rejected: dict[str, tuple[str, str]] = field(default_factory=dict)
    results: dict[str, SlotResult] = field(default_factory=dict)
    after: dict[str, list[str]] = field(default_factory=dict)
    kept: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    problem: Problem | None = None
    requeue_after: float | None = None
    parent_patch: bytes = b""
    patches: list[Patch] = field(default_factory=list)
    changes_patches: bool = False
    """Some of them differ from what their objects say was last set."""
    deletes: list[Deletes] = field(default_factory=list)
    gone: list[tuple[str, str]] = field(default_factory=list)
    unstored: list[StepRecord] = field(default_factory=list)
    probed: Probed | None = None
    """The answer, if the snapshot names a probe."""


def build_plan(snapshot: Snapshot, output: Output) -> Plan | Lookup:
    change, memo = snapshot.change, _next_memo(snapshot, output)
    if snapshot.missing and memo.lookups <= _MAX_LOOKUP_ROUNDS:
        return Lookup(ticket=change.ticket, parent=change.parent, memo=memo)

    clean = snapshot.clean
    slots = fail_conflicts(list(output.results.values()), snapshot.children)
    problem = _past_limit(memo, slots) or output.problem
    mode = Mode.PAUSED if change.parent.paused else Mode.BROKEN if problem else output.mode
    if problem is None and change.too_large and mode is Mode.APPLY:
        # The slots that could render are still applied: that is how such a parent shrinks.
        problem = Problem("TooLarge", change.too_large)
    acts = mode in (Mode.APPLY, Mode.PREPARE, Mode.FINALIZE)
    for slot in slots:
        slot.message = slot.message and clean(slot.message)
        for child in slot.wanted if slot.kind == EXTERNAL else ():
            child.deferred = clean(child.deferred)
            if state := child.readiness:
                child.readiness = Readiness(state.state, clean(state.message))
    for each in output.status.conditions or ():
        each["message"] = clean(str(each.get("message", "")))
    output.status.unmet = list(map(clean, output.status.unmet))
    if snapshot.spec.status:
        output.status.current = status_of(change.body)
        output.status.history = snapshot.history
        # The status that this reconcile writes is an input that it has not seen yet.
        output.status.reread |= snapshot.read_parent_status
    if mode is Mode.APPLY and problem is None:
        memo = msgspec.structs.replace(memo, unread=_unread(snapshot, slots))
    return Plan(
        ticket=change.ticket,
        parent=change.parent,
        memo=memo,
        mode=mode,
        status=output.status,
        slots=slots if acts else [],
        live=[_slim(child.kept_by(output.kept)) for child in snapshot.children.values()]
        if acts or output.pending
        else [],
        read=sorted(snapshot.read),
        after=output.after,
        kept=output.kept,
        unavailable=snapshot.unavailable,
        nested=change.nested,
        facts=change.facts,
        parent_patch=output.parent_patch,
        problem=problem and Problem(problem.reason, clean(problem.message)),
        events=[
            Event(clean(e.reason), clean(e.message), e.warning, e.counts) for e in output.events
        ],
        requeue_after=output.requeue_after,
        finished=snapshot.finished,
        stamp=change.release.stamp,
        evidence=output.evidence,
        pending=output.pending,
        patches=output.patches if acts else [],
        deletes=output.deletes if acts else [],
        gone=output.gone,
        secrets=[v for v in snapshot.scrub.values if _is_text(v)] if acts else [],
    )


def _next_memo(snapshot: Snapshot, output: Output) -> Memo:
    memo = output.memo
    return msgspec.structs.replace(
        memo,
        needs=list(snapshot.needs),
        lookups=memo.lookups + 1 if snapshot.missing else 0,
        rejected=memo.rejected if snapshot.missing else output.rejected,
        finalized=output.finalized,
        unstored=output.unstored,
        lacked=list(snapshot.lacked),
        unread=(),
    )


def _unread(snapshot: Snapshot, slots: list[SlotResult]) -> tuple[str, ...]:
    nested = snapshot.change.nested
    return tuple(
        slot.name
        for slot in slots
        if slot.wanted
        and slot.name not in snapshot.read
        and not any(each.once or each.identity.kind_key in nested for each in slot.wanted)
    )


def _past_limit(memo: Memo, slots: list[SlotResult]) -> Problem | None:
    if memo.lookups > _MAX_LOOKUP_ROUNDS:
        return Problem("LookupsUnstable", "each render looks up different related objects")
    if (count := sum(len(slot.wanted) for slot in slots)) > (limit := limits.MAX_CHILDREN):
        return Problem("TooManyChildren", f"{count} children are rendered; the limit is {limit}")
    return None


def _slim(child: ObservedChild) -> ObservedChild:
    """The applier has no use for the data of a ConfigMap or a Secret, which may be large."""
    if readiness.needs_body(child.identity.kind_key) or len(child.body) < 16384:
        return child
    members = msgspec.json.decode(child.body, type=dict[str, msgspec.Raw])
    slim = {key: value for key, value in members.items() if key not in ("data", "binaryData")}
    return msgspec.structs.replace(child, body=msgspec.json.encode(slim))


def _is_text(value: str) -> bool:
    """Binary data can't be sent as a string, and is masked by its base64 form."""
    return value.encode(errors="replace").decode() == value
