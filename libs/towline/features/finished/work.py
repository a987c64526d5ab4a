"""Telling new work from finished work that a release would run again.

Work is a Job, a child with `once`, or one key of a step with `once_per`. The parent's history lists
what has finished. Under a release that has been seen before, new work simply runs. Under one that
has not, new work that takes the place of finished work is a repeat, and counts as a loss.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from towline.features.finished.once import Records
from towline.k8s.keys import ObjectKey
from towline.protocol.limits import MAX_STEP_KEYS
from towline.protocol.messages import StepRecord
from towline.protocol.names import digest


class Work(NamedTuple):
    """One piece of it, as a render sees it."""

    slot: str
    id: str
    failure: str | None = None
    """None until it has finished. Then why it failed, or "" if it completed."""
    is_due: bool = False
    """This render would start it."""
    target: ObjectKey | None = None
    """None for a step."""
    is_keyed: bool = False
    """It stays finished when another key has taken its place."""
    is_settled: bool = True
    """False while what is in the cluster or on the parent has yet to say the same."""


class Ended(msgspec.Struct, frozen=True, array_like=True):
    slot: str
    id: str
    failure: str = ""
    is_keyed: bool = False
    is_shelved: bool = False
    """It is no longer rendered. If it is again, it has finished already."""


class _Status(msgspec.Struct):
    steps: list[StepRecord] = msgspec.field(name="completedSteps", default_factory=list)


def completed_steps(status: bytes) -> list[StepRecord]:
    try:
        return _decode_status(status).steps
    except msgspec.ValidationError:
        return []


_decode_status = msgspec.json.Decoder(_Status).decode


def of_step(step: str, key: str, *, has_finished: bool) -> Work:
    failure = "" if has_finished else None
    return Work(f'step "{step}"', digest(step, key), failure, not has_finished, is_keyed=True)


def is_step(slot: str) -> bool:
    return slot.startswith('step "')


def on_record(children: Records, status: bytes) -> list[Ended]:
    """What a parent says has finished, apart from its history."""
    latest = {each.step: each.key for each in completed_steps(status)}
    steps = (of_step(step, key, has_finished=True) for step, key in latest.items())
    return [
        *(Ended(slot, id_, why) for slot, ends in children.items() for id_, why in ends.items()),
        *(Ended(each.slot, each.id, is_keyed=True) for each in steps),
    ]


def replaced(ended: Iterable[Ended], current: Collection[str]) -> set[str]:
    """The slots whose finished work is not among the `current` ids."""
    return {each.slot for each in ended if not each.is_shelved and each.id not in current}


def is_repeat(work: Work, ended: Sequence[Ended], gone: set[str], slots: Collection[str]) -> bool:
    """`gone` is what `replaced` gave. The work of a slot that is no more may now be anyone's."""
    if work.slot in gone or not gone.issubset(slots):
        return True
    return work.target is None and any(e.is_shelved and e.id == work.id for e in ended)


def follow(
    ended: Sequence[Ended],
    work: Sequence[Work],
    *,
    undecided: Collection[str],
    asked: Collection[str],
) -> list[Ended]:
    """The list after a render, oldest first.

    The `undecided` slots keep what they had. Work that has left one of the `asked` slots may run
    again later. Any other that has left is shelved.
    """
    now = {each.id: each for each in work}
    kept: dict[str, Ended] = {}
    for old in ended:
        if (new := now.get(old.id)) is None:
            if old.is_shelved or old.slot in undecided:
                kept[old.id] = old
            elif old.is_keyed or old.slot not in asked:
                kept[old.id] = replace(old, is_shelved=True)
        elif not new.is_settled or (new.failure is None and new.slot in undecided):
            kept[old.id] = old
    for each in work:
        if each.failure is not None and each.id not in kept:
            kept[each.id] = Ended(each.slot, each.id, each.failure, each.is_keyed)
    return _bounded(list(kept.values()), Counter(each.slot for each in work))


def _bounded(ended: list[Ended], members: Counter[str]) -> list[Ended]:
    surplus = Counter(each.slot for each in ended if each.is_shelved)
    surplus.subtract({slot: MAX_STEP_KEYS * count for slot, count in members.items()})
    kept = []
    for each in ended:
        if each.is_shelved and each.slot in members and surplus[each.slot] > 0:
            surplus[each.slot] -= 1
        else:
            kept.append(each)
    return kept
