"""What the API server does to a custom resource with its CRD's schema: default it, and check it.

CEL rules, formats and the `oneOf` family are left to the server. No message quotes a value.
"""

import copy
import difflib
import json
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import re2  # type: ignore[import-untyped]

from towline.authoring.observed import Path, format_path

Schema = Mapping[str, Any]

_PRESERVE = "x-kubernetes-preserve-unknown-fields"
_EMBEDDED = "x-kubernetes-embedded-resource"
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "boolean": ((bool,), "true or false"),
    "integer": ((int,), "an integer"),
    "number": ((int, float), "a number"),
    "string": ((str,), "a string"),
    "array": ((list,), "a list"),
    "object": ((dict,), "an object"),
}
_SIZES: dict[type, tuple[str, str]] = {
    str: ("Length", "characters"),
    list: ("Items", "items"),
    dict: ("Properties", "keys"),
}

_TEXT: Schema = {"type": "string"}
_TEXTS: Schema = {"type": "object", "additionalProperties": _TEXT}
_ANY_OBJECT: Schema = {"type": "object", _PRESERVE: True}
_OWNER: Schema = {
    "type": "object",
    "properties": {
        **dict.fromkeys(("apiVersion", "kind", "name", "uid"), _TEXT),
        "controller": {"type": "boolean"},
        "blockOwnerDeletion": {"type": "boolean"},
    },
}
_METADATA: Schema = {
    "type": "object",
    "required": ["name"],
    "properties": {
        **dict.fromkeys(("name", "generateName", "namespace", "uid", "selfLink"), _TEXT),
        **dict.fromkeys(("resourceVersion", "creationTimestamp", "deletionTimestamp"), _TEXT),
        "generation": {"type": "integer"},
        "deletionGracePeriodSeconds": {"type": "integer"},
        **dict.fromkeys(("labels", "annotations"), _TEXTS),
        "finalizers": {"type": "array", "items": _TEXT},
        "ownerReferences": {"type": "array", "items": _OWNER},
        "managedFields": {"type": "array", "items": _ANY_OBJECT},
    },
}


def object_schema(crd: Mapping[str, Any] | None = None, api_version: str = "") -> Schema | None:
    """The schema of a whole object: with no CRD, of any object. None if that version is unknown."""
    schema = _ANY_OBJECT
    if crd is not None:
        versions = {f"{crd['spec']['group']}/{v['name']}": v for v in crd["spec"]["versions"]}
        if not versions.get(api_version, {}).get("served"):
            return None
        schema = versions[api_version].get("schema", {}).get("openAPIV3Schema", _ANY_OBJECT)
    common = {"apiVersion": _TEXT, "kind": _TEXT, "metadata": _METADATA}
    return {
        **schema,
        "properties": {**schema.get("properties", {}), **common},
        "required": list(dict.fromkeys([*common, *schema.get("required", ())])),
    }


def defaulted(value: Any, schema: Schema, *, prune: bool = False) -> Any:
    """A copy with the defaults filled in, and no null that the schema forbids."""
    if isinstance(value, list):
        return [defaulted(item, schema.get("items", _ANY_OBJECT), prune=prune) for item in value]
    if not isinstance(value, dict):
        return value
    result = {}
    for key, item in value.items():
        below = _below(schema, key)
        if below is None and prune:
            continue
        if below is None or below is _ANYTHING:
            result[key] = copy.deepcopy(item)
        elif item is not None or below.get("nullable"):
            result[key] = defaulted(item, below, prune=prune)
    for key, below in schema.get("properties", {}).items():
        if key not in result and "default" in below:
            result[key] = defaulted(below["default"], below)
    return result


