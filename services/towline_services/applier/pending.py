"""A parent that a rollout has not reached: no render is written, and its status follows along.

What the new code makes of it is not reported, since it is not in force here. What failed or waited
under the code before still does.
"""

import msgspec

from towline.features.rollout import pacing
from towline.k8s import readiness
from towline.protocol.messages import Entry, Outcome, Plan
from towline.status import entries
from towline_services.applier.child import drift, expiry
from towline_services.applier.child.detach import detach
from towline_services.applier.executor import Executor
from towline_services.applier.gates.ownership import Owner
from towline_services.applier.report import ReportBuilder


async def report_pending(executor: Executor, report: ReportBuilder) -> None:
    plan = executor.plan
    if _needs_repair(plan, executor.owner):
        report.memo = pacing.go_ahead(report.memo, plan.stamp)
        report.worsen(Outcome.AGAIN)
        return
    await detach(executor, report, plan.live)
    if executor.writes:  # which the next render must not take for drift
        report.memo = pacing.forget(report.memo)
        report.worsen(Outcome.AGAIN)
        return
    status = msgspec.json.decode(plan.status.current)
    synced, ready = (readiness.condition(status, each) for each in ("Synced", "Ready"))
    unjudged = plan.status.fields is None and ready.get("reason") == "Waiting"
    report.silent = synced.get("status") == "False" or unjudged
    report.entries = _entries(plan)
    if report.silent or any(each.state == "Waiting" for each in report.entries):
        report.worsen(Outcome.WAITING)


def _needs_repair(plan: Plan, owner: Owner) -> bool:
    """Only a child that the release leaves as it is can be compared with its render."""
    live = {child.identity: child for child in plan.live}
    for slot in plan.slots:
        for desired in slot.wanted:
            if (child := live.get(desired.identity)) and child.hash == desired.hash:
                manifest = owner.mark(slot, desired)
                expiry.withhold(manifest, desired)
                if (found := drift.find(manifest, desired, child)) and found.certain:
                    return True
    return any(child.terminating for child in plan.live)


def _entries(plan: Plan) -> list[Entry]:
    judged = {each.identity: each.readiness for slot in plan.slots for each in slot.wanted}
    live, listed = {child.identity: child for child in plan.live}, []
    checked = {slot.name for slot in plan.slots if slot.own_readiness}
    for entry in () if entries.is_abridged(plan) else entries.stored(plan.status.current):
        child = live.pop(entry.child.identity, None)
        # With no render of it, the operator's own test of readiness is not to be had.
        state = judged.get(entry.child.identity)
        can_judge = state or (entry.state == "Ready" and entry.slot not in checked)
        if child is None or entry.state == "Waiting" or not can_judge:
            listed.append(entry)
        else:
            state = state or entries.built_in_state(plan, child)
            listed.append(entries.entry(child.slot, child.api_version, child.identity, state))
    for identity, child in sorted(live.items()):
        if not child.keep or identity in judged:
            state = judged.get(identity) or entries.built_in_state(plan, child)
            listed.append(entries.entry(child.slot, child.api_version, identity, state))
    return listed
