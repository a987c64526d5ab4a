"""Carrying out a plan for a parent that is being deleted, or has left with on_leave="delete".

The operator's own finalizers come first, while the children still stand. Then its patches are
undone. Then go the children that the garbage collector would miss or take out of order. Then
the parent is released.
"""

import msgspec

from towline.kube.errors import tolerating
from towline.protocol import marks
from towline.protocol.controller import ANYWHERE, API_VERSION
from towline.protocol.keys import ObjectKey
from towline.protocol.messages import Outcome, Plan, Readiness, Verdict
from towline.protocol.names import token
from towline.protocol.objects import Meta, ObservedChild, RawObject, as_child
from towline.protocol.readiness import condition
from towline.status import entries
from towline.status.conditions import NOT_SERVED
from towline_services.applier import prune
from towline_services.applier.apply import delete_child, each
from towline_services.applier.attempt import Attempt, StaleSnapshot
from towline_services.applier.ownership import Json
from towline_services.applier.patches import Patcher
from towline_services.applier.report import ReportBuilder
from towline_services.applier.writer import Writer

_RECHECK_SECONDS = 5
"""No watch reports the end of a child that has lost its label."""


async def finalize(attempt: Attempt, report: ReportBuilder) -> None:
    plan = attempt.plan
    if any(slot.verdict is not Verdict.RENDERED for slot in plan.slots):
        return
    parent = await attempt.refresh_parent()
    if parent is None or not (ours := attempt.own_finalizers(meta := parent.meta)):
        report.worsen(Outcome.GONE)
        return
    leaving = attempt.has_left(meta)
    if meta.deletion_timestamp is None and not leaving:
        raise StaleSnapshot
    report.silent = leaving and attempt.has_heir(meta)
    if attempt.controller.patch_kinds or leaving:
        writer = Writer(attempt)
        report.events = writer.events
        if not await Patcher(writer, report).release_all(parent if leaving else None):
            return
    orphaning = not leaving and await _is_orphaning(attempt, meta)
    if not orphaning:
        ordered = plan.after.keys() | {slot for slots in plan.after.values() for slot in slots}
        referenced = {c.identity: c for c in plan.live if c.referenced and c.slot in ordered}
        children = (
            await _every_child(attempt)
            if leaving
            else referenced | await _unreferenced_children(attempt)
        )
        if left := [c for c in children.values() if prune.is_deletable(meta.uid, c)]:
            await _delete(
                attempt, report, left, prune.Cause.LEAVE if leaving else prune.Cause.FINALIZE
            )
            return
    if leaving and attempt.spec.status and not report.silent and not _says_it_has_left(plan):
        # First, since nothing will write the status once the finalizer is gone.
        plan.status.fields, plan.status.conditions, report.left = b"{}", [], True
        report.requeue(0)
        return
    metadata: Json = {
        "finalizers": [name for name in attempt.parent.finalizers if name not in ours]
    }
    if leaving and not report.silent and marks.FINISHED in meta.annotations:
        metadata["annotations"] = {marks.FINISHED: None}
    await attempt.patch_parent({"metadata": metadata}, counts=False)
    report.worsen(Outcome.GONE)
    if (orphaning or (leaving and not report.silent)) and meta.namespace:
        # Only now: without the Anchor, another try would take this for a cascading delete.
        with tolerating(403, 404):
            kind = await attempt.client.resolve(API_VERSION, "Anchor")
            await attempt.client.delete(kind, meta.namespace, meta.uid)


def _says_it_has_left(plan: Plan) -> bool:
    return condition(msgspec.json.decode(plan.status.current), "Ready").get("reason") == NOT_SERVED


async def _every_child(attempt: Attempt) -> dict[ObjectKey, ObservedChild]:
    """A parent that has left lives on, so none is collected. Another controller's are not ours."""
    client, found = attempt.client, dict[ObjectKey, RawObject]()
    kinds, label = attempt.controller.child_kinds, f"{marks.PARENT_UID}={attempt.parent.uid}"
    for ref in kinds:
        with tolerating(404):
            kind = await client.resolve_any(ref.api_version, ref.kind)
            for place in attempt.spec.reach(attempt.parent.namespace) if kind.namespaced else [""]:
                async for stored in client.objects(kind, place, labels=label, metadata_only=True):
                    found[stored.identity] = stored
    for identity, child in entries.remembered(attempt.plan).items():
        if identity not in found and any(ref.key == identity.kind_key for ref in kinds):
            with tolerating(404):
                kind = await client.resolve_any(child.api_version, identity.kind)
                if unlabelled := await client.get(kind, *identity[2:]):
                    found[identity] = unlabelled
    ours = token(attempt.plan.ticket.controller)
    return {
        identity: as_child(stored)
        for identity, stored in found.items()
        if (stored.meta.annotations | stored.meta.labels).get(marks.CONTROLLER) == ours
    }


