"""Reading one part of a Crossplane document into a type, and saying where a mistake is.

A field that the type lacks is a mistake: it is misspelled or unsupported, and either way the file
would not do what it says.
"""

import contextlib
import difflib
import re
import typing
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import msgspec

from towline.authoring.model import DefinitionError
from towline.engine.fieldpath import PathError, get, parse
from towline.protocol.errors import TowlineError

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]

_VERBATIM = frozenset({"base", "map", "result", "fallbackValue", "defaultData", "schema", "input"})
_UNKNOWN = re.compile(r"Object contains unknown field `(.*)`|Invalid enum value '(.*)'", re.DOTALL)


class Mistake(TowlineError):
    """Something in a file is wrong, or is not supported."""


class Part(msgspec.Struct, rename="camel", forbid_unknown_fields=True, dict=True):
    """The base of the types that mirror Crossplane's. `__post_init__` may raise Mistake."""


class Reference(Part):
    name: str


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    try:
        yield
    except (Mistake, PathError, DefinitionError) as error:
        raise Mistake(f"{place}: {error}") from None


def read(data: Any, cls: type[T]) -> T:
    try:
        return msgspec.convert(_without_nulls(data), cls)
    except msgspec.ValidationError as error:
        what, _, where = str(error).partition(" - at `$")
    where = where.strip("`.")
    if unknown := _UNKNOWN.fullmatch(what):
        name, known = unknown[1] or unknown[2] or "", _choices(cls, where)
        close = difflib.get_close_matches(name, known, 1)
        what = f'{"the field " if unknown[1] else ""}"{name}" is not supported; '
        what += f'did you mean "{close[0]}"?' if close else f"use {', '.join(known)}"
    else:
        what = what.replace("Object missing required field", "it needs").replace(" | null", "")
        what = what[0].lower() + what[1:].replace("`", "")
    raise Mistake(f"{where}: {what}" if where else what)


def read_each(items: list[Any], cls: type[T], noun: str) -> list[T]:
    """Items are counted from 1, as a person would."""
    parts = []
    for number, item in enumerate(items, 1):
        with within(f"{noun} {number}"):
            parts.append(read(item, cls))
    return parts


def need(value: T | None, name: str) -> T:
    if value is None:
        raise Mistake(f"it needs {name}")
    return value


def name_of(document: Mapping[str, Any]) -> str:
    name = get(document, "metadata.name")
    if not isinstance(name, str) or not name:
        raise Mistake(f"the {document['kind']} needs metadata.name")
    return name


def _without_nulls(data: Any) -> Any:
    """`patches:` with nothing after it is no patches."""
    if isinstance(data, list):
        return [_without_nulls(item) for item in data]
    if not isinstance(data, dict):
        return data
    kept = ((key, item) for key, item in data.items() if item is not None)
    return {key: item if key in _VERBATIM else _without_nulls(item) for key, item in kept}


def _choices(cls: Any, where: str) -> list[str]:
    """The fields, or the values, that are allowed at a path in a type."""
    for step in parse(where) if where else ():
        if isinstance(step, str):
            cls = next(f.type for f in msgspec.structs.fields(cls) if f.encode_name == step)
        while typing.get_origin(cls) not in (None, typing.Literal):
            cls = typing.get_args(cls)[0]
    if typing.get_origin(cls) is typing.Literal:
        return [str(value) for value in typing.get_args(cls)]
    return [field.encode_name for field in msgspec.structs.fields(cls)]
