"""Carrying out a plan for a parent that lives: the finalizer, then the children, then pruning."""

from typing import NamedTuple

import msgspec

from towline.kube.errors import ApiError
from towline.protocol import marks, once, readiness
from towline.protocol.keys import ObjectKey
from towline.protocol.messages import (
    DesiredChild,
    Event,
    Outcome,
    Readiness,
    SlotResult,
    UncachedChild,
    Verdict,
)
from towline.protocol.objects import as_child
from towline.status import entries
from towline_services.applier import drift, expiry, prune, recreate, refusals
from towline_services.applier.attempt import Attempt, StaleSnapshot
from towline_services.applier.attempt import each as each
from towline_services.applier.deletes import delete_related
from towline_services.applier.ownership import Json
from towline_services.applier.patches import Patcher
from towline_services.applier.report import ReportBuilder
from towline_services.applier.streaks import Streaks
from towline_services.applier.update import Update
from towline_services.applier.writer import Blocked, Writer

_APPLIED_FIRST = ("Namespace", "CustomResourceDefinition")
_MISSING = drift.Drift("its child keeps vanishing, or has a new name each time")
_SLOWED = Readiness("Waiting", "its slot is being slowed")
_NAMESPACE_GOING = "its namespace is being deleted"
_RECHECK_SECONDS = 10
_RECHECK_SECONDS_PER_CHILD = 0.02


class _Pending(NamedTuple):
    """A child that needs writing, or may."""

    slot: SlotResult
    desired: DesiredChild
    manifest: Json
    drift: drift.Drift


async def delete_child(
    writer: Writer, report: ReportBuilder, deletion: prune.Deletion
) -> Readiness | None:
    """Returns the child's state if the delete was refused."""
    child = deletion.child
    try:
        await writer.delete(deletion)
    except StaleSnapshot:
        report.worsen(Outcome.STALE)
    except ApiError as error:
        why = f"cannot delete {child.identity}: {error}"
        report.fail(f'slot "{child.slot}"', why, slot=child.slot)
        return Readiness("Failed", f"cannot delete it: {error}")
    return None


