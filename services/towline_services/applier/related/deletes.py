"""Deleting the related objects that a plan names. Until they are gone, the parent is not Ready."""

from collections.abc import Collection

from towline.k8s.readiness import Readiness
from towline.kube.errors import ApiError
from towline.protocol.messages import Outcome
from towline_services.applier.executor import Act, Executor, StaleSnapshot, each
from towline_services.applier.gates import prune
from towline_services.applier.report import ReportBuilder
from towline_services.applier.results import (
    InSync,
    Refused,
    Result,
    Stale,
    Subject,
    Withheld,
    Written,
)

_GOING = Readiness("Waiting", "it is being deleted")
_BUDGET_SECONDS = 5
"""No watch of ours says when a disruption budget has room again."""


async def delete_related(
    executor: Executor, report: ReportBuilder, unchanged: Collection[str]
) -> None:
    async def delete(deletion: prune.Deletion) -> None:
        subject = Subject("delete", deletion.child.slot, deletion.child.identity)
        report.add(subject, await _delete(executor, report, subject, deletion))

    for wanted in executor.plan.deletes:
        for target in (t for t in wanted.targets or () if t.terminating):
            report.add(Subject("delete", wanted.function, target.identity), InSync(_GOING))
        gate = prune.gate_related(wanted, executor.plan.evidence, unchanged)
        report.add_gate(gate, related=True)
        if any(target.identity.kind_key == "Pod" for target in gate.delete):
            # In order, as a budget may have room only for the first.
            for deletion in gate.deletions:
                await delete(deletion)
        else:
            await each(gate.deletions, delete)


async def _delete(
    executor: Executor, report: ReportBuilder, subject: Subject, deletion: prune.Deletion
) -> Result:
    target, limiter = deletion.child, report.limiter
    home = executor.parent.namespace
    if refusal := executor.spec.related_refusal("delete", target.identity, home):
        return Refused(refusal)
    why = f"{subject} deletes {target.identity} again and again"
    repeat = limiter.recurrence(f"{subject} {target.identity}", why)
    if not limiter.admit(repeat, executor.now()):
        return Withheld("it keeps coming back, so deleting it is being slowed")
    try:
        with executor.working_on("delete", target.slot, target.identity):
            await executor.delete(deletion)
    except StaleSnapshot:
        return Stale()
    except ApiError as error:
        if budget := error.cause("DisruptionBudget"):
            report.requeue(_BUDGET_SECONDS)
            return Withheld(f"it can't be evicted yet: {budget.message}")
        return Refused(f"cannot delete {target.identity}: {error}", Outcome.BLOCKED)
    executor.acts.append(Act("delete", target.slot, target.identity, target.body))
    limiter.count(repeat, executor.now())
    return Written(_GOING)
