"""The updates in place that lose data: scaling a StatefulSet down, and changing a Secret's keys."""

from typing import Any

import msgspec

from towline.protocol.messages import DesiredChild
from towline.protocol.objects import TRIMMED, ObservedChild
from towline.protocol.slots import Strategy

STATEFUL_SET, SECRET = "StatefulSet.apps", "Secret"
_POLICY = "persistentVolumeClaimRetentionPolicy"

_decode = msgspec.json.Decoder(dict[str, Any]).decode


def deletes_claims(live: ObservedChild, desired: DesiredChild) -> bool:
    """Whether the update drops a member whose claims the retention policy then deletes."""
    wanted = _decode(desired.manifest).get("spec", {})
    if live.body == TRIMMED:
        return live.hash != desired.hash and _deletes(wanted, "whenScaled")
    spec = _decode(live.body).get("spec", {})
    owned = _decode(live.applied or b"{}").get("f:spec", {})
    # An apply resets what only Towline had set, and leaves what others set.
    after = {k: v for k, v in spec.items() if f"f:{k}" not in owned} | wanted
    if not (spec.get("volumeClaimTemplates") and _deletes(after, "whenScaled")):
        return False
    before, left = _members(spec), _members(after)
    return bool(before) and (before.start < left.start or before.stop > left.stop)


def takes_claims_along(live: ObservedChild) -> bool:
    """Whether deleting it would delete claims too."""
    is_set = live.identity.kind_key == STATEFUL_SET
    return is_set and _deletes(_decode(live.body).get("spec", {}), "whenDeleted")


def removes_key(live: ObservedChild, desired: DesiredChild, strategy: Strategy) -> bool:
    if live.hash == desired.hash:
        return False
    if live.body == TRIMMED:
        return True
    keys = set(_data(live.body))
    if strategy != "replace":
        keys &= {key[2:] for key in _decode(live.applied or b"{}").get("f:data", {})}
    return bool(keys - _data(desired.manifest).keys())


def replaces_key(live: ObservedChild, desired: DesiredChild) -> bool:
    if live.hash == desired.hash:  # then the write only undoes an edit by hand
        return False
    stored = _data(live.body)
    return any(stored.get(key, value) != value for key, value in _data(desired.manifest).items())


def _data(secret: bytes) -> dict[str, str]:
    return _decode(secret).get("data") or {}


def _deletes(spec: dict[str, Any], when: str) -> bool:
    return isinstance(policy := spec.get(_POLICY), dict) and policy.get(when) == "Delete"


def _members(spec: dict[str, Any]) -> range:
    """A value of the wrong type counts as its default. The API server refuses it anyway."""
    ordinals, replicas = spec.get("ordinals"), spec.get("replicas")
    start = ordinals.get("start") if isinstance(ordinals, dict) else 0
    start = start if isinstance(start, int) else 0
    return range(start, start + (replicas if isinstance(replicas, int) else 1))