class Apply:
    def __init__(self, attempt: Attempt, report: ReportBuilder) -> None:
        self._attempt = attempt
        self._plan = plan = attempt.plan
        self._report = report
        self._writer = Writer(attempt)
        self._live = {child.identity: child for child in plan.live}
        self._remembered = entries.remembered(plan)
        self._abridged = entries.is_abridged(plan)
        self._states: dict[ObjectKey, Readiness] = {}
        self._applied = {slot.name for slot in plan.slots if slot.verdict is Verdict.RENDERED}
        self._deferring: set[str] = set()
        """Slots with a member that waits its turn. It may be a delete that brings that turn on."""
        self._streaks = Streaks(plan)
        self._ends: dict[ObjectKey, str | None] = {}
        self._unwanted: dict[ObjectKey, Readiness] = {}
        self._finalizer_error = ""
        self._blocked: list[ObjectKey] = []
        self._refused: list[ObjectKey] = []
        report.events = self._writer.events

    async def run(self) -> None:
        attempt, plan = self._attempt, self._plan
        if attempt.is_old:
            await attempt.confirm()
        await self._write_parent()
        writes = [
            pending
            for slot in plan.slots
            for desired in slot.wanted
            if (pending := self._decide(slot, desired)) is not None
        ]
        await each((w for w in writes if w.desired.identity.kind in _APPLIED_FIRST), self._write)
        await each(
            (w for w in writes if w.desired.identity.kind not in _APPLIED_FIRST), self._write
        )
        unknown = await self._find_strays()
        if self._report.outcome is not Outcome.STALE:
            await self._prune()
            await self._record_finished()
        self._account_for_streaks()
        self._remember_failures()
        if self._report.outcome is not Outcome.STALE:
            await self._act_on_others()
        others = [c for c in self._live.values() if c.identity not in self._states]
        self._report.entries = entries.list_entries(
            plan.slots, self._states, [*others, *unknown], self._unwanted
        )

    async def _act_on_others(self) -> None:
        attempt, plan, report = self._attempt, self._plan, self._report
        if attempt.spec.deletes or plan.deletes:
            unchanged = self._applied - {act.slot for act in attempt.acts}
            await delete_related(self._writer, report, unchanged)
        if plan.patches or plan.memo.intact:
            await Patcher(self._writer, report).run()

    async def _write_parent(self) -> None:
        attempt, plan = self._attempt, self._plan
        unreferenced = (
            attempt.owner.lacks_owner_reference(desired.identity, keep=slot.keep)
            for slot in plan.slots
            for desired in slot.wanted
        )
        try:
            if attempt.spec.finalizer or any(unreferenced):
                await attempt.add_finalizer()
        except ApiError as error:
            self._finalizer_error = f"the parent's finalizer could not be stored: {error}"
            self._report.fail("finalizer", str(error))
        if plan.parent_patch and not attempt.spec.patches_parent:
            self._report.fail("parent", "the Controller does not allow patches to its parents")
        elif plan.parent_patch:
            try:
                await attempt.patch_parent(msgspec.json.decode(plan.parent_patch), counts=True)
            except ApiError as error:
                self._report.fail("parent", str(error))

    def _decide(self, slot: SlotResult, desired: DesiredChild) -> _Pending | None:
        """None if the child's state is settled without a write."""
        attempt, identity = self._attempt, desired.identity
        live = self._live.get(identity)
        refusal = attempt.spec.refusal(identity, attempt.parent.namespace)
        if not refusal and attempt.owner.lacks_owner_reference(identity, keep=slot.keep):
            refusal = self._finalizer_error
        if refusal:
            self._fail(slot, identity, refusal)
            return None
        self._states[identity] = desired.readiness or _SLOWED
        if desired.has_finished and (live is None or live.terminating):
            return None
        if live is not None and live.terminating:
            self._applied.discard(slot.name)
            self._report.worsen(Outcome.WAITING)
            if live.hash != desired.hash:
                self._report.outdated.append(recreate.awaited(identity))
            return None
        if desired.deferred:
            self._states[identity] = Readiness("Waiting", desired.deferred)
            self._deferring.add(slot.name)
            if live is not None and live.hash != desired.hash:
                self._report.outdated.append(f"{identity} is not updated yet: {desired.deferred}")
            self._report.worsen(Outcome.WAITING)
            return None
        manifest = attempt.owner.mark(slot, desired)
        expiry.withhold(manifest, desired)
        found = _MISSING if live is None else drift.find(manifest, desired, live)
        return found and _Pending(slot, desired, manifest, found)

    async def _write(self, pending: _Pending) -> None:
        slot, identity = pending.slot, pending.desired.identity
        try:
            await self._create_or_update(pending)
        except StaleSnapshot:
            self._report.worsen(Outcome.STALE)
        except recreate.Held:
            self._refused.append(identity)
            self._applied.discard(slot.name)
            self._states[identity] = self._report.hold(identity, "delete it and make it again")
        except Blocked as error:
            self._blocked.append(identity)
            if slot.skip:
                self._pass_over(slot, identity, str(error))
            else:
                self._fail(slot, identity, str(error), Outcome.BLOCKED)
        except ApiError as error:
            if refusals.is_lasting(error):
                self._refused.append(identity)
            if error.cause("NamespaceTerminating"):
                return self._pass_over(slot, identity, _NAMESPACE_GOING)
            # A missing permission or namespace is mended out of our sight, so try again sooner.
            soon = error.passing or error.status in (403, 404)
            self._fail(slot, identity, str(error), Outcome.BLOCKED if soon else Outcome.FAILED)

    def _pass_over(self, slot: SlotResult, identity: ObjectKey, why: str) -> None:
        """No watch says when the name is free, so it is looked at again, the rarer the costlier."""
        report = self._report
        report.requeue(max(_RECHECK_SECONDS, _RECHECK_SECONDS_PER_CHILD * len(self._states)))
        self._states[identity] = Readiness("Skipped" if slot.skip else "Waiting", why)
        if not slot.skip:
            self._applied.discard(slot.name)
            report.worsen(Outcome.WAITING)
        elif why != _NAMESPACE_GOING:
            report.standing.append(Event("Skipped", f"{entries.title(slot)}: {why}"))
        elif identity not in self._blocked:
            self._blocked.append(identity)
        if slot.skip and slot.name in self._plan.read and identity not in self._plan.memo.blocked:
            report.requeue(0)  # what takes the slot has waited for this child

    async def _create_or_update(self, pending: _Pending) -> None:
        slot, desired, manifest, _ = pending
        identity, live = desired.identity, self._live.get(desired.identity)
        update = live and Update(self._writer, slot, desired, manifest, live)
        found = (
            await update.confirm_drift() if update and not pending.drift.certain else pending.drift
        )
        if found is None:
            return
        unlisted = not self._attempt.spec.status or self._abridged
        existed = identity in self._remembered or unlisted
        if found is not drift.CHANGED and self._streaks.is_unstable(slot, identity):
            why = f"{identity} does not stay as rendered: {found.why}; stop what does that"
            self._report.fail(entries.title(slot), why, Outcome.WAITING, slot=slot.name)
        again = existed and live is None
        if not self._streaks.admit(slot, identity, found.why, self._attempt.now(), again=again):
            self._applied.discard(slot.name)
            return
        if self._plan.release is not None:  # only now, since it is no reason to write
            manifest["metadata"]["annotations"][marks.RELEASE] = self._plan.release.stamp
        if update:
            body = await update.run()
        else:
            # Only the parent as it is now can show that this render has not finished already.
            existed |= desired.once is not None
            body = await self._writer.create(slot, desired, manifest, may_have_existed=existed)
        self._states[identity] = readiness.after_write(
            identity.kind_key,
            body,
            self._plan.nested,
            has_check=slot.own_readiness,
            facts=self._plan.facts,
        )
        if desired.once is not None and identity.kind_key not in readiness.RUN_TO_COMPLETION:
            self._ends[identity] = once.failure_of(self._states[identity])
        if body is None:
            self._report.outdated.append(recreate.awaited(identity))
            self._applied.discard(slot.name)

    def _remember_failures(self) -> None:
        """A name is remembered until the status has dropped it, or it has been written."""
        report, written = self._report, {act.identity for act in self._attempt.acts}

        def updated(earlier: list[ObjectKey], now: list[ObjectKey]) -> list[ObjectKey]:
            listed = (i for i in earlier if i in self._remembered and i not in self._states)
            undecided = earlier if report.outcome is Outcome.STALE else listed
            return [*{*now, *undecided} - written]

        report.blocked = updated(report.blocked, self._blocked)
        report.refused = updated(report.refused, self._refused)

    def _fail(
        self, slot: SlotResult, identity: ObjectKey, why: str, outcome: Outcome = Outcome.FAILED
    ) -> None:
        self._states[identity] = Readiness("Failed", why)
        self._applied.discard(slot.name)
        self._report.fail(entries.title(slot), why, outcome, slot=slot.name)

    async def _find_strays(self) -> list[UncachedChild]:
        """A child that has lost its label is in no snapshot, but it is remembered.

        Returns those that could not be looked for, so that the status goes on naming them.
        """
        attempt = self._attempt
        kinds = {kind.key for kind in attempt.controller.child_kinds}
        unknown: list[UncachedChild] = []
        memo = self._plan.memo
        never_made = {*memo.blocked, *memo.refused} - {child.identity for child in memo.strays}

        async def look(child: UncachedChild) -> None:
            why = self._plan.unavailable.get(child.identity.kind_key)
            if why and child.identity in never_made:
                return
            try:
                if not why:
                    kind = await attempt.client.resolve_any(child.api_version, child.identity.kind)
                    found = await attempt.client.get(kind, *child.identity[2:])
                    if found is not None and (live := as_child(found)).owner == attempt.parent.uid:
                        live.slot = live.slot or child.slot
                        self._live[child.identity] = live
                        attempt.protect(live)
                    return
            except ApiError as error:
                if error.status == 404 or (error.status == 403 and child.identity in never_made):
                    return
                why = str(error)
                self._report.worsen(Outcome.FAILED)
            unknown.append(child)
            self._unwanted[child.identity] = Readiness("Waiting", f"no longer wanted; {why}")

        missing = {
            i: c for i, c in self._remembered.items() if i.kind_key in kinds and i not in self._live
        }
        await each((c for i, c in missing.items() if i not in self._states), look)
        possible = {*self._live, *self._states, *(child.identity for child in unknown)}
        self._report.strays = [
            c for c in self._plan.memo.strays if c.identity in missing and c.identity in possible
        ]
        return unknown

    async def _prune(self) -> None:
        attempt, plan = self._attempt, self._plan
        live, uid = self._live.values(), attempt.parent.uid
        gate = prune.gate(
            uid,
            live,
            plan.slots,
            self._applied - self._deferring,
            plan.unavailable,
            plan.after,
            protected=attempt.protected,
        )
        for child in gate.held:
            self._unwanted[child.identity] = self._report.hold(child.identity)
        for child, why in gate.deferred:
            self._unwanted[child.identity] = Readiness("Waiting", f"no longer wanted; {why}")
        kinds = {kind.key for kind in attempt.controller.child_kinds}

        async def delete(deletion: prune.Deletion) -> None:
            if failure := await delete_child(self._writer, self._report, deletion):
                self._unwanted[deletion.child.identity] = failure

        await each((d for d in gate.deletions if d.child.identity.kind_key in kinds), delete)

    def _account_for_streaks(self) -> None:
        acts, report = self._attempt.acts, self._report
        report.streaks, report.unstable, recheck_after = self._streaks.summary(
            written={act.slot for act in acts if act.verb != "delete"},
            created={act.identity for act in acts if act.verb == "create"},
            recreated={act.identity for act in acts if act.verb == "recreate"},
            now=self._attempt.now(),
        )
        report.requeue(recheck_after)

    async def _record_finished(self) -> None:
        attempt, plan = self._attempt, self._plan
        applied = self._applied - self._deferring
        records = once.next_records(plan.finished, plan.slots, applied, self._ends)
        if records == plan.finished:
            return
        try:
            with attempt.tracing.span("record finished", plan.ticket.controller, plan.parent):
                await attempt.patch_parent(once.patch(records), counts=True)
        except StaleSnapshot:
            self._report.worsen(Outcome.STALE)
        except ApiError as error:
            remedy = "; apply what `towline manifests` gives now" if error.status == 403 else ""
            why = f"cannot record which children have finished: {error}{remedy}"
            self._report.fail("parent", why, Outcome.BLOCKED)
