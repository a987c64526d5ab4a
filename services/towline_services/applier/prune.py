"""The one gate that every prune passes.

A child may be deleted only if all of these hold:

- it is this parent's, by the test in `owner_of`, and is not marked to be kept;
- no slot rendered its identity. So a child that moves between slots is never lost;
- its own slot rendered, and everything that it rendered is in the cluster. A slot that waits or
  fails says nothing of what it wants, and a renamed child goes only once the new one is there;
- or its slot no longer exists, and every slot is in that state: any of them may be its heir;
- the cache of its kind has synced;
- nothing that comes `after` it is still to be deleted.

The caller then reads the parent again, and deletes with the child's uid and resourceVersion. So a
plan that has been overtaken deletes nothing that a newer one wants.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from towline.protocol.messages import SlotResult, Verdict
from towline.protocol.objects import ObservedChild


class Gate(NamedTuple):
    delete: list[ObservedChild]
    deferred: list[tuple[ObservedChild, str]]
    """Not wanted, but not yet safe to delete, with why."""


def gate(
    parent_uid: str,
    live: Iterable[ObservedChild],
    slots: Sequence[SlotResult],
    applied: Collection[str],
    unavailable: Collection[str],
    after: Mapping[str, Sequence[str]],
) -> Gate:
    """`applied` names the slots whose every child is in the cluster as rendered."""
    rendered = {child.identity for slot in slots for child in slot.wanted}
    held = {slot.name for slot in slots if slot.verdict is not Verdict.RENDERED}
    unfinished = [slot.name for slot in slots if slot.name in held or slot.name not in applied]
    unwanted = [
        child
        for child in live
        if child.owner == parent_uid
        and not child.keep
        and child.identity not in rendered
        and child.slot not in held
        and child.identity.kind_key not in unavailable
    ]
    names, behind = {slot.name for slot in slots}, set(unfinished)
    followers = first_to_go(unwanted, after)
    result = Gate([], [])
    for child in unwanted:
        if child.terminating:
            continue
        if child.slot in behind:
            result.deferred.append((child, "it goes once the rest of its slot is applied"))
        elif child.slot not in names and unfinished:
            result.deferred.append((child, f"it goes once {unfinished[0]} is applied"))
        elif child.slot in followers:
            result.deferred.append((child, f"it goes once {followers[child.slot]} has gone"))
        else:
            result.delete.append(child)
    return result


def first_to_go(
    doomed: Iterable[ObservedChild], after: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    """For each slot whose children must stay for now, a slot whose children go before them."""
    present = sorted({child.slot for child in doomed})
    return {earlier: later for later in present for earlier in after.get(later, ())}
