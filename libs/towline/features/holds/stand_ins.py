"""Keeping a Secret's or a ConfigMap's data while it is deleted and made again.

A slot may take a value from its own live child, such as a password that it generates once. So a
copy is made before the delete, and the slot is given that until the child is back. No slot renders
the copy, so it is pruned once the new child is in the cluster.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from towline.k8s.keys import ObjectKey
from towline.protocol import marks
from towline.protocol.messages import DesiredChild
from towline.protocol.names import canonical, digest
from towline.protocol.objects import ObservedChild, read_meta

_KINDS = ("ConfigMap", "Secret")


def of(desired: DesiredChild, live: ObservedChild) -> DesiredChild | None:
    """It has none of the child's labels, so that nothing which selects the child finds it."""
    if desired.identity.kind_key not in _KINDS:
        return None
    _, kind, namespace, name = desired.identity
    identity = desired.identity._replace(name=f"towline-{digest(live.uid, desired.hash)[:16]}")
    notes = {marks.STANDS_IN_FOR: name, marks.PRECIOUS: "false"}
    rendered = msgspec.json.decode(desired.manifest)
    manifest = {key: rendered[key] for key in ("data", "binaryData") if key in rendered} | {
        "apiVersion": desired.api_version,
        "kind": kind,
        "metadata": {"name": identity.name, "namespace": namespace, "annotations": notes},
    }
    return DesiredChild(desired.api_version, identity, canonical(manifest), desired.hash)


def as_seen(child: ObservedChild, live: Mapping[ObjectKey, ObservedChild]) -> ObservedChild | None:
    """What a slot is shown in a child's place: itself, unless it is such a copy."""
    if child.identity.kind_key not in _KINDS or marks.STANDS_IN_FOR.encode() not in child.body:
        return child
    if (name := read_meta(child.body).annotations.get(marks.STANDS_IN_FOR)) is None:
        return child
    if (identity := child.identity._replace(name=name)) in live:
        return None
    body: dict[str, Any] = msgspec.json.decode(child.body)
    body["metadata"] |= {"name": name, "annotations": {}}
    return msgspec.structs.replace(child, identity=identity, body=msgspec.json.encode(body))
