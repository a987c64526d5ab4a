"""`Node`: one place in a resource's schema, with the type and markers that it came from.

`structure` builds the tree from types alone. Each other pass walks it and adds what its own
markers mean, in an order fixed by `schema`, so the order of the markers cannot matter.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from towline.authoring.model import DefinitionError
from towline.authoring.shapes import Field, Shape

Schema = dict[str, Any]
M = TypeVar("M")

INT_OR_STRING = "x-kubernetes-int-or-string"
PRESERVE_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
EMBEDDED = "x-kubernetes-embedded-resource"
LIST_TYPE = "x-kubernetes-list-type"
LIST_MAP_KEYS = "x-kubernetes-list-map-keys"
MAP_TYPE = "x-kubernetes-map-type"
VALIDATIONS = "x-kubernetes-validations"


@dataclass(eq=False)
class Node:
    """The root, a Model's field (`source` is set), or the entries of a list or map."""

    shape: Shape
    where: str
    parent: "Node | None" = None
    source: Field | None = None
    schema: Schema = field(default_factory=dict)
    children: list["Node"] = field(default_factory=list)

    @property
    def json_type(self) -> str | None:
        """The OpenAPI type. Int-or-string and Any have none."""
        return self.schema.get("type")

    @property
    def name(self) -> str:
        """The field's name in the cluster, or "*" for entries."""
        return self.source.cluster_name if self.source else "*"

    @property
    def path(self) -> tuple[str, ...]:
        return (*self.parent.path, self.name) if self.parent else ()

    @property
    def containers(self) -> list["Node"]:
        """The lists and maps that this node is inside, outermost first."""
        if self.parent is None:
            return []
        return self.parent.containers + ([] if self.source else [self.parent])

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def markers(self, *kinds: type[M]) -> list[M]:
        """The markers of these classes, from the innermost alias out to the field."""
        return [marker for marker in self.shape.markers if isinstance(marker, kinds)]

    def marker(self, *kinds: type[M]) -> M | None:
        """The marker that wins among these classes: the one nearest to the field."""
        return next(reversed(self.markers(*kinds)), None)

    def error(self, cause: str, remedy: str) -> DefinitionError:
        return DefinitionError(f"{self.where}: {cause}; {remedy}")
