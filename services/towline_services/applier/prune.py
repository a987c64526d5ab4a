"""The one gate that every delete passes.

A child may be deleted only if all of these hold:

- it is this parent's, by the test in `owner_of`, and is not marked to be kept;
- no slot rendered its identity. So a child that moves between slots is never lost;
- its own slot rendered, and everything that it rendered is in the cluster. A slot that waits or
  fails says nothing of what it wants, and a renamed child goes only once the new one is there;
- or its slot no longer exists, and every slot is in that state: any of them may be its heir;
- the cache of its kind has synced;
- it is not protected: precious, and unwanted by a release that nobody has approved;
- nothing that comes `after` it is still to be deleted.

A parent that is being deleted has no slots left, and a child that is to be recreated is judged
alone, so for those only the first and the last two conditions can fail.

A related object goes only if a `delete` function returned it, it is not going already or protected,
and the slots that the function read are in the cluster as it saw them.

Only this module makes a Deletion, and the writer deletes nothing else. It deletes with the child's
uid and resourceVersion, after the parent has been read again. So a plan that has been overtaken
deletes nothing that a newer one wants.
"""

import enum
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from towline.protocol.messages import Deletes, SlotResult, Verdict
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
    held: Sequence[ObservedChild] = ()
    """Protected. Only a person lets these go."""

    @property
    def delete(self) -> list[ObservedChild]:
        return [each.child for each in self.deletions]


def gate(
    parent_uid: str,
    live: Iterable[ObservedChild],
    slots: Sequence[SlotResult] = (),
    applied: Collection[str] = (),
    unavailable: Collection[str] = (),
    after: After | None = None,
    cause: Cause = Cause.PRUNE,
    protected: Collection[str] = (),
) -> Gate:
    """`applied` names the slots whose every child is in the cluster as rendered.

    `protected` has uids.
    """
    rendered = {child.identity for slot in slots for child in slot.wanted}
    held = {slot.name for slot in slots if slot.verdict is not Verdict.RENDERED}
    unwanted = [
        child
        for child in live
        if is_deletable(parent_uid, child)
        and child.identity not in rendered
        and child.slot not in held
        and child.identity.kind_key not in unavailable
    ]
    if not unwanted:
        return Gate([], [])
    after = after or {}
    unfinished = [slot.name for slot in slots if slot.name in held or slot.name not in applied]
    names, behind = {slot.name for slot in slots}, set(unfinished)
    blockers = _blockers(unwanted, after)
    passed, deferred, guarded = [], [], []
    for child in unwanted:
        if child.terminating:
            continue
        if child.uid in protected:
            guarded.append(child)
        elif child.slot in behind:
            deferred.append((child, "it goes once the rest of its slot is applied"))
        elif child.slot not in names and unfinished:
            deferred.append((child, f"it goes once {unfinished[0]} is applied"))
        elif child.slot in blockers:
            deferred.append((child, f"it goes once {blockers[child.slot]} has gone"))
        else:
            passed.append(child)

    def deletion(child: ObservedChild) -> Deletion:
        ordered = child.slot in after and (cause in (Cause.FINALIZE, Cause.LEAVE) or bool(deferred))
        propagation: Propagation = "Foreground" if ordered else "Background"
        return Deletion(child, cause, propagation, ordered or cause is not Cause.PRUNE)

    return Gate([deletion(child) for child in passed], deferred, guarded or ())


def gate_related(
    wanted: Deletes, unchanged: Collection[str], protected: Collection[str] = ()
) -> Gate:
    """`unchanged` names the slots that are applied in full, and were not written just now."""
    behind = next((slot for slot in wanted.slots if slot not in unchanged), None)
    deletions, deferred, guarded = [], [], []
    for target in wanted.targets:
        if target.terminating:
            deferred.append((target, "it is being deleted"))
        elif target.uid in protected:
            guarded.append(target)
        elif behind is not None:
            deferred.append((target, f"it goes once {behind} is applied"))
        else:
            deletions.append(Deletion(target, Cause.RELATED, "Background", awaited=False))
    return Gate(deletions, deferred, guarded or ())


def is_deletable(parent_uid: str, child: ObservedChild) -> bool:
    return child.owner == parent_uid and not child.keep


def _blockers(unwanted: Iterable[ObservedChild], after: After) -> dict[str, str]:
    """For each slot whose children must stay for now, a slot whose children go before them."""
    present = sorted({child.slot for child in unwanted})
    return {earlier: later for later in present for earlier in after.get(later, ())}
