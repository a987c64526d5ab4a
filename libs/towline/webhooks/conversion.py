"""One object, from one version of its kind to another, always by way of the stored one."""

import contextlib
import functools
from typing import Any

import msgspec

from towline.authoring.model import from_cluster, to_cluster
from towline.authoring.resource import ObjectMeta, Resource, decode_resource, resource_info
from towline.engine.errors import Explained
from towline.generate.schemas.tree import schema_tree
from towline.generate.schemas.versions import served_versions
from towline.k8s.keys import key_of
from towline.operators.hooks import Function
from towline.operators.webhooks import Webhooks
from towline.protocol.marks import STATUS_FIELDS
from towline.protocol.objects import NOT_CONTENT, content_of
from towline.webhooks import leftovers, partial

Json = dict[str, Any]


def convert(webhooks: Webhooks, data: Json, api_version: str, *, for_server: bool = False) -> Json:
    """Raises Explained, or whatever a converter raises.

    The API server also sends parts of objects, during an apply, and may store the result.
    """
    if data["apiVersion"] == api_version:
        return data
    if (stored := webhooks.converted.get(key_of(data))) is None:
        raise Explained(f"this renderer has no converter for {data['kind']}")
    classes = _classes(stored)
    for version in (data["apiVersion"], api_version):
        if version not in classes:
            raise Explained(f"this renderer does not know {version}")
    is_part = for_server and _is_part(webhooks, stored, data)
    converted = _convert(webhooks, stored, data, api_version, is_part=is_part)
    if is_part or not for_server:
        return converted
    return leftovers.carry(data, converted, functools.partial(convert, webhooks))


def _convert(
    webhooks: Webhooks, stored: type[Resource], data: Json, api_version: str, *, is_part: bool
) -> Json:
    source, target = (_classes(stored)[each] for each in (data["apiVersion"], api_version))
    if source is not target:
        for pair in ((source, stored), (stored, target)):
            if function := webhooks.converters.get(pair):  # with none, their schemas agree
                data = _step(function, data, *pair, is_part)
    return data | {"apiVersion": api_version}


def _is_part(webhooks: Webhooks, stored: type[Resource], data: Json) -> bool:
    """Whether an apply has cut fields out of this object.

    A stored object may lack fields too, if the CRD came to require them later, and to convert it
    as a part would store made-up values. So this takes evidence: a stored object has all its
    defaults, and all the fields that its managers own.
    """
    classes, metadata = _classes(stored), data.get("metadata") or {}
    content, schema = content_of(data), _schema(classes[data["apiVersion"]])
    if not (partial.lacks_fields(content, schema) or partial.alternatives(content, schema)):
        return False
    if not metadata.get("uid"):
        return True  # it has never been stored
    entries = [e for e in metadata.get("managedFields") or () if _sets_content(e)]
    if not any(each.get("operation") == "Apply" for each in entries):
        return False
    if partial.lacks_fields(content, schema, only_defaults=True):
        return True
    for entry in entries:
        version = entry.get("apiVersion")
        for filled in partial.completions(content, schema) if version in classes else ():
            with contextlib.suppress(Exception):  # a converter may accept only some stand-ins
                whole = _convert(webhooks, stored, data | filled, version, is_part=False)
                part = _convert(webhooks, stored, data, version, is_part=True)
                if partial.lacks_owned(content_of(part), content_of(whole), entry["fieldsV1"]):
                    return True
                if len(msgspec.json.encode(whole)) > 2 * len(msgspec.json.encode(part)) + 2**11:
                    break  # it makes a list of that length, so the next stand-in is too large
    return False


def _sets_content(entry: Json) -> bool:
    return any(key.removeprefix("f:") not in NOT_CONTENT for key in entry.get("fieldsV1") or ())


@functools.cache
def _classes(stored: type[Resource]) -> dict[str, type[Resource]]:
    return {info.api_version: info.cls for info in served_versions(resource_info(stored))}


@functools.cache
def _schema(cls: type[Resource]) -> Json:
    return schema_tree(cls).schema


def _step(
    function: Function,
    data: Json,
    source: type[Resource],
    target: type[Resource],
    is_part: bool,
) -> Json:
    def call(fields: Json) -> Json:
        try:
            given = decode_resource(msgspec.json.encode(data | fields), source)
        except msgspec.ValidationError as error:
            raise Explained(f"it is not a valid {source.__name__}: {error}") from None
        return _call(function, given, data, target)

    head = {key: data[key] for key in NOT_CONTENT if data.get(key) is not None}
    content = content_of(data)
    if not is_part:
        result = call({})
    elif any(value is not None for value in content.values()):
        result = partial.convert_part(call, content, _schema(source), _schema(target))
    else:
        result = head | {"status": None}
    if isinstance(status := data.get("status"), dict):
        theirs = result.get("status") or _carried(status, target)
        result["status"] = theirs | {key: status[key] for key in STATUS_FIELDS if key in status}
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
