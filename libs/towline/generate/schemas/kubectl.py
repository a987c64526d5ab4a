"""What kubectl does with a kind beyond get and apply: columns, field selectors and scaling.

Their markers sit on fields, but belong to the CRD's version, which names the fields by path.
"""

import re

from towline.authoring.markers import Column, Scale, Selectable
from towline.generate.schemas.node import Node, Schema

_MAX_SELECTABLE = 8
_COLUMN_TYPES = ("string", "integer", "number", "boolean", "date")
_SCALE_ROLES: dict[tuple[str, str | None], str] = {
    ("spec", "integer"): "specReplicasPath",
    ("status", "integer"): "statusReplicasPath",
    ("status", "string"): "labelSelectorPath",
}


def printer_columns(root: Node, extra: tuple[Column, ...]) -> list[Schema]:
    """The marked fields in the order they are declared, then `extra`."""
    found = [(node, marker) for node in root.walk() if (marker := node.marker(Column))]
    columns: dict[str, Schema] = {}
    for node, marker in [*found, *((root, marker) for marker in extra)]:
        column = _column(node, marker)
        if columns.setdefault(column["name"].lower(), column) is not column:
            raise node.error(
                f'another column is named "{column["name"]}"', 'name this one: Column("...")'
            )
    return list(columns.values())


def selectable_fields(root: Node) -> list[Schema]:
    nodes = [node for node in root.walk() if node.marker(Selectable)]
    for node in nodes:
        if node.json_type not in ("string", "integer", "boolean"):
            raise node.error("Selectable needs a str, an int or a bool", "remove it")
    if len(nodes) > _MAX_SELECTABLE:
        raise nodes[-1].error(f"at most {_MAX_SELECTABLE} fields can be Selectable", "mark fewer")
    return [{"jsonPath": _json_path(node, "Selectable")} for node in nodes]


def scale_subresource(root: Node) -> Schema:
    """Empty if no field is marked."""
    paths: Schema = {}
    for node in root.walk():
        if not node.marker(Scale):
            continue
        path = _json_path(node, "Scale")
        role = _SCALE_ROLES.get((node.path[0], node.json_type))
        if role is None or len(node.path) < 2:
            raise node.error(
                "Scale does not fit this field",
                "put it on an int in the spec, or on an int or a str in the status",
            )
        if paths.setdefault(role, path) != path:
            raise node.error(f"Scale is on {paths[role]} already", "remove one of the two")
    if paths and not {"specReplicasPath", "statusReplicasPath"} <= paths.keys():
        raise root.error(
            "Scale needs both the wanted and the actual replicas",
            "mark an int in the spec and an int in the status",
        )
    return paths


def _column(node: Node, marker: Column) -> Schema:
    if node.parent is None:
        if not marker.name or not (marker.path or "").startswith("."):
            raise node.error(
                "a Column that is on no field needs a name and a JSONPath",
                'write Column("Team", path=".metadata.labels.team")',
            )
    elif marker.path:
        raise node.error("a Column on a field takes no path", "move it to resource(columns=...)")
    if marker.type not in (None, *_COLUMN_TYPES):
        raise node.error(
            f'a Column has no type "{marker.type}"', f"use one of {', '.join(_COLUMN_TYPES)}"
        )
    path = marker.path or _json_path(node, "Column")
    words = node.source.name.strip("_").replace("_", "-").title() if node.source else None
    column: Schema = {
        "name": marker.name or words,
        "type": marker.type or _column_type(node),
        "jsonPath": path,
    }
    if marker.wide:
        column["priority"] = 1
    if marker.description:
        column["description"] = marker.description
    return column


def _column_type(node: Node) -> str:
    if node.schema.get("format") == "date-time":
        return "date"
    return str(node.json_type) if node.json_type in _COLUMN_TYPES else "string"


def _json_path(node: Node, marker: str) -> str:
    if node.containers or not node.path:
        raise node.error(
            f"{marker} needs a field that each object has just once",
            "put it on a field outside any list or map",
        )
    if not all(re.fullmatch(r"[\w-]+", name) for name in node.path):
        raise node.error(f"{marker} cannot name {'.'.join(node.path)}", "rename the field")
    return "." + ".".join(node.path)
