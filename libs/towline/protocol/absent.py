"""Fields that were set on a parent, and that the API server no longer shows.

It hides a stored field that the CRD has stopped declaring, and the next write of any kind erases
it. `managedFields` still names it, but so it does a field that was set to null. The schema tells
the two apart. It does not name the fields inside an atomic list, so those are found by comparing
the parent with its history.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec

from towline.protocol.objects import RawObject

Path = tuple[str, ...]

DROPPED = "FieldsDropped"
"""A parent's condition, which names the fields that are known to be gone."""

ITEM = "[]"
"""In a path, any item of a list."""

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


def missing(before: Any, now: Any, but: Collection[Path] = ()) -> list[Path]:
    """The outermost paths that the spec `before` has, and `now` lacks."""
    gone = set() if before == now else _values(before).keys() - _values(now).keys() - {*but}
    return sorted(path for path in gone if path[:-1] not in gone and path[-1] != ITEM)[:_MAX_PATHS]


def defaulted(
    before: Any, known: Collection[Path], now: Any, schema: Mapping[str, Any], *, edited: bool
) -> list[Path]:
    """The paths at which the spec `now` has only a default, which a rollback would fill in again.

    `known` is the same for the spec `before`. The CRD may be newer than the parent's `schema`, so
    a field that has appeared with no edit counts too.
    """
    earlier, found = _values(before), []
    for path, values in _values(now).items():
        defaults = earlier.get(path, []) if path in known else []
        if "default" in (declared := _schema_at(schema, path) or {}):
            defaults = [*defaults, declared["default"]]
        if not (edited or path in earlier) or all(each in defaults for each in values):
            found.append(path)
    return sorted(found)


def has_list_of_objects(spec: Any) -> bool:
    """Whether `managedFields` may not name all of its fields."""
    if isinstance(spec, list):
        return any(isinstance(each, dict | list) for each in spec)
    return isinstance(spec, dict) and any(map(has_list_of_objects, spec.values()))


def spell(path: Path) -> str:
    return ".".join(path).replace(f".{ITEM}", ITEM)


def _values(spec: Any) -> dict[Path, list[Any]]:
    found: dict[Path, list[Any]] = {}
    for path, value in _walk(spec, ("spec",)):
        found.setdefault(path, []).append(value)
    return found


def _walk(value: Any, at: Path) -> Iterator[tuple[Path, Any]]:
    items = ((ITEM, each) for each in value) if isinstance(value, list) else ()
    for key, below in value.items() if isinstance(value, dict) else items:
        yield (*at, key), below
        yield from _walk(below, (*at, key))


def _absent(owned: Mapping[str, Any], value: Any, at: Path) -> Iterator[Path]:
    for step, below in owned.items():
        if step.startswith("k:") and isinstance(value, list):
            keys = msgspec.json.decode(step[2:]).items()
            for item in (e for e in value if isinstance(e, dict) and keys <= e.items()):
                yield from _absent(below, item, (*at, ITEM))
        elif step.startswith("f:") and isinstance(value, dict):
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
    return _schema_at(schema, path) is not None


def _schema_at(schema: Mapping[str, Any], path: Path) -> Mapping[str, Any] | None:
    for key in path:
        is_item = key == ITEM and schema.get("type") == "array"
        if (below := schema.get("items") if is_item else member(schema, key)) is None:
            return None
        schema = below
        if below.keys() <= {"description", "x-kubernetes-preserve-unknown-fields"}:
            break
    return schema
