"""Telling a child's event that can't change a reconcile from one that may."""

import math

import msgspec
from msgspec.structs import replace

from towline.k8s import readiness
from towline.k8s.readiness import Readiness, ReadinessFacts
from towline.protocol.objects import ObservedChild

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

PROGRESS_SECONDS = 0.8
"""How long a message such as "1 of 3 Pods are available" waits for the next, to share one write."""

_REVISION = "deployment.kubernetes.io/revision"
"""A Deployment's controller writes this annotation along with the status."""


def is_status_only(before: ObservedChild, after: ObservedChild) -> bool:
    """Whether only the built-in readiness, or a render that reads the child, could care."""
    same = replace(after, resource_version=before.resource_version, body=before.body) == before
    return same and _all_but_status(before) == _all_but_status(after)


def restate_in(before: ObservedChild, after: ObservedChild) -> float:
    """How soon the parent's status must follow such a change."""
    was, now = _state(before), _state(after)
    if was == now:
        return math.inf
    # What `_state` supposes can change another kind's state, but only a workload's message.
    progresses = after.identity.group == "apps" and was.state == now.state == "Progressing"
    return PROGRESS_SECONDS if progresses else 0


def _all_but_status(child: ObservedChild) -> tuple[object, ...]:
    members = _members(child.body)
    metadata = _members(members.pop("metadata"))
    annotations = _members(metadata.pop("annotations", b"{}"))
    members.pop("status", None)
    metadata.pop("resourceVersion", None)
    annotations.pop(_REVISION, None)
    return members, metadata, annotations


def _state(child: ObservedChild) -> Readiness:
    """It is taken to have a status and a refused Pod, so that any change to those counts."""
    key = child.identity.kind_key
    facts = ReadinessFacts(with_status=[key], refusals={child.uid: "?"})
    return readiness.of_child(key, lambda: msgspec.json.decode(child.body), (), facts=facts)
