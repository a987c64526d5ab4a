"""What is particular to the records of externals: when one counts as in sync, and how it goes."""

from towline.protocol import records
from towline.protocol.messages import Outcome, Plan
from towline.protocol.objects import ObservedChild
from towline_services.applier.executor import Act, Executor, Verb
from towline_services.applier.gates.prune import Deletion
from towline_services.applier.report import ReportBuilder
from towline_services.applier.results import Refused, Result, Subject, Withheld, matches


def withhold_unmade(plan: Plan, report: ReportBuilder) -> None:
    """That its record is as rendered says nothing of an external that is still to be made."""
    for slot in (each for each in plan.slots if each.kind == records.EXTERNAL):
        for child in slot.wanted:
            subject, state = Subject("slot", slot.name, child.identity), child.readiness
            if state is None or state.state == "Ready":
                continue
            if child.deferred or matches(report.results.get(subject)):
                has_failed = state.state == "Failed"
                result = Refused(state.message, Outcome.REJECTED) if has_failed else None
                report.add(subject, result or Withheld(state.message))


def is_outstanding(executor: Executor, child: ObservedChild) -> bool:
    """Whether it is the record of an external that may still exist."""
    is_external = executor.controller.is_record(child.identity) and records.is_external(
        child.identity
    )
    return is_external and (child.uid, child.written) not in executor.plan.gone


async def mark(executor: Executor, deletion: Deletion) -> Result:
    """The renderer deletes the external once it sees the mark. Only then does the record go."""
    child = deletion.child
    if child.hash != records.DELETING:
        await executor.mark_for_deletion(deletion)
        verb: Verb = "delete" if executor.is_dry_run else "patch"
        executor.acts.append(Act(verb, child.slot, child.identity, child.body))
    return Withheld(f"{records.describe(child.identity)} is being deleted")
