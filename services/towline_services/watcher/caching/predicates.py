"""Telling a child's event that can't change a reconcile from one that may."""

import msgspec
from msgspec.structs import replace

from towline.k8s import readiness
from towline.k8s.readiness import ReadinessFacts
from towline.protocol.objects import ObservedChild

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def only_status_changed(before: ObservedChild, after: ObservedChild) -> bool:
    """And its readiness did not, by the built-in rules. Only a render that reads it could care."""
    if replace(after, resource_version=before.resource_version, body=before.body) != before:
        return False
    return _all_but_status(before) == _all_but_status(after) and _state(before) == _state(after)


def _all_but_status(child: ObservedChild) -> tuple[object, object]:
    members = _members(child.body)
    metadata = _members(members.pop("metadata"))
    members.pop("status", None)
    metadata.pop("resourceVersion", None)
    return members, metadata


def _state(child: ObservedChild) -> object:
    """It is taken to have a status and a refused Pod, so that any change to those counts."""
    key = child.identity.kind_key
    facts = ReadinessFacts(with_status=[key], refusals={child.uid: "?"})
    return readiness.of_child(key, lambda: msgspec.json.decode(child.body), (), facts=facts)
