"""Carrying out a plan for a parent that lives.

The order is: the parent's finalizer and patch, the children, pruning, then other objects.
"""

from msgspec.structs import replace

from towline.features.finished import once
from towline.features.holds import provenance
from towline.k8s import readiness
from towline.k8s.keys import ObjectKey
from towline.kube.errors import ApiError
from towline.protocol import marks
from towline.protocol.messages import Event, Outcome, UncachedChild, Verdict
from towline.protocol.objects import TRIMMED, ObservedChild, as_child
from towline.status import entries
from towline_services.applier import records, results
from towline_services.applier.child.detach import detach
from towline_services.applier.child.write import ChildWriter, Due, judge, stays
from towline_services.applier.executor import Act, Executor, StaleSnapshot, each
from towline_services.applier.gates import prune
from towline_services.applier.related.deletes import delete_related
from towline_services.applier.related.patches import Patcher
from towline_services.applier.report import ReportBuilder
from towline_services.applier.results import InSync, Refused, Stale, Subject, Withheld, Written

_APPLIED_FIRST = ("Namespace", "CustomResourceDefinition")


async def delete_child(executor: Executor, report: ReportBuilder, deletion: prune.Deletion) -> None:
    child = deletion.child
    subject = Subject("slot", child.slot, child.identity)
    with report.attempting(subject, f"delete {child.identity}"):
        with executor.working_on("delete", child.slot, child.identity):
            if deletion.cause is not prune.Cause.DISOWN and records.is_outstanding(executor, child):
                return report.add(subject, await records.mark(executor, deletion))
            await executor.delete(deletion)
        if deletion.cause is not prune.Cause.DISOWN:
            executor.acts.append(Act("delete", child.slot, child.identity, child.body))
        report.add(subject, Written())
    return None