async def _is_orphaning(attempt: Attempt, parent: Meta) -> bool:
    """The parent was read first. The collector strips references before it lifts its finalizer."""
    if "orphan" in parent.finalizers:
        return True
    if not await _unreferenced_places(attempt):
        return False
    kind = await attempt.client.resolve(API_VERSION, "Anchor")
    anchor = await attempt.client.get(kind, parent.namespace, parent.uid)
    return anchor is not None and not anchor.meta.owner_references


async def _unreferenced_places(attempt: Attempt) -> list[tuple[str, str, str]]:
    """Each apiVersion, kind and namespace in which a child could be with no owner reference."""
    if not attempt.parent.namespace:
        return []
    elsewhere = [n for n in attempt.spec.child_namespaces if n != attempt.parent.namespace]
    elsewhere = [""] if ANYWHERE in elsewhere else elsewhere
    places = []
    for each_kind in attempt.controller.child_kinds:
        with tolerating(404):
            kind = await attempt.client.resolve_any(each_kind.api_version, each_kind.kind)
            for namespace in elsewhere if kind.namespaced else [""]:
                places.append((kind.api_version, kind.kind, namespace))
    # The status may name some in a namespace that the Controller has since given up.
    for child in entries.remembered(attempt.plan).values():
        place = (child.api_version, child.identity.kind, child.identity.namespace)
        declared = any(k.key == child.identity.kind_key for k in attempt.controller.child_kinds)
        if declared and attempt.owner.lacks_owner_reference(child.identity) and place not in places:
            places.append(place)
    return places


async def _unreferenced_children(attempt: Attempt) -> dict[ObjectKey, ObservedChild]:
    """From the API server, not the cache: once the parent is released, nothing looks again."""
    client, found = attempt.client, {}
    unreferenced = attempt.owner.lacks_owner_reference
    label = f"{marks.PARENT_UID}={attempt.parent.uid}"
    for api_version, kind_name, namespace in await _unreferenced_places(attempt):
        with tolerating(404):
            kind = await client.resolve_any(api_version, kind_name)
            async for stored in client.objects(kind, namespace, labels=label):
                found[stored.identity] = as_child(stored)
    kinds = {kind.key for kind in attempt.controller.child_kinds}
    for identity, child in entries.remembered(attempt.plan).items():
        if identity.kind_key in kinds and unreferenced(identity) and identity not in found:
            with tolerating(404):
                kind = await client.resolve_any(child.api_version, identity.kind)
                if unlabelled := await client.get(kind, *identity[2:]):
                    found[identity] = as_child(unlabelled)
    return {i: child for i, child in found.items() if unreferenced(i)}


async def _delete(
    attempt: Attempt, report: ReportBuilder, left: list[ObservedChild], cause: prune.Cause
) -> None:
    writer = Writer(attempt)
    protected = attempt.protected if cause is prune.Cause.LEAVE else ()
    uid, after = attempt.parent.uid, attempt.plan.after
    gate = prune.gate(uid, left, after=after, cause=cause, protected=protected)
    states = {child.identity: Readiness("Waiting", "it is being deleted") for child in left}
    states |= {child.identity: Readiness("Waiting", why) for child, why in gate.deferred}
    states |= {child.identity: report.hold(child.identity) for child in gate.held}

    async def delete(deletion: prune.Deletion) -> None:
        if failure := await delete_child(writer, report, deletion):
            states[deletion.child.identity] = failure

    await each(gate.deletions, delete)
    report.entries = entries.list_entries([], {}, left, states)
    report.worsen(Outcome.WAITING)
    if len(gate.held) < len(left):
        report.requeue(_RECHECK_SECONDS)
