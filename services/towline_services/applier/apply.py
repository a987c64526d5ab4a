"""Carrying out a plan for a parent that lives: the finalizer, then the children, then pruning."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import msgspec

from towline.kube.errors import ApiError
from towline.protocol import readiness
from towline.protocol.keys import ObjectKey
from towline.protocol.messages import (
    DesiredChild,
    Outcome,
    Readiness,
    SlotResult,
    UncachedChild,
    Verdict,
)
from towline.protocol.objects import as_child
from towline.status import entries
from towline_services.applier import drift, prune, throttle
from towline_services.applier.attempt import Attempt, StaleSnapshot
from towline_services.applier.report import ReportBuilder
from towline_services.applier.writer import Blocked, Writer

T = TypeVar("T")

_CONCURRENCY = 16
"""Half of a controller's requests, so that one large parent leaves room for the others."""
_APPLIED_FIRST = ("Namespace", "CustomResourceDefinition")
_SLOWED = Readiness("Waiting", "its slot is being slowed")


async def each(items: Iterable[T], act: Callable[[T], Awaitable[None]]) -> None:
    listed = list(items)
    remaining = iter(listed)

    async def work() -> None:
        for item in remaining:
            await act(item)

    if len(listed) > 1:
        await asyncio.gather(*(work() for _ in range(min(len(listed), _CONCURRENCY))))
    else:
        await work()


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
        self._states: dict[ObjectKey, Readiness] = {}
        self._applied = {slot.name for slot in plan.slots if slot.verdict is Verdict.RENDERED}
        self._reasons: dict[str, str] = {}
        """For each slot that has a child to write, why."""
        self._throttled: set[str] = set()
        self._unwanted: dict[ObjectKey, Readiness] = {}
        self._finalizer_error = ""

    async def run(self) -> None:
        attempt, plan = self._attempt, self._plan
        if attempt.is_old:
            await attempt.confirm()
        await self._write_parent()
        writes = [
            (slot, desired, manifest)
            for slot in plan.slots
            for desired in slot.wanted
            if (manifest := self._decide(slot, desired)) is not None
        ]
        await each((w for w in writes if w[1].identity.kind in _APPLIED_FIRST), self._write)
        await each((w for w in writes if w[1].identity.kind not in _APPLIED_FIRST), self._write)
        unknown = await self._find_strays()
        if self._report.outcome is not Outcome.STALE:
            await self._prune()
        self._throttle()
        others = [c for c in self._live.values() if c.identity not in self._states]
        self._report.entries = entries.list_entries(
            plan.slots, self._states, [*others, *unknown], self._unwanted
        )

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

    def _decide(self, slot: SlotResult, desired: DesiredChild) -> dict[str, object] | None:
        """The manifest to apply, or None if the child's state is settled without a write."""
        attempt, identity = self._attempt, desired.identity
        live = self._live.get(identity)
        refusal = attempt.spec.refusal(identity, attempt.parent.namespace)
        if not refusal and attempt.owner.lacks_owner_reference(identity, keep=slot.keep):
            refusal = self._finalizer_error
        if refusal:
            self._fail(slot, identity, refusal)
            return None
        self._states[identity] = desired.readiness or _SLOWED
        if live is not None and live.terminating:
            self._applied.discard(slot.name)
            self._report.worsen(Outcome.WAITING)
            return None
        manifest = attempt.owner.mark(slot, desired)
        if live is None:
            reason = "its child keeps vanishing, or has a new name each time"
        elif not (reason := drift.reason_to_write(manifest, desired, live)):
            return None
        self._reasons.setdefault(slot.name, reason)
        if throttle.pause(self._plan.memo.streaks.get(slot.name), slot.inputs, time.time()):
            self._throttled.add(slot.name)
            self._applied.discard(slot.name)
            return None
        return manifest

    async def _write(self, item: tuple[SlotResult, DesiredChild, dict[str, object]]) -> None:
        slot, desired, manifest = item
        identity = desired.identity
        body: bytes | None
        try:
            if (live := self._live.get(identity)) is None:
                existed = identity in self._remembered or not self._attempt.spec.status
                body = await self._writer.create(slot, desired, manifest, may_have_existed=existed)
            else:
                body = await self._writer.update(slot, desired, manifest, live)
        except StaleSnapshot:
            self._report.worsen(Outcome.STALE)
        except Blocked as error:
            self._report.blocked.append(identity)
            self._fail(slot, identity, str(error), Outcome.BLOCKED)
        except ApiError as error:
            # A missing permission or namespace is mended out of our sight, so try again sooner.
            soon = error.passing or error.status in (403, 404)
            self._fail(slot, identity, str(error), Outcome.BLOCKED if soon else Outcome.FAILED)
        else:
            self._states[identity] = readiness.after_write(
                identity.kind_key, body, self._plan.nested, has_check=slot.own_readiness
            )
            if body is None:
                self._applied.discard(slot.name)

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

        async def look(child: UncachedChild) -> None:
            why = self._plan.unavailable.get(child.identity.kind_key)
            try:
                if not why:
                    kind = await attempt.client.resolve(child.api_version, child.identity.kind)
                    found = await attempt.client.get(kind, *child.identity[2:])
                    if found is not None and (live := as_child(found)).owner == attempt.parent.uid:
                        live.slot = live.slot or child.slot
                        self._live[child.identity] = live
                    return
            except ApiError as error:
                if error.status == 404:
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
        gate = prune.gate(uid, live, plan.slots, self._applied, plan.unavailable, plan.after)
        for child, why in gate.deferred:
            self._unwanted[child.identity] = Readiness("Waiting", f"no longer wanted; {why}")
        kinds = {kind.key for kind in attempt.controller.child_kinds}

        async def delete(deletion: prune.Deletion) -> None:
            if failure := await delete_child(self._writer, self._report, deletion):
                self._unwanted[deletion.child.identity] = failure

        await each((d for d in gate.deletions if d.child.identity.kind_key in kinds), delete)

    def _throttle(self) -> None:
        report, now = self._report, time.time()
        earlier, report.streaks = report.streaks, {}
        written = {act.slot for act in self._attempt.acts if act.verb != "delete"}
        for slot in self._plan.slots:
            if slot.name in self._throttled:
                streak = earlier[slot.name]
            elif slot.name in written and slot.name in self._reasons:
                streak = throttle.extend(
                    earlier.get(slot.name), slot.inputs, now, self._reasons[slot.name]
                )
            elif throttle.is_open(earlier.get(slot.name), slot.inputs, now):
                streak = earlier[slot.name]
            else:
                continue
            report.streaks[slot.name] = streak
            report.requeue(max(0.0, streak.last + throttle.interval(streak) - now))
            if throttle.is_unstable(streak):
                report.unstable.append(
                    f'slot "{slot.name}" writes on every reconcile: {streak.why}'
                )
