"""When a Job that is made only once gets its TTL: not before its end is on record."""

import msgspec

from towline.features.finished import once
from towline.k8s import readiness
from towline.protocol.messages import DesiredChild
from towline.protocol.objects import ObservedChild
from towline_services.applier.gates.ownership import Json


def withhold(manifest: Json, desired: DesiredChild) -> None:
    unrecorded = desired.once is not None and not desired.once.recorded
    if unrecorded and once.has_ttl(desired.identity.kind_key, manifest):
        del manifest["spec"][once.TTL]


def ttl_patch(desired: DesiredChild, observed: ObservedChild) -> Json | None:
    """A patch that lets a finished Job expire, for when it is in the way of a newer render."""
    key, rendered = desired.identity.kind_key, msgspec.json.decode(desired.manifest)
    if desired.once is None or not once.has_ttl(key, rendered):
        return None
    live = msgspec.json.decode(observed.body)
    if once.has_ttl(key, live) or readiness.end_of_run(key, live) is None:
        return None
    metadata = {"uid": observed.uid, "resourceVersion": observed.resource_version}
    return {"metadata": metadata, "spec": {once.TTL: rendered["spec"][once.TTL]}}
