"""Reading a ticket's times on a node whose clock differs from the watcher's.

Each watcher publishes its time every second. A delay on the way only makes its clock look further
behind, so the largest offset among the latest samples is the truest.
"""

import time
from collections import deque

from towline.protocol.beats import Tick
from towline.protocol.messages import Ticket

_SAMPLES = 30
_FORGOTTEN_SECONDS = 3600


class Clocks:
    def __init__(self) -> None:
        self._offsets: dict[str, deque[float]] = {}
        self._latest: dict[str, tuple[Tick, float]] = {}

    @property
    def last(self) -> tuple[Tick, float] | None:
        """The latest tick of any watcher, with when it came by the monotonic clock."""
        return max(self._latest.values(), key=lambda each: each[1], default=None)

    def hear(self, tick: Tick, now: float) -> None:
        before = self._latest.get(tick.watcher)
        if before is None or tick.time < before[0].time:  # new, or its clock has been set back
            self._latest = {
                w: v for w, v in self._latest.items() if now - v[1] < _FORGOTTEN_SECONDS
            }
            self._offsets = {watcher: self._offsets[watcher] for watcher in self._latest}
            self._offsets[tick.watcher] = deque(maxlen=_SAMPLES)
        self._latest[tick.watcher] = (tick, now)
        self._offsets[tick.watcher].append(tick.time - now)

    def age(self, ticket: Ticket) -> float:
        """Seconds since it was issued. For a watcher that has not been heard, by our own clock."""
        offsets = self._offsets.get(ticket.watcher)
        return (time.monotonic() + max(offsets) if offsets else time.time()) - ticket.issued

    def expired(self, ticket: Ticket) -> bool:
        return self.age(ticket) > ticket.deadline - ticket.issued
