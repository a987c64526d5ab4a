"""Checking a manifest of a built-in kind with no cluster, by kubernetes-asyncio's models.

An unknown field and a value of the wrong type are found. A missing field is left to the API
server, which requires fewer than its schema says.
"""

import functools
import itertools
import re
from collections.abc import Mapping
from typing import Any

from towline.documents.schema import Schema, problems
from towline.k8s.builtin import GROUPS
from towline.k8s.keys import group_of

_MAX_PROBLEMS = 5
_ANYTHING: Schema = {"x-kubernetes-preserve-unknown-fields": True, "nullable": True}
_SCALARS: dict[str, Schema] = {
    "str": {"type": "string"},
    "datetime": {"type": "string"},
    "int": {"type": "integer"},
    "float": {"type": "number"},
    "bool": {"type": "boolean"},
    "object": _ANYTHING,
    "V1JSONSchemaProps": _ANYTHING,  # it recurs, and the models misname its x-kubernetes fields
}
_QUANTITIES = re.compile(
    r"\w*Resource(Requirements|QuotaSpec|FieldSelector)\.(limits|requests|hard|divisor)"
    r"|\w*(LimitRangeItem|MetricTarget|HPAScalingRules|Overhead|Capacity\w*|Counter)\.\w+"
    r"|\w+\.(sizeLimit|overhead|capacity|requests)"
)
"""The models call a quantity a string, but the API server takes a number too."""


def why_refused(manifest: Mapping[str, Any]) -> str:
    """Empty if nothing is found, or the kind is not built in."""
    schema = _schema_of_kind(manifest["apiVersion"], manifest["kind"])
    if schema is None:
        return ""
    content = {key: value for key, value in manifest.items() if key != "status"}
    return "; ".join(itertools.islice(problems(content, schema), _MAX_PROBLEMS))


@functools.cache
def _models() -> dict[str, Any]:
    """Each model by its name in lower case."""
    from kubernetes_asyncio.client import models  # half a second, which only a check should cost

    return {name.lower(): each for name, each in vars(models).items() if isinstance(each, type)}


@functools.cache
def _schema_of_kind(api_version: str, kind: str) -> Schema | None:
    group, name = group_of(api_version), api_version.rpartition("/")[2] + kind
    if group not in GROUPS:
        return None
    # A name that two groups have is prefixed with the group's first word.
    for each in (f"{group.partition('.')[0] or 'core'}{name}", name):
        if each.lower() in _models():
            return _schema(each)
    return None


@functools.cache
def _schema(type_: str, quantity: bool = False) -> Schema:
    if inner := re.fullmatch(r"list\[(.*)\]", type_):
        return {"type": "array", "items": _schema(inner[1], quantity)}
    if inner := re.fullmatch(r"dict\(str, (.*)\)", type_):
        return {"type": "object", "additionalProperties": _schema(inner[1], quantity)}
    if type_ in _SCALARS:
        return _ANYTHING if quantity and type_ == "str" else _SCALARS[type_]
    if (model := _models().get(type_.lower())) is None:
        return _ANYTHING
    properties = {
        key: _schema(model.openapi_types[name], bool(_QUANTITIES.fullmatch(f"{type_}.{key}")))
        for name, key in model.attribute_map.items()
    }
    return {"type": "object", "properties": properties}
