"""The renderer process: a worker and a pool of threads for each of an operator's controllers."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import msgspec

from towline.bus import queues, subjects
from towline.bus.connection import TooLarge
from towline.bus.subjects import Hop
from towline.bus.worker import REDELIVERED, Worker
from towline.engine.program import Program
from towline.engine.render import Render
from towline.engine.threads import MAX_THREADS
from towline.protocol.beats import Beat
from towline.protocol.limits import MANY, shorten
from towline.protocol.messages import Change, Lookup, Plan, Verdict
from towline.protocol.objects import TRIMMED
from towline.service.base import Dependencies, Service
from towline.telemetry import logs, scope, tracing
from towline_services.renderer.pool import Pool
from towline_services.renderer.probes import Probes
from towline_services.renderer.tracebacks import TracebackLog

if TYPE_CHECKING:
    from towline_services.renderer.webhook_process import WebhookProcess

_log = logging.getLogger("towline.renderer")

_FAILED = (Verdict.FAILED, Verdict.REJECTED)


class Renderer(Service):
    name = "renderer"

    def __init__(
        self,
        dependencies: Dependencies,
        programs: Sequence[Program],
        hooks: "WebhookProcess | None",
    ) -> None:
        super().__init__(dependencies)
        self._hooks = hooks
        self._programs = programs
        self._pools = {program.name: Pool(program) for program in programs}
        self._workers: dict[Worker[Change], str] = {}
        self._builds = {program.name: program.build for program in programs}
        self._standing_by: set[str] = set()
        """The controllers that another build renders."""
        self._tracebacks = TracebackLog(_log)

    def unready(self) -> str:
        """A Service sends nothing to a Pod that is not ready, and hooks need no bus."""
        return self._hooks.health.not_serving if self._hooks else super().unready()

    def unhealthy(self) -> str:
        if self._hooks and self._hooks.health.needs_restart:
            return self._hooks.health.needs_restart
        if (threads := threading.active_count()) > MAX_THREADS:
            return f"the operator's code holds {threads:,} threads; the renderer needs a restart"
        return next(filter(None, (program.needs_restart for program in self._programs)), "")

    def beat(self) -> Beat:
        waiting: dict[str, list[int]] = {}
        for ticket in (ticket for pool in self._pools.values() for ticket in pool.waiting):
            waiting.setdefault(ticket.watcher, []).append(ticket.attempt)
        shared = self.unhealthy() or next(
            filter(None, self._hooks.health if self._hooks else ()), ""
        )
        problems = {"": shared} | {each.name: each.problem for each in self._programs}
        return Beat(
            service=self.name,
            replica=self.replica,
            renders=dict.fromkeys(self._pools, self.settings.revision),
            builds=self._builds,
            problems={name: shorten(scope.recent(why)) for name, why in problems.items() if why},
            waiting=waiting,
            busy={name: busy for name, pool in self._pools.items() if (busy := pool.busy)},
        )

    async def run(self) -> None:
        logs.capture_uncaught()
        hooks = [self._hooks.run()] if self._hooks else []
        await asyncio.gather(*map(self._serve, self._programs), *hooks)

    async def _serve(self, program: Program) -> None:
        program.start()
        name, pool = program.name, self._pools[program.name]
        queue = subjects.queue(Hop.RENDER, self.settings.namespace, name, self.settings.revision)
        clocks = self.presence.clocks
        worker = Worker(self.connection, clocks, queue, name, Change, self._handle, pool.capacity)
        self._workers[worker] = name

        async def make_room() -> None:
            await worker.resize(pool.capacity)
            if pool.waiting:
                self.presence.beat_now.set()  # so that the watcher makes room too

        jobs = [pool.supervise(make_room)]
        if program.spec.probes:
            probes = Probes(self, program, self._tracebacks)
            self._workers[probes.worker] = name
            jobs.append(probes.run())
        await asyncio.gather(*jobs)

    async def tick(self) -> None:
        last = self.presence.clocks.last
        chosen = last[0].builds if last else {}
        others = {name for name, own in self._builds.items() if chosen.get(name, own) != own}
        for name in sorted(others - self._standing_by):
            _log.warning("another build of this revision renders %s; this one stands by", name)
        if others != self._standing_by:
            self._standing_by = others
            for worker, name in self._workers.items():
                await worker.pause(name in others)

    async def nudge(self) -> None:
        for worker in self._workers:
            await worker.nudge()

    async def drain(self) -> None:
        if self._hooks:
            await self._hooks.leave()
        # Work that is done only once would be done again, were it cut short.
        busy = (each for each in self._programs if self._pools[each.name].busy)
        seconds = max([self.settings.drain_seconds, *(each.spec.attempt_seconds for each in busy)])
        await asyncio.gather(*(worker.stop(seconds) for worker in self._workers))
        await asyncio.gather(*(asyncio.to_thread(program.stop) for program in self._programs))

    async def _handle(self, change: Change, headers: Mapping[str, str]) -> None:
        controller = change.ticket.controller
        if hands_back(change, self._pools[controller].program, headers):
            again = Lookup(ticket=change.ticket, parent=change.parent, memo=change.memo)
            return await queues.answer(self.connection, again)
        with self.tracing.span("render", controller, change.parent, headers) as span:
            render, answer = await self._pools[controller].render(change)
            for name, error in render.errors:
                self._tracebacks.raised(name or "the render", error, controller)
            if isinstance(answer, Plan) and span.is_recording() and (why := _failure(answer)):
                tracing.fail(span, why)
        if isinstance(answer, Lookup):
            await queues.answer(self.connection, answer)
            return None
        objects = len(answer.live) + len(answer.patches) + sum(len(s.wanted) for s in answer.slots)
        many = objects > MANY
        with contextlib.suppress(TooLarge):
            return await queues.send(self.connection, Hop.APPLY, answer, headers, many=many)
        # The applier can read the live children itself, so only what is rendered has to fit.
        live = [msgspec.structs.replace(child, body=TRIMMED, applied=b"") for child in answer.live]
        try:
            trimmed = msgspec.structs.replace(answer, live=live)
            await queues.send(self.connection, Hop.APPLY, trimmed, headers, many=many)
        except TooLarge as error:
            refusal = Render(change, render.spec)
            refusal.needs, refusal.output.unstored = render.needs, render.output.unstored
            refusal.give_up("TooLarge", f"what it renders is {error}")
            await queues.send(self.connection, Hop.APPLY, refusal.finish(), headers)


def hands_back(change: Change, program: Program, headers: Mapping[str, str]) -> bool:
    """Whether to ask the watcher for a new snapshot, in place of rendering this one.

    One that comes a second time may have been overtaken, if its watcher has died too. The applier
    would refuse its writes, but a provider or a step would have acted on it by then.
    """
    return change.release.build != program.build or (REDELIVERED in headers and program.blocks)


def _failure(plan: Plan) -> str:
    if plan.problem is not None:
        return plan.problem.message
    return next((f"{s.name}: {s.message}" for s in plan.slots if s.verdict in _FAILED), "")
