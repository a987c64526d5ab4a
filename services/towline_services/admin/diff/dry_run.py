"""One parent's reconciles under the new code, as dry runs, until they would stop writing.

One reconcile is not the whole story: a slot may read a child that another slot has just changed.
So each round's answers stand in for the live children in the next. A child that was just written
is taken to become ready, so that the slots that come `after` it are tried too.
"""

import asyncio
from collections.abc import Collection
from typing import Any

import msgspec

from towline.documents.compare import merged
from towline.engine.errors import KindUnavailable, StepNotRun
from towline.engine.program import Program, evaluate
from towline.engine.render import Render
from towline.features.holds import decide
from towline.features.rollout.approvals import approves_everything
from towline.k8s.fields import project
from towline.k8s.keys import ObjectKey, kind_key
from towline.k8s.readiness import condition
from towline.k8s.secrets import Scrubber
from towline.operators.calls.inputs import Undecided
from towline.protocol import records
from towline.protocol.holds import ANY_SLOT, Action, Approval
from towline.protocol.messages import Change, Memo, Mode, Outcome, Plan, SlotResult, Verdict
from towline.protocol.objects import ObservedChild, RawObject, as_child, read_object
from towline.status import entries
from towline.telemetry.tracing import Tracing
from towline_services.admin.diff.result import (
    CHANGED_MEANWHILE,
    Diff,
    ObjectDiff,
    Remark,
    changed_fields,
    external_diff,
)
from towline_services.admin.diff.snapshots import Snapshots
from towline_services.applier.executor import Act, Executor
from towline_services.applier.report import ReportBuilder
from towline_services.applier.results import Withheld
from towline_services.applier.service import carry_out

_MAX_ROUNDS = 12

_decode = msgspec.json.Decoder(dict[str, Any]).decode


class _OptimisticRender(Render):
    """It takes the slots in `written` to be ready, and keeps what suspended each of the others."""

    paced = False
    written: Collection[str] = ()
    suspended_by: dict[str, BaseException]

    def suspend(
        self, slot: str, error: BaseException, api_version: str = "", kind: str = ""
    ) -> SlotResult:
        self.suspended_by[slot] = error
        return super().suspend(slot, error, api_version, kind)

    def unready(self, slot: str) -> str:
        why = super().unready(slot)
        return "" if slot in self.written else why