class Apply:
    def __init__(self, executor: Executor, report: ReportBuilder) -> None:
        self._executor = executor
        self._plan = plan = executor.plan
        self._report = report
        self._writer = ChildWriter(executor, report)
        self._live = {child.identity: child for child in plan.live}
        self._wanted = {child.identity for slot in plan.slots for child in slot.wanted}
        self._own = Subject("parent", "", executor.parent_ref.identity)

    async def run(self) -> None:
        executor, plan, report = self._executor, self._plan, self._report
        await executor.confirm(if_old=True)
        # A child that is to be pruned needs no body, and a wanted one is compared with its own.
        trimmed = (c for c in plan.live if c.body == TRIMMED and c.identity in self._wanted)
        await each(trimmed, self._read_trimmed)
        await self._write_children(await self._write_parent())
        records.withhold_unmade(plan, report)
        for hold in (h for h in plan.evidence.repeats if h.target == self._own.target):
            report.allows(self._own._replace(function=hold.slot), hold)
        unknown = await self._find_strays()
        if report.outcome is not Outcome.STALE:
            await self._prune()
            await detach(executor, report, self._live.values())
            await self._record_finished()
        self._remember_failures()
        if report.outcome is not Outcome.STALE:
            await self._act_on_others()
        report.needed = list(results.subjects(plan, self._live.values(), self._own.target))
        others: list[ObservedChild | UncachedChild]
        others = [*(c for c in self._live.values() if c.identity not in self._wanted), *unknown]
        report.entries = entries.list_entries(plan.slots, report.states(), others)

    async def prepare(self) -> None:
        """For a parent that is being deleted: write the slots that come first, and no more."""
        executor, plan, report = self._executor, self._plan, self._report
        report.needed = []
        if not report.allows(self._own, plan.evidence.finalizers):
            return
        report.worsen(Outcome.WAITING)
        if not plan.parent_patch and await executor.is_namespace_going():
            done = {"metadata": {"annotations": {marks.PREPARED: executor.parent.uid}}}
            await executor.patch_parent(done, counts=True)
            slots = ", ".join(slot.name for slot in plan.slots if slot.kind)
            why = f"{slots} is passed over, since the namespace is being deleted"
            report.events.append(Event("BeforeDeleteSkipped", why, warning=True))
            return
        await executor.confirm()
        await self._write_children(await self._write_parent())
        if report.outcome is not Outcome.STALE:
            await self._record_finished()
        report.entries = entries.list_entries(plan.slots, report.states(), [])

    async def _read_trimmed(self, child: ObservedChild) -> None:
        found = await self._executor.get(child)
        if found is None or (found.meta.uid, as_child(found).written) != (child.uid, child.written):
            raise StaleSnapshot
        self._live[child.identity] = as_child(found)

    async def _write_parent(self) -> str:
        """Returns why the parent has no finalizer, if it needs one."""
        executor, plan, unprotected = self._executor, self._plan, ""
        unreferenced = (
            executor.owner.lacks_owner_reference(desired.identity, keep=stays(slot, desired))
            for slot in plan.slots
            for desired in slot.wanted
        )
        try:
            if executor.spec.finalizer or any(unreferenced):
                await executor.add_finalizer()
        except ApiError as error:
            unprotected = f"the parent's finalizer could not be stored: {error}"
            self._report.add(
                self._own._replace(function="the parent's finalizer"), Refused(str(error))
            )
        if plan.parent_patch:
            self._report.add(self._own, await self._patch_parent())
        return unprotected

    async def _patch_parent(self) -> Written | Refused:
        if not self._executor.spec.patches_parent:
            return Refused("the Controller does not allow patches to its parents")
        patch = provenance.of_parent_patch(self._plan, self._own.target)
        try:
            await self._executor.patch_parent(patch, counts=True)
        except ApiError as error:
            return Refused(str(error))
        return Written()

    async def _write_children(self, unprotected: str) -> None:
        executor, due = self._executor, []
        for slot in self._plan.slots:
            for desired in slot.wanted:
                identity = desired.identity
                found = judge(executor, slot, desired, self._live.get(identity))
                keep = stays(slot, desired)
                if unprotected and executor.owner.lacks_owner_reference(identity, keep=keep):
                    found = Refused(unprotected)
                if isinstance(found, Due):
                    due.append(found)
                else:
                    self._report.add(Subject("slot", slot.name, identity), found)
        write = self._writer.write
        await each((d for d in due if d.desired.identity.kind in _APPLIED_FIRST), write)
        await each((d for d in due if d.desired.identity.kind not in _APPLIED_FIRST), write)

    def _applied(self, *, but_for_turns: bool = False) -> set[str]:
        """The slots whose every child is in the cluster as rendered."""
        found = self._report.results
        return {
            slot.name
            for slot in self._plan.slots
            if slot.verdict is Verdict.RENDERED
            and all(
                results.matches(found.get(Subject("slot", slot.name, child.identity)))
                or (but_for_turns and child.deferred)
                for child in slot.wanted
            )
        }

    async def _act_on_others(self) -> None:
        executor, plan, report = self._executor, self._plan, self._report
        if plan.deletes:
            # It may be a delete that brings a member's turn on.
            unchanged = self._applied(but_for_turns=True) - {act.slot for act in executor.acts}
            await delete_related(executor, report, unchanged)
        await Patcher(executor, report).run()

    def _remember_failures(self) -> None:
        """A name is remembered until the status has dropped it, or it has been written."""
        report, writer, memo = self._report, self._writer, self._report.memo
        if not (memo.blocked or memo.refused or writer.blocked or writer.refused):
            return
        written = {act.identity for act in self._executor.acts}

        def updated(earlier: list[ObjectKey], now: list[ObjectKey]) -> list[ObjectKey]:
            listed = (i for i in earlier if i in writer.remembered and i not in self._wanted)
            undecided = earlier if report.outcome is Outcome.STALE else listed
            return [*{*now, *undecided} - written]

        blocked = updated(memo.blocked, writer.blocked)
        report.memo = replace(memo, blocked=blocked, refused=updated(memo.refused, writer.refused))

    async def _find_strays(self) -> list[UncachedChild]:
        """A child that has lost its label is in no snapshot, but it is remembered.

        Returns those that could not be looked for, so that the status goes on naming them.
        """
        executor, report, memo = self._executor, self._report, self._plan.memo
        unknown: list[UncachedChild] = []
        never_made = {*memo.blocked, *memo.refused} - {child.identity for child in memo.strays}

        async def look(child: UncachedChild) -> None:
            why = self._plan.unavailable.get(child.identity.kind_key)
            if why and child.identity in never_made:
                return
            try:
                if not why:
                    found = await executor.get(child)
                    if found is not None and (live := as_child(found)).owner == executor.parent.uid:
                        live.slot = live.slot or child.slot
                        self._live[child.identity] = live.kept_by(self._plan.kept)
                    return
            except ApiError as error:
                if error.status == 404 or (error.status == 403 and child.identity in never_made):
                    return
                why = str(error)
                report.worsen(Outcome.FAILED)
            unknown.append(child)
            report.add(Subject("slot", child.slot, child.identity), Withheld(why))

        remembered = self._writer.remembered.items()
        missing = {i: c for i, c in remembered if i not in self._live and executor.may_delete(i)}
        await each((c for i, c in missing.items() if i not in self._wanted), look)
        if memo.strays:
            possible = {*self._live, *self._wanted, *(child.identity for child in unknown)}
            strays = [c for c in memo.strays if c.identity in missing and c.identity in possible]
            report.memo = replace(report.memo, strays=strays)
        return unknown

    async def _prune(self) -> None:
        executor, plan, report = self._executor, self._plan, self._report
        unwanted = [c for c in self._live.values() if c.identity not in self._wanted]
        if not unwanted:
            return
        for child in (c for c in unwanted if c.terminating):
            report.add(Subject("slot", child.slot, child.identity), InSync())
        gate = prune.gate(
            executor.parent.uid,
            (child for child in unwanted if executor.may_delete(child.identity)),
            *(plan.evidence, plan.slots, self._applied(), plan.unavailable, plan.after),
            is_ready=lambda child: entries.built_in_state(plan, child) == readiness.READY,
        )
        report.add_gate(gate)
        await each(gate.deletions, lambda deletion: delete_child(executor, report, deletion))

    async def _record_finished(self) -> None:
        executor, plan, report = self._executor, self._plan, self._report
        made_once = [(s.name, c.identity) for s in plan.slots for c in s.wanted if c.once]
        if not (made_once or plan.finished):
            return
        ends = {
            identity: once.failure_of(result.state)
            for slot, identity in made_once
            if identity.kind_key not in readiness.RUN_TO_COMPLETION
            and isinstance(result := report.results.get(Subject("slot", slot, identity)), Written)
            and result.state is not None
        }
        ended = once.next_records(plan.finished, plan.slots, self._applied(), ends)
        if ended == plan.finished:
            return
        try:
            with executor.working_on("patch", "", self._own.target):
                await executor.patch_parent(once.patch(ended), counts=True)
        except StaleSnapshot:
            report.add(self._own, Stale())
        except ApiError as error:
            remedy = "; apply what `towline manifests` gives now" if error.status == 403 else ""
            why = f"cannot record which children have finished: {error}{remedy}"
            report.add(self._own, Refused(why, Outcome.BLOCKED))
