"""Slowing a write that is needed again and again.

A streak counts the writes in a row that were made for one slot or object from the same inputs. From
the second, the parent is soon reconciled again: a sound slot then writes nothing, which ends the
streak. One that goes on is named in a condition, and waits twice as long before each next write.

Making a child that keeps vanishing, and deleting an object that keeps coming back, *recur*: nothing
needs writing in between, so their streaks outlast a quiet reconcile. A slot that takes
several reconciles to write one render, as under `max_unavailable`, is making progress: then each
child is counted by itself.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from towline.protocol.messages import Streak

_NAMED_FROM = 4
_RECHECK_SECONDS = 1.1
_LONGEST_SECONDS = 300.0
_REMEMBERED_SECONDS = 900.0
_OUTLIVED_SECONDS = 20.0
_MAX_QUIET = 256


class Repeat(NamedTuple):
    """A write, as the limiter knows it."""

    key: str
    inputs: str
    why: str
    """What the parent says if it goes on."""
    recurs: bool = False
    render: str = ""
    """A digest of all that a slot renders. Working through one render is no repeat."""


class Summary(NamedTuple):
    streaks: dict[str, Streak]
    unstable: list[str]
    recheck_after: float


class Limiter:
    """One reconcile's account. Times are by the watcher's clock, since any applier may go on."""

    def __init__(self, earlier: Mapping[str, Streak], intent: str) -> None:
        self._earlier = earlier
        self._intent = intent
        self._now: dict[str, Streak] = {}

    def recurrence(self, key: str, why: str) -> Repeat:
        """Any edit of the parent, and any release, starts it afresh."""
        return Repeat(key, self._intent, why, recurs=True)

    def of_member(self, slot: Repeat, member: Repeat) -> list[Repeat]:
        """A child has a streak of its own only once its slot writes twice for the same render."""
        return [slot, member] if self._continues(slot) or self._streak(member) else [slot]

    def is_unstable(self, write: Repeat) -> bool:
        streak = self._streak(write)
        return streak is not None and streak.writes >= _NAMED_FROM

    def admit(self, write: Repeat, now: float) -> bool:
        streak = self._streak(write)
        if streak is None or not self.is_unstable(write) or now >= _due(streak):
            return True
        self._now.setdefault(write.key, streak)
        return False

    def count(self, write: Repeat, now: float) -> None:
        """It was made. Several in one reconcile count as one."""
        streak = self._streak(write)
        if streak is None or now - streak.last > _REMEMBERED_SECONDS:
            writes, why, gap = 1, "", 0.0
        else:
            writes, why, gap = (
                streak.writes + (not self._continues(write)),
                write.why,
                now - streak.last,
            )
        self._now[write.key] = Streak(
            write.inputs, writes, now, why, gap, write.recurs, write.render
        )

    def forget(self, key: str) -> None:
        self._earlier = {name: each for name, each in self._earlier.items() if name != key}

    def summary(self, now: float, inputs: Mapping[str, str]) -> Summary:
        """`inputs` has those of each slot."""
        quiet = [
            (key, each)
            for key, each in self._earlier.items()
            if key not in self._now
            and now < _forgotten_at(each)
            and each.inputs == (self._intent if each.recurs else inputs.get(key, each.inputs))
        ]
        streaks = dict(sorted(quiet, key=lambda pair: pair[1].last)[-_MAX_QUIET:]) | self._now
        unstable = sorted(each.why for each in streaks.values() if each.writes >= _NAMED_FROM)
        alarms = (self._alarm(key, each) for key, each in streaks.items())
        return Summary(streaks, unstable, max(0.0, min(alarms, default=math.inf) - now))

    def _continues(self, write: Repeat) -> bool:
        streak = self._streak(write)
        return streak is not None and bool(write.render) and streak.render == write.render

    def _streak(self, write: Repeat) -> Streak | None:
        streak = self._earlier.get(write.key)
        return streak if streak is not None and streak.inputs == write.inputs else None

    def _alarm(self, key: str, streak: Streak) -> float:
        """When to reconcile: to make a write that was slowed, or to see the streak end."""
        if streak.writes < _NAMED_FROM:
            is_doubtful = streak.writes > 1 and not streak.recurs
            return streak.last + _RECHECK_SECONDS if is_doubtful else math.inf
        was_slowed = self._now.get(key) is self._earlier.get(key)
        return _forgotten_at(streak) if streak.recurs and not was_slowed else _due(streak)


def _due(streak: Streak) -> float:
    return streak.last + min(2.0 ** min(streak.writes - _NAMED_FROM + 1, 16), _LONGEST_SECONDS)


def _forgotten_at(streak: Streak) -> float:
    """When a streak ends, if no write is needed meanwhile."""
    if not streak.recurs:  # a render that has the time in it changes once a second
        return streak.last + 1
    if streak.writes >= _NAMED_FROM:
        return streak.last + max(_OUTLIVED_SECONDS, 3 * streak.gap)
    return streak.last + _REMEMBERED_SECONDS
