"""The edits that pass one object from Crossplane to Towline. Each changes only metadata.

Crossplane's field managers go. What it applied to a child, and what it wrote in a parent's status,
passes to Towline's manager, so that a field still leaves once it is no longer rendered. Its other
fields are left with no manager: Crossplane would never have removed those.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from towline.crossplane import marks as crossplane
from towline.crossplane.controllers.children import taken_over
from towline.documents.compare import merged
from towline.engine.fieldpath import get
from towline.k8s.keys import ObjectKey, group_of, identity_of
from towline.kube.discovery import APIResource
from towline.protocol import marks

Json = dict[str, Any]

XRD_GROUP, XRD = "apiextensions.crossplane.io", "CompositeResourceDefinition"

_UPDATER = "crossplane"
_FOR_CLAIM, _FOR_COMPOSITE = f"{XRD_GROUP}/claim", f"{XRD_GROUP}/composed"
"""The managers of a child. The second is followed by a hash of its composite."""
_NAMES = (
    ("f:metadata", "f:generateName"),
    ("f:metadata", "f:annotations", f"f:{crossplane.EXTERNAL_NAME}"),
)


@dataclass
class Handover(ABC):
    kind: APIResource
    live: Json
    """As it was listed, with its `managedFields`."""

    @property
    def identity(self) -> ObjectKey:
        return identity_of(self.live)

    @property
    def uid(self) -> str:
        return str(self.live["metadata"]["uid"])

    @abstractmethod
    def metadata(self, live: Json) -> Json:
        """A merge patch for the object as it now is."""


@dataclass
class Detach(Handover):
    """Of a CRD, which the garbage collector would delete with the XRD that owns it."""

    def metadata(self, live: Json) -> Json:
        others = [each for each in get(live, "metadata.ownerReferences", []) if not _is_xrd(each)]
        return {"ownerReferences": others or None, "managedFields": _managers(live, _is_theirs)}


@dataclass
class Adopt(Handover):
    """Of a child: a composed resource, a connection Secret, or a claim's composite."""

    parent: ObjectKey
    slot: str
    marks: Json

    @property
    def applier(self) -> str | None:
        """The manager whose fields pass to Towline."""
        return next((each["manager"] for each in _entries(self.live) if _applies(each)), None)

    def metadata(self, live: Json) -> Json:
        def goes(entry: Json) -> bool:
            # If it is a composite, the rest are those of its own controller.
            return _applies(entry) or (entry["manager"] == _UPDATER and not _is_status(entry))

        return self.marks | {"managedFields": _managers(live, goes, _applies)}


@dataclass
class Release(Handover):
    """Of a composite or a claim. Towline serves none that has Crossplane's finalizer."""

    finalizer: str = ""
    """Takes the place of Crossplane's, so that at no time would a deletion leave a child behind."""
    children: dict[str, ObjectKey] = field(default_factory=dict)

    def metadata(self, live: Json) -> Json:
        held = [*get(live, "metadata.finalizers", []), self.finalizer]
        kept = [each for each in dict.fromkeys(held) if each and each not in crossplane.FINALIZERS]
        patch: Json = {"finalizers": kept or None}
        if self.children:
            names = msgspec.json.encode(taken_over(live) | self.children, order="sorted")
            patch["annotations"] = {crossplane.TAKEN_OVER: names.decode()}
        return patch | {"managedFields": _managers(live, _serves, _is_status, "status")}


def owning_xrds(crd: Json) -> list[str]:
    return [each["name"] for each in get(crd, "metadata.ownerReferences", []) if _is_xrd(each)]


def is_crossplanes(parent: Json) -> bool:
    finalizers = get(parent, "metadata.finalizers", [])
    return any(map(_serves, _entries(parent))) or not crossplane.FINALIZERS.isdisjoint(finalizers)


def names_of(live: Json) -> Json:
    """What a child keeps though no Composition renders it. A provider that lost the external name
    would make a second cloud resource."""
    external = {crossplane.EXTERNAL_NAME: external_name(live)}
    kept = {"generateName": get(live, "metadata.generateName"), "annotations": external}
    return {"metadata": merged({}, kept)}


def external_name(live: Json) -> str | None:
    name: str | None = get(live, ("metadata", "annotations", crossplane.EXTERNAL_NAME))
    return name


def _is_xrd(reference: Json) -> bool:
    return (group_of(reference["apiVersion"]), reference["kind"]) == (XRD_GROUP, XRD)


def _entries(live: Json) -> list[Json]:
    return list(get(live, "metadata.managedFields", []))


def _is_theirs(entry: Json) -> bool:
    return bool(entry["manager"] == _UPDATER or entry["manager"].startswith(f"{XRD_GROUP}/"))


def _serves(entry: Json) -> bool:
    """A composite may stay the child of one that Crossplane goes on serving."""
    return _is_theirs(entry) and not entry["manager"].startswith(_FOR_COMPOSITE)


def _applies(entry: Json) -> bool:
    return entry["manager"].startswith((_FOR_CLAIM, _FOR_COMPOSITE)) and not _is_status(entry)


def _is_status(entry: Json) -> bool:
    return entry.get("subresource") == "status"


def _managers(
    live: Json,
    goes: Callable[[Json], bool],
    passes: Callable[[Json], bool] = lambda _: False,
    subresource: str = "",
) -> list[Json]:
    """Without the entries that go. Those that also pass join Towline's, for that subresource."""
    ours: Json = {}
    kept = []
    for entry in _entries(live):
        who = (entry["manager"], entry["operation"], entry.get("subresource", ""))
        if who == (marks.MANAGER, "Apply", subresource) or (goes(entry) and passes(entry)):
            ours = merged(ours, copy.deepcopy(entry.get("fieldsV1", {})))
        elif not goes(entry):
            kept.append(entry)
    for path in _NAMES:
        _disown(ours, path)
    entry = {"apiVersion": live["apiVersion"], "fieldsType": "FieldsV1"}
    if ours:
        entry |= {"manager": marks.MANAGER, "operation": "Apply", "subresource": subresource}
        return [*kept, entry | {"fieldsV1": ours}]
    # The API server takes an empty list to mean no change.
    entry |= {"manager": marks.EDIT_MANAGER, "operation": "Update"}
    return kept or [entry | {"fieldsV1": {"f:metadata": {"f:labels": {".": {}}}}}]


def _disown(fields: Json, path: tuple[str, ...]) -> None:
    """A node that was left empty would mean that the whole of its value is owned."""
    if len(path) > 1 and (below := fields.get(path[0])):
        _disown(below, path[1:])
    if len(path) == 1 or not fields.get(path[0]):
        fields.pop(path[0], None)
