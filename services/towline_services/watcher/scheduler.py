"""Which parent is reconciled next. One for each controller; it has no I/O and no clock.

Promised: a parent is never in flight twice; a wake is never lost, and those that come during a
flight fold into one follow-up; the window bounds what is in flight, and a parent that is waiting
holds no place in it; an edit waits only for other edits and, every other turn, for aged work.
"""

import enum
import heapq
import math
import random
from collections import OrderedDict

from towline.protocol.messages import Outcome

WINDOW = 64
WINDOW_BYTES = 32 * 1024 * 1024
SETTLE_SECONDS = 2.0
"""How long a follow-up waits for the cache to see what the last reconcile wrote."""

_CALM_SECONDS_PER_CHILD = 0.002
"""A reconcile costs in proportion to the children, so their events are gathered in proportion."""
_MAX_CALM_SECONDS = 3.0
_BACK_OFF = {Outcome.FAILED: (0.5, 60.0), Outcome.BLOCKED: (0.5, 10.0), Outcome.STALE: (0.05, 5.0)}
_FREE_REPEATS = 4


class Priority(enum.IntEnum):
    EDIT = 0
    CHILD = 1
    RESYNC = 2


_AGED_SECONDS = {Priority.CHILD: 1.0, Priority.RESYNC: 10.0}


class _Entry:
    __slots__ = (
        "alarm", "calm", "due", "due_priority", "flying", "gate", "pending", "queued", "size",
        "tries",
    )  # fmt: skip

    def __init__(self) -> None:
        self.pending: Priority | None = None
        self.queued: Priority | None = None
        self.flying = False
        self.size = 0
        self.tries = 0
        self.gate = self.calm = 0.0
        self.due = self.alarm = math.inf
        self.due_priority = Priority.RESYNC


class Scheduler:
    def __init__(
        self,
        resync: float,
        window: int = WINDOW,
        window_bytes: int = WINDOW_BYTES,
        rng: random.Random | None = None,
    ) -> None:
        self._resync = resync or math.inf
        self._window = window
        self._window_bytes = window_bytes
        self._rng = rng or random.Random()
        self._entries: dict[str, _Entry] = {}
        self._queues: list[OrderedDict[str, float]] = [OrderedDict() for _ in Priority]
        self._alarms: list[tuple[float, str]] = []
        self._aged_turn = False
        self.in_flight = 0
        self.bytes_in_flight = 0

    @property
    def queued(self) -> int:
        return sum(map(len, self._queues))

    def oldest(self, now: float) -> float:
        return max(
            (now - next(iter(priority.values())) for priority in self._queues if priority),
            default=0,
        )

    def next_alarm(self) -> float:
        return self._alarms[0][0] if self._alarms else math.inf

    def wake(self, key: str, priority: Priority, now: float) -> None:
        entry = self._entries.get(key) or self._entries.setdefault(key, _Entry())
        if entry.pending is None or priority < entry.pending:
            entry.pending = priority
        self._place(key, entry, now)

    def edited(self, key: str) -> None:
        """The parent's intent has changed, so its earlier failures say nothing of the next try."""
        if entry := self._entries.get(key):
            entry.tries = 0

    def forget(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self._land(entry)
            if entry.queued is not None:
                del self._queues[entry.queued][key]

    def take(self, now: float) -> str | None:
        """The next parent to reconcile, which is in flight from now until `finish` or `forget`."""
        self.advance(now)
        if self.in_flight >= self._window or self.bytes_in_flight >= self._window_bytes:
            return None
        priority = self._choose(now)
        if priority is None:
            return None
        key, _ = priority.popitem(last=False)
        entry = self._entries[key]
        entry.pending = entry.queued = None
        entry.flying, entry.due, entry.alarm = True, math.inf, math.inf
        self.in_flight += 1
        return key

    def advance(self, now: float) -> None:
        while self._alarms and self._alarms[0][0] <= now:
            alarm, key = heapq.heappop(self._alarms)
            entry = self._entries.get(key)
            if entry is not None and entry.alarm == alarm:
                entry.alarm = math.inf
                self._place(key, entry, now)

    def charge(self, key: str, size: int) -> None:
        if (entry := self._entries.get(key)) and entry.flying:
            entry.size += size
            self.bytes_in_flight += size

    def finish(
        self,
        key: str,
        outcome: Outcome,
        now: float,
        *,
        requeue_after: float | None = None,
        settling: bool = False,
        children: int = 0,
    ) -> None:
        """`settling` holds any follow-up until `settled`, or for SETTLE_SECONDS."""
        entry = self._entries[key]
        self._land(entry)
        entry.gate = now + SETTLE_SECONDS if settling else 0
        entry.calm = now + min(children * _CALM_SECONDS_PER_CHILD, _MAX_CALM_SECONDS)
        retry = self._retry_delay(entry, outcome)
        asked = min(retry, math.inf if requeue_after is None else max(requeue_after, 0.05))
        resync = self._resync * self._rng.uniform(0.9, 1.1)
        entry.due = now + min(asked, resync)
        entry.due_priority = (
            Priority.RESYNC if resync < asked else Priority.CHILD if asked else Priority.EDIT
        )
        self._place(key, entry, now)

    def settled(self, key: str, now: float) -> None:
        entry = self._entries[key]
        entry.gate = 0
        self._place(key, entry, now)

    def _retry_delay(self, entry: _Entry, outcome: Outcome) -> float:
        tries, entry.tries = entry.tries, entry.tries + 1
        if outcome is Outcome.AGAIN:
            if tries < _FREE_REPEATS:
                return 0
            outcome, tries = Outcome.STALE, tries - _FREE_REPEATS
        if outcome not in _BACK_OFF:
            entry.tries = 0
            return math.inf
        first, longest = _BACK_OFF[outcome]
        return min(first * 2.0 ** min(tries, 16), longest) * self._rng.uniform(0.7, 1.0)

    def _land(self, entry: _Entry) -> None:
        self.in_flight -= entry.flying
        self.bytes_in_flight -= entry.size
        entry.flying, entry.size = False, 0

    def _choose(self, now: float) -> OrderedDict[str, float] | None:
        # Aged work gets every other turn and no more, so an edit never waits out a whole resync.
        self._aged_turn = not self._aged_turn
        if self._aged_turn:
            heads = [
                (next(iter(self._queues[priority].values())) + seconds, priority)
                for priority, seconds in _AGED_SECONDS.items()
                if self._queues[priority]
            ]
            if heads and min(heads)[0] <= now:
                return self._queues[min(heads)[1]]
        return next(filter(None, self._queues), None)

    def _place(self, key: str, entry: _Entry, now: float) -> None:
        if entry.flying:
            return
        if entry.due <= now:
            if entry.pending is None or entry.due_priority < entry.pending:
                entry.pending = entry.due_priority
            entry.due = math.inf
        if entry.pending is None:
            self._set_alarm(key, entry, entry.due)
        elif now < (start := max(entry.gate, entry.calm if entry.pending else 0)):
            self._set_alarm(key, entry, start)
        elif entry.queued != entry.pending:
            if entry.queued is not None:
                del self._queues[entry.queued][key]
            entry.queued = entry.pending
            self._queues[entry.queued][key] = now

    def _set_alarm(self, key: str, entry: _Entry, when: float) -> None:
        if when == entry.alarm:
            return
        entry.alarm = when
        if when < math.inf:
            heapq.heappush(self._alarms, (when, key))
        if len(self._alarms) > 2 * len(self._entries) + 64:
            self._alarms = [(e.alarm, k) for k, e in self._entries.items() if e.alarm < math.inf]
            heapq.heapify(self._alarms)
