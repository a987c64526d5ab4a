"""The applier process: a Plan in, a Report out."""

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping

from towline.bus import queues
from towline.bus.subjects import Hop
from towline.kube.errors import ApiError
from towline.protocol.messages import Mode, Outcome, Plan
from towline.service.consumer import ConsumerService
from towline.telemetry import scope, tracing
from towline_services.applier.apply import Apply
from towline_services.applier.erasure import would_erase
from towline_services.applier.executor import Act, Executor, StaleSnapshot
from towline_services.applier.finalize import finalize
from towline_services.applier.pending import report_pending
from towline_services.applier.report import ReportBuilder
from towline_services.applier.standby import stand_by

_log = logging.getLogger("towline.applier")

_NAMED_IN_LOG = 8


async def carry_out(executor: Executor) -> ReportBuilder:
    plan, report = executor.plan, ReportBuilder(executor)
    scope.narrow(scrub=report.scrub)
    try:
        if await would_erase(executor, report):
            return report
        match plan.mode:
            case _ if plan.pending:
                await report_pending(executor, report)
            case Mode.APPLY if not plan.parent.deleting:
                if plan.problem is not None:
                    report.worsen(Outcome.FAILED)
                await Apply(executor, report).run()
            case Mode.ADD_FINALIZER if not plan.parent.deleting:
                await executor.add_finalizer()
                report.worsen(Outcome.AGAIN)
            case Mode.PREPARE:
                await Apply(executor, report).prepare()
            case Mode.FINALIZE:
                await finalize(executor, report)
            case Mode.PAUSED:
                report.worsen(Outcome.WAITING)
            case _:
                transient = plan.problem is not None and plan.problem.reason == "RenderFailed"
                report.worsen(Outcome.FAILED if transient else Outcome.REJECTED)
    except StaleSnapshot:
        report.worsen(Outcome.STALE)
    except ApiError as error:
        report.give_up("ApiError", str(error))
        report.worsen(Outcome.BLOCKED)
    return report


class Applier(ConsumerService[Plan]):
    name = "applier"
    hop = Hop.APPLY
    takes = Plan

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(stand_by(self.cluster, self.presence.clocks))
            await super().run()

    async def handle(self, work: Plan, headers: Mapping[str, str]) -> None:
        ticket, registry = work.ticket, self.cluster.registry

        def current() -> bool:
            now = registry.running.get(ticket.controller)
            made_for = (ticket.generation, ticket.revision)
            if now is None or (now.metadata.generation, now.spec.revision) != made_for:
                return False
            return not (now.release and now.release.follows(work.stamp))

        controller = registry.running.get(ticket.controller)
        if controller is None:
            return
        client, age = self.clients[ticket.controller], self.presence.clocks.age(ticket)
        executor = Executor(
            work, controller, client, self.tracing, current, age=age, installed=registry.all
        )
        with self.tracing.span("apply", ticket.controller, work.parent, headers) as span:
            if current():
                report = await carry_out(executor)
            else:
                report = ReportBuilder(executor)
                report.worsen(Outcome.STALE)
            result = report.build()
            if executor.acts:
                _log.info("%s", _summary(executor.acts))
            if (held := sum(not each.approved for each in result.holds)) or result.pending:
                span.set_attributes({"held": held, "pending": result.pending})
            if result.failures:
                tracing.fail(span, result.failures[0])
        if executor.writes:
            await self.join_batch(ticket)
        await queues.send(self.connection, Hop.STATUS, result, headers)


def _summary(acts: list[Act]) -> str:
    if len(acts) <= _NAMED_IN_LOG:
        return ", ".join(f"{act.verb} {act.identity}" for act in acts)
    counts = Counter((act.verb, act.identity.kind) for act in acts)
    return ", ".join(f"{verb} {count} of {kind}" for (verb, kind), count in counts.items())
