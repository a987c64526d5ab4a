"""Checking converters on objects that are generated from the kinds' schemas, with Hypothesis."""

import base64
import json
import math
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec

from towline.authoring.model import to_cluster
from towline.authoring.observed import format_path
from towline.authoring.resource import Resource, decode_resource, resource_info
from towline.authoring.scalars import QUANTITY_PATTERN
from towline.documents.compare import differences
from towline.documents.schema import defaulted, problems
from towline.engine.errors import describe
from towline.generate.schemas.tree import schema_tree
from towline.operators.operator import Operator
from towline.operators.webhooks import Webhooks
from towline.protocol.errors import TowlineError
from towline.protocol.marks import STATUS_FIELDS
from towline.testing.hooks import operators_of
from towline.webhooks.conversion import convert

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

Json = dict[str, Any]
Schema = Mapping[str, Any]

_MOST_ITEMS = 3
_INT32 = 2**31 - 1
_BY_FORMAT = {
    "duration": ["1s", "5m", "1h30m"],
    "email": ["a@example.com", "b@example.org"],
    "hostname": ["a", "b.example.com"],
    "uri": ["https://example.com", "https://example.org/a?b=c"],
    "ipv4": ["192.0.2.1", "198.51.100.7"],
    "ipv6": ["2001:db8::1", "::1"],
    "cidr": ["192.0.2.0/24", "2001:db8::/32"],
}


def check_round_trips(operator: Operator | str | os.PathLike[str], *, examples: int = 100) -> None:
    """Convert generated objects of each version to the other, and back.

    Raises AssertionError, with the smallest such object, if one does not come back as it was, or
    is invalid on the way. The same types give the same objects. CEL rules do not limit them.
    """
    __tracebackhide__ = True
    try:
        from hypothesis import HealthCheck, find, settings
        from hypothesis.errors import NoSuchExample
    except ModuleNotFoundError:
        raise TowlineError("check_round_trips needs `pip install towline[testing]`") from None

    if not (webhooks := Webhooks(operators_of(operator))).converters:
        raise AssertionError("the operator has no @operator.convert to check")
    search = settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    for source, target in webhooks.converters:
        trip = _Trip(webhooks, source, target)
        try:
            found = find(trip.objects(), trip.fails, settings=search)
        except NoSuchExample:
            continue
        shown = json.dumps({key: found[key] for key in found if key != "metadata"})
        raise AssertionError(
            f"{source.__name__} to {target.__name__} and back: {trip.fault(found)}\nfrom {shown}"
        )


class _Trip:
    def __init__(self, webhooks: Webhooks, source: type[Resource], target: type[Resource]) -> None:
        self._webhooks = webhooks
        self._source, self._target = source, target
        self._schemas = {cls: schema_tree(cls).schema for cls in (source, target)}

    def objects(self) -> "SearchStrategy[Json]":
        info, schema = resource_info(self._source), self._schemas[self._source]
        metadata = {"name": "sample", "uid": "1", "labels": {"a": "b"}}
        head = {"apiVersion": info.api_version, "kind": info.kind, "metadata": metadata}
        whole = _values(schema).map(lambda data: _own(defaulted(data, schema)) | head)
        return whole.filter(lambda data: not self._invalid(data, self._source))

    def fails(self, data: Json) -> bool:
        return bool(self.fault(data))

    def fault(self, data: Json) -> str:
        result = data
        for cls in (self._target, self._source):
            try:
                result = convert(self._webhooks, result, resource_info(cls).api_version)
            except Exception as error:
                return f"it failed with {describe(error)}"
            result = result | defaulted(_body(result), self._schemas[cls], prune=True)
            if why := self._invalid(result, cls):
                return f"as a {cls.__name__} it is invalid: {why}"
        sent, back = (self._meaning(each) for each in (data, result))
        for path, before, after in differences(sent, back):
            return f"{format_path(path)} was {before!r}, and came back as {after!r}"
        return ""

    def _meaning(self, data: Json) -> Json:
        """An absent field and its default are the same. So are an empty status and none."""
        meaning: Json = to_cluster(decode_resource(msgspec.json.encode(data), self._source))
        meaning["metadata"].pop("annotations", None)  # where a converter keeps what does not fit
        return meaning | {"status": meaning.get("status") or {}}

    def _invalid(self, data: Json, cls: type[Resource]) -> str:
        try:
            decode_resource(msgspec.json.encode(data), cls)
        except msgspec.ValidationError as error:
            return str(error)
        return next(problems(_body(data), self._schemas[cls]), "")


