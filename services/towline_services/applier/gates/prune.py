"""The one gate that every delete passes.

A child may be deleted only if all of these hold:

- it is this parent's, by the test in `owner_of`, and is not marked to be kept;
- its own slot has rendered, and no slot rendered its identity;
- no slot that waits or fails may be about to. So a child that moves between slots is never lost.
  Of a child that is not precious that is not supposed if it is a Secret, so that access is revoked
  at once, or if that slot has the one child that it can have;
- the cache of its kind has synced;
- `decide.hold` lets it go;
- everything that its own slot rendered is in the cluster, so a renamed child goes only once the new
  one is there. If its slot no longer exists that goes for every slot, since any may be its heir;
- a slot with `max_unavailable` has enough Ready members without it;
- nothing that comes `after` it is still to be deleted. A Secret that is not precious waits only for
  what is on its way, and not for what is held or deferred.

A parent that is being deleted has no slots left, and a child that is to be recreated is judged
alone, so for those only the first, `decide.hold` and the last can fail.

A related object goes only if a `delete` function returned it, `decide.hold` lets it go, and the
slots that the function read are in the cluster as it saw them.

Only this module makes a Deletion, and the executor deletes nothing else. It deletes with the
object's uid and resourceVersion, after the parent has been read again. So a plan that has been
overtaken deletes nothing that a newer one wants.
"""

import enum
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from towline.features.holds import decide
from towline.k8s.keys import ObjectKey, kind_key
from towline.protocol import records
from towline.protocol.holds import Action, Evidence, Hold
from towline.protocol.messages import MIXED, Deletes, SlotResult, Verdict
from towline.protocol.objects import ObservedChild

After = Mapping[str, Sequence[str]]


class Cause(enum.Enum):
    PRUNE = enum.auto()
    RECREATE = enum.auto()
    FINALIZE = enum.auto()
    """The parent has just been read, and is being deleted."""
    LATE_CREATE = enum.auto()
    """The child was made after its parent's last look for children."""
    LEAVE = enum.auto()
    """The parent has just been read, and has stopped matching a controller that deletes then."""
    DISOWN = enum.auto()
    """It is the record of a parent that is being deleted. Its external, if it has one, stays."""
    RELATED = enum.auto()
    """It is no child. Its `slot` is the function that wants it gone."""


Propagation = Literal["Background", "Foreground", "Orphan"]


class Deletion(NamedTuple):
    child: ObservedChild
    cause: Cause
    propagation: Propagation
    """In the foreground, a Deployment lasts until its Pods have stopped."""
    awaited: bool
    """Something waits for this child to be gone, so another reconcile must follow."""


class Gate(NamedTuple):
    deletions: list[Deletion]
    deferred: list[tuple[ObservedChild, str]]
    """Not wanted, but not yet safe to delete, with why."""
    holds: list[tuple[ObservedChild, Hold]]
    """Those that no edit asked for. One that is approved is in another list too."""

    @property
    def delete(self) -> list[ObservedChild]:
        return [each.child for each in self.deletions]


