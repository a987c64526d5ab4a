"""Deleting the related objects that a plan names. Until they are gone, the parent is not Ready."""

from collections.abc import Collection

from towline.kube.errors import ApiError
from towline.protocol.messages import Outcome
from towline.protocol.objects import ObservedChild
from towline_services.applier import prune
from towline_services.applier.attempt import StaleSnapshot, each
from towline_services.applier.repeats import Repeats
from towline_services.applier.report import ReportBuilder
from towline_services.applier.writer import Writer

_BUDGET_SECONDS = 5
"""No watch of ours says when a disruption budget has room again."""


async def delete_related(writer: Writer, report: ReportBuilder, unchanged: Collection[str]) -> None:
    attempt, repeats = writer.attempt, Repeats(writer.attempt.plan, report)
    repeats.carry_deletes()
    waits: list[str] = []

    def wait(target: ObservedChild, why: str) -> None:
        waits.append(f'delete "{target.slot}": {target.identity}: {why}')
        report.worsen(Outcome.WAITING)

    async def delete(deletion: prune.Deletion) -> None:
        target = deletion.child
        title, home = f'delete "{target.slot}"', attempt.parent.namespace
        if refusal := attempt.spec.related_refusal("delete", target.identity, home):
            return report.fail(title, refusal, slot=target.slot)
        if not repeats.admit_delete(target):
            return wait(target, "it keeps coming back, so deleting it is being slowed")
        try:
            await writer.delete_related(deletion)
        except StaleSnapshot:
            report.worsen(Outcome.STALE)
        except ApiError as error:
            if budget := error.cause("DisruptionBudget"):
                wait(target, f"it can't be evicted yet: {budget.message}")
                report.requeue(_BUDGET_SECONDS)
            else:
                why = f"cannot delete {target.identity}: {error}"
                report.fail(title, why, Outcome.BLOCKED, slot=target.slot)
        else:
            repeats.deleted(target)
            wait(target, "it is being deleted")

    for wanted in attempt.plan.deletes:
        gate = prune.gate_related(wanted, unchanged, attempt.protected)
        for target in gate.held:
            wait(target, report.hold(target.identity).message)
        for target, why in gate.deferred:
            wait(target, why)
        if wanted.targets[0].identity.kind_key == "Pod":
            # In order, as a budget may have room only for the first.
            for deletion in gate.deletions:
                await delete(deletion)
        else:
            await each(gate.deletions, delete)
    report.waits += sorted(waits)
