"""One object, from one version of its kind to another, always by way of the stored one."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import msgspec

from towline.authoring.model import from_cluster, to_cluster
from towline.authoring.resource import ObjectMeta, Resource, decode_resource, resource_info
from towline.engine.errors import Explained
from towline.generate.schema import schema_tree
from towline.generate.versions import served_versions
from towline.operators.hooks import Function
from towline.operators.webhooks import Webhooks
from towline.protocol.keys import kind_key

Json = dict[str, Any]

TOWLINES_STATUS = ("observedGeneration", "conditions", "resources")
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


def convert(webhooks: Webhooks, data: Json, api_version: str) -> Json:
    """Raises Explained, or whatever a converter raises."""
    if data["apiVersion"] == api_version:
        return data
    if (stored := webhooks.converted.get(kind_key(data["apiVersion"], data["kind"]))) is None:
        raise Explained(f"this renderer has no converter for {data['kind']}")
    classes = _classes(stored)
    for version in (data["apiVersion"], api_version):
        if version not in classes:
            raise Explained(f"this renderer does not know {version}")
    source, target = classes[data["apiVersion"]], classes[api_version]
    if source is not target:
        for pair in ((source, stored), (stored, target)):
            if function := webhooks.converters.get(pair):  # with none, their schemas agree
                data = _step(function, data, *pair)
    return data | {"apiVersion": api_version}


@functools.cache
def _classes(stored: type[Resource]) -> dict[str, type[Resource]]:
    return {info.api_version: info.cls for info in served_versions(resource_info(stored))}


@functools.cache
def _schema(cls: type[Resource]) -> Json:
    return schema_tree(cls).schema


def _step(function: Function, data: Json, source: type[Resource], target: type[Resource]) -> Json:
    try:
        given = decode_resource(msgspec.json.encode(data), source)
    except msgspec.ValidationError as error:
        result = _part(function, data, source, target, error)
    else:
        result = _call(function, given, data, target)
    if isinstance(status := data.get("status"), dict):
        theirs = result.get("status") or _carried(status, target)
        result["status"] = theirs | {key: status[key] for key in TOWLINES_STATUS if key in status}
    else:
        result.pop("status", None)
    return result


def _call(function: Function, given: Resource, data: Json, target: type[Resource]) -> Json:
    theirs = given.metadata
    returned = function(given)
    if type(returned) is not target:
        raise Explained(
            f'convert "{function.__name__}" must return a {target.__name__}, '
            f"not {type(returned).__name__}"
        )
    result: Json = to_cluster(returned)
    result["metadata"] = _metadata(data.get("metadata") or {}, theirs, returned.metadata)
    return result


def _metadata(real: Json, given: ObjectMeta, returned: ObjectMeta) -> Json:
    """Only labels and annotations may change. They are removed only from the metadata as given."""
    is_copy = bool(given.uid) and given == msgspec.structs.replace(
        returned, labels=given.labels, annotations=given.annotations
    )
    result = dict(real)
    for key in ("labels", "annotations"):
        values = getattr(returned, key) if is_copy else getattr(given, key) | getattr(returned, key)
        if values:
            result[key] = to_cluster(values)
        else:
            result.pop(key, None)
    return result


def _carried(status: Json, target: type[Resource]) -> Json:
    """A converter that gives no status keeps each field that means the same in the other class."""
    model = resource_info(target).status_type
    kept = {}
    for field in msgspec.structs.fields(model) if model else ():
        if (name := field.encode_name) in status:
            with contextlib.suppress(msgspec.ValidationError):
                from_cluster(msgspec.json.encode(status[name]), field.type)
                kept[name] = status[name]
    return kept


def _part(
    function: Function,
    data: Json,
    source: type[Resource],
    target: type[Resource],
    error: Exception,
) -> Json:
    """A server-side apply also sends objects that hold only some managers' fields.

    A required field that one lacks is stood in for twice, with two values. What comes out the same
    both times does not depend on it, and is the answer. So no made-up value is ever stored.
    """
    schema = _schema(source)
    data = {key: value for key, value in data.items() if value is not None}  # an emptied object
    if data.keys() <= {"apiVersion", "kind", "metadata", "status"}:
        return {key: value for key, value in data.items() if key != "status"}
    results = []
    for choice in (0, 1):
        filled = _filled({k: v for k, v in data.items() if k != "status"}, schema, choice)
        try:
            given = decode_resource(msgspec.json.encode(data | filled), source)
        except msgspec.ValidationError:
            raise Explained(f"it is not a valid {source.__name__}: {error}") from None
        results.append(_call(function, given, data, target))
    agreed: Json = _agreed(*results)
    return agreed


def _filled(value: Any, schema: Mapping[str, Any], choice: int) -> Any:
    if isinstance(value, list):
        return [_filled(item, schema.get("items", {}), choice) for item in value]
    if not isinstance(value, dict):
        return value
    properties, others = schema.get("properties", {}), schema.get("additionalProperties")
    nullable = {name for name, below in properties.items() if below.get("nullable")}
    value = {key: item for key, item in value.items() if item is not None or key in nullable}
    missing = (name for name in schema.get("required", ()) if name not in value)
    whole = value | {name: _stand_in(properties[name], choice) for name in missing}
    rest = others if isinstance(others, dict) else {}
    return {key: _filled(item, properties.get(key, rest), choice) for key, item in whole.items()}


def _stand_in(schema: Mapping[str, Any], choice: int) -> Any:
    if "enum" in schema:
        return schema["enum"][-choice]
    if (kind := schema.get("type", "integer")) == "object":
        return {}
    if kind == "array":
        count = schema.get("minItems", 0)
        return [_stand_in(schema["items"], choice)] * (count or choice)
    if "minimum" in schema or schema.get("maximum", 2) < 2:
        step = schema.get("multipleOf", 1)
        least = schema.get("minimum", schema.get("maximum", 0) - 3 * step)
        return least + step * (choice + schema.get("exclusiveMinimum", False))
    value = _STAND_INS.get(schema.get("format", ""), _STAND_INS[kind])[choice]
    return value.ljust(schema.get("minLength", 0), value[0]) if isinstance(value, str) else value


def _agreed(one: Any, other: Any) -> Any:
    if isinstance(one, dict) and isinstance(other, dict):
        pairs = ((key, _agreed(one[key], other[key])) for key in one if key in other)
        return {key: value for key, value in pairs if value is not _DIFFERS}
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        items = list(map(_agreed, one, other))
        return _DIFFERS if any(item is _DIFFERS for item in items) else items
    return one if one == other else _DIFFERS
