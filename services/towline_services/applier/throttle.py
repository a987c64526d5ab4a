"""Slowing a slot that writes on every reconcile.

A slot's streak counts its writes in a row from the same inputs. From the second, the parent is
soon reconciled again: a sound slot then writes nothing, which ends the streak. One that goes on
is named in a condition, and waits twice as long before each next write.

A child that keeps being deleted has a streak of its own, since its slot rests in between.
"""

from towline.protocol.messages import Streak

_NAMED_FROM = 4
_RECHECK_SECONDS = 1.1
_LONGEST_SECONDS = 300.0
_REMEMBERED_SECONDS = 900.0
_OUTLIVED_SECONDS = 20.0


def pause(streak: Streak | None, inputs: str, now: float) -> float:
    """For how many more seconds the slot may not write."""
    if streak is None or streak.inputs != inputs or not is_unstable(streak):
        return 0
    return max(0.0, streak.last + interval(streak) - now)


def extend(streak: Streak | None, inputs: str, now: float, why: str = "") -> Streak:
    same = streak is not None and streak.inputs == inputs
    return (
        Streak(inputs, streak.writes + 1, now, why) if streak and same else Streak(inputs, 1, now)
    )


def is_open(streak: Streak | None, inputs: str, now: float) -> bool:
    """Writing nothing ends a streak only once a clock's second has turned since its last write."""
    return streak is not None and streak.inputs == inputs and now - streak.last < 1


def is_unstable(streak: Streak) -> bool:
    return streak.writes >= _NAMED_FROM


def interval(streak: Streak) -> float:
    """How long after its last write a slot is looked at again. Infinite after a first write."""
    if not is_unstable(streak):
        return _RECHECK_SECONDS if streak.writes > 1 else float("inf")
    return min(2.0 ** min(streak.writes - _NAMED_FROM + 1, 16), _LONGEST_SECONDS)


def count_creation(streak: Streak | None, inputs: str, now: float) -> Streak:
    """A child's streak counts how often it was made again, with no edit of its parent between."""
    if streak is None or not is_recent(streak, inputs, now, exists=False):
        return Streak(inputs, 1, now)
    return Streak(inputs, streak.writes + 1, now, gap=now - streak.last)


def is_recent(streak: Streak, inputs: str, now: float, *, exists: bool) -> bool:
    return streak.inputs == inputs and now < forgotten_at(streak, exists=exists)


def forgotten_at(streak: Streak, *, exists: bool) -> float:
    """A child that is named as unstable is cleared once it has long outlived the one before."""
    if exists and is_unstable(streak):
        return streak.last + max(_OUTLIVED_SECONDS, 3 * streak.gap)
    return streak.last + _REMEMBERED_SECONDS
