"""Carrying out a plan for a parent that is being deleted, or has left with on_leave="delete".

The operator's own finalizers come first, while the children still stand. Then its patches are
undone. Then go the children that the garbage collector would miss or take out of order. Then
the parent's finalizer is removed.
"""

import contextlib

import msgspec
from msgspec.structs import replace

from towline.k8s.keys import ObjectKey
from towline.k8s.readiness import Readiness, condition
from towline.kube.errors import tolerating
from towline.protocol import marks, records
from towline.protocol.messages import Outcome, Plan, Verdict
from towline.protocol.names import token
from towline.protocol.objects import Meta, ObservedChild, RawObject, as_child
from towline.status import entries
from towline.status.conditions import NOT_SERVED
from towline_services.applier.apply import delete_child
from towline_services.applier.executor import Executor, Ref, StaleSnapshot, each
from towline_services.applier.gates import prune
from towline_services.applier.gates.ownership import Json
from towline_services.applier.related.patches import Patcher
from towline_services.applier.report import ReportBuilder
from towline_services.applier.results import Subject

_RECHECK_SECONDS = 5
"""No watch reports the end of a child that has lost its label."""
_GOING = Readiness("Waiting", "it is being deleted")


async def finalize(executor: Executor, report: ReportBuilder) -> None:
    plan, report.needed = executor.plan, []
    finalizers = Subject("parent", "", executor.parent_ref.identity)
    if not report.allows(finalizers, plan.evidence.finalizers):
        _name_holds(executor, report)
        return
    parent = await executor.refresh_parent()
    if parent is None or not (ours := _own_finalizers(executor, meta := parent.meta)):
        report.worsen(Outcome.GONE)
        return
    leaving = executor.has_left(meta)
    if meta.deletion_timestamp is None and not leaving:
        raise StaleSnapshot
    if any(slot.verdict is not Verdict.RENDERED for slot in plan.slots):
        if leaving:
            _name_holds(executor, report)
        return
    has_heir = report.silent = leaving and _has_heir(executor, meta)
    has_patches = executor.controller.patch_kinds or leaving
    if has_patches and not await Patcher(executor, report).undo_all(parent if leaving else None):
        return
    orphaning = not leaving and await _is_orphaning(executor, meta)
    if not orphaning or executor.controller.records:
        found = await (_every_child if leaving else _uncollected_children)(executor)
        children = [] if orphaning else found.values()
        # The copies that a finalizer takes go last, since a restart runs it again.
        last = [c for c in found.values() if executor.controller.is_record(c.identity)]
        left = [c for c in children if prune.is_deletable(meta.uid, c.kept_by(plan.kept))]
        if left := [c for c in left if not c.slot.startswith(records.OWN_SLOT)]:
            cause = prune.Cause.LEAVE if leaving else prune.Cause.FINALIZE
            await _delete(executor, report, left, cause)
            return
        if left := [replace(c, keep=False) for c in last if c.owner == meta.uid]:
            await _delete(executor, report, left, prune.Cause.DISOWN)
            return
    if leaving and executor.spec.status and not has_heir and not _says_it_has_left(plan):
        # First, since nothing will write the status once the finalizer is gone.
        plan.status.fields, plan.status.conditions, report.left = b"{}", [], True
        report.requeue(0)
        return
    metadata: Json = {"finalizers": [f for f in executor.parent.finalizers if f not in ours]}
    if leaving and (
        spent := {marks.PREPARED, *[marks.FINISHED] * (not has_heir)} & {*meta.annotations}
    ):
        metadata["annotations"] = dict.fromkeys(spent)
    await executor.patch_parent({"metadata": metadata}, counts=False)
    report.worsen(Outcome.GONE)
    if orphaning or (leaving and not has_heir):
        # Only now: without the Anchor, another try would take this for a cascading delete.
        await executor.remove_anchor()


def _name_holds(executor: Executor, report: ReportBuilder) -> None:
    """The children come later. They are named now, so that one approval covers all, and lasts."""
    plan = executor.plan
    report.add_gate(prune.gate(plan.parent.uid, plan.live, plan.evidence, cause=prune.Cause.LEAVE))


def _own_finalizers(executor: Executor, meta: Meta) -> list[str]:
    if executor.spec.serves(meta.namespace, meta.name, meta.labels, meta.annotations):
        return executor.controller.finalizers(meta.finalizers, executor.installed)
    own = marks.finalizer(executor.plan.ticket.controller)
    return [name for name in meta.finalizers if name == own]


def _has_heir(executor: Executor, meta: Meta) -> bool:
    """Whether another controller serves the parent."""
    where, key = (
        (meta.namespace, meta.name, meta.labels, meta.annotations),
        executor.spec.parent.key,
    )
    name = executor.controller.metadata.name
    others = (each.spec for each in executor.installed.values() if each.metadata.name != name)
    with contextlib.suppress(ValueError):  # a bad selector, which its own status reports
        return any(each.parent.key == key and each.serves(*where) for each in others)
    return False


