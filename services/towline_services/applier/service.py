"""The applier process: a Plan in, a Report out."""

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping

from towline.bus import queues
from towline.bus.subjects import Hop
from towline.kube.errors import ApiError
from towline.protocol.messages import Event, Mode, Outcome, Plan
from towline.protocol.objects import TRIMMED
from towline.service.consumer import ConsumerService
from towline.telemetry import scope, tracing
from towline_services.applier import erasure, pending
from towline_services.applier.apply import Apply, each
from towline_services.applier.attempt import Act, Attempt, StaleSnapshot
from towline_services.applier.finalize import finalize
from towline_services.applier.report import ReportBuilder
from towline_services.applier.standby import stand_by

_log = logging.getLogger("towline.applier")

_NAMED_IN_LOG = 8


async def carry_out(attempt: Attempt) -> ReportBuilder:
    plan, report = attempt.plan, ReportBuilder(attempt)
    scope.narrow(scrub=report.scrub)
    # First, so that a request that fails can't make the parent count as reached.
    if plan.release and plan.release.pending:
        report.pending = not pending.needs_repair(plan, attempt.owner)
    try:
        if erasure.may_be_unseen(plan):
            await attempt.confirm()
        if plan.parent.absent and await _would_erase(attempt, report):
            return report
        if report.pending:
            report.stand_still(*pending.list_entries(plan))
            return report
        match plan.mode:
            case Mode.APPLY if not plan.parent.deleting:
                if plan.problem is not None:
                    report.worsen(Outcome.FAILED)
                await _read_trimmed(attempt)
                await Apply(attempt, report).run()
            case Mode.ADD_FINALIZER if not plan.parent.deleting:
                await attempt.add_finalizer()
                report.worsen(Outcome.AGAIN)
            case Mode.FINALIZE:
                await finalize(attempt, report)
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


async def _would_erase(attempt: Attempt, report: ReportBuilder) -> bool:
    """Then nothing is written: its children would be rendered from a spec that lacks the field."""
    if attempt.plan.parent.deleting or not attempt.spec.status:
        return False
    report.dropped = await erasure.dropped_fields(attempt)
    report.erasable = erasure.erasable(attempt, report.dropped)
    if report.erasable:
        why = (
            f"it is left alone, since its CRD no longer has {', '.join(report.erasable)} and a "
            "write would erase that; roll back, or run "
            f"`towline approve {attempt.plan.ticket.controller} --allow-data-loss`"
        )
        report.standing.append(Event("WouldEraseFields", why, warning=True))
        report.silent = True
        report.worsen(Outcome.BLOCKED)
    return bool(report.erasable)


async def _read_trimmed(attempt: Attempt) -> None:
    """A child that is to be pruned needs no body, and a desired one is compared with its own."""
    plan = attempt.plan
    if trimmed := [index for index, child in enumerate(plan.live) if child.body == TRIMMED]:
        desired = {child.identity for slot in plan.slots for child in slot.wanted}
        await each((i for i in trimmed if plan.live[i].identity in desired), attempt.read_trimmed)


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
            return not (work.release and now.release and now.release.follows(work.release.stamp))

        controller = registry.running.get(ticket.controller)
        if controller is None:
            return
        client, age = self.clients[ticket.controller], self.presence.clocks.age(ticket)
        attempt = Attempt(
            work, controller, client, self.tracing, current, age=age, installed=registry.all
        )
        with self.tracing.span("apply", ticket.controller, work.parent, headers) as span:
            if current():
                report = await carry_out(attempt)
            else:
                report = ReportBuilder(attempt)
                report.worsen(Outcome.STALE)
            result = report.build()
            if attempt.acts:
                _log.info("%s", _summary(attempt.acts))
            if report.held or report.pending:
                span.set_attributes({"held": len(report.held), "pending": report.pending})
            if result.failures:
                tracing.fail(span, result.failures[0])
        if attempt.writes:
            await self.join_batch(ticket)
        await queues.send(self.connection, Hop.STATUS, result, headers)


def _summary(acts: list[Act]) -> str:
    if len(acts) <= _NAMED_IN_LOG:
        return ", ".join(f"{act.verb} {act.identity}" for act in acts)
    counts = Counter((act.verb, act.identity.kind) for act in acts)
    return ", ".join(f"{verb} {count} of {kind}" for (verb, kind), count in counts.items())
