"""From events to reconciles, for one shard: starting each, and taking in how it ended."""

import asyncio
import contextvars
import itertools
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from opentelemetry.trace import Span

from towline.bus.connection import BUS_ERRORS, TooLarge
from towline.kube.cluster import Cluster
from towline.protocol.controller import ControllerResource
from towline.protocol.messages import SCHEMA, Change, Done, Lookup, Outcome, Ticket
from towline.protocol.objects import Parent
from towline.service.base import Service
from towline.telemetry import metrics, scope, tracing
from towline_services.watcher.cache import Cache, CacheEntry
from towline_services.watcher.expectations import Expectations, Version
from towline_services.watcher.gauges import Gauges
from towline_services.watcher.publish import send_change
from towline_services.watcher.related import Related
from towline_services.watcher.scheduler import WINDOW, Priority, Scheduler

_log = logging.getLogger("towline.watcher")
_attempts = itertools.count(1)

_BATCH_SECONDS = 0.2
"""Under a backlog the window is refilled when half empty, or after this long. A batch then crosses
each hop in one write and one wake-up, which cost more than the messages themselves."""

_SECOND_LOOK_SECONDS = 1.1
"""A sample of the parents just written is rendered again, once a clock's second has turned. That
finds a render that holds a timestamp or a random value, which no event would ever reveal."""


