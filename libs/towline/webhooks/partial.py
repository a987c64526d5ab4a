"""Converting part of an object to a part, with nothing made up.

To learn what a server-side apply removes, the API server converts objects that hold only some
managers' fields, and keeps every field that is there afterwards. So a converter's defaults would
keep a field that the user has just taken out. A whole object is always defaulted first, which is
how a part is told from one.
"""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

Json = dict[str, Any]
Schema = Mapping[str, Any]

_STAND_INS: dict[str, tuple[Any, Any]] = {
    "string": ("1", "2"),
    "integer": (1, 2),
    "number": (1, 2),
    "boolean": (False, True),
    "date-time": ("2001-01-01T00:00:00Z", "2002-02-02T00:00:00Z"),
    "date": ("2001-01-01", "2002-02-02"),
    "byte": ("MQ==", "Mg=="),
    "uuid": ("1" * 32, "2" * 32),
}
_DIFFERS: Any = object()


def lacks_fields(value: Any, schema: Schema) -> bool:
    if isinstance(value, list):
        return "items" in schema and any(lacks_fields(item, schema["items"]) for item in value)
    if not isinstance(value, dict):
        return False
    present = _present(value, schema)
    return bool(_missing(present, schema)) or any(
        lacks_fields(item, _below(schema, key)) for key, item in present.items()
    )


def convert_part(call: Callable[[Json], Json], part: Json, source: Schema, target: Schema) -> Json:
    """Each missing field is stood in for twice. What both results share depends on none of them."""
    first = call(_filled(part, source, 0, vary_defaults=False))
    second = None
    with contextlib.suppress(Exception):  # it may accept nothing here but the default
        second = call(_filled(part, source, 1, vary_defaults=True))
    if second is not None:
        agreed: Json = _agreed(first, second)
        return agreed
    agreed = _agreed(first, call(_filled(part, source, 1, vary_defaults=False)))
    result: Json = _without_defaults(agreed, target)
    return result


def _present(value: Json, schema: Schema) -> Json:
    """The API server leaves null where it has emptied an object."""
    known = schema.get("properties", {})
    return {
        key: item
        for key, item in value.items()
        if item is not None or key not in known or known[key].get("nullable")
    }


def _missing(present: Json, schema: Schema) -> Json:
    required = schema.get("required", ())
    return {
        name: below
        for name, below in schema.get("properties", {}).items()
        if name not in present and (name in required or "default" in below)
    }


def _below(schema: Schema, key: str) -> Schema:
    found = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    return found if isinstance(found, dict) else {}


def _filled(value: Any, schema: Schema, choice: int, *, vary_defaults: bool) -> Any:
    def fill(item: Any, below: Schema) -> Any:
        return _filled(item, below, choice, vary_defaults=vary_defaults)

    if isinstance(value, list):
        return [fill(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    whole = _present(value, schema)
    for name, below in _missing(whole, schema).items():
        if "default" not in below:
            whole[name] = _stand_in(below, choice)
        else:
            others = (_stand_in(below, each) for each in ((0, 1) if vary_defaults else ()))
            whole[name] = next((x for x in others if x != below["default"]), below["default"])
    return {key: fill(item, _below(schema, key)) for key, item in whole.items()}


def _stand_in(schema: Schema, choice: int) -> Any:
    if "enum" in schema:
        return schema["enum"][-choice]
    if (kind := schema.get("type", "integer")) == "object":
        values = schema.get("additionalProperties")
        return {"a": _stand_in(values, 0)} if choice and isinstance(values, dict) else {}
    if kind == "array":
        return [_stand_in(schema["items"], choice)] * (schema.get("minItems") or choice)
    if "minimum" in schema or schema.get("maximum", 2) < 2:
        step = schema.get("multipleOf", 1)
        least = schema.get("minimum", schema.get("maximum", 0) - 3 * step)
        return least + step * (choice + schema.get("exclusiveMinimum", False))
    value = _STAND_INS.get(schema.get("format", ""), _STAND_INS[kind])[choice]
    return value.ljust(schema.get("minLength", 0), value[0]) if isinstance(value, str) else value


def _agreed(one: Any, other: Any) -> Any:
    if isinstance(one, dict) and isinstance(other, dict):
        pairs = ((key, _agreed(one[key], other[key])) for key in one if key in other)
        shared = {key: value for key, value in pairs if value is not _DIFFERS}
        return shared if shared or one == other else _DIFFERS
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        items = list(map(_agreed, one, other))
        return _DIFFERS if any(item is _DIFFERS for item in items) else items
    return one if one == other else _DIFFERS


def _without_defaults(value: Any, schema: Schema) -> Any:
    """Harmless where it takes too much: the API server puts a default back."""
    if isinstance(value, list):
        return [_without_defaults(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _without_defaults(item, _below(schema, key))
        for key, item in value.items()
        if item != _below(schema, key).get("default", _DIFFERS)
    }
