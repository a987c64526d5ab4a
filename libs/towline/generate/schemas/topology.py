"""How the API server merges and prunes a value: list types, map types and unknown fields."""

from towline.authoring.markers import (
    Atomic,
    Embedded,
    Granular,
    ListMap,
    ListSet,
    Marker,
    PreserveUnknown,
)
from towline.generate.schemas.node import (
    EMBEDDED,
    INT_OR_STRING,
    LIST_MAP_KEYS,
    LIST_TYPE,
    MAP_TYPE,
    PRESERVE_UNKNOWN,
    Node,
)
from towline.generate.schemas.structure import SETS


def apply_pruning(node: Node) -> None:
    """Apply PreserveUnknown and Embedded."""
    if node.marker(PreserveUnknown):
        if not node.shape.is_model:
            raise node.error("PreserveUnknown needs a Model", "use FreeForm for any other object")
        node.schema[PRESERVE_UNKNOWN] = True
    if node.marker(Embedded):
        if node.json_type != "object" or not node.schema.get(PRESERVE_UNKNOWN):
            raise node.error("Embedded needs a free-form object", "use EmbeddedResource")
        node.schema[EMBEDDED] = True


def apply_merging(node: Node) -> None:
    """Apply the list or map type. The entries' schemas must be complete."""
    marker: Marker | None = node.marker(ListMap, ListSet, Atomic, Granular)
    if marker is None and node.shape.base in SETS:
        marker = ListSet()
    match marker, node.json_type:
        case None, _:
            pass
        case ListMap(keys), "array":
            _list_map(node, keys)
        case ListSet(), "array":
            _list_set(node)
        case Atomic(), "array":
            node.schema[LIST_TYPE] = "atomic"
        case Atomic(), "object":
            node.schema[MAP_TYPE] = "atomic"
        case Granular(), "object":
            node.schema[MAP_TYPE] = "granular"
        case ListMap() | ListSet(), _:
            raise node.error(
                f"{type(marker).__name__} marks something that is not a list",
                "put it on the list itself, as in Annotated[list[...], marker]",
            )
        case _, "array":
            raise node.error("Granular marks a list", "use ListMap or ListSet")
        case _:
            raise node.error(f"{type(marker).__name__} marks a scalar", "remove it")


def _list_map(node: Node, keys: tuple[str, ...]) -> None:
    entry = _entry(node)
    if not entry.shape.is_model:
        raise node.error("ListMap needs a list of Models", "use ListSet for scalars")
    names = [_key(node, entry, key) for key in keys]
    if len(set(names)) < len(names):
        raise node.error("ListMap names a key twice", "name each key once")
    node.schema.update({LIST_TYPE: "map", LIST_MAP_KEYS: names})


def _key(node: Node, entry: Node, key: str) -> str:
    """Check a key, given by its Python name or its cluster name, and return the latter."""
    model = entry.shape.base.__name__
    fields = {child.source.name: child for child in entry.children if child.source}
    field = fields.get(key) or next((f for f in fields.values() if f.name == key), None)
    if field is None:
        raise node.error(
            f'the ListMap key "{key}" is no field of {model}', f"use one of {', '.join(fields)}"
        )
    if not _is_scalar(field):
        raise node.error(
            f"the ListMap key {field.where} is not a scalar", "use a string, number or boolean"
        )
    required = field.name in entry.schema.get("required", ())
    if field.shape.optional or not (required or "default" in field.schema):
        raise node.error(
            f"the ListMap key {field.where} may be absent or None",
            "make it required or give it a default, without `| None`",
        )
    return field.name


def _list_set(node: Node) -> None:
    # The API server accepts a CRD with a set of atomic objects, then fails every apply of one.
    if not _is_scalar(_entry(node)):
        raise node.error(
            "server-side apply can merge only sets of scalars", "mark it ListMap(...) or Atomic()"
        )
    node.schema[LIST_TYPE] = "set"


def _is_scalar(node: Node) -> bool:
    return node.json_type not in ("array", "object", None) or INT_OR_STRING in node.schema


def _entry(node: Node) -> Node:
    [entry] = node.children
    if entry.schema.get("nullable"):
        raise node.error(
            "the entries of a set or a ListMap cannot be None or Any",
            "give them a type without `| None`",
        )
    return entry