def _body(data: Json) -> Json:
    return {key: data[key] for key in data if key not in ("apiVersion", "kind", "metadata")}


def _own(data: Json) -> Json:
    for key in STATUS_FIELDS if data.get("status") else ():
        data["status"].pop(key, None)
    return data


def _values(schema: Schema) -> "SearchStrategy[Any]":
    from hypothesis import strategies as st

    kind = schema.get("type")
    if "enum" in schema:
        values = st.sampled_from(schema["enum"])
    elif schema.get("pattern") == QUANTITY_PATTERN:
        values = st.sampled_from([1, "2", "500m", "1Gi", "1536Mi", "0"])
    elif schema.get("x-kubernetes-int-or-string"):
        values = _numbers(schema, whole=True) | _strings(schema)
    elif kind in ("integer", "number"):
        values = _numbers(schema, whole=kind == "integer")
    elif kind == "boolean":
        values = st.booleans()
    elif kind == "array":
        values = st.lists(_values(schema.get("items", {})), **_sizes(schema, "Items"))
    elif kind == "object":
        values = _objects(schema)
    else:
        values = _strings(schema)
    return st.none() | values if schema.get("nullable") else values


def _objects(schema: Schema) -> "SearchStrategy[Any]":
    from hypothesis import strategies as st

    if schema.get("x-kubernetes-embedded-resource"):
        return st.just({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})
    if "properties" not in schema:
        others = schema.get("additionalProperties")
        keys = st.text("abc123", min_size=1, max_size=3)
        items = _values(others if isinstance(others, dict) else {})
        return st.dictionaries(keys, items, **_sizes(schema, "Properties"))
    fields = {name: _values(below) for name, below in schema["properties"].items()}
    required = {name: fields.pop(name) for name in schema.get("required", ())}
    return st.fixed_dictionaries(required, optional=fields)


def _numbers(schema: Schema, *, whole: bool) -> "SearchStrategy[Any]":
    from hypothesis import strategies as st

    least = schema.get("minimum", min(-_INT32, schema.get("maximum", 0) - _INT32))
    most = schema.get("maximum", max(_INT32, least + _INT32))
    if not whole and "multipleOf" not in schema:
        return st.floats(least, most)
    step = schema.get("multipleOf", 1)
    return st.integers(math.ceil(least / step), math.floor(most / step)).map(lambda n: n * step)


def _strings(schema: Schema) -> "SearchStrategy[Any]":
    from hypothesis import strategies as st

    times = st.datetimes(datetime(1970, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC))
    match schema.get("format"):
        case "date-time":
            return times.map(lambda time: time.strftime("%Y-%m-%dT%H:%M:%SZ"))
        case "date":
            return times.map(lambda time: time.date().isoformat())
        case "uuid":
            return st.uuids().map(str)
        case "byte":
            return st.binary(max_size=12).map(lambda data: base64.b64encode(data).decode())
        case known if known in _BY_FORMAT:
            return st.sampled_from(_BY_FORMAT[known])
    if "pattern" in schema:  # RE2's classes are ASCII
        alphabet = None if not schema["pattern"].isascii() else st.characters(codec="ascii")
        return st.from_regex(schema["pattern"], fullmatch=True, alphabet=alphabet)
    return st.text(min_size=schema.get("minLength", 0), max_size=schema.get("maxLength"))


def _sizes(schema: Schema, suffix: str) -> dict[str, Any]:
    least = schema.get(f"min{suffix}", 0)
    most = min(schema.get(f"max{suffix}", math.inf), least + _MOST_ITEMS)
    return {"min_size": least, "max_size": most}
