"""Reading one part of a Crossplane document into a type, and saying where a mistake is.

Crossplane ignores a field that it does not know, so that is a warning. It is a mistake if it is
nearly a real field, or is one that Crossplane would act on: the file would not do what it says.
"""

import contextlib
import contextvars
import difflib
import functools
import re
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, TypeAlias, TypeVar

import msgspec

from towline.authoring.model import DefinitionError
from towline.engine.fieldpath import Path, PathError, get, parse, show
from towline.protocol.errors import TowlineError

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]

_VERBATIM = frozenset(
    {"base", "map", "result", "fallbackValue", "defaultData", "schema", "input", "params"}
)
_UNKNOWN_VALUE = re.compile(r"Invalid enum value '(.*)'", re.DOTALL)

_warn: contextvars.ContextVar[Callable[[str], None]] = contextvars.ContextVar("warn")


class Mistake(TowlineError):
    """Something in a file is wrong, or is not supported."""


class Part(msgspec.Struct, rename="camel", dict=True):
    """The base of the types that mirror Crossplane's. `__post_init__` may raise Mistake."""

    unsupported: ClassVar[tuple[str, ...]] = ()
    """Fields that mean something to Crossplane or to the real function."""


class Reference(Part):
    name: str


@contextlib.contextmanager
def warning(warn: Callable[[str], None]) -> Iterator[None]:
    """`warn` is told of each field that is ignored."""
    token = _warn.set(warn)
    try:
        yield
    finally:
        _warn.reset(token)


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    outer = _warn.get(lambda _: None)
    try:
        with warning(lambda said: outer(f"{place}: {said}")):
            yield
    except (Mistake, PathError, DefinitionError) as error:
        raise Mistake(f"{place}: {error}") from None


def read(data: Any, cls: type[T]) -> T:
    data = _without_nulls(data)
    _check_fields(data, cls, ())
    try:
        return msgspec.convert(data, cls)
    except msgspec.ValidationError as error:
        what, _, where = str(error).partition(" - at `$")
    where = where.strip("`.")
    if unknown := _UNKNOWN_VALUE.fullmatch(what):
        known = _choices(cls, where)
        close = difflib.get_close_matches(unknown[1], known, 1)
        what = f'"{unknown[1]}" is not supported; '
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


def _check_fields(data: Any, cls: Any, path: Path) -> None:
    if typing.get_origin(cls) is dict:
        for key, item in data.items() if isinstance(data, dict) else ():
            _check_fields(item, typing.get_args(cls)[1], (*path, key))
        return
    cls = _innermost(cls)
    if not (isinstance(cls, type) and issubclass(cls, Part)):
        return
    if isinstance(data, list):
        for index, item in enumerate(data):
            _check_fields(item, cls, (*path, index))
    fields, where = _fields(cls), f"{show(path)}: " if path else ""
    for name, item in data.items() if isinstance(data, dict) else ():
        said = f'{where}the field "{name}"'
        if name in fields:
            _check_fields(item, fields[name], (*path, name))
        elif name in cls.unsupported:
            raise Mistake(f"{said} is not supported")
        elif meant := next((each for each in fields if _is_near_miss(name, each)), None):
            raise Mistake(f'{said} is not supported; did you mean "{meant}"?')
        else:
            _warn.get(lambda _: None)(f"{said} is ignored, as it is by Crossplane")


def _is_near_miss(written: str, real: str) -> bool:
    """The same but for case, separators, a swap, or a letter or two."""
    written, real = re.sub(r"[-_ ]", "", written.lower()), real.lower()
    if abs(len(written) - len(real)) > 3:
        return False
    matcher = difflib.SequenceMatcher(None, written, real)
    slips = max(len(written), len(real)) - sum(run.size for run in matcher.get_matching_blocks())
    return slips <= (1 if len(real) < 6 else 2) or matcher.ratio() >= 0.85


@functools.cache
def _fields(cls: type[Part]) -> dict[str, Any]:
    return {field.encode_name: field.type for field in msgspec.structs.fields(cls)}


def _innermost(cls: Any) -> Any:
    """`X` of `list[X] | None`."""
    while typing.get_origin(cls) not in (None, typing.Literal):
        cls = typing.get_args(cls)[-1 if typing.get_origin(cls) is dict else 0]
    return cls


def _choices(cls: Any, where: str) -> list[str]:
    """The values that are allowed at a path in a type."""
    for step in parse(where) if where else ():
        if isinstance(step, str) and step != "...":  # msgspec's word for any key of a dict
            cls = _fields(cls)[step]
        cls = _innermost(cls)
    return [str(value) for value in typing.get_args(cls)]