def gate(
    parent_uid: str,
    live: Iterable[ObservedChild],
    evidence: Evidence,
    slots: Sequence[SlotResult] = (),
    applied: Collection[str] = (),
    unavailable: Collection[str] = (),
    after: After | None = None,
    cause: Cause = Cause.PRUNE,
    is_ready: Callable[[ObservedChild], bool] = lambda _: True,
) -> Gate:
    """`applied` names the slots whose every child is in the cluster as rendered."""
    rendered = {child.identity for slot in slots for child in slot.wanted}
    silent = {slot.name: slot for slot in slots if slot.verdict is not Verdict.RENDERED}
    ours = [c for c in live if is_deletable(parent_uid, c) and c.identity not in rendered]
    unwanted = [child for child in ours if child.slot not in silent]
    found, after = Gate([], [], []), after or {}
    if not unwanted:
        return found
    full = {child.slot for child in ours if child.slot in silent and not silent[child.slot].several}
    unfinished = [slot.name for slot in slots if slot.name in silent or slot.name not in applied]
    names, behind = {slot.name for slot in slots}, set(unfinished)
    blockers = _blockers(unwanted, after)
    needed = _standing_in(unwanted, slots, is_ready)

    def is_revoked(child: ObservedChild) -> bool:
        is_secret = records.kind_key(child.identity) == "Secret"
        return is_secret and not decide.is_precious(child, evidence)

    def why_it_may_be_wanted(child: ObservedChild) -> str:
        if child.identity.kind_key in unavailable:
            return "it goes once its kind can be watched"
        takers = [name for name, slot in silent.items() if _could_render(slot, child.identity)]
        if takers and not decide.is_precious(child, evidence):
            takers = [] if is_revoked(child) else sorted({*takers} - full)
        return f"it goes once {takers[0]} has rendered" if takers else ""

    def why_not_yet(child: ObservedChild) -> str:
        if child.slot in behind:
            return "it goes once the rest of its slot is applied"
        if child.slot not in names and unfinished:
            return f"it goes once {unfinished[0]} is applied"
        if child.identity in needed:
            return f"it goes once more of {needed[child.identity]} is Ready"
        return "" if is_revoked(child) else blockers.get(child.slot, "")

    passed = []
    for child in (each for each in unwanted if not each.terminating):
        why = why_it_may_be_wanted(child)
        if not why and _is_held(found, child, cause, evidence):
            continue
        if why := why or why_not_yet(child):
            found.deferred.append((child, why))
        else:
            passed.append(child)
    going = _blockers([*passed, *(each for each in unwanted if each.terminating)], after)
    found.deferred.extend((each, going[each.slot]) for each in passed if each.slot in going)
    has_order = cause in (Cause.FINALIZE, Cause.LEAVE) or bool(found.deferred)
    for child in (each for each in passed if each.slot not in going):
        ordered = has_order and child.slot in after
        propagation: Propagation = (
            "Foreground" if ordered and not records.is_reserved(child.identity) else "Background"
        )
        awaited = ordered or cause is not Cause.PRUNE
        found.deletions.append(Deletion(child, cause, propagation, awaited))
    return found


def gate_related(wanted: Deletes, evidence: Evidence, unchanged: Collection[str]) -> Gate:
    """`unchanged` names the slots that are applied in full, and were not written just now."""
    behind = next((slot for slot in wanted.slots if slot not in unchanged), None)
    found = Gate([], [], [])
    for target in wanted.targets or ():
        if target.terminating or _is_held(found, target, Cause.RELATED, evidence):
            continue
        if behind is not None:
            found.deferred.append((target, f"it goes once {behind} is applied"))
        else:
            found.deletions.append(Deletion(target, Cause.RELATED, "Background", awaited=False))
    return found


def is_deletable(parent_uid: str, child: ObservedChild) -> bool:
    return child.owner == parent_uid and not child.keep


def _is_held(found: Gate, target: ObservedChild, cause: Cause, evidence: Evidence) -> bool:
    if cause in (Cause.FINALIZE, Cause.LATE_CREATE, Cause.DISOWN):
        return False
    action = Action.RECREATE if cause is Cause.RECREATE else Action.DELETE
    if (hold := decide.hold(action, target, evidence)) is not None:
        found.holds.append((target, hold))
    return hold is not None and not hold.approved


def _could_render(slot: SlotResult, child: ObjectKey) -> bool:
    if records.is_reserved(child):
        return records.is_external(child) and slot.kind == records.EXTERNAL
    if (slot.api_version, slot.kind) == MIXED:
        return True
    return bool(slot.kind) and kind_key(slot.api_version, slot.kind) == child.kind_key


def _standing_in(
    unwanted: Sequence[ObservedChild],
    slots: Sequence[SlotResult],
    is_ready: Callable[[ObservedChild], bool],
) -> dict[ObjectKey, str]:
    """The old members that a slot needs until its new ones are Ready, each with that slot."""
    names, needed = {slot.name for slot in slots}, dict[ObjectKey, str]()
    for slot in (each for each in slots if each.lacking):
        former = [
            child
            for child in unwanted
            if not child.terminating
            and (child.slot == slot.name or child.slot not in names)
            and _could_render(slot, child.identity)
        ]
        former.sort(key=lambda child: (not is_ready(child), child.identity))
        needed |= {child.identity: slot.name for child in former[: slot.lacking]}
    return needed


def _blockers(unwanted: Iterable[ObservedChild], after: After) -> dict[str, str]:
    """For each slot whose children must stay for now, why."""
    present = sorted({child.slot for child in unwanted})
    return {
        first: f"it goes once {then} has gone" for then in present for first in after.get(then, ())
    }
