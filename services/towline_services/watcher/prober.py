"""The I/O around one shard's probe schedule. A controller with no probe has none."""

import asyncio
import time
from collections.abc import Callable, Iterator

from towline.bus import queues
from towline.bus.connection import BUS_ERRORS, TooLarge
from towline.bus.subjects import Hop
from towline.features.probes import NOTE
from towline.protocol.controller import ControllerResource
from towline.protocol.messages import Change, Memo, Probed, ProbeResult, Ticket
from towline.protocol.snapshot import build_snapshot
from towline.service.base import Service
from towline.telemetry import metrics
from towline_services.watcher.caching.compact import expand
from towline_services.watcher.caching.sources import Sources
from towline_services.watcher.probe_schedule import SLACK_SECONDS, Probe, ProbeSchedule

_TICK_SECONDS = 0.1
"""What falls due in one tick crosses the bus together, which costs far less than one by one."""
_STARTS_IN_A_TICK = 64


class Prober:
    """`memo` gives a parent's, `wake` reconciles one, and `open` says whether work can go out."""

    def __init__(
        self,
        service: Service,
        controller: ControllerResource,
        sources: Sources,
        attempts: Iterator[int],
        memo: Callable[[str], Memo],
        wake: Callable[[str], None],
        open: Callable[[], bool],
    ) -> None:
        self._service = service
        self._controller = controller
        self._sources = sources
        self._memo = memo
        self._wake = wake
        self._open = open
        self.schedule = ProbeSchedule(controller.spec.probes or (), attempts)

    def fill_in(self, change: Change) -> None:
        change.probed = self.schedule.results(change.parent.uid)
        change.resumed = self.schedule.resumed(change.parent.uid)

    def answered(self, answer: Probed) -> None:
        if answer.ticket.attempt in self.schedule.flights:
            self.schedule.finish(
                answer.ticket.attempt,
                time.monotonic(),
                answer.result,
                lacks_input=answer.lacks_input,
                retry_after=answer.retry_after,
            )
            if not answer.lacks_input:
                outcome = "ok" if answer.result and answer.result.value else "failed"
                metrics.PROBES.labels(answer.ticket.controller, outcome).inc()
            self._wake_changed()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                now = time.monotonic()
                if self.schedule.next_alarm() > now:
                    continue
                usable = self._sources.is_usable(now) and self._open()
                for _ in range(_STARTS_IN_A_TICK if usable else 0):
                    if (probe := self.schedule.take(now)) is None:
                        break
                    group.create_task(self._send(probe, probe.attempt))
                self._wake_changed()

    def _wake_changed(self) -> None:
        while self.schedule.changed:
            self._wake(self.schedule.changed.pop())

    async def _send(self, probe: Probe, attempt: int) -> None:
        if attempt not in self.schedule.flights:
            return
        try:
            if (change := await self._snapshot(probe)) is None:
                self.schedule.finish(attempt, time.monotonic(), None, lacks_input=True)
            else:
                await queues.send(self._service.connection, Hop.RENDER, change, {}, many=True)
        except TooLarge as error:
            result = ProbeResult("too large", why=f"failed: its inputs are {error}")
            self.schedule.finish(attempt, time.monotonic(), result)
        except BUS_ERRORS:
            self.schedule.finish(attempt, time.monotonic(), None, retry_after=1, answered=False)

    async def _snapshot(self, probe: Probe) -> Change | None:
        """It holds only what the probes take. None for a parent that is not being served."""
        entry, controller = self._sources.cache.entries[probe.uid], self._controller
        assert entry.observed is not None
        parent, note = entry.observed.parent, NOTE.read(self._memo(probe.uid))
        noted, probe.epoch = note.inputs, note.epoch
        if parent.paused or parent.deleting:
            return None
        issued = time.time()
        ticket = Ticket(
            controller.metadata.name,
            controller.metadata.generation,
            controller.spec.revision,
            self._service.replica,
            probe.attempt,
            issued,
            issued + probe.spec.timeout_seconds + SLACK_SECONDS,
        )
        wanted = {key for each in noted.values() for key in each.children}
        children = [expand(entry.children[key]) for key in wanted if key in entry.children]
        memo, kinds = NOTE.write(Memo(), note), self._sources.kinds()
        change = build_snapshot(ticket, entry.observed, children, kinds, memo)
        change.probe = probe.spec.name
        self.fill_in(change)
        lookups = {query for each in noted.values() for query in each.lookups}
        if needs := [each for each in self._memo(probe.uid).needs if each in lookups]:
            change.related = await self._sources.related.find(needs, parent.namespace)
        return change
