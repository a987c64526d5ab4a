"""What a schema says about one value: its description, constraints, format and default."""

import re
from enum import Enum
from typing import Any

import msgspec
from msgspec import Meta

from towline.authoring.markers import Format
from towline.authoring.model import decode_scalar, to_cluster
from towline.generate.schemas.docstrings import class_docstring, field_docstrings
from towline.generate.schemas.node import EMBEDDED, Node

# The API server ignores any other format.
_FORMATS = {
    "integer": ["int32", "int64"],
    "number": ["double", "float"],
    "string": [
        *("bsonobjectid", "byte", "cidr", "creditcard", "date", "date-time", "duration", "email"),
        *("hexcolor", "hostname", "ipv4", "ipv6", "isbn", "isbn10", "isbn13", "k8s-long-name"),
        *("k8s-short-name", "mac", "password", "rgbcolor", "ssn", "uri", "uuid", "uuid3"),
        *("uuid4", "uuid5"),
    ],
}
_SIZE_UNITS = {"array": "Items", "object": "Properties"}
# What Python's `re` has and Go's RE2 lacks. The first two branches skip what only looks like it.
_NOT_RE2 = re.compile(
    r"\\[^1-9ZuUN]|\[\^?\]?(?:\\[^uUN]|[^\]\\])*\]"
    r"|(?P<found>\\.|\(\?(?:<?[=!]|[>#(]|P=|[ims]*[aLux])|[*+?}]\+|\{(?:\d*,)?(?!1000\})\d{4,})"
)


def describe(node: Node) -> None:
    """The nearest description wins: the field's docstring, then a Meta's, then the class's."""
    base = node.shape.base
    if node.shape.is_model or (isinstance(base, type) and issubclass(base, Enum)):
        _set(node, "description", class_docstring(base))
    for meta in node.markers(Meta):
        _set(node, "description", meta.description)
        _set(node, "title", meta.title)
        if meta.examples and len(meta.examples) > 1:
            raise node.error("a CRD holds only one example", "move the rest to the description")
        if meta.examples:
            node.schema["example"] = to_cluster(meta.examples[0])
    if node.source:
        _set(node, "description", field_docstrings(node.source.owner).get(node.source.name))


def constrain(node: Node) -> None:
    """Apply sizes, patterns and formats. `check_decodable` refuses those that don't fit."""
    for meta in node.markers(Meta):
        if meta.extra_json_schema or meta.tz is False:
            raise node.error(
                "Meta's extra_json_schema and tz=False have no meaning in a CRD",
                "remove it, or say it with a marker",
            )
        for end, size in (("min", meta.min_length), ("max", meta.max_length)):
            if size is not None and node.shape.base is bytes:
                size = min((size + 2) // 3 * 4, 2**63 - 1)  # the API server measures the base64
            _set(node, end + _SIZE_UNITS.get(node.json_type or "", "Length"), size)
        if meta.pattern is not None:
            _check_pattern(node, meta.pattern)
            node.schema["pattern"] = meta.pattern
    if marker := node.marker(Format):
        _format(node, marker.name)


def check_decodable(node: Node) -> None:
    """Refuse now what would otherwise fail only when the first object is decoded."""
    if node.source is None:
        return
    try:
        msgspec.json.Decoder(node.source.info.type, dec_hook=decode_scalar)
    except TypeError as error:
        raise node.error(
            f"msgspec cannot decode it ({error})",
            "give each Meta constraint once, on a type that it fits and inside any `| None`; "
            "write an alias as an assignment or a `type` statement",
        ) from None


def apply_default(node: Node) -> None:
    """Record a field's default, which the API server requires to be valid."""
    if node.source is None or node.source.info.required or node.source.info.default is None:
        return
    info = node.source.info
    try:
        default = _default(info)
        msgspec.convert(default, info.type, dec_hook=decode_scalar)
    except (TypeError, msgspec.ValidationError) as error:
        raise node.error(
            f"the default is not valid ({error})", "change it, or write `| None = None`"
        ) from None
    if default != _default(info):
        raise node.error(
            "the default differs each time it is made, and a CRD holds just one",
            "write `| None = None` and work the value out in a slot",
        )
    empty_format = default == "" and node.schema.get("format", "password") != "password"
    headless = node.schema.get(EMBEDDED) and not {"apiVersion", "kind"} <= set(default or ())
    if empty_format or headless:
        raise node.error(
            f"the API server refuses the default {default!r} for this type",
            "change it, or write `| None = None`",
        )
    # A status with a default would be stored before the controller has seen the object.
    omitted = node.parent and node.parent.shape.base.__struct_config__.omit_defaults
    if not omitted and node.path != ("status",):
        _set(node, "default", default)


def _default(info: msgspec.structs.FieldInfo) -> Any:
    factory = info.default_factory
    return to_cluster(info.default if factory is msgspec.NODEFAULT else factory())


def _set(node: Node, keyword: str, value: object) -> None:
    if value is not None:
        node.schema[keyword] = value


def _check_pattern(node: Node, pattern: str) -> None:
    for match in _NOT_RE2.finditer(pattern):
        if match["found"]:
            raise node.error(
                f"the pattern uses {match['found']}, which the API server's RE2 syntax lacks",
                "rewrite it, or say it with a Rule",
            )


def _format(node: Node, name: str) -> None:
    known = _FORMATS.get(node.json_type or "", [])
    if "format" in node.schema:  # bytes, datetime and so on: the type decides
        known = [node.schema["format"]]
    if name not in known:
        raise node.error(
            f'the API server would not check Format("{name}") on this type',
            f"use one of {', '.join(known)}" if known else "put it on a str, an int or a float",
        )
    node.schema["format"] = name
