"""Giving one rendered child its result: by deciding that it needs no write, or by writing it."""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from towline.features.holds import decide, provenance
from towline.features.rollout import copies
from towline.k8s import readiness
from towline.k8s.keys import ObjectKey
from towline.k8s.readiness import Readiness
from towline.kube.errors import ApiError, tolerating
from towline.protocol import records
from towline.protocol.messages import DesiredChild, Event, Handling, Outcome, SlotResult
from towline.protocol.names import digest
from towline.protocol.objects import ObservedChild
from towline.status import entries
from towline.status.conditions import REPLACING
from towline_services.applier.child import drift, expiry, recreate
from towline_services.applier.child.create import create
from towline_services.applier.child.update import Update
from towline_services.applier.executor import Act, Executor, StaleSnapshot
from towline_services.applier.gates import prune, refusals
from towline_services.applier.gates.limiter import Repeat
from towline_services.applier.gates.ownership import Blocked, Json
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

_MISSING = drift.Drift("its child keeps vanishing, or has a new name each time")
_NAMESPACE_GOING = "its namespace is being deleted"
_RECHECK_SECONDS = 10
_RECHECK_SECONDS_PER_CHILD = 0.02


class Due(NamedTuple):
    """A child that needs writing, or may."""

    slot: SlotResult
    desired: DesiredChild
    live: ObservedChild | None
    manifest: Json
    drift: drift.Drift


def stays(slot: SlotResult, desired: DesiredChild) -> bool:
    """Whether it outlives the parent."""
    return slot.options.keep or desired.handling in (Handling.KEPT, Handling.SHARED)


def judge(
    executor: Executor, slot: SlotResult, desired: DesiredChild, live: ObservedChild | None
) -> Result | Due:
    if refusal := executor.refusal(desired.identity):
        return Refused(refusal)
    if desired.has_finished and (live is None or live.terminating):
        return InSync(desired.readiness)
    if live is not None and live.terminating:
        is_outdated = live.hash != desired.hash
        return Withheld(
            recreate.AWAITED if is_outdated else readiness.TERMINATING.message, REPLACING
        )
    if desired.deferred:
        return Withheld(desired.deferred) if live is None else Withheld(desired.deferred, REPLACING)
    if desired.handling is Handling.UNTOUCHED:
        return InSync(desired.readiness)
    if desired.handling in (Handling.SHARED, Handling.REMOVED):
        return Due(slot, desired, live, msgspec.json.decode(desired.manifest), drift.CHANGED)
    if desired.handling is Handling.KEPT:
        slot = replace(slot, options=replace(slot.options, keep=True))
    manifest = executor.owner.mark(slot, desired)
    expiry.withhold(manifest, desired)
    found = _MISSING if live is None else drift.find(manifest, desired, live)
    if found is None and live is not None and copies.is_outdated(desired, live):
        found = drift.CHANGED
    return InSync(desired.readiness) if found is None else Due(slot, desired, live, manifest, found)


