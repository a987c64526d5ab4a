"""Keeping a child's replica count when the render stops setting it and an autoscaler takes over.

An apply that drops `spec.replicas` sets it back to 1. So a second field manager holds the live
count first, until the autoscaler changes it.
"""

from collections.abc import Iterable, Sequence

import msgspec

from towline.protocol.messages import SlotResult
from towline.protocol.objects import ObservedChild
from towline_services.applier.gates.ownership import Json

API_VERSION, KIND = "autoscaling/v2", "HorizontalPodAutoscaler"

_decode = msgspec.json.Decoder(Json).decode


def drops_replicas(manifest: Json, observed: ObservedChild) -> bool:
    spec = manifest.get("spec")
    if b'"f:replicas"' not in observed.applied or (isinstance(spec, dict) and "replicas" in spec):
        return False
    return "f:replicas" in _decode(observed.applied).get("f:spec", {})


def rendered(slots: Sequence[SlotResult], namespace: str) -> list[bytes]:
    """The autoscalers in this plan, which may not exist yet."""
    desired = (child for slot in slots for child in slot.wanted)
    return [c.manifest for c in desired if c.identity[:3] == ("autoscaling", KIND, namespace)]


def is_target(observed: ObservedChild, autoscalers: Iterable[bytes] | None) -> bool:
    """`autoscalers` is None if they may not be listed. Keeping the count is then the safe side."""
    if autoscalers is None:
        return True
    targets = (_decode(each).get("spec", {}).get("scaleTargetRef", {}) for each in autoscalers)
    child = (observed.identity.kind, observed.identity.name)
    return any((target.get("kind"), target.get("name")) == child for target in targets)


def handover(observed: ObservedChild) -> Json:
    """What the second field manager applies."""
    return {
        "apiVersion": observed.api_version,
        "kind": observed.identity.kind,
        "metadata": {"uid": observed.uid, "resourceVersion": observed.resource_version},
        "spec": {"replicas": _decode(observed.body)["spec"].get("replicas")},
    }
