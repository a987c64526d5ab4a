"""Moving other managers' fields into Towline's own entry, so that its next apply can remove them.

Adoption takes what people and earlier tools wrote. The replace strategy takes everything outside
metadata and status.
"""

import msgspec

from towline.protocol import marks
from towline.protocol.messages import SlotResult
from towline.protocol.objects import ObservedChild, as_child, read_object
from towline_services.applier.ownership import Json, Owner

_CONTROL_PLANE = (
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
    "cloud-controller-manager",
)
"""What these wrote, such as a claim's volumeName, was never part of anyone's manifest."""


def may_apply(slot: SlotResult, observed: ObservedChild) -> bool:
    """Whether it is worth reading the child's `managedFields`, which a snapshot leaves out."""
    return observed.contested or slot.strategy == "replace"


def patch(owner: Owner, slot: SlotResult, observed: ObservedChild, whole: bytes) -> Json | None:
    """The merge patch that takes the fields over, if there are any. `whole` has `managedFields`."""
    found = read_object(whole, observed.api_version, observed.identity.kind)
    if not as_child(found).contested and marks.STRATEGY in found.meta.annotations:
        return None
    # An offer to another parent is that parent's to take up.
    adopt, replace = owner.is_offered(found), slot.strategy == "replace"
    if not (adopt or replace):
        return None
    entries = _managed_fields(msgspec.json.decode(whole), owner.uid, adopt=adopt, replace=replace)
    metadata = {
        "uid": found.meta.uid,
        "resourceVersion": found.meta.resource_version,
        "annotations": {marks.ADOPT: None} if adopt else {},
        "managedFields": entries,
    }
    return {"metadata": metadata}


def _managed_fields(live: Json, parent_uid: str, *, adopt: bool, replace: bool) -> list[Json]:
    ours: Json = {}
    others = []
    for entry in live["metadata"].get("managedFields", ()):
        fields, subresource = dict(entry.get("fieldsV1", {})), entry.get("subresource")
        if (entry["manager"], entry["operation"], subresource) == (marks.MANAGER, "Apply", None):
            _merge(ours, fields)
            continue
        adopted = adopt and not subresource and entry["manager"] not in _CONTROL_PLANE
        if adopted or (replace and subresource != "status"):
            for key in fields.keys() - {"f:metadata", "f:status"}:
                _merge(ours, {key: fields.pop(key)})
        if adopted:
            taken, left = _split_metadata(fields.pop("f:metadata", {}), parent_uid)
            _merge(ours, {"f:metadata": taken} if taken else {})
            fields |= {"f:metadata": left} if left else {}
        if fields:
            others.append(entry | {"fieldsV1": fields})
    entry = {"manager": marks.MANAGER, "operation": "Apply", "apiVersion": live["apiVersion"]}
    return [entry | {"fieldsType": "FieldsV1", "fieldsV1": ours}, *others]


def _split_metadata(metadata: Json, parent_uid: str) -> tuple[Json, Json]:
    """Finalizers and other owners protect the object, so they stay with whoever set them."""
    left = dict(metadata)
    taken: Json = {key: left.pop(key) for key in ("f:labels", "f:annotations") if key in left}
    references = dict(left.pop("f:ownerReferences", {}))
    if (key := f'k:{{"uid":"{parent_uid}"}}') in references:
        taken["f:ownerReferences"] = {key: references.pop(key)}
    if references.keys() - {"."}:
        left["f:ownerReferences"] = references
    return {key: _leaves_only(node) for key, node in taken.items()}, left


def _leaves_only(node: Json) -> Json:
    return {key: below for key, below in node.items() if key != "."}


def _merge(into: Json, fields: Json) -> None:
    for key, below in fields.items():
        _merge(into.setdefault(key, {}), below)
