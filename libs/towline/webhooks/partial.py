"""Converting part of an object to a part, with nothing made up.

To learn what a server-side apply removes, the API server converts objects that hold only some
managers' fields, and keeps every field that is there afterwards. So a converter's defaults would
keep a field that the user has just taken out.

Only which fields are in the result matters, never their values. A field too many stays on the
object, and a field too few may be removed from it, so doubt keeps a field.
"""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from towline.webhooks.patterns import matching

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
    "time": ("01:00:00", "02:00:00"),
    "duration": ("1s", "2s"),
    "ipv4": ("192.0.2.1", "192.0.2.2"),
    "ipv6": ("2001:db8::1", "2001:db8::2"),
    "cidr": ("192.0.2.0/24", "198.51.100.0/24"),
    "hostname": ("a.example.com", "b.example.com"),
    "email": ("a@example.com", "b@example.com"),
    "uri": ("https://a.example.com/a", "https://b.example.com/b"),
    "mac": ("00:00:5e:00:53:01", "00:00:5e:00:53:02"),
}
_DIFFERS: Any = object()


class _Fill(NamedTuple):
    """One way to make a part whole."""

    choice: int
    vary_defaults: bool
    alternative: int | None
    """Which field to give of those that a rule names, where none of them is there."""
    number: int = 0
    """Stands in for each number, if it is given."""


def lacks_fields(value: Any, schema: Schema, *, only_defaults: bool = False) -> bool:
    """Whether a required or defaulted field is missing, at any depth."""
    lacks = functools.partial(lacks_fields, only_defaults=only_defaults)
    if isinstance(value, list):
        return "items" in schema and any(lacks(item, schema["items"]) for item in value)
    if not isinstance(value, dict):
        return False
    present = _present(value, schema)
    missing = _missing(present, schema).values()
    return any("default" in each or not only_defaults for each in missing) or any(
        lacks(item, _below(schema, key)) for key, item in present.items()
    )


def lacks_owned(part: Any, whole: Any, owned: Json) -> bool:
    """Whether `whole` has a value that `part` lacks, in a field of a manager's `fieldsV1`."""
    if owned and isinstance(part, list) and isinstance(whole, list):
        pairs = zip(part, whole, strict=False)
        return any(lacks_owned(*pair, below) for pair in pairs for below in owned.values())
    if not (owned and isinstance(part, dict) and isinstance(whole, dict)):
        return whole is not None and part != whole
    fields = {key[2:]: below for key, below in owned.items() if key.startswith("f:")}
    return any(lacks_owned(part.get(k), whole.get(k), below) for k, below in fields.items())


def completions(part: Json, schema: Schema) -> Iterator[Json]:
    """Whole objects that have this part, with stand-ins for the rest."""
    for choice in (0, 1):
        yield (whole := _filled(part, schema, _Fill(choice, False, None)))
        for alternative in range(alternatives(whole, schema)):
            yield _filled(part, schema, _Fill(choice, False, alternative))
    for number in (2**11, 2**31):  # a converter to a larger unit rounds small ones to the same
        yield _filled(part, schema, _Fill(1, False, None, number))


def alternatives(value: Any, schema: Schema) -> int:
    """The most fields that one rule names, of which `value` has none: as in "one of a and b"."""
    if isinstance(value, list):
        return max((alternatives(item, schema.get("items", {})) for item in value), default=0)
    if not isinstance(value, dict):
        return 0
    present = _present(value, schema)
    below = (alternatives(item, _below(schema, key)) for key, item in present.items())
    return max((*map(len, _unmet(present, schema)), *below), default=0)


def convert_part(call: Callable[[Json], Json], part: Json, source: Schema, target: Schema) -> Json:
    """The missing fields are stood in for in several ways. What all results share needs none."""
    errors: list[Exception] = []

    def results(choice: int, *, vary_defaults: bool) -> list[Json]:
        whole = _filled(part, source, _Fill(choice, vary_defaults, None))
        others = range(alternatives(whole, source))
        found = []
        for fills in ([None], others):
            for alternative in fills:
                try:
                    found.append(
                        call(_filled(part, source, _Fill(choice, vary_defaults, alternative)))
                    )
                except Exception as error:  # it may accept only some of the stand-ins
                    errors.append(error)
            if found:
                break
        return found

    first, varied = results(0, vary_defaults=False), results(1, vary_defaults=True)
    if not (found := first + (varied or results(1, vary_defaults=False))):
        raise errors[0]
    agreed: Json = functools.reduce(_agreed, found)
    return agreed if first and varied else _without_defaults(agreed, target)


def _unmet(present: Json, schema: Schema) -> list[list[str]]:
    """For each rule, the optional fields that it names, if none of them is there."""
    optional = schema.get("properties", {}).keys() - _missing({}, schema).keys()
    rules = (each["rule"] for each in schema.get("x-kubernetes-validations", ()))
    named = (sorted(optional.intersection(re.findall(r"self\.\??(\w+)", each))) for each in rules)
    return [names for names in named if names and present.keys().isdisjoint(names)]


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


def _filled(value: Any, schema: Schema, fill: _Fill) -> Any:
    if isinstance(value, list):
        return [_filled(item, schema.get("items", {}), fill) for item in value]
    if not isinstance(value, dict):
        return value
    whole = _present(value, schema)
    for name, below in _missing(whole, schema).items():
        if fill.number and below.get("type") in ("integer", "number") and "enum" not in below:
            whole[name] = min(fill.number, below.get("maximum", fill.number))
        elif "default" not in below:
            whole[name] = _stand_in(below, fill.choice)
        else:
            others = (_stand_in(below, each) for each in ((0, 1) if fill.vary_defaults else ()))
            whole[name] = next((x for x in others if x != below["default"]), below["default"])
    if fill.alternative is not None:
        for names in _unmet(whole, schema):
            if whole.keys().isdisjoint(names):
                name = names[fill.alternative % len(names)]
                whole[name] = _stand_in(_below(schema, name), fill.choice)
    return {key: _filled(item, _below(schema, key), fill) for key, item in whole.items()}


def _stand_in(schema: Schema, choice: int) -> Any:
    if "enum" in schema:
        return schema["enum"][-choice]
    if "example" in schema and not choice:
        return schema["example"]
    if (kind := schema.get("type", "integer")) == "object":
        values, count = schema.get("additionalProperties"), schema.get("minProperties") or choice
        keys = (f"a{each}" for each in range(count))
        return {key: _stand_in(values, choice) for key in keys} if isinstance(values, dict) else {}
    if kind == "array":
        return [_stand_in(schema["items"], choice)] * (schema.get("minItems") or choice)
    if "minimum" in schema or schema.get("maximum", 2) < 2:
        step = schema.get("multipleOf", 1)
        least = schema.get("minimum", schema.get("maximum", 0) - 3 * step)
        return least + step * (choice + schema.get("exclusiveMinimum", False))
    value = _STAND_INS.get(schema.get("format", ""), _STAND_INS[kind])[choice]
    if not isinstance(value, str):
        return value
    least = schema.get("minLength", 0)
    value = value.ljust(least, value[0])
    if "pattern" in schema and not re.search(schema["pattern"], value):
        return matching(schema["pattern"], choice, least) or value
    return value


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
