"""Builds the tree of Nodes: the structural schema that a type has before any marker applies."""

import re
from collections import abc
from dataclasses import replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, Literal, Union
from uuid import UUID

from towline.authoring.markers import Marker
from towline.authoring.model import to_cluster
from towline.authoring.resource import Resource
from towline.authoring.scalars import QUANTITY_PATTERN, Quantity
from towline.authoring.shapes import Field, Shape, fields_of, shape_of
from towline.generate.schemas.node import EMBEDDED, INT_OR_STRING, PRESERVE_UNKNOWN, Node, Schema

SETS = (set, frozenset, abc.Set, abc.MutableSet)
_LISTS = (list, tuple, abc.Sequence, abc.MutableSequence, abc.Collection, *SETS)
_MAPS = (dict, abc.Mapping, abc.MutableMapping)
_SCALARS: dict[object, Schema] = {
    str: {"type": "string"},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    bytes: {"type": "string", "format": "byte"},
    datetime: {"type": "string", "format": "date-time"},
    date: {"type": "string", "format": "date"},
    UUID: {"type": "string", "format": "uuid"},
    Any: {PRESERVE_UNKNOWN: True},
}
_INSTEAD: dict[object, str] = {
    Decimal: "use Quantity",
    timedelta: 'use a number of seconds, or Annotated[str, Format("duration")]',
    object: "use Any",
}


def build(
    shape: Shape, where: str, parent: Node | None = None, source: Field | None = None
) -> Node:
    """Return the Node for `shape`, with everything below it."""
    node = Node(shape, where, parent, source)
    base = shape.base
    if not isinstance(base, abc.Hashable):
        raise node.error(f"{base!r} is not a type", "write list[...] or dict[str, ...]")
    if base in _SCALARS:
        node.schema.update(_SCALARS[base])
    elif base is Quantity:
        node.schema.update(_int_or_string(), pattern=QUANTITY_PATTERN)
    elif (choices := _choices(shape)) is not None:
        _enum(node, choices)
    elif base is Union:
        _union(node)
    elif base in _LISTS:
        _list(node)
    elif base in _MAPS:
        _map(node)
    elif shape.is_model:
        _model(node)
    else:
        raise node.error(
            f"{_name(shape)} has no schema",
            _INSTEAD.get(base, "use a Model, a list, a dict or a scalar type"),
        )
    # For a field whose default is None, absence says it all and the API server prunes a null.
    if (node.shape.optional or base is Any) and not (source and source.info.default is None):
        node.schema["nullable"] = True
        if "enum" in node.schema:
            raise node.error(
                "the API server refuses null for an enum, even a nullable one",
                "drop `| None`, or make it a field with `= None`",
            )
    return node


def _model(node: Node) -> None:
    cls = node.shape.base
    if cls.__struct_config__.array_like or cls.__struct_config__.tag is not None:
        raise node.error(
            f"{cls.__name__} sets array_like or tag, which a CRD cannot express",
            "remove the option, and use a Literal field for a tag",
        )
    properties: Schema = {}
    fields = fields_of(node.shape)
    if issubclass(cls, Resource) and "__towline_type_meta__" in vars(cls):
        properties = {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
        }
        fields = [field for field in fields if field.owner is not Resource]
        if node.parent:
            node.schema[EMBEDDED] = True
    for field in fields:
        child = build(field.shape, f"{cls.__name__}.{field.name}", node, field)
        if child.name in properties:
            raise child.error(f"Kubernetes defines {child.name}", "remove or rename the field")
        node.children.append(child)
        properties[child.name] = child.schema
    node.schema.update(type="object", properties=properties)
    if required := sorted(field.cluster_name for field in fields if field.info.required):
        node.schema["required"] = required


def _list(node: Node) -> None:
    args = node.shape.args
    if node.shape.base is tuple and args and args[-1] is not Ellipsis:
        if any(arg != args[0] for arg in args):
            raise node.error(
                "a tuple of different types has no structural schema",
                "use a Model with a field for each",
            )
        node.schema.update(minItems=len(args), maxItems=len(args))
    node.children.append(build(node.shape.argument(0), node.where, node))
    node.schema.update(type="array", items=node.children[0].schema)


def _map(node: Node) -> None:
    key, value = node.shape.argument(0), node.shape.argument(1)
    if key.base not in (str, Any) or key.optional or key.markers:
        raise node.error(
            "a CRD cannot limit a map's keys to anything but str",
            "use plain str keys (a Rule on the map can check them), or a Model",
        )
    node.schema["type"] = "object"
    if value.base is Any and not value.markers:
        node.schema[PRESERVE_UNKNOWN] = True
    else:
        node.children.append(build(value, node.where, node))
        node.schema["additionalProperties"] = node.children[0].schema


def _choices(shape: Shape) -> list[Any] | None:
    if shape.base is Literal:
        # Sorted, since typing caches Literal["a", "b"] and Literal["b", "a"] as one.
        return list(to_cluster(set(shape.args)))
    if isinstance(shape.base, type) and issubclass(shape.base, Enum):
        return [member.value for member in shape.base]
    return None


def _enum(node: Node, choices: list[Any]) -> None:
    kinds = {type(choice) for choice in choices}
    if kinds == {int, str}:
        node.schema.update(_int_or_string())
    elif kinds in ({str}, {int}, {bool}):
        node.schema.update(_SCALARS[kinds.pop()])
    else:
        raise node.error(
            f"the choices {choices} have no structural schema", "give it strings or integers"
        )
    node.schema["enum"] = choices


def _union(node: Node) -> None:
    arms = _arms(node.shape)
    markers = tuple(marker for arm in arms for marker in arm.markers)
    if misplaced := [marker for marker in markers if isinstance(marker, Marker)]:
        raise node.error(
            f"{type(misplaced[0]).__name__} marks one side of a union", "put it on the whole union"
        )
    # A bound applies only to numbers and a pattern only to strings, so they can share a schema.
    node.shape = replace(
        node.shape,
        markers=markers + node.shape.markers,
        optional=node.shape.optional or any(arm.optional for arm in arms),
    )
    choices = to_cluster({choice for arm in arms for choice in _choices(arm) or ()})
    others = {arm.base for arm in arms if _choices(arm) is None}
    if not others:
        _enum(node, choices)
    elif others == {int, str} and not choices:
        node.schema.update(_int_or_string())
    elif others == {int, float} and not choices and not markers:
        node.schema["type"] = "number"
    elif others == {int} and choices and all(isinstance(choice, str) for choice in choices):
        words = "|".join(re.escape(choice) for choice in choices)
        node.schema.update(_int_or_string(), pattern=f"^({words})$")
    else:
        raise node.error(
            f"the union {' | '.join(sorted(map(_name, arms)))} has no structural schema",
            "use a Model with an optional field for each case and a Rule that allows only one",
        )


def _arms(shape: Shape) -> list[Shape]:
    arms = []
    for arg in shape.args:
        arm = shape_of(arg, shape.scope)
        if arm.base is not Union:
            arms.append(arm)
            continue
        for inner in _arms(arm):
            markers, optional = inner.markers + arm.markers, inner.optional or arm.optional
            arms.append(replace(inner, markers=markers, optional=optional))
    return arms


def _int_or_string() -> Schema:
    return {"anyOf": [{"type": "integer"}, {"type": "string"}], INT_OR_STRING: True}


def _name(shape: Shape) -> str:
    return str(getattr(shape.base, "__name__", shape.base))
