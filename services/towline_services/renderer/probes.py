"""Running one controller's probes. They have their own queue and threads, so no render waits."""

from collections.abc import Mapping

from towline.bus import queues, subjects
from towline.bus.worker import Worker
from towline.engine.program import Program
from towline.protocol.messages import Change, Memo, Probed, ProbeResult
from towline.service.base import Service
from towline.telemetry import tracing
from towline_services.renderer.pool import Pool
from towline_services.renderer.tracebacks import TracebackLog

_CAPACITY = 1024


class Probes:
    def __init__(self, service: Service, program: Program, tracebacks: TracebackLog) -> None:
        self._service = service
        self._pool = Pool(program)
        self._tracebacks = tracebacks
        settings, clocks = service.settings, service.presence.clocks
        queue = subjects.probes(settings.namespace, program.name, settings.revision)
        self.worker = Worker(
            service.connection, clocks, queue, program.name, Change, self._handle, _CAPACITY
        )

    async def run(self) -> None:
        async def nothing() -> None:
            """Probes hold no place that a render could use."""

        await self._pool.supervise(nothing)

    async def _handle(self, change: Change, headers: Mapping[str, str]) -> None:
        controller, earlier = change.ticket.controller, change.probed.get(change.probe)
        with self._service.tracing.span("probe", controller, change.parent, headers) as span:
            render, _ = await self._pool.render(change)
            if (answer := render.output.probed) is None:
                problem = render.output.problem
                why = render.clean(f"failed: {problem.message}") if problem else ""
                answer = Probed(
                    ticket=change.ticket,
                    parent=change.parent,
                    memo=Memo(),
                    result=ProbeResult(why, why=why) if why else None,
                    lacks_input=True,
                )
            if answer.result and answer.result.why and not answer.lacks_input:
                tracing.fail(span, answer.result.why)
            if answer.result and answer.result.digest != (earlier and earlier.digest):
                for name, error in render.errors:
                    self._tracebacks.raised(name or "the probe", error, controller)
        await queues.answer(self._service.connection, answer)
