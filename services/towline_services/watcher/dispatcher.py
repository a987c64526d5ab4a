"""The I/O around one shard's scheduler: events go in, and its effects are carried out."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import assert_never

from opentelemetry.trace import Span

from towline.bus import queues
from towline.bus.connection import BUS_ERRORS, TooLarge
from towline.bus.subjects import Hop
from towline.features import probes
from towline.features.rollout.tracker import Tracker
from towline.kube.cluster import Cluster
from towline.protocol.controller import ControllerResource
from towline.protocol.messages import Change, Done, Lookup, Outcome, Ticket
from towline.protocol.objects import Parent
from towline.protocol.snapshot import build_snapshot
from towline.service.base import Service
from towline.status.restate import restate
from towline.telemetry import metrics, tracing
from towline_services.watcher import states
from towline_services.watcher.caching.compact import compact_memo, expand
from towline_services.watcher.caching.sources import Sources
from towline_services.watcher.gauges import Gauges, summarize
from towline_services.watcher.handover import Handover
from towline_services.watcher.priority import Priority
from towline_services.watcher.prober import Prober
from towline_services.watcher.progress import Progress
from towline_services.watcher.scheduler import WINDOW, Scheduler
from towline_services.watcher.trim import trim

_log = logging.getLogger("towline.watcher")
_attempts = itertools.count(1)

_BATCH_SECONDS = 0.2
"""Under a backlog the window is refilled when half empty, or after this long. A batch then crosses
each hop in one write and one wake-up, which cost more than the messages themselves."""


@dataclass(slots=True)
class Request:
    """The I/O of one attempt."""

    parent: Parent
    span: Span
    began: float
    sent: bool = False
    task: asyncio.Task[None] = field(init=False)


class Dispatcher:
    """`open` says whether a reconcile that started now could get anywhere."""

    def __init__(
        self,
        service: Service,
        cluster: Cluster,
        controller: ControllerResource,
        shard: int,
        open: Callable[[], bool],
    ) -> None:
        self._service = service
        self._registry, self._transport = cluster.registry, cluster.client.transport
        self._controller = controller
        self._name, spec = controller.metadata.name, controller.spec
        self._open = open
        self._poked = asyncio.Event()
        self.scheduler = Scheduler(spec.resync_seconds, spec.attempt_seconds, _attempts)
        self.gauges = Gauges(self._name, shard)
        self.progress = Progress()
        self.sources = Sources(cluster, controller, shard, self)
        self.rollout = Tracker(controller, self.sources.cache.entries)
        self.requests: dict[int, Request] = {}
        self._unsent: set[str] = set()
        self.handover = Handover()
        for beat in service.presence.alive("renderer"):
            self.handover.hear(beat.busy.get(self._name, ()), time.monotonic())
        self.prober = None
        if spec.probes:
            self.prober = Prober(
                service,
                controller,
                self.sources,
                _attempts,
                lambda uid: self.scheduler.states[uid].memo,
                self.related_changed,
                open,
            )

    def parent_changed(self, uid: str, event: states.Observed) -> None:
        self.scheduler.add(uid)
        self.rollout.parent_changed(uid, is_first_list=not self.sources.synced)
        if self.prober:
            self.prober.schedule.add(uid, time.monotonic(), resumed=not self.sources.synced)
        self._handle(uid, event)

    def parent_removed(self, uid: str) -> None:
        self._handle(uid, states.Removed())
        self.rollout.parent_removed(uid)
        self.handover.forget(uid)
        if self.prober:
            self.prober.schedule.remove(uid)

    def child_changed(self, parent_uid: str, event: states.Observed) -> None:
        if not self.sources.synced:  # a first list is no news
            event = states.Observed(event.version, Priority.RESYNC, uncached=event.uncached)
        self._handle(parent_uid, event)

    def related_changed(self, uid: str) -> None:
        self._handle(uid, states.Wake(Priority.CHILD))

    def resync(self, *, only_deleting: bool = False) -> None:
        for uid, entry in self.sources.cache.entries.items():
            if entry.observed and (entry.observed.parent.deleting or not only_deleting):
                self._handle(uid, states.Wake(Priority.RESYNC))

    def inherit(self, other: "Dispatcher") -> None:
        """A release restarts its shards. What tells an edit from the release must outlast that."""
        self.rollout.inherit(other.rollout)
        memos = {uid: each.memo for uid, each in other.scheduler.states.items()}
        self.handover.inherit(other.handover, memos)
        # A step that has only just begun is in no beat yet.
        self.handover.hear(other.scheduler.flights.values(), time.monotonic())

    def follow_release(self, controller: ControllerResource, build: str | None) -> None:
        for uid in self.rollout.follow(controller, build):
            self._handle(uid, states.Wake(Priority.RESYNC))

    def answered(self, answer: Done | Lookup) -> None:
        attempt = answer.ticket.attempt
        if (uid := self.scheduler.flights.get(attempt)) is None:
            if (
                answer.ticket.controller == self._name
                and answer.parent.uid in self.scheduler.states
            ):
                self.handover.answered_late(answer.parent.uid, answer.memo)
            return
        self.handover.answered(uid, answer.memo)
        if isinstance(answer, Lookup):
            event = states.Finished(attempt, Outcome.AGAIN, answer.memo)
        else:
            event = states.Finished(
                attempt,
                answer.outcome,
                compact_memo(answer.memo),
                answer.writes,
                answer.requeue_after,
                summarize(answer),
                len(self.sources.cache.entries[uid].children),
                answer.error,
                answer.is_plain,
            )
            if self.prober:
                epoch = probes.NOTE.read(answer.memo).epoch
                self.prober.schedule.reconciled(uid, epoch, time.monotonic())
            self.rollout.answered(answer)
            if answer.writes and self.scheduler.queued > WINDOW // 2:
                self._transport.batch_events(time.time() - answer.ticket.issued)
        self._handle(uid, event)
        if event.summary is not None and self.rollout.may_go_on(uid):  # since it was sent
            self._handle(uid, states.Wake(Priority.RESYNC))

    def abandon(self, attempt: int, outcome: Outcome, error: str = "") -> None:
        """No answer will come."""
        if (uid := self.scheduler.flights.get(attempt)) is not None:
            self._handle(uid, states.Finished(attempt, outcome, error=error))

    def retry_unsent(self) -> None:
        """The queues answer, so what NATS did not take need not wait out its back-off."""
        unsent, self._unsent = self._unsent, set()
        for uid in unsent:
            self._handle(uid, states.Wake(Priority.CHILD))

    def mark_waiting(self, attempts: Iterable[int]) -> None:
        self.scheduler.mark_waiting(attempts, time.monotonic())
        self.poke()

    def poke(self) -> None:
        """Start whatever can start, once the events that have already arrived are in."""
        self._poked.set()

    async def run(self) -> None:
        loop, scheduler, next_batch = asyncio.get_running_loop(), self.scheduler, 0.0
        try:
            while True:
                self._poked.clear()
                now = time.monotonic()
                scheduler.advance(now)
                batching = min(scheduler.queued, scheduler.in_flight) > WINDOW // 2
                if batching and now < next_batch:
                    wake_at = next_batch
                else:
                    next_batch = now + _BATCH_SECONDS
                    if self.sources.is_usable(now) and self._open():
                        while scheduler.take(now) is not None:
                            self._carry_out()
                    wake_at = scheduler.next_alarm()
                self._carry_out()
                timer = loop.call_later(min(wake_at - now + 0.001, 1), self.poke)
                await self._poked.wait()
                timer.cancel()
        finally:
            for request in self.requests.values():
                request.task.cancel()
                request.span.end()

    def _handle(self, uid: str, event: states.Event) -> None:
        self.scheduler.handle(uid, event, time.monotonic())
        self._poked.set()

    def _carry_out(self) -> None:
        effects = self.scheduler.effects
        while effects:
            uid, effect = effects.popleft()
            match effect:
                case states.Send():
                    self._send(uid, effect)
                case states.End():
                    self._end(effect)
                case states.WatchRelated():
                    self.sources.related.use(uid, effect.before, effect.after)
                case states.Count():
                    self.gauges.count(effect.before, effect.after)
                case states.Relist():
                    self.sources.relist()
                case _:
                    assert_never(effect)

    def _send(self, uid: str, send: states.Send) -> None:
        controller, entry = self._controller, self.sources.cache.entries[uid]
        assert entry.observed is not None
        parent, spec = entry.observed.parent, controller.spec
        self._unsent.discard(uid)
        if parent.deleting and not controller.finalizers(parent.finalizers, self._registry.all):
            self.rollout.parent_finalized(uid)
            self.abandon(send.attempt, Outcome.GONE)
            return
        if self.handover.is_busy(uid, time.monotonic()):
            self._handle(uid, states.Finished(send.attempt, Outcome.WAITING, requeue_after=0.5))
            return
        issued = time.time()
        ticket = Ticket(
            self._name,
            controller.metadata.generation,
            spec.revision,
            self._service.replica,
            send.attempt,
            issued,
            issued + spec.attempt_seconds,
        )
        children, kinds = list(map(expand, entry.children.values())), self.sources.kinds()
        change = build_snapshot(
            ticket, entry.observed, children, kinds, self.handover.amend(uid, send.memo)
        )
        change.release = self.rollout.release_for(uid)
        if self.prober:
            self.prober.fill_in(change)
        self._charge(change, [change.body, *(child.body for child in children)])
        span = self._service.tracing.begin(self._name, spec.parent.kind, parent)
        request = self.requests[send.attempt] = Request(parent, span, time.monotonic())
        request.task = asyncio.create_task(self._publish(request, change, send.may_restate))

    async def _publish(self, request: Request, change: Change, may_restate: bool) -> None:
        attempt, headers = change.ticket.attempt, tracing.headers_of(request.span)
        try:
            if not (may_restate and await self._send_restated(change, headers)):
                await self._send_snapshot(change, headers)
            request.sent = True
        except TooLarge as error:
            _log.error("the status of %s alone is %s", change.parent, error)
            self.abandon(attempt, Outcome.REJECTED)
        except BUS_ERRORS as error:
            self._unsent.add(change.parent.uid)
            self.abandon(attempt, Outcome.STALE, f"NATS did not take the work: {error!r}")
        except Exception:
            _log.exception("could not send %s; this is a fault in Towline", change.parent)
            self.abandon(attempt, Outcome.FAILED, "the watcher could not send it")

    async def _send_restated(self, change: Change, headers: Mapping[str, str]) -> bool:
        """False if it takes a render after all."""
        with contextlib.suppress(TooLarge):
            if (report := restate(change)) is not None:
                await queues.send(self._service.connection, Hop.STATUS, report, headers)
                return True
        return False

    async def _send_snapshot(self, change: Change, headers: Mapping[str, str]) -> None:
        connection = self._service.connection
        if needs := change.memo.needs:
            change.related = await self.sources.related.find(needs, change.parent.namespace)
            self._charge(change, (body for found in change.related for body in found.bodies))
        try:
            await queues.send(connection, Hop.RENDER, change, headers, many=change.holds_many)
        except TooLarge as error:
            trimmed = trim(change, error.size, error.limit)
            await queues.send(connection, Hop.RENDER, trimmed, headers)

    def _charge(self, change: Change, bodies: Iterable[bytes]) -> None:
        charged = states.Charged(change.ticket.attempt, sum(map(len, bodies)))
        self.scheduler.handle(change.parent.uid, charged, time.monotonic())

    def _end(self, end: states.End) -> None:
        if (request := self.requests.pop(end.attempt, None)) is None:
            return
        now = time.monotonic()
        request.task.cancel()
        if end.error:
            _log.debug("%s will be tried again: %s", request.parent, end.error)
            tracing.fail(request.span, end.error)
        request.span.set_attribute("outcome", end.outcome.value)
        request.span.end()
        metrics.RECONCILES.labels(self._name, end.outcome.value).observe(now - request.began)
        self.progress.ended(end.error and f"{request.parent}: {end.error}", now)