class ChildWriter:
    def __init__(self, executor: Executor, report: ReportBuilder) -> None:
        self._executor = executor
        self._plan = plan = executor.plan
        self._report = report
        self._was_blocked = set(plan.memo.blocked)
        self._is_unlisted = not executor.spec.status or entries.is_abridged(plan)
        self._reruns = {each.target: each for each in plan.evidence.repeats}
        self._renders: dict[str, str] = {}
        self.remembered = entries.remembered(plan)
        self.blocked: list[ObjectKey] = []
        self.refused: list[ObjectKey] = []

    async def write(self, due: Due) -> None:
        slot, identity = due.slot, due.desired.identity
        subject = Subject("slot", slot.name, identity)
        try:
            result = await self._write(subject, due)
        except StaleSnapshot:
            result = Stale()
        except Blocked as error:
            self.blocked.append(identity)
            why = str(error)
            result = self._pass_over(due, why) if _skips(slot) else Refused(why, Outcome.BLOCKED)
        except ApiError as error:
            result = self._after_refusal(due, error)
        if result is not None:
            self._report.add(subject, result)

    async def _write(self, subject: Subject, due: Due) -> Result | None:
        """None if it is held."""
        executor, report, limiter = self._executor, self._report, self._report.limiter
        slot, desired, live, manifest, found = due
        if desired.handling is Handling.SHARED:
            return await self._share(due)
        if not report.allows(subject, self._reruns.get(desired.identity)):
            return None
        if desired.handling is Handling.REMOVED and live is not None:
            return await self._remove(subject, due, live)
        update = Update(executor, report, slot, desired, manifest, live) if live else None
        if update and not found.certain:
            if (confirmed := await update.confirm_drift()) is None:
                return InSync(desired.readiness)
            found = confirmed
        if live and not report.allows(subject, decide.of_update(live, self._plan.evidence)):
            return None
        existed = desired.identity in self.remembered or self._is_unlisted
        repeats = self._repeats(subject, due, found, again=existed and live is None)
        is_fought = found is not drift.CHANGED and any(map(limiter.is_unstable, repeats))
        why = f"{desired.identity} does not stay as rendered: {found.why}; stop what does that"
        if [each for each in repeats if not limiter.admit(each, executor.now())]:
            slowed = Withheld(f"its slot is being slowed, since {found.why}")
            return Refused(why, Outcome.WAITING) if is_fought else slowed
        # Only now, since none of these is a reason to write.
        manifest["metadata"]["annotations"] |= provenance.of_child(self._plan, slot, desired, live)
        if update is None:
            act = await create(
                *(executor, slot, desired, manifest),
                # Only the parent as it is now can show that this render has not finished already.
                may_have_existed=existed or desired.once is not None,
                was_blocked=desired.identity in self._was_blocked,
            )
        elif (updated := await update.run()) is None:
            self.refused.append(desired.identity)
            return None
        else:
            act = updated
        for each in repeats:
            limiter.count(each, executor.now())
        result = self._written(due, act, update.live.resource_version if update else "")
        return Refused(why, Outcome.WAITING) if is_fought else result

    async def _share(self, due: Due) -> Result:
        """It has none of Towline's marks, so nothing ever updates, prunes or collects it."""
        executor, identity, slot = self._executor, due.desired.identity, due.slot.name
        body = found = await executor.read(due.desired)
        if body is None:
            with executor.working_on("create", slot, identity, due.manifest), tolerating(409):
                body = await executor.create(due.desired, due.manifest)
                executor.acts.append(Act("create", slot, identity, None, body))
            if body is None:
                raise StaleSnapshot
        state = readiness.after_write(identity.kind_key, body, (), has_check=False)
        if state != readiness.READY:
            self._report.requeue(_RECHECK_SECONDS if found else 0.5)  # no watch covers it
        return InSync(state) if found else Written(state)

    async def _remove(self, subject: Subject, due: Due, live: ObservedChild) -> Result | None:
        """None if it is held. A later reconcile makes it again, unless it has finished."""
        executor, child = self._executor, replace(live, keep=False)
        gate = prune.gate(
            executor.owner.uid, [child], self._plan.evidence, cause=prune.Cause.RECREATE
        )
        if not all(self._report.allows(subject, hold) for _, hold in gate.holds):
            return None
        for deletion in gate.deletions:
            with executor.working_on("delete", due.slot.name, live.identity):
                await executor.delete(deletion)
        if due.desired.has_finished:
            executor.acts.append(Act("delete", due.slot.name, live.identity, live.body))
            return Written(due.desired.readiness)
        return self._written(due, Act("recreate", due.slot.name, live.identity, live.body), "")

    def _repeats(
        self, subject: Subject, due: Due, found: drift.Drift, *, again: bool
    ) -> list[Repeat]:
        """`again` says that the write makes a child that has existed."""
        slot, why = due.slot, f"{subject} writes on every reconcile: {found.why}"
        if slot.name not in self._renders:
            self._renders[slot.name] = digest([each.hash for each in slot.wanted])[:8]
        whole = Repeat(slot.name, slot.inputs, why, render=self._renders[slot.name])
        member = Repeat(f"{slot.name} {subject.target}", due.desired.hash, why)
        repeats = self._report.limiter.of_member(whole, member)
        if again:
            why = (
                f"{subject} makes {subject.target} again and again; stop what deletes it or, if it "
                "is meant to finish, give the slot once=True"
            )
            repeats.append(self._report.limiter.recurrence(str(subject.target), why))
        return repeats

    def _written(self, due: Due, act: Act, previous_version: str) -> Result:
        executor, plan, slot = self._executor, self._plan, due.slot
        if act.verb == "recreate":  # so it did not vanish
            self._report.limiter.forget(str(act.identity))
        if act.after is None:
            executor.acts.append(act._replace(after=msgspec.json.encode(due.manifest)))
            return Withheld(recreate.AWAITED, REPLACING)
        executor.acts.append(act)
        is_read = executor.is_read(slot.name)
        changed = executor.expect(act.after, previous_version, counts=is_read)
        if not changed and slot.own_readiness and due.live and due.live.hash == due.desired.hash:
            return InSync(due.desired.readiness)
        if slot.kind == records.EXTERNAL:
            return Written(due.desired.readiness, unseen=changed)
        key, has_check = act.identity.kind_key, slot.own_readiness
        state = readiness.after_write(
            key, act.after, plan.nested, has_check=has_check, facts=plan.facts
        )
        return Written(state, unseen=changed and is_read)

    def _after_refusal(self, due: Due, error: ApiError) -> Result:
        if refusals.is_lasting(error):
            self.refused.append(due.desired.identity)
        if error.cause("NamespaceTerminating"):
            if _skips(due.slot):
                self.blocked.append(due.desired.identity)
            return self._pass_over(due, _NAMESPACE_GOING, quietly=True)
        # A missing permission or namespace is mended out of our sight, so try again sooner.
        soon = error.passing or error.status in (403, 404)
        return Refused(str(error), Outcome.BLOCKED if soon else Outcome.FAILED)

    def _pass_over(self, due: Due, why: str, *, quietly: bool = False) -> Result:
        """No watch says when the name is free. So poll, less often for a slot of many children."""
        report, slot = self._report, due.slot
        report.requeue(max(_RECHECK_SECONDS, _RECHECK_SECONDS_PER_CHILD * len(slot.wanted)))
        if not _skips(slot):
            return Withheld(why)
        if not quietly:
            report.standing.append(Event("Skipped", f"{entries.title(slot)}: {why}"))
        if self._executor.is_read(slot.name) and due.desired.identity not in self._was_blocked:
            report.requeue(0)  # what takes the slot has waited for this child
        return InSync(Readiness("Skipped", why))


def _skips(slot: SlotResult) -> bool:
    return slot.options.on_conflict == "skip"
