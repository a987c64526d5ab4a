"""Fields that were set on a parent, and that the API server no longer shows.

It hides a stored field that the CRD has stopped declaring, and the next write of any kind erases
it. `managedFields` still names it, but so it does a field that was set to null. The schema tells
the two apart.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from towline.protocol.objects import RawObject

Path = tuple[str, ...]

DROPPED = "FieldsDropped"
"""A parent's condition, which names the fields that are known to be gone."""

_MAX_PATHS = 50


class _Spec(msgspec.Struct, gc=False):
    spec: Any = None


class _OwnedSpec(msgspec.Struct, gc=False):
    spec: dict[str, Any] = msgspec.field(name="f:spec", default_factory=dict)


_spec, _owned = msgspec.json.Decoder(_Spec).decode, msgspec.json.Decoder(_OwnedSpec).decode


def owned_specs(raw: RawObject) -> list[dict[str, Any]]:
    """Each manager's field set under `spec`. One of another version has other names."""
    return [
        _owned(entry.fields).spec
        for entry in raw.meta.managed_fields
        if entry.api_version == raw.api_version and entry.subresource != "status"
    ]


def absent(raw: RawObject) -> tuple[Path, ...]:
    if not any(owned := owned_specs(raw)):
        return ()
    spec = _spec(raw.body).spec
    found = {path for each in owned for path in _absent(each, spec, ("spec",))}
    return tuple(sorted(found)[:_MAX_PATHS])


def _absent(owned: Mapping[str, Any], value: Any, at: Path) -> Iterator[Path]:
    for step, below in owned.items() if isinstance(value, dict) else ():
        if step.startswith("f:"):
            if (key := step[2:]) not in value:
                yield (*at, key)
            elif below:
                yield from _absent(below, value[key], (*at, key))


def member(schema: Mapping[str, Any], key: str) -> Mapping[str, Any] | None:
    """The schema of an object's field. None if the API server prunes it."""
    found = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    if isinstance(found, dict):
        return found
    embedded = schema.get("x-kubernetes-embedded-resource")
    kept = schema.get("x-kubernetes-preserve-unknown-fields") or found
    if kept or (embedded and key in ("apiVersion", "kind", "metadata")):
        return {"x-kubernetes-preserve-unknown-fields": True}
    return None


def declares(schema: Mapping[str, Any], path: Path) -> bool:
    for key in path:
        if (below := member(schema, key)) is None:
            return False
        if below.keys() <= {"description", "x-kubernetes-preserve-unknown-fields"}:
            break
        schema = below
    return True
