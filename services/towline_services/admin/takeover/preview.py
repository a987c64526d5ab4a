"""A takeover as `diff` shows it: its own edits, then a dry run on the cluster as they leave it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from towline.crossplane import connection
from towline.crossplane import marks as crossplane
from towline.crossplane.controllers import claim
from towline.documents.compare import merged
from towline.engine.fieldpath import get
from towline.k8s.keys import ObjectKey, group_of
from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.protocol import marks
from towline.protocol.objects import RawObject, read_object
from towline_services.admin.diff.result import Diff, Field, ObjectDiff, Remark, changed_fields
from towline_services.admin.takeover.handover import Adopt, Handover, Json, names_of
from towline_services.admin.takeover.matching import Takeover

_EXTERNAL_NAME = f"metadata.annotations[{crossplane.EXTERNAL_NAME}]"
_NOT_NOW = {"create": "create", "delete": "delete", "recreate": "delete and recreate"}
_REMEDY = f"make the files match what Crossplane runs, or annotate it {crossplane.PAUSED}=true"


class Preview(Client):
    """A dry-run client whose answers are those that the API server would give afterwards."""

    def __init__(self, real: Client, takeover: Takeover) -> None:
        super().__init__(real.transport, real.discovery, dry_run=True)
        self.edited: dict[ObjectKey, bytes] = {}
        """For `diff -f`: parents as their edits would leave them."""
        self._takeover = takeover
        self._children = {each.identity: each for each in takeover.children}
        self._parents = {each.identity: each for each in takeover.parents}
        self._adopted: dict[ObjectKey, list[Adopt]] = {}
        for each in takeover.children:
            self._adopted.setdefault(each.parent, []).append(each)

    def parent(self, stored: RawObject) -> RawObject:
        if (release := self._parents.get(stored.identity)) is None:
            return stored
        live = msgspec.json.decode(stored.body)
        after = _raw(merged(live, {"metadata": release.metadata(live)}))
        # The applier reads the real parent again, and must find the annotations that it expects.
        meta = msgspec.structs.replace(stored.meta, finalizers=after.meta.finalizers)
        return stored._replace(meta=meta, body=after.body)

    def children(self, parent: RawObject) -> list[RawObject]:
        return [_raw(_after(each)) for each in self._adopted.get(parent.identity, ())]

    async def read(self, kind: APIResource, namespace: str, name: str) -> bytes | None:
        supposed = self.edited.get(object_key(kind, namespace, name))
        return supposed or await super().read(kind, namespace, name)

    async def apply(
        self,
        kind: APIResource,
        namespace: str,
        name: str,
        manifest: Mapping[str, Any],
        *,
        manager: str = marks.MANAGER,
        subresource: str = "",
    ) -> bytes:
        """In the name of the manager whose fields Towline will have, to show which it removes."""
        child = self._children.get(object_key(kind, namespace, name))
        if child is not None and child.applier and manager == marks.MANAGER:
            manager, manifest = child.applier, merged(names_of(child.live), dict(manifest))
        return await super().apply(
            kind, namespace, name, manifest, manager=manager, subresource=subresource
        )

    async def patch(
        self,
        kind: APIResource,
        namespace: str,
        name: str,
        patch: Mapping[str, Any],
        *,
        subresource: str = "",
    ) -> bytes:
        key = object_key(kind, namespace, name)
        if supposed := self.edited.get(key):
            return msgspec.json.encode(merged(msgspec.json.decode(supposed), dict(patch)))
        if release := self._parents.get(key):
            finalizers = {"finalizers": release.metadata(release.live)["finalizers"]}
            patch = {**patch, "metadata": finalizers | patch.get("metadata", {})}
        return await super().patch(kind, namespace, name, patch, subresource=subresource)

    def add_to(self, found: Diff, only: str | None) -> None:
        """A failure that this leaves on a CRD, or on a parent that is taken over, stops it."""
        takeover = self._takeover
        shown = {str(key): each for key, each in self._parents.items() if only in (None, key[2])}
        paused = {
            name
            for name, each in shown.items()
            if get(each.live, ("metadata", "annotations", crossplane.PAUSED)) == "true"
        }
        found.failures[:] = [each for each in found.failures if each.parent not in paused]
        found.notes += [Remark(name, "taken over untried: it is paused") for name in paused]
        found.failures += [each for each in takeover.problems if each.parent in shown]
        for change in found.changes:
            if change.parent in shown:
                found.failures += [Remark(change.parent, why) for why in _harm(change)]
        found.changes += [_adoption(each, "") for each in takeover.crds]
        found.changes += [_adoption(each, name) for name, each in shown.items()]
        for child in takeover.children:
            if str(child.parent) in shown:
                found.changes.append(_adoption(child, str(child.parent), child.slot))
        if takeover.running:
            found.notes.append(Remark("", still_served(takeover)))
        elif takeover:
            found.notes.append(Remark("", "`towline install --take-over-crds` does the adopting"))


def still_served(takeover: Takeover) -> str:
    return (
        f"Crossplane still serves the XRD {', '.join(takeover.xrds)}: {takeover.running}. Scale "
        "Crossplane to 0 before `towline install --take-over-crds`. Do not delete the XRD first, "
        "since that deletes every composite"
    )


def _harm(change: ObjectDiff) -> Iterator[str]:
    what = f'the {change.kind} of slot "{change.slot}"'
    if verb := _NOT_NOW.get(change.verb):
        yield f"a takeover would {verb} {what}; {_REMEDY}"
    elif any(each.path == _EXTERNAL_NAME and each.before for each in change.fields):
        yield f"a takeover would change the external name of {what}; {_REMEDY}"
    elif change.slot and (altered := [f.path for f in change.fields if _alters(change.slot, f)]):
        yield f"a takeover would change {altered[0]} of {what}; {_REMEDY}"


def _alters(slot: str, field: Field) -> bool:
    """A field that comes or goes reaches the cloud too, unless it is only among the marks."""
    is_plumbing = field.path.startswith("metadata") or slot in (claim.SLOT, connection.SLOT)
    return bool(field.before and field.after) or not is_plumbing


def _adoption(handover: Handover, parent: str, slot: str = "") -> ObjectDiff:
    before, after = handover.live, _after(handover)
    fields = changed_fields({"metadata": before["metadata"]}, {"metadata": after["metadata"]})
    old, new = (
        {entry["manager"] for entry in get(each, "metadata.managedFields", [])}
        for each in (before, after)
    )
    if gone := sorted({"/".join(name.split("/")[:2]) for name in old - new}):  # less its hash
        fields.append(Field("metadata.managedFields", json.dumps(gone)))
    return ObjectDiff("adopt", *handover.identity[1:], fields, parent, slot)


def _after(handover: Handover) -> Json:
    after: Json = merged(handover.live, {"metadata": handover.metadata(handover.live)})
    return after


def _raw(live: Json) -> RawObject:
    return read_object(msgspec.json.encode(live), live["apiVersion"], live["kind"])


def object_key(kind: APIResource, namespace: str, name: str) -> ObjectKey:
    return ObjectKey(group_of(kind.api_version), kind.kind, namespace, name)
