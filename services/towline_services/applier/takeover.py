"""Moving other managers' fields into Towline's own entry, so that its next apply can remove them.

Adoption takes what people and earlier tools wrote. The replace strategy takes everything outside
metadata and status.
"""

from typing import Any

from towline.protocol import marks

Json = dict[str, Any]

_CLUSTERS_OWN = ("kube-controller-manager", "kube-scheduler", "kubelet", "cloud-controller-manager")
"""What these wrote, such as a claim's volumeName, was never part of anyone's manifest."""


def take_over(live: Json, parent_uid: str, *, adopt: bool, replace: bool) -> list[Json]:
    """The object's new `managedFields`."""
    ours: Json = {}
    others = []
    for entry in live["metadata"].get("managedFields", ()):
        fields, subresource = dict(entry.get("fieldsV1", {})), entry.get("subresource")
        if (entry["manager"], entry["operation"], subresource) == (marks.MANAGER, "Apply", None):
            _merge(ours, fields)
            continue
        adopted = adopt and not subresource and entry["manager"] not in _CLUSTERS_OWN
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
