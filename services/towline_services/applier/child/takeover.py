"""Moving other managers' fields into Towline's own entry, so that its next apply can remove them.

Adoption takes what people and earlier tools wrote, but for a Secret's keys. The replace strategy
takes everything outside metadata and status. Neither takes what the control plane wrote.
"""

from towline.k8s.fields import FieldSet
from towline.k8s.keys import key_of
from towline.protocol import marks
from towline.protocol.messages import SlotResult
from towline.protocol.objects import SYSTEM_MANAGERS, ObservedChild
from towline_services.applier.child.managed import (
    FieldPath,
    Managed,
    at,
    field_path,
    is_ours,
    union,
)
from towline_services.applier.gates.ownership import Json

_UNTRACKED = "before-first-apply"
"""The API server's name for whoever wrote an object that had no `managedFields`."""
_MADE_BY_TOWLINE = (*field_path("metadata.annotations"), f"f:{marks.HASH}")
"""Another manager holds it if it has restored the object, and with it all that was assigned."""

_ASSIGNED = {
    "ClusterRole.rbac.authorization.k8s.io": "rules",
    "Ingress.networking.k8s.io": "spec.ingressClassName",
    "Job.batch": "spec.selector spec.template",
    "Namespace": "spec",
    "Node": "spec",
    "PersistentVolume": "spec.claimRef",
    "PersistentVolumeClaim": "spec.volumeName spec.storageClassName",
    "Pod": "spec",
    "Service": "spec.clusterIP spec.clusterIPs spec.ipFamilies spec.ipFamilyPolicy",
    "ServiceAccount": "secrets",
}
"""What the cluster may have filled in. With no `managedFields`, nothing else shows that it did."""
_ASSIGNED_NOTES = (
    *("deployment.kubernetes.io/", "kubernetes.io/service-account."),
    *("pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/"),
)


def may_apply(slot: SlotResult, observed: ObservedChild) -> bool:
    """Whether it is worth reading the child's `managedFields`."""
    return observed.contested or slot.options.strategy == "replace" or not observed.applied


def tracking_apply(live: Managed) -> Json:
    """An apply of nothing. It makes the API server list the fields of an untracked object."""
    head = {key: live.body[key] for key in ("apiVersion", "kind")}
    return head | {"metadata": _preconditions(live)}


def take_over(live: Managed, parent_uid: str, *, adopt: bool, replace: bool) -> Managed:
    """`live` itself if there is nothing to take."""
    if not live.entries:
        # Else the next apply would share its fields with an unknown manager, and never remove one.
        return live.reassigned({"f:metadata": {"f:annotations": {f"f:{marks.SLOT}": {}}}}, [])
    taken, others = [], []
    for entry in (each for each in live.entries if not is_ours(each)):
        fields, subresource = dict(entry.get("fieldsV1", {})), entry.get("subresource")
        restored = adopt and at(fields, _MADE_BY_TOWLINE) is not None
        assigned = _assigned(live, fields) if restored or entry["manager"] == _UNTRACKED else []
        if assigned:
            fields = dict(Managed(live.body, [entry]).taking(assigned).others)
        is_editor = entry["manager"] not in SYSTEM_MANAGERS
        adopted = adopt and is_editor and not subresource
        if adopted or (replace and is_editor and subresource != "status"):
            staying = {"f:metadata", "f:status", *(() if replace else _irreplaceable(live))}
            taken += [{key: fields.pop(key)} for key in fields.keys() - staying]
        if adopted:
            metadata, left = _split_metadata(fields.pop("f:metadata", {}), parent_uid)
            taken += [{"f:metadata": metadata}] if metadata else []
            fields |= {"f:metadata": left} if left else {}
        others.append(entry | {"fieldsV1": fields})
    return live.reassigned(union([live.ours, *taken]), others) if taken or adopt else live


def patch(live: Managed, *, adopt: bool = False) -> Json:
    """Stores `live`'s entries. It drops the hash, so the apply that must follow can't be lost."""
    notes = dict.fromkeys([marks.HASH, marks.ADOPT] if adopt else [marks.HASH])
    return {
        "metadata": _preconditions(live) | {"annotations": notes, "managedFields": live.entries}
    }


def _irreplaceable(live: Managed) -> list[str]:
    """A Secret's keys stay their writers'. The apply then takes only those that it renders."""
    return ["f:data"] if key_of(live.body) == "Secret" else []


def _preconditions(live: Managed) -> Json:
    return {key: live.body["metadata"][key] for key in ("uid", "resourceVersion")}


def _assigned(live: Managed, fields: FieldSet) -> list[FieldPath]:
    """These end up with no manager, as they would have on a create."""
    body, notes = live.body, field_path("metadata.annotations")
    dotted = _ASSIGNED.get(key_of(body), "")
    if body["kind"] == "ClusterRole" and "aggregationRule" not in body:
        dotted = ""
    elif body.get("type") == "kubernetes.io/service-account-token":
        dotted = "data"
    noted = (step for step in at(fields, notes) or () if step[2:].startswith(_ASSIGNED_NOTES))
    return [*map(field_path, dotted.split()), *((*notes, step) for step in noted)]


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
