"""Reading an external's Model: which values are Sensitive, and which fields have drifted."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, get_args

import msgspec

from towline.authoring.markers import Sensitive
from towline.authoring.model import to_cluster
from towline.authoring.shapes import fields_of


def plain(thing: msgspec.Struct) -> dict[str, Any]:
    """As JSON, without the fields that are None."""
    return {key: value for key, value in to_json(thing).items() if value is not None}


def to_json(thing: msgspec.Struct) -> dict[str, Any]:
    names = zip(thing.__struct_fields__, thing.__struct_encode_fields__, strict=True)
    return {shown: to_cluster(getattr(thing, name)) for name, shown in names}


@functools.cache
def nullable(cls: type) -> list[str]:
    """The names in JSON of the fields that admit None."""
    return [field.cluster_name for field in fields_of(cls) if field.shape.optional]


@functools.cache
def marked(cls: type) -> dict[str, str]:
    """The Sensitive fields of a Model, each with its name in JSON."""

    def mentions(annotation: Any) -> bool:
        is_marker = annotation is Sensitive or isinstance(annotation, Sensitive)
        return is_marker or any(map(mentions, get_args(annotation)))

    found = (f for f in fields_of(cls) if any(map(mentions, (*f.shape.markers, *f.shape.args))))
    return {field.name: field.cluster_name for field in found}


def mentions_sensitive(annotation: Any, seen: tuple[Any, ...] = ()) -> bool:
    """Whether a value of that type may hold something Sensitive."""
    inner = list(get_args(annotation))
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        if marked(annotation):
            return True
        inner = [each.type for each in msgspec.structs.fields(annotation)]
    others = (each for each in inner if each not in seen)
    is_marker = isinstance(annotation, Sensitive)
    return is_marker or any(mentions_sensitive(each, (*seen, annotation)) for each in others)


def secrets(value: Any) -> Iterator[str]:
    """The Sensitive values anywhere inside it."""
    if isinstance(value, msgspec.Struct):
        for name in value.__struct_fields__:
            inner = getattr(value, name)
            yield from texts(to_cluster(inner)) if name in marked(type(value)) else secrets(inner)
    elif isinstance(value, Mapping | list | tuple | set | frozenset):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from secrets(inner)


def texts(value: Any) -> Iterator[str]:
    """Each string and number in some JSON."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts(inner)
    elif value not in (None, "") and not isinstance(value, bool):
        yield str(value)


def sensitive(thing: msgspec.Struct) -> list[str]:
    """The names in JSON of its fields that are Sensitive, or hold something that is."""
    names = zip(thing.__struct_fields__, thing.__struct_encode_fields__, strict=True)
    own = marked(type(thing))
    return [shown for name, shown in names if name in own or any(secrets(getattr(thing, name)))]


def drifted(rendered: msgspec.Struct, observed: msgspec.Struct) -> list[str]:
    """The fields that are rendered, that the provider can read, and that differ."""
    names = rendered.__struct_fields__
    return [n for n in names if _differs(getattr(rendered, n), getattr(observed, n, None))]


def _differs(rendered: Any, observed: Any) -> bool:
    if rendered is None or observed is None:
        return False
    if isinstance(rendered, msgspec.Struct) and isinstance(observed, msgspec.Struct):
        return bool(drifted(rendered, observed))
    if isinstance(rendered, list | tuple) and isinstance(observed, list | tuple):
        return len(rendered) != len(observed) or any(map(_differs, rendered, observed))
    if isinstance(rendered, dict) and isinstance(observed, dict):
        same_keys = rendered.keys() == observed.keys()
        return not same_keys or any(_differs(v, observed[key]) for key, v in rendered.items())
    return bool(rendered != observed)
