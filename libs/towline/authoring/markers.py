"""Markers: what a type says about its schema beyond its shape.

A marker is a frozen value that goes in `Annotated[...]` or decorates a Model. It holds no logic:
`towline.generate` applies it or refuses it, and knows the class and field to name when it does.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeVar

C = TypeVar("C", bound=type)

_ATTRIBUTE = "__towline_markers__"


class Marker:
    """The base of all markers."""

    def __call__(self, cls: C) -> C:
        """Mark every use of a class and of its subclasses."""
        if not isinstance(cls, type):
            raise TypeError(f"{self!r} decorates a class; on a field, put it in Annotated[...]")
        setattr(cls, _ATTRIBUTE, (*vars(cls).get(_ATTRIBUTE, ()), self))
        return cls


def class_markers(cls: type) -> tuple[Marker, ...]:
    """The markers that decorate `cls`, its bases' first."""
    return tuple(m for base in reversed(cls.__mro__) for m in vars(base).get(_ATTRIBUTE, ()))


@dataclass(frozen=True, init=False)
class ListMap(Marker):
    """Entries are identified by these fields, so each can have its own field manager."""

    keys: tuple[str, ...]

    def __init__(self, key: str, /, *more_keys: str) -> None:
        object.__setattr__(self, "keys", (key, *more_keys))


@dataclass(frozen=True)
class ListSet(Marker):
    """Entries are unique, and each can have its own field manager."""


@dataclass(frozen=True)
class Atomic(Marker):
    """The list, map or Model has one field manager and is replaced as a whole."""


@dataclass(frozen=True)
class Granular(Marker):
    """Each key of the map or Model has its own field manager. This undoes an alias's Atomic."""


@dataclass(frozen=True)
class Rule(Marker):
    """A CEL expression that the API server requires to be true. It uses the cluster's names."""

    rule: str
    message: str | None = None
    _: KW_ONLY
    message_expression: str | None = None
    reason: (
        Literal[
            "FieldValueInvalid", "FieldValueForbidden", "FieldValueRequired", "FieldValueDuplicate"
        ]
        | None
    ) = None
    field_path: str | None = None
    optional_old_self: bool = False


@dataclass(frozen=True)
class Immutable(Marker):
    """Once the field has a value, it can be neither changed nor removed."""

    message: str = "is immutable"


@dataclass(frozen=True)
class Format(Marker):
    """An OpenAPI format that the API server knows, such as "ipv4", "hostname" or "int32"."""

    name: str


@dataclass(frozen=True)
class Column(Marker):
    """A column of `kubectl get`, named after its field by default.

    In `resource(columns=...)` it has no field, and takes a JSONPath and a type instead.
    """

    name: str | None = None
    _: KW_ONLY
    wide: bool = False
    description: str | None = None
    path: str | None = None
    type: Literal["string", "integer", "number", "boolean", "date"] | None = None


@dataclass(frozen=True)
class Selectable(Marker):
    """The field can be used in `--field-selector`."""


@dataclass(frozen=True)
class Scale(Marker):
    """A field of the scale subresource, which `kubectl scale` and autoscalers use.

    Mark an int in the spec (wanted replicas), an int in the status (actual replicas) and, for a
    HorizontalPodAutoscaler, a str in the status (the Pods' label selector).
    """


@dataclass(frozen=True)
class PreserveUnknown(Marker):
    """The API server keeps fields that the Model does not declare."""


@dataclass(frozen=True)
class Sensitive(Marker):
    """In an external or a step's result: the value is stored only in a Secret, and is masked."""


@dataclass(frozen=True)
class Embedded(Marker):
    """The object is a whole Kubernetes object. Authors use it as `EmbeddedResource`."""
