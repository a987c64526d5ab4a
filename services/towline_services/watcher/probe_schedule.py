"""When each parent's probes run, and what they last gave. It has no I/O and no clock.

Promised: a probe of a parent is never in flight twice; a result that is the same as the last
changes nothing; and a result is not kept for long once its probe can no longer be run.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from towline.protocol.controller import ProbeSpec
from towline.protocol.messages import ProbeResult

WINDOW = 1024
"""Probes in flight. Each holds a thread in a renderer."""
SLACK_SECONDS = 15
"""What the bus and a renderer may take, besides the probe's own timeout."""

_LOSSES = 2
_LOST = ProbeResult("lost", why="failed: no renderer has answered for it")


@dataclass(eq=False, slots=True)
class Probe:
    uid: str
    spec: ProbeSpec
    resumed: bool
    due: float = math.inf
    """When it next runs or, while it is in flight, when it is given up."""
    attempt: int = 0
    epoch: str = ""
    """Of the parent and its children, when it was last started."""
    result: ProbeResult | None = None
    lacks_input: bool = False
    again: bool = False
    """A reconcile has ended during this flight."""
    edited: bool = False
    losses: int = 0


class ProbeSchedule:
    def __init__(self, specs: Sequence[ProbeSpec], attempts: Iterator[int]) -> None:
        self._specs = specs
        self._attempts = attempts
        self._alarms: list[tuple[float, int, Probe]] = []
        self._count = 0
        self.parents: dict[str, list[Probe]] = {}
        self.flights: dict[int, Probe] = {}
        self.changed: set[str] = set()
        """The parents to reconcile. The caller empties it."""

    def add(self, uid: str, now: float, *, resumed: bool) -> None:
        if uid not in self.parents:
            self.parents[uid] = [Probe(uid, spec, resumed) for spec in self._specs]
            for probe in self.parents[uid]:
                self._set(probe, now)

    def remove(self, uid: str) -> None:
        for probe in self.parents.pop(uid, ()):
            probe.due = math.inf
            self.flights.pop(probe.attempt, None)

    def results(self, uid: str) -> dict[str, ProbeResult]:
        return {each.spec.name: each.result for each in self.parents.get(uid, ()) if each.result}

    def resumed(self, uid: str) -> list[str]:
        return [p.spec.name for p in self.parents.get(uid, ()) if p.resumed and not p.result]

    def reconciled(self, uid: str, epoch: str, now: float) -> None:
        """A probe runs early only if it lacked an input, or a new epoch has begun."""
        for probe in self.parents.get(uid, ()):
            probe.epoch = probe.epoch or epoch  # it ran before the first reconcile
            edited = probe.epoch != epoch
            if probe.attempt:
                probe.again, probe.edited = True, probe.edited or edited
            elif edited or probe.lacks_input:
                self._set(probe, min(now, probe.due))

    def next_alarm(self) -> float:
        return self._alarms[0][0] if self._alarms else math.inf

    def take(self, now: float) -> Probe | None:
        """Start the next probe that is due. The caller sets its `epoch`."""
        while self._alarms and self._alarms[0][0] <= now:
            due, _, probe = heapq.heappop(self._alarms)
            if due != probe.due:
                continue
            if probe.attempt:
                probe.losses += 1
                lost = _LOST if probe.losses >= _LOSSES else None
                self.finish(probe.attempt, now, lost, retry_after=0, answered=False)
            elif len(self.flights) >= WINDOW:
                self._set(probe, now + 1)
            else:
                probe.attempt, probe.again, probe.edited = next(self._attempts), False, False
                self.flights[probe.attempt] = probe
                self._set(probe, now + probe.spec.timeout_seconds + SLACK_SECONDS)
                return probe
        return None

    def finish(
        self,
        attempt: int,
        now: float,
        result: ProbeResult | None,
        *,
        lacks_input: bool = False,
        retry_after: float | None = None,
        answered: bool = True,
    ) -> None:
        if (probe := self.flights.pop(attempt, None)) is None:
            return
        probe.attempt, probe.lacks_input = 0, lacks_input
        probe.losses *= not answered
        jitter = attempt * 0.6180339887498949 % 1
        # After a restart all of them run at once, so the first pause spreads them widely.
        share = 0.9 + 0.2 * jitter if probe.result else 0.5 + 0.6 * jitter
        pause = probe.spec.every_seconds * share
        if probe.edited or (probe.again and lacks_input):
            pause = 0
        self._set(probe, now + min(pause, math.inf if retry_after is None else retry_after))
        if result is not None and (probe.result is None or probe.result.digest != result.digest):
            if probe.result or result.digest:
                self.changed.add(probe.uid)
            probe.result = result

    def _set(self, probe: Probe, due: float) -> None:
        """An alarm that has been overtaken stays, and does nothing, until they are too many."""
        if due != probe.due:
            probe.due, self._count = due, self._count + 1
            heapq.heappush(self._alarms, (due, self._count, probe))
        if len(self._alarms) > 4 * len(self.parents) * len(self._specs) + 64:
            self._alarms = [alarm for alarm in self._alarms if alarm[0] == alarm[2].due]
            heapq.heapify(self._alarms)