@dataclass(slots=True)
class InFlight:
    parent: Parent
    ticket: Ticket
    span: Span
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
        self._registry = cluster.registry
        self._controller = controller
        self._name = name = controller.metadata.name
        self._open = open
        self.scheduler = Scheduler(controller.spec.resync_seconds)
        self.gauges = Gauges(name, shard)
        self.cache = Cache(controller, shard, self, self._handlers_changed)
        client = cluster.client.for_controller(name)
        self._related = Related(controller, client, self._related_changed, self._handlers_changed)
        self.handlers = [*self.cache.parents, *self.cache.children, *self._related.handlers]
        self.flights: dict[int, InFlight] = {}
        self._attempt_of: dict[str, int] = {}
        self._echoes: dict[str, Expectations] = {}
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._context.run(scope.narrow, controller=name)
        self._soon: asyncio.Handle | None = None
        self._later: asyncio.TimerHandle | None = None
        self._second_look: asyncio.TimerHandle | None = None
        self._pumped = 0.0
        self._synced = False
        self._cluster_scoped: list[str] = []
        self._unavailable: dict[str, str] = {}

    @property
    def synced(self) -> bool:
        """The parents are listed, and every other kind is either listed or known not to be."""
        return self._synced

    def parent_changed(self, before: Parent | None, now: Parent, priority: Priority) -> None:
        if before is None:
            self.gauges.add(self.cache.entries[now.uid])
        elif before.intent != now.intent:
            self.scheduler.edited(now.uid)
        self._hear(now.uid, (now.uid, now.resource_version), priority)

    def parent_left(self, uid: str, entry: CacheEntry) -> None:
        if flight := self.flights.pop(self._attempt_of.pop(uid, 0), None):
            flight.task.cancel()
            flight.span.end()
        self._echoes.pop(uid, None)
        self.scheduler.forget(uid)
        self.gauges.remove(entry)
        self._related.use(uid, entry.memo.needs, ())
        self.poke()

    def child_changed(self, parent_uid: str, version: Version) -> None:
        if self._synced and self.cache.entries[parent_uid].parent is not None:
            self._hear(parent_uid, version, Priority.CHILD)

    def resync(self) -> None:
        now = time.monotonic()
        for uid, entry in self.cache.entries.items():
            if entry.parent is not None:
                self.scheduler.wake(uid, Priority.RESYNC, now)
        self.poke()

    def answered(self, answer: Done | Lookup) -> None:
        flight = self.flights.get(answer.ticket.attempt)
        if flight is None:
            return
        entry = self.cache.entries[flight.parent.uid]
        self._related.use(flight.parent.uid, entry.memo.needs, answer.memo.needs)
        entry.memo = answer.memo
        if isinstance(answer, Lookup):
            self.land(flight, Outcome.AGAIN)
        else:
            for write in answer.writes if entry.vanished else ():
                if not write.resource_version:  # Our own delete needs no looking into.
                    entry.vanished.pop(write.uid, None)
            self.gauges.record(entry, answer)
            self.land(flight, answer.outcome, answer)

    def land(self, flight: InFlight, outcome: Outcome, done: Done | None = None) -> None:
        if self.flights.pop(flight.ticket.attempt, None) is None:
            return
        uid, now = flight.parent.uid, time.monotonic()
        del self._attempt_of[uid]
        flight.task.cancel()
        flight.span.set_attribute("outcome", outcome.value)
        flight.span.end()
        took = time.time() - flight.ticket.issued
        metrics.RECONCILES.labels(self._name, outcome.value).observe(took)

        echoes = self._echoes[uid]
        follow_up = echoes.done(done.writes if done else ())
        if echoes.over:
            del self._echoes[uid]
        if done and done.writes and done.memo.streaks and self._second_look is None:
            self._second_look = self._loop.call_later(_SECOND_LOOK_SECONDS, self._look_again, uid)
        self.scheduler.finish(
            uid,
            outcome,
            now,
            requeue_after=done.requeue_after if done else None,
            settling=echoes.behind,
            children=len(self.cache.entries[uid].children),
        )
        if follow_up is not None:
            self.scheduler.wake(uid, follow_up, now)
        self.poke()

    def poke(self) -> None:
        """Start whatever can start, once the events that have already arrived are in."""
        if self._soon is None:
            self._soon = self._loop.call_soon(self._pump, context=self._context)

    def close(self) -> None:
        for handle in (self._soon, self._later, self._second_look):
            if handle is not None:
                handle.cancel()
        for flight in self.flights.values():
            flight.task.cancel()
            flight.span.end()
        self.flights.clear()
        self.gauges.withdraw()

    def _hear(self, uid: str, version: Version, priority: Priority) -> None:
        echoes, now = self._echoes.get(uid), time.monotonic()
        if echoes is None or echoes.hear(version, priority):
            self.scheduler.wake(uid, priority, now)
        elif echoes.over:
            del self._echoes[uid]
            self.scheduler.settled(uid, now)
        else:
            return
        self.poke()

    def _look_again(self, uid: str) -> None:
        self._second_look = None
        if (entry := self.cache.entries.get(uid)) and entry.parent is not None:
            self.scheduler.wake(uid, Priority.RESYNC, time.monotonic())
            self.poke()

    def _related_changed(self, uid: str) -> None:
        self.scheduler.wake(uid, Priority.CHILD, time.monotonic())
        self.poke()

    def _handlers_changed(self) -> None:
        handlers, cache = self.handlers, self.cache
        self._synced = all(f.synced for f in cache.parents) and all(f.decided for f in handlers)
        self._cluster_scoped = sorted({f.key for f in handlers if f.kind and not f.kind.namespaced})
        self._unavailable = {
            handler.key: handler.problem for handler in cache.children if handler.error
        }
        if self._synced:
            self.resync()

    def _pump(self) -> None:
        self._soon = None
        if not (self._synced and self._open()):
            return
        now = time.monotonic()
        scheduler, next_batch = self.scheduler, self._pumped + _BATCH_SECONDS
        if min(scheduler.queued, scheduler.in_flight) > WINDOW // 2 and now < next_batch:
            wait = next_batch - now
        else:
            self._pumped = now
            while (uid := scheduler.take(now)) is not None:
                self._take_off(uid)
            wait = scheduler.next_alarm() - now
        # The shard pokes every second, so only a nearer alarm needs a timer.
        if wait < 1:
            if self._later is not None:
                self._later.cancel()
            self._later = self._loop.call_later(wait + 0.001, self.poke)

    def _take_off(self, uid: str) -> None:
        entry, spec = self.cache.entries[uid], self._controller.spec
        parent = entry.parent
        assert parent is not None
        if parent.deleting and self.cache.finalizer not in parent.finalizers:
            self.scheduler.finish(uid, Outcome.GONE, time.monotonic())
            return
        issued = time.time()
        ticket = Ticket(
            self._name,
            self._controller.metadata.generation,
            spec.revision,
            self._service.replica,
            next(_attempts),
            issued,
            issued + spec.attempt_seconds,
        )
        served = {c.spec.parent.key for c in self._registry.running.values() if c.spec.status}
        change = Change(
            schema=SCHEMA,
            ticket=ticket,
            parent=parent,
            memo=entry.take_memo(),
            body=entry.body,
            status_applied=entry.status_applied,
            children=list(entry.children.values()),
            cluster_scoped=self._cluster_scoped,
            unavailable=self._unavailable,
            nested=[handler.key for handler in self.cache.children if handler.key in served],
        )
        self.scheduler.charge(uid, len(change.body) + sum(len(c.body) for c in change.children))
        span = self._service.tracing.begin(self._name, spec.parent.kind, parent)
        flight = self.flights[ticket.attempt] = InFlight(parent, ticket, span)
        self._attempt_of[uid] = ticket.attempt
        self._echoes[uid] = Expectations()
        flight.task = asyncio.create_task(self._send(flight, change))

    async def _send(self, flight: InFlight, change: Change) -> None:
        if change.memo.needs:
            change.related = await self._related.find(change.memo.needs, change.parent.namespace)
            size = sum(len(body) for found in change.related for body in found.bodies)
            self.scheduler.charge(change.parent.uid, size)
        try:
            await send_change(self._service.connection, change, tracing.headers_of(flight.span))
            flight.sent = True
        except TooLarge as error:
            _log.error("the status of %s alone is %s", change.parent, error)
            self.land(flight, Outcome.REJECTED)
        except BUS_ERRORS as error:
            _log.debug("could not send %s: %r", change.parent, error)
            self.land(flight, Outcome.STALE)
