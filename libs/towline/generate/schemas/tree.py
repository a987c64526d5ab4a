"""A Resource class as a tree of finished schemas: runs the passes in their one order."""

from towline.authoring import markers
from towline.authoring.resource import Resource
from towline.authoring.shapes import Scope, shape_of
from towline.generate.schemas import numbers, rules, structure, topology, values
from towline.generate.schemas.node import Node

_KNOWN = tuple(cls for cls in markers.Marker.__subclasses__() if cls.__module__ == markers.__name__)


def schema_tree(cls: type[Resource]) -> Node:
    """Return the root Node of `cls`, or raise DefinitionError."""
    root = structure.build(shape_of(cls, Scope(cls.__name__)), cls.__name__)
    # Entries come before their lists, so an error names the innermost field at fault, and a
    # ListMap sees its keys' defaults.
    nodes = list(root.walk())[::-1]
    for node in nodes:
        _check_markers(node)
        values.describe(node)
        values.constrain(node)
        values.check_decodable(node)
        numbers.constrain(node)
        topology.apply_pruning(node)
        topology.apply_merging(node)
        values.apply_default(node)
    # A rule depends on the lists above it, so all of those must be done.
    for node in nodes:
        rules.apply_rules(node)
    return root


def _check_markers(node: Node) -> None:
    """Other libraries' annotations are theirs to read. One that is meant for us must be read."""
    for marker in node.shape.markers:
        if isinstance(marker, type) and issubclass(marker, markers.Marker):
            name = marker.__name__
            raise node.error(f"the marker {name} is not called", f"write {name}(...)")
        if isinstance(marker, markers.Sensitive):
            raise node.error(
                "whoever may read the object can read a Sensitive field",
                "take the name of a Secret instead",
            )
        if isinstance(marker, markers.Marker) and not isinstance(marker, _KNOWN):
            raise node.error(
                f"Towline does not know the marker {type(marker).__name__}",
                "make it a function that returns one of Towline's markers",
            )
