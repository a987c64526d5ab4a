"""`Model`, the base of an author's types, and its conversion to and from the cluster's JSON.

msgspec does the decoding. Encoding is a short walk of our own, because what it returns is hashed
and applied: it must be the same in every process (so sets are sorted) and must not claim fields
that have no value (so None is left out).
"""

from collections.abc import Mapping
from datetime import datetime
from enum import Enum
from functools import cache
from typing import Any, ClassVar, TypeVar, dataclass_transform

import msgspec

from towline.authoring import foreign
from towline.authoring.scalars import Quantity

T = TypeVar("T")


class DefinitionError(Exception):
    """A mistake in an operator's definition. The message names object, cause and remedy."""


class _KeywordOnly(msgspec.StructMeta):
    """msgspec does not inherit `kw_only`, so this gives it to every subclass."""

    def __new__(
        mcs, name: str, bases: tuple[type, ...], namespace: dict[str, Any], /, **options: Any
    ) -> "_KeywordOnly":
        options.setdefault("kw_only", True)
        return super().__new__(mcs, name, bases, namespace, **options)


@dataclass_transform(kw_only_default=True, field_specifiers=(msgspec.field,))
class Model(msgspec.Struct, metaclass=_KeywordOnly, rename="camel"):
    """A keyword-only record: snake_case in Python, camelCase in the cluster."""

    # apiVersion and kind, for the classes that `resource` decorates.
    __towline_type_meta__: ClassVar[Mapping[str, str]] = {}


def to_cluster(value: object) -> Any:
    """Return `value` as JSON builtins, in new containers.

    A Model's field is left out when it is None, unless leaving it out would mean something else:
    a field that is required, or whose default is not None, is written as null.

    Raises TypeError for a value that JSON cannot hold.
    """
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, msgspec.Struct):
        return _struct(value)
    if isinstance(value, Mapping):
        return {_key(key): to_cluster(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_cluster(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((to_cluster(item) for item in value), key=_set_order)
    return _scalar(value)


def from_cluster(data: bytes, cls: type[T]) -> T:
    """Decode JSON as `cls`, ignoring unknown fields. Raises msgspec.ValidationError."""
    return msgspec.json.decode(data, type=cls, dec_hook=decode_scalar)


def decode_scalar(cls: type, value: Any) -> Any:
    """The msgspec `dec_hook` for Towline's own scalar types."""
    if cls is Quantity:
        return Quantity(value)
    raise TypeError(f"{cls.__name__} cannot be read from the cluster")


def _struct(value: msgspec.Struct) -> dict[str, Any]:
    cls = type(value)
    result: dict[str, Any] = dict(vars(cls).get("__towline_type_meta__", {}))
    for name, cluster_name, left_out in _fields(cls):
        item = getattr(value, name)
        if item is not msgspec.UNSET and item not in left_out:
            result[cluster_name] = to_cluster(item)
    return result


@cache
def _fields(cls: type[msgspec.Struct]) -> list[tuple[str, str, tuple[object, ...]]]:
    """Each field's two names, and the values for which it is left out."""
    fields = []
    for field in msgspec.structs.fields(cls):
        left_out: tuple[object, ...] = ()
        if field.default is None or (cls.__struct_config__.omit_defaults and not field.required):
            factory = field.default_factory
            left_out = (field.default if factory is msgspec.NODEFAULT else factory(),)
        fields.append((field.name, field.encode_name, left_out))
    return fields


def _scalar(value: object) -> Any:
    if isinstance(value, Enum):
        return to_cluster(value.value)
    if isinstance(value, Quantity):
        return value.written
    if isinstance(value, str):
        return str(value)
    if isinstance(value, float) and value - value != 0:
        raise TypeError(f"JSON has no way to write {value}")
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise TypeError("a datetime needs a time zone in the cluster; use datetime.now(UTC)")
    if (fields := foreign.fields_of(value)) is not None:
        return to_cluster(fields)
    builtins = msgspec.to_builtins(value)
    return to_cluster(builtins) if isinstance(builtins, dict) else builtins


def _key(key: object) -> str:
    plain = to_cluster(key)
    if type(plain) not in (str, int):
        raise TypeError(f"a key must be a string, not {type(key).__name__}")
    return str(plain)


def _set_order(item: Any) -> tuple[int, Any]:
    if isinstance(item, int | float):
        return 0, item
    if isinstance(item, str):
        return 1, item
    return 2, msgspec.json.encode(item, order="sorted")
