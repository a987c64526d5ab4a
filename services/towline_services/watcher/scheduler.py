"""Which parent is reconciled next. One for each shard; it has no I/O and no clock.

It holds every parent's state, and keeps the queues, the timers and the window in step with their
phases. What has to be done outside collects in `effects`.

Promised: the window bounds what is in flight, and a parent that is backing off, or is waiting in
the operator's code, holds no place in it; an edit waits only for other edits and, every other
turn, for aged work.
"""

import heapq
import itertools
import math
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator

from towline_services.watcher import state_machine
from towline_services.watcher.priority import Priority
from towline_services.watcher.states import (
    Effect,
    Event,
    Finished,
    InFlight,
    ParentState,
    Phase,
    Queued,
    Removed,
    Started,
    Timer,
    Waiting,
    Wake,
)

WINDOW = 64
WINDOW_BYTES = 32 * 1024 * 1024
MAX_WAITING = 1024
"""Reconciles that may wait in the operator's code outside the window. Each holds a thread there."""
MAX_WAITING_BYTES = 256 * 1024 * 1024

_AGED_SECONDS = {Priority.CHILD: 1.0, Priority.RESYNC: 10.0}
_SECOND_LOOK_SECONDS = 1.1
"""A sample of the parents just written is rendered again, once a clock's second has turned. That
finds a render that holds a timestamp or a random value, which no event would ever reveal."""


class Scheduler:
    """`attempts` numbers the reconciles. A watcher's shards share it."""

    def __init__(
        self,
        resync: float,
        attempt_seconds: float = math.inf,
        attempts: Iterator[int] | None = None,
        window: int = WINDOW,
        window_bytes: int = WINDOW_BYTES,
    ) -> None:
        self._timing = state_machine.Timing(resync or math.inf, attempt_seconds)
        self._attempts = attempts or itertools.count(1)
        self._window = window
        self._window_bytes = window_bytes
        self._queues: list[OrderedDict[str, float]] = [OrderedDict() for _ in Priority]
        self._alarms: list[tuple[float, str]] = []
        self._aged_turn = False
        self._second_look = (math.inf, "")
        self.states: dict[str, ParentState] = {}
        self.flights: dict[int, str] = {}
        """The parent of each attempt that is in flight."""
        self.effects: deque[tuple[str, Effect]] = deque()
        self.in_flight = self.bytes_in_flight = 0
        """What holds a place in the window."""
        self.waiting = self.bytes_waiting = 0

    @property
    def queued(self) -> int:
        return sum(map(len, self._queues))

    def oldest(self, now: float) -> float:
        return max((now - next(iter(queue.values())) for queue in self._queues if queue), default=0)

    def next_alarm(self) -> float:
        return min(self._alarms[0][0] if self._alarms else math.inf, self._second_look[0])

    def add(self, uid: str) -> None:
        if uid not in self.states:
            self.states[uid], effects = state_machine.new(uid)
            self.effects.extend((uid, effect) for effect in effects)

    def handle(self, uid: str, event: Event, now: float) -> None:
        """An event about a parent that has not been added, or has been removed, is dropped."""
        if (before := self.states.get(uid)) is None:
            return
        after, effects = state_machine.step(before, event, now, self._timing)
        self.states[uid] = after
        if after.phase is not before.phase:
            self._move(uid, before.phase, after.phase, now)
        for effect in effects:
            self.effects.append((uid, effect))
        if isinstance(event, Removed):
            del self.states[uid]
        elif isinstance(event, Finished) and event.writes and after.memo.streaks:
            self._second_look = min(self._second_look, (now + _SECOND_LOOK_SECONDS, uid))

    def mark_waiting(self, attempts: Iterable[int], now: float) -> None:
        for attempt in attempts:
            if attempt in self.flights and self._waiting_share() < 1:
                self.handle(self.flights[attempt], Waiting(attempt), now)

    def take(self, now: float) -> str | None:
        """Start the next parent's reconcile, if there is one and the window has room."""
        self.advance(now)
        if self.in_flight >= self._window or self.bytes_in_flight >= self._window_bytes:
            return None
        if (queue := self._choose(now)) is None:
            return None
        uid = next(iter(queue))
        self.handle(uid, Started(next(self._attempts)), now)
        return uid

    def advance(self, now: float) -> None:
        while self._alarms and self._alarms[0][0] <= now:
            self.handle(heapq.heappop(self._alarms)[1], Timer(), now)
        if self._second_look[0] <= now:
            uid, self._second_look = self._second_look[1], (math.inf, "")
            self.handle(uid, Wake(Priority.RESYNC), now)

    def _waiting_share(self) -> float:
        return max(self.waiting / MAX_WAITING, self.bytes_waiting / MAX_WAITING_BYTES)

    def _choose(self, now: float) -> OrderedDict[str, float] | None:
        # Resyncs and retries may fill half the room for waiting, and children's events most of it.
        # So steps that all wait on a dead service still leave room for an edit.
        share = self._waiting_share()
        queues = self._queues[: 3 if share < 0.5 else 2 if share < 0.75 else 1]
        # Aged work gets every other turn and no more, so an edit never waits out a whole resync.
        self._aged_turn = not self._aged_turn
        if self._aged_turn:
            heads = [
                (next(iter(queues[priority].values())) + seconds, priority)
                for priority, seconds in _AGED_SECONDS.items()
                if priority < len(queues) and queues[priority]
            ]
            if heads and min(heads)[0] <= now:
                return queues[min(heads)[1]]
        return next(filter(None, queues), None)

    def _move(self, uid: str, before: Phase, after: Phase, now: float) -> None:
        if isinstance(before, Queued):
            del self._queues[before.priority][uid]
        elif isinstance(before, InFlight):
            del self.flights[before.attempt]
            self._count(before, -1)
        if isinstance(after, Queued):
            self._queues[after.priority][uid] = now
            return
        if isinstance(after, InFlight):
            self.flights[after.attempt] = uid
            self._count(after, 1)
        if after.until < math.inf and (isinstance(before, Queued) or after.until != before.until):
            self._set_alarm(uid, after.until)

    def _count(self, flight: InFlight, sign: int) -> None:
        if flight.waiting:
            self.waiting += sign
            self.bytes_waiting += sign * flight.size
        else:
            self.in_flight += sign
            self.bytes_in_flight += sign * flight.size

    def _set_alarm(self, uid: str, when: float) -> None:
        """An alarm that has been overtaken stays, and does nothing, until they are too many."""
        heapq.heappush(self._alarms, (when, uid))
        if len(self._alarms) > 2 * len(self.states) + 64:
            phases = ((state.phase, state.uid) for state in self.states.values())
            timed = ((phase.until, uid) for phase, uid in phases if not isinstance(phase, Queued))
            self._alarms = [alarm for alarm in timed if alarm[0] < math.inf]
            heapq.heapify(self._alarms)
