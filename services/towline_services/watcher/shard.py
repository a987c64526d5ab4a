"""One share of one controller, from when this watcher takes its lock until it lets go."""

import asyncio
import contextlib
import logging
import time

from msgspec.structs import replace

from towline.features.rollout.record import rendering
from towline.kube.cluster import Cluster
from towline.protocol.beats import ShardHealth
from towline.protocol.controller import ControllerResource
from towline.protocol.messages import Outcome
from towline.service.base import Service
from towline.telemetry import scope
from towline.telemetry.tasks import supervised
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
        self._registry = cluster.registry
        self._draining = False
        self._nudged = asyncio.Event()
        self.queue_monitor = QueueMonitor(
            service.connection,
            self.name,
            controller.spec.revision,
            probes=bool(controller.spec.probes),
        )
        self.dispatcher = Dispatcher(service, cluster, controller, index, self._open)
        self.dispatcher.sources.open()
        self._task = supervised(self._run(), f"the shard of {self.name}")

    def serves(self, controller: ControllerResource) -> bool:
        """Whether a newer copy of the Controller asks for nothing that this shard does not do."""

        def asks(each: ControllerResource) -> tuple[object, ...]:
            meta = each.metadata
            former = (each.child_kinds, each.patch_kinds, each.former_namespaces, each.records)
            return meta.uid, meta.generation, each.spec, former

        return asks(self.controller) == asks(controller)

    def health(self) -> ShardHealth:
        dispatcher, sources = self.dispatcher, self.dispatcher.sources
        self.follow_release()
        problems = [self.queue_monitor.problem, *sources.problems()]
        return ShardHealth(
            self.name,
            self.controller.metadata.generation,
            self._index,
            synced=sources.synced and self.queue_monitor.sound,
            problems=sorted(set(filter(None, problems))),
            drained=sources.drained_kinds(),
            unpatched=sources.unpatched_kinds(),
            parents=dict(+dispatcher.gauges.parents),
            queued=dispatcher.scheduler.queued,
            in_flight=len(dispatcher.requests),
            stalled=dispatcher.progress.stalled(time.monotonic()),
            vacated=sources.vacated_namespaces(),
            warning=self.queue_monitor.warning,
            release=dispatcher.rollout.summary(time.monotonic(), synced=sources.synced),
        )

    def follow_release(self) -> bool:
        """Returns whether the build that is to render is running."""
        controller = self._registry.running.get(self.name)
        if controller is None or controller.spec.revision != self.controller.spec.revision:
            return False
        running, build = rendering(controller, self._service.presence.alive("renderer"))
        before = self.dispatcher.rollout.record
        self.dispatcher.follow_release(controller, build)
        if before is None and self.dispatcher.rollout.record is not None:
            self._service.presence.beat_now.set()
        return build in running

    def nudge(self) -> None:
        self._nudged.set()

    async def drain(self, seconds: float) -> None:
        self._draining = True
        give_up = time.monotonic() + seconds
        while self.dispatcher.requests and time.monotonic() < give_up:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    def close(self) -> asyncio.Task[None]:
        """Returns its task, which holds on to the cache until it has ended."""
        self._draining = True
        self._task.cancel()
        self.dispatcher.sources.close()
        self.dispatcher.gauges.withdraw()
        return self._task

    def _open(self) -> bool:
        # Work that no renderer could take would only grow old in a queue.
        service = self._service
        return (
            not self._draining
            and self.queue_monitor.sound
            and service.connection.connected
            and self.follow_release()
        )

    async def _run(self) -> None:
        scope.narrow(controller=self.name)
        async with asyncio.TaskGroup() as group:
            for job in (self.dispatcher.run, self._publish_gauges, self._monitor_queues):
                group.create_task(job())
            if self.dispatcher.prober:
                group.create_task(self.dispatcher.prober.run())

    async def _publish_gauges(self) -> None:
        dispatcher, scheduler = self.dispatcher, self.dispatcher.scheduler
        while True:
            await asyncio.sleep(1)
            now = time.monotonic()
            began = min((request.began for request in dispatcher.requests.values()), default=now)
            dispatcher.gauges.publish(
                {"watcher": scheduler.queued, **self.queue_monitor.depths},
                {"queued": scheduler.oldest(now), "in_flight": now - began},
            )
            controller, summary = dispatcher.rollout.controller, dispatcher.rollout.last_summary
            running, build = rendering(controller, self._service.presence.alive("renderer"))
            if self._registry.problem and controller.status:  # our copy of it may be out of date
                controller = replace(controller, status=replace(controller.status, conditions=[]))
            dispatcher.gauges.publish_release(controller, summary, running, build)

    async def _monitor_queues(self) -> None:
        dispatcher, monitor, checked = self.dispatcher, self.queue_monitor, 0.0
        while True:
            busy = (
                dispatcher.requests or dispatcher.scheduler.queued or any(monitor.depths.values())
            )
            due = time.monotonic() - checked > _IDLE_CHECK_SECONDS
            wanted = busy or due or self._nudged.is_set() or monitor.problem or not monitor.sound
            self._nudged.clear()
            if wanted and self._service.connection.connected:
                sent = {attempt for attempt, each in dispatcher.requests.items() if each.sent}
                for attempt in await monitor.check(sent):
                    dispatcher.abandon(attempt, Outcome.AGAIN, "lost on the bus")
                if not monitor.problem:
                    dispatcher.retry_unsent()
                checked = time.monotonic()
                dispatcher.progress.checked(monitor.untaken, checked)
                dispatcher.poke()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.2 if monitor.problem else 1):
                    await self._nudged.wait()