def _says_it_has_left(plan: Plan) -> bool:
    return condition(msgspec.json.decode(plan.status.current), "Ready").get("reason") == NOT_SERVED


async def _every_child(executor: Executor) -> dict[ObjectKey, ObservedChild]:
    """A parent that has left lives on, so none is collected. Another controller's are not ours."""
    namespaces = executor.spec.reach(executor.parent.namespace)
    kinds = executor.controller.child_kinds
    places = [(kind.api_version, kind.kind, each) for kind in kinds for each in namespaces]
    places += _place_of_records(executor)
    ours = token(executor.plan.ticket.controller)
    return {
        identity: as_child(stored)
        for identity, stored in (await _look(executor, places, everywhere=True)).items()
        if (stored.meta.annotations | stored.meta.labels).get(marks.CONTROLLER) == ours
    }


async def _uncollected_children(executor: Executor) -> dict[ObjectKey, ObservedChild]:
    """Those that the garbage collector would take out of order, or would miss."""
    plan, uncollected = executor.plan, executor.owner.is_uncollected
    ordered = plan.after.keys() | {slot for slots in plan.after.values() for slot in slots}
    found = await _look(executor, await _unreferenced_places(executor), everywhere=False)
    referenced = {c.identity: c for c in plan.live if c.referenced and c.slot in ordered}
    return referenced | {i: as_child(each) for i, each in found.items() if uncollected(each)}


async def _look(
    executor: Executor, places: list[tuple[str, str, str]], *, everywhere: bool
) -> dict[ObjectKey, RawObject]:
    """It asks the API server, not the cache: once the finalizer is gone, nothing looks again."""
    found, label = dict[ObjectKey, RawObject](), f"{marks.PARENT_UID}={executor.parent.uid}"
    for api_version, kind_name, namespace in places:
        with tolerating(404):
            kind = await executor.kind(api_version, kind_name)
            found |= {each.identity: each for each in await executor.find(kind, [namespace], label)}
    unreferenced = executor.owner.lacks_owner_reference
    remembered = entries.remembered(executor.plan).values()
    known: list[Ref] = [each for each in remembered if everywhere or unreferenced(each.identity)]
    known += _loose(executor.plan)
    for child in known:
        if executor.may_delete(child.identity) and child.identity not in found:
            with tolerating(404):
                if unlisted := await executor.get(child):
                    found[child.identity] = unlisted
    return found


def _loose(plan: Plan) -> list[ObservedChild]:
    """An earlier release may have left these without an owner reference."""
    return [child for child in plan.live if not (child.referenced or child.keep)]


async def _is_orphaning(executor: Executor, parent: Meta) -> bool:
    """The parent was read first. The collector strips references before it lifts its finalizer."""
    if "orphan" in parent.finalizers:
        return True
    if not (_loose(executor.plan) or await _unreferenced_places(executor)):
        return False
    anchor = await executor.get(executor.anchor)
    return anchor is not None and not anchor.meta.owner_references


async def _unreferenced_places(executor: Executor) -> list[tuple[str, str, str]]:
    """Each apiVersion, kind and namespace in which a child could be with no owner reference."""
    spec, home, places = executor.spec, executor.parent.namespace, _place_of_records(executor)
    if not (home or spec.before_delete):
        return places
    elsewhere = [each for each in spec.reach(home) if spec.before_delete or each != home]
    kinds = executor.controller.child_kinds
    for each_kind in kinds:
        with tolerating(404):
            kind = await executor.kind(each_kind.api_version, each_kind.kind)
            for namespace in elsewhere if kind.namespaced else [""]:
                places.append((kind.api_version, kind.kind, namespace))
    # The status may name some in a namespace that the Controller has since given up.
    for child in entries.remembered(executor.plan).values():
        place = (child.api_version, child.identity.kind, child.identity.namespace)
        declared = any(k.key == child.identity.kind_key for k in kinds)
        if (
            declared
            and executor.owner.lacks_owner_reference(child.identity)
            and place not in places
        ):
            places.append(place)
    return places


def _place_of_records(executor: Executor) -> list[tuple[str, str, str]]:
    namespace = executor.controller.records
    return [("v1", "Secret", namespace)] if namespace else []


async def _delete(
    executor: Executor, report: ReportBuilder, left: list[ObservedChild], cause: prune.Cause
) -> None:
    plan = executor.plan
    gate = prune.gate(executor.parent.uid, left, plan.evidence, after=plan.after, cause=cause)
    report.add_gate(gate)
    await each(gate.deletions, lambda deletion: delete_child(executor, report, deletion))
    states = {child.identity: _GOING for child in left} | report.states()
    report.entries = entries.list_entries([], states, left)
    report.worsen(Outcome.WAITING)
    if sum(not hold.approved for _, hold in gate.holds) < len(left):
        report.requeue(_RECHECK_SECONDS)
