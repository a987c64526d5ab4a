"""Holding a release that would run finished work again."""

from collections.abc import Callable, Collection, Sequence

from towline.features.finished import work as finished
from towline.features.finished.work import Ended, Work
from towline.features.rendering import Rendering


def find(ended: Sequence[Ended], now: Rendering) -> list[Work]:
    """The work that would be a repeat, were it the release that brought it."""
    gone = finished.replaced(ended, {each.id for each in now.work})
    slots = _slots(now)
    return [w for w in now.work if w.is_due and finished.is_repeat(w, ended, gone, slots)]


def is_spared(work: Work, other: Rendering) -> bool | None:
    """Whether another render would not start it."""
    own = [each.id for each in other.work if each.slot == work.slot]
    return None if not own and other.is_silent_on(work.slot) else work.id not in own


def settle(
    ended: Sequence[Ended],
    now: Rendering,
    held: Collection[str],
    is_asked: Callable[[str], bool],
    *,
    lets_go: bool,
) -> tuple[list[Ended], bool]:
    """The list of finished work after this render, and whether all of it is accounted for.

    `held` has the slots with a repeat that is held. With `lets_go`, some other repeat goes ahead.
    """
    gone = finished.replaced(ended, {each.id for each in now.work})
    slots, spoken = _slots(now), {each.slot for each in now.work}
    undecided = {
        *held,
        *(slot for slot in now.slots if now.is_silent_on(slot) and slot not in spoken),
        *(each.slot for each in now.work if each.failure is None and not each.is_settled),
    }
    if held or (undecided and not lets_go):  # any of them may be the heir of a slot that is no more
        undecided |= gone - slots
    asked = {slot for slot in gone if is_asked(slot)}
    after = finished.follow(ended, now.work, undecided=undecided, asked=asked)
    return after, not (held or gone & undecided)


def _slots(now: Rendering) -> set[str]:
    return {*now.slots, *(each.slot for each in now.work)}