def problems(value: Any, schema: Schema, path: Path = ()) -> Iterator[str]:
    """Each reason for which the server would refuse a value that has been defaulted."""
    here = format_path(path)
    if value is None and schema.get("nullable"):
        return
    types, wanted = _TYPES.get(schema.get("type", ""), ((), ""))
    if schema.get("x-kubernetes-int-or-string"):
        types, wanted = (int, str), "an integer or a string"
    if types and type(value) not in types:
        yield f"{here} must be {wanted}, not {_described(value)}{_remedy(value, types)}"
        return
    yield from (f"{here} {problem}" for problem in _constraints(value, schema))
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from problems(item, schema.get("items", _ANYTHING), (*path, index))
    elif isinstance(value, dict):
        unused = [key for key in schema.get("properties", ()) if key not in value]
        meant = set()
        for key, item in value.items():
            if (below := _below(schema, key)) is None:
                meant.add(close := closest(key, unused))
                hint = f'; did you mean "{close}"?' if close else _fields(schema)
                yield f"{format_path((*path, key[:100]))} is not a known field{hint}"
            elif below is not _ANYTHING:
                yield from problems(item, below, (*path, key))
        for key in schema.get("required", ()):
            if key not in value and key not in meant:
                yield f"{format_path((*path, key))} is required"


def closest(word: str, known: Iterable[str]) -> str:
    folded = {each.lower(): each for each in known}
    close = difflib.get_close_matches(word[:100].lower(), folded, n=1, cutoff=0.7)
    return folded[close[0]] if close else ""


_ANYTHING: Schema = {_PRESERVE: True, "nullable": True}


def _below(schema: Schema, key: str) -> Schema | None:
    if schema.get(_EMBEDDED) and key in ("apiVersion", "kind", "metadata"):
        return _ANYTHING
    found = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    if isinstance(found, Mapping):
        return found
    return _ANYTHING if found or schema.get(_PRESERVE) else None


def _fields(schema: Schema) -> str:
    known = sorted(schema.get("properties", ()))
    return f"; there are: {', '.join(known)}" if 0 < len(known) <= 12 else ""


def _described(value: Any) -> str:
    if isinstance(value, bool):
        return "a boolean"
    return next((words for types, words in _TYPES.values() if type(value) in types), "null")


def _remedy(value: Any, wanted: tuple[type, ...]) -> str:
    if str in wanted and isinstance(value, int | float):
        return "; put it in quotes"
    return "; drop the quotes" if int in wanted and str(value).isdecimal() else ""


def _constraints(value: Any, schema: Schema) -> Iterator[str]:
    if "enum" in schema and value not in schema["enum"]:
        yield f"must be one of {', '.join(map(json.dumps, schema['enum']))}"
    if type(value) in (int, float):
        for bound, within, strictly in (
            ("Minimum", (operator.ge, "at least"), (operator.gt, "above")),
            ("Maximum", (operator.le, "at most"), (operator.lt, "below")),
        ):
            holds, words = strictly if schema.get(f"exclusive{bound}") else within
            if (limit := schema.get(bound.lower())) is not None and not holds(value, limit):
                yield f"must be {words} {limit}"
        if type(value) is type(step := schema.get("multipleOf")) is int and value % step:
            yield f"must be a multiple of {step}"
    if type(value) in _SIZES:
        suffix, unit = _SIZES[type(value)]
        if len(value) < (least := schema.get(f"min{suffix}", 0)):
            yield f"must have at least {least} {unit}"
        if len(value) > (most := schema.get(f"max{suffix}", len(value))):
            yield f"must have at most {most} {unit}"
    if isinstance(value, str) and not _matches(schema.get("pattern", ""), value):
        yield f"must match {schema['pattern']}"
    if isinstance(value, list) and schema.get("x-kubernetes-list-type") in ("set", "map"):
        yield from _repeats(value, schema.get("x-kubernetes-list-map-keys"))


def _matches(pattern: str, text: str) -> bool:
    try:
        return not pattern or re2.search(pattern, text) is not None
    except re2.error:
        return True  # the server refuses the CRD, and says why


def _repeats(items: list[Any], keys: list[str] | None) -> Iterator[str]:
    seen: dict[str, int] = {}
    for index, item in enumerate(items):
        identity = [item.get(key) for key in keys] if keys and isinstance(item, dict) else item
        if (first := seen.setdefault(json.dumps(identity, sort_keys=True), index)) != index:
            yield f"has the same {' and '.join(keys or ['value'])} at [{first}] and [{index}]"
