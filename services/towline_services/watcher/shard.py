"""One share of one controller, from when this watcher claims it until it lets go."""

import asyncio
import contextlib
import logging
import time

from towline.kube.cluster import Cluster
from towline.protocol.controller import ControllerResource
from towline.protocol.messages import Outcome, ShardHealth
from towline.service.base import Service
from towline.telemetry import scope, tracing
from towline_services.watcher.dispatcher import Dispatcher
from towline_services.watcher.queue_monitor import QueueMonitor

_log = logging.getLogger("towline.watcher")

_IDLE_CHECK_SECONDS = 10


class Shard:
    def __init__(
        self, service: Service, cluster: Cluster, controller: ControllerResource, index: int
    ) -> None:
        self.controller = controller
        self.name = controller.metadata.name
        self._index = index
        self._service = service
        self._informers = cluster.informers
        self._draining = False
        self._nudged = asyncio.Event()
        self.queue_monitor = QueueMonitor(service.connection, self.name, controller.spec.revision)
        self.dispatcher = Dispatcher(service, cluster, controller, index, self._open)
        for handler in self.dispatcher.handlers:
            self._informers.listen(handler.stream, handler)
        self._tasks = [asyncio.create_task(self._tick()), asyncio.create_task(self._keep_up())]

    def serves(self, controller: ControllerResource) -> bool:
        """Whether a newer copy of the Controller asks for nothing that this shard does not do."""
        mine, theirs = self.controller, controller
        return (
            mine.metadata.uid == theirs.metadata.uid
            and mine.metadata.generation == theirs.metadata.generation
            and mine.child_kinds == theirs.child_kinds
        )

    def health(self) -> ShardHealth:
        dispatcher = self.dispatcher
        problems = [
            self.queue_monitor.problem,
            *(handler.problem for handler in dispatcher.handlers),
        ]
        rendered = {kind.key for kind in self.controller.spec.children}
        retired = [handler for handler in dispatcher.cache.children if handler.key not in rendered]
        drained = {f.key for f in retired} - {f.key for f in retired if not f.drained}
        return ShardHealth(
            self.name,
            self.controller.metadata.generation,
            self._index,
            synced=dispatcher.synced and self.queue_monitor.sound,
            problems=sorted(set(filter(None, problems))),
            drained=sorted(drained) if dispatcher.synced else [],
            parents=dict(+dispatcher.gauges.parents),
            queued=dispatcher.scheduler.queued,
            in_flight=len(dispatcher.flights),
        )

    def nudge(self) -> None:
        self._nudged.set()

    async def drain(self, seconds: float) -> None:
        self._draining = True
        give_up = time.monotonic() + seconds
        while self.dispatcher.flights and time.monotonic() < give_up:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    def close(self) -> None:
        self._draining = True
        for task in self._tasks:
            task.cancel()
        for handler in self.dispatcher.handlers:
            self._informers.leave(handler.stream, handler)
        self.dispatcher.close()

    def _open(self) -> bool:
        # Work that no renderer could take would only grow old in a queue.
        service = self._service
        return (
            not self._draining
            and self.queue_monitor.sound
            and service.connection.connected
            and service.presence.renderers(self.name, self.controller.spec.revision) > 0
        )

    async def _tick(self) -> None:
        scope.narrow(controller=self.name)
        dispatcher = self.dispatcher
        while True:
            await asyncio.sleep(1)
            for flight in [f for f in dispatcher.flights.values() if f.ticket.expired]:
                _log.warning("%s was not reconciled in time; trying again", flight.parent)
                tracing.fail(flight.span, "no answer before the deadline")
                dispatcher.land(flight, Outcome.STALE)
            now, scheduler = time.monotonic(), dispatcher.scheduler
            scheduler.advance(now)
            issued = min((f.ticket.issued for f in dispatcher.flights.values()), default=None)
            dispatcher.gauges.publish(
                {"watcher": scheduler.queued, **self.queue_monitor.depths},
                {
                    "queued": scheduler.oldest(now),
                    "in_flight": (issued and time.time() - issued) or 0,
                },
            )
            dispatcher.poke()

    async def _keep_up(self) -> None:
        scope.narrow(controller=self.name)
        dispatcher, queue_monitor, checked = self.dispatcher, self.queue_monitor, 0.0
        while True:
            busy = (
                dispatcher.flights
                or dispatcher.scheduler.queued
                or any(queue_monitor.depths.values())
            )
            due = time.monotonic() - checked > _IDLE_CHECK_SECONDS
            wanted = (
                busy
                or due
                or self._nudged.is_set()
                or queue_monitor.problem
                or not queue_monitor.sound
            )
            self._nudged.clear()
            if wanted and self._service.connection.connected:
                sent = {attempt for attempt, flight in dispatcher.flights.items() if flight.sent}
                for attempt in await queue_monitor.check(sent) & dispatcher.flights.keys():
                    tracing.fail(dispatcher.flights[attempt].span, "lost on the bus")
                    dispatcher.land(dispatcher.flights[attempt], Outcome.AGAIN)
                checked = time.monotonic()
                dispatcher.poke()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._nudged.wait()
