"""Telling a child's event that can't change a reconcile from one that may."""

import enum

import msgspec
from msgspec.structs import replace

from towline.k8s import readiness
from towline.k8s.readiness import Readiness, ReadinessFacts
from towline.protocol.objects import ObservedChild

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Changed(enum.Enum):
    """What an event changed in a child. Readiness is by the built-in rules."""

    STATUS = enum.auto()
    """Its status alone, and not its readiness. Only a render that reads it could care."""
    PROGRESS = enum.auto()
    """A workload's status alone. It is still Progressing, and only the message differs."""
    MORE = enum.auto()


def what_changed(before: ObservedChild, after: ObservedChild) -> Changed:
    if replace(after, resource_version=before.resource_version, body=before.body) != before:
        return Changed.MORE
    if _all_but_status(before) != _all_but_status(after):
        return Changed.MORE
    was, now = _state(before), _state(after)
    if was == now:
        return Changed.STATUS
    # What `_state` supposes can change another kind's state, but only a workload's message.
    is_workload = after.identity.group == "apps"
    progresses = is_workload and was.state == now.state == "Progressing"
    return Changed.PROGRESS if progresses else Changed.MORE


def _all_but_status(child: ObservedChild) -> tuple[object, object]:
    members = _members(child.body)
    metadata = _members(members.pop("metadata"))
    members.pop("status", None)
    metadata.pop("resourceVersion", None)
    return members, metadata


def _state(child: ObservedChild) -> Readiness:
    """It is taken to have a status and a refused Pod, so that any change to those counts."""
    key = child.identity.kind_key
    facts = ReadinessFacts(with_status=[key], refusals={child.uid: "?"})
    return readiness.of_child(key, lambda: msgspec.json.decode(child.body), (), facts=facts)