class DryRun:
    """`altered` has the keys of the kinds whose CRD the new revision changes or adds, and
    `followed` those of the nested parents whose own dry run comes next."""

    def __init__(
        self,
        program: Program,
        snapshots: Snapshots,
        parent: RawObject,
        tracing: Tracing,
        altered: Collection[str],
        followed: Collection[str] = (),
    ) -> None:
        self._program = program
        self._snapshots = snapshots
        self._parent = parent
        self._tracing = tracing
        self._altered = altered
        self._followed = followed
        self._name = str(parent.identity)
        self._before = snapshots.children(parent)
        self._live = dict(self._before)
        self._acts: dict[ObjectKey, Act] = {}
        self._others: dict[tuple[str, ObjectKey], Act] = {}
        """What patch and delete functions would do, by function and object."""
        self._manifests: dict[ObjectKey, bytes] = {}
        self._suspended_by: dict[str, BaseException] = {}
        self._unpredictable: list[str] = []
        self._skipped: list[str] = []
        self._scrub = Scrubber()
        self._memo = Memo()
        self._holds = not approves_everything(snapshots.controller)
        self._held: set[ObjectKey] = set()

    @property
    def acts(self) -> list[Act]:
        """What `run` found would happen to each child."""
        return list(self._acts.values())

    async def run(self, into: Diff, *, read_secrets: bool) -> None:
        """`read_secrets` says that the running code reads Secrets, which its children may quote."""
        if self._parent.meta.deletion_timestamp:
            return into.notes.append(Remark(self._name, "left out: it is being deleted"))
        if self._parent.meta.uid in self._snapshots.leaving:
            into.notes.append(Remark(self._name, "it would stop matching, and be finalized"))
            return await self._leave(into)
        for _ in range(_MAX_ROUNDS):
            plan = await self._plan()
            executor = Executor(
                plan, self._snapshots.controller, self._snapshots.client, self._tracing
            )
            report = await carry_out(executor)
            self._scrub.values.update(report.scrub.values)
            self._held |= {each.target for each in report.holds.values()}
            self._memo = Memo(notes=report.build().memo.notes)
            functions = {each.function for each in plan.patches} | {
                d.function for d in plan.deletes
            }
            self._others = {(a.slot, a.identity): a for a in executor.acts if a.slot in functions}
            fresh = [
                a for a in executor.acts if a.slot not in functions and self._simulate(a, plan)
            ]
            if not any(act.slot in plan.read or act.verb in ("adopt", "relabel") for act in fresh):
                break
        else:
            into.unknown.append(Remark(self._name, "a slot renders something else each time"))
        acts = (each for each in self._acts.values() if not each.slot.startswith(records.OWN_SLOT))
        for act in (*acts, *self._others.values()):
            older = Scrubber()
            if read_secrets and act.before and act.verb != "delete":
                for namespace in {act.identity.namespace, self._parent.meta.namespace} - {""}:
                    older.values.update(await self._snapshots.secrets(namespace))
            into.changes.append(change := self._change(act, older))
            change.held = self._holds and act.identity in self._held
        into.changes += self._parent_change(plan, executor)
        own = self._parent.identity
        into.changes += [
            ObjectDiff("rerun", *own[1:], [], self._name, each.slot, self._holds)
            for each in plan.evidence.repeats
            if each.target == own
        ]
        self._add_remarks(into, plan, report)
        return None

    async def _leave(self, into: Diff) -> None:
        plan = await self._plan(leaving=True)
        if self._holds and plan.evidence.finalizers and not plan.evidence.finalizers.approved:
            into.notes.append(Remark(self._name, "its finalizers are held until `towline approve`"))
        for child in (each for each in self._before.values() if not each.keep):
            if child.slot.startswith(records.OWN_SLOT):
                continue
            gone = self._change(Act("delete", child.slot, child.identity, child.body), Scrubber())
            hold = decide.hold(Action.DELETE, child, plan.evidence)
            gone.held = self._holds and hold is not None and not hold.approved
            into.changes.append(gone)

    async def _plan(self, *, leaving: bool = False) -> Plan:
        """What would be held is approved, so that it is tried, and what follows from it is too."""
        snapshot = self._snapshots.change(self._parent, self._live.values())
        snapshot.memo, snapshot.parent.deleting = self._memo, leaving
        approval = Approval(slots=[] if leaving else [ANY_SLOT])
        snapshot.release = msgspec.structs.replace(snapshot.release, approval=approval)
        while not isinstance(answer := await asyncio.to_thread(self._render, snapshot), Plan):
            snapshot.memo = answer.memo
            snapshot.related = [await self._snapshots.find(need) for need in answer.memo.needs]
        self._scrub.values.update(answer.secrets)
        answer.parent.absent = ()  # it is shown as it would be once the fields are given up
        self._skipped = [
            s.name for s in answer.slots if not s.kind and self._is_suspended_by(s, StepNotRun)
        ]
        # A step is taken to succeed. Left waiting, it would hold back the pruning of old slots.
        answer.slots = [s for s in answer.slots if not self._is_suspended_by(s, StepNotRun)]
        self._unpredictable = [
            f"{s.name} would wait: {s.message}"
            for s in answer.slots
            if s.verdict is Verdict.WAITING and s.name.startswith(('patch "', 'delete "'))
        ]
        answer.slots = [
            s for s in answer.slots if s.kind or not self._is_suspended_by(s, Undecided)
        ]
        return answer

    def _render(self, snapshot: Change) -> Any:
        render = _OptimisticRender(snapshot, self._program.spec, steps=False)
        render.written = {act.slot for act in self._acts.values()}
        render.suspended_by = self._suspended_by = {}
        return evaluate(self._program, render)

    def _is_suspended_by(self, slot: SlotResult, cause: type[BaseException]) -> bool:
        return isinstance(self._suspended_by.get(slot.name), cause)

    def _simulate(self, act: Act, plan: Plan) -> bool:
        """Take a write as made. False if an earlier round has already made it."""
        identity, earlier = act.identity, self._acts.get(act.identity)
        if act.before is not None and identity in self._live:
            # A plan leaves out the data of a large ConfigMap or Secret.
            act = act._replace(before=self._live[identity].body)
        if act.after is None:
            self._live.pop(identity, None)
            self._acts[identity] = act
            return earlier is None
        desired = next(d for slot in plan.slots for d in slot.wanted if d.identity == identity)
        old = self._live.get(identity)
        live = self._live[identity] = as_child(
            read_object(act.after, desired.api_version, identity.kind)
        )
        live.contested = False
        if act.verb == "recreate" and old is not None:  # no dry run can answer for the new one
            live.uid, live.resource_version, live.applied = (
                old.uid,
                old.resource_version,
                old.applied,
            )
        self._manifests[identity] = desired.manifest
        if earlier is not None:
            verb = act.verb if act.verb == "recreate" else earlier.verb
            act = act._replace(verb=verb, before=earlier.before)
        self._acts[identity] = act
        return earlier is None or old is None or old.hash != live.hash

    def _change(self, act: Act, older: Scrubber) -> ObjectDiff:
        before: dict[str, Any] = _decode(act.before or b"{}")
        after: dict[str, Any] = _decode(act.after or b"{}")
        if act.verb == "create":
            after = _decode(self._manifests[act.identity])
        elif act.verb == "recreate" and act.identity in self._before:
            before = _as_applied(self._before[act.identity])
        if records.is_external(act.identity):
            return external_diff(act.verb, before, after, self._scrub, self._name, act.slot)
        fields = [] if act.verb == "delete" else changed_fields(before, after, self._scrub, older)
        return ObjectDiff(act.verb, *act.identity[1:], fields, self._name, act.slot)

    def _parent_change(self, plan: Plan, executor: Executor) -> list[ObjectDiff]:
        body = _decode(self._parent.body)
        patched = merged(body, _decode(plan.parent_patch or b"{}"))
        if executor.parent.finalizers != plan.parent.finalizers:
            patched = merged(
                patched, {"metadata": {"finalizers": list(executor.parent.finalizers)}}
            )
        fields = changed_fields(body, patched, self._scrub)
        return (
            [ObjectDiff("update", *self._parent.identity[1:], fields, self._name)] if fields else []
        )

    def _add_remarks(self, into: Diff, plan: Plan, report: ReportBuilder) -> None:
        def say(where: list[Remark], message: str) -> None:
            where.append(Remark(self._name, self._scrub(message)))

        current = {(e.slot, e.state, e.message) for e in entries.stored(plan.status.current)}
        # A step has no entry: its failure is stored only as a part of this text.
        synced = condition(_decode(plan.status.current), "Synced").get("message", "")
        new_kinds = {
            slot.name: slot.kind
            for slot in plan.slots
            if kind_key(slot.api_version, slot.kind) in self._altered
            and (slot.verdict is Verdict.RENDERED or self._is_suspended_by(slot, KindUnavailable))
        }
        for step in self._skipped:
            say(into.notes, f"{step} was not run, so what it would do is not shown")
        for message in self._unpredictable:
            say(into.unknown, message)
        for subject, result in report.results.items():
            if subject.role == "delete" and isinstance(result, Withheld):
                say(into.notes, f"{subject}: {subject.target}: {result.why}")
        if plan.mode is Mode.PAUSED:
            say(into.notes, "left out: it is paused")
        if report.outcome is Outcome.STALE:
            say(into.unknown, CHANGED_MEANWHILE)
        built = report.build()
        if built.problem and built.problem.message == synced:
            say(into.notes, f"fails now, and would still: {synced}")
        elif built.problem:
            say(into.failures, built.problem.message)
        for failure in () if built.problem else report.failures:
            if kind := new_kinds.get(failure.slot):
                say(into.unknown, f"{failure.what} can't be tried before the new {kind} CRD is in")
            elif (failure.slot, "Failed", failure.why) in current or str(failure) in synced:
                say(into.notes, f"fails now, and would still: {failure}")
            else:
                say(into.failures, str(failure))
        for entry in built.entries:
            waits = entry.state == "Waiting" and not self._is_written(entry.kind, entry.name)
            if waits and (entry.slot, entry.state, entry.message) not in current:
                say(into.unknown, f'slot "{entry.slot}" would wait: {entry.message}')
        for act in self._acts.values():
            key = act.identity.kind_key
            if key in plan.nested and key not in self._followed and act.verb != "delete":
                say(into.unknown, f'what the {act.identity.kind} of slot "{act.slot}" does in turn')

    def _is_written(self, kind: str, name: str) -> bool:
        return any((each.kind, each.name) == (kind, name) for each in self._acts)


def _as_applied(child: ObservedChild) -> dict[str, Any]:
    """Without the server's defaults, to compare with a manifest that has none."""
    applied: dict[str, Any] = project(_decode(child.body), _decode(child.applied or b"{}"))
    return applied | {"kind": child.identity.kind}
