"""Corrections to gotpl 0.1, where it differs from Go on values that are missing or ill-typed.

Go hands a function nil for a missing value, or an empty map if it takes a map, and compares nil
with anything. gotpl has a marker for one, which it drops from a pipe, and on which its functions
fail or quietly give "". So here every missing value is None.

Go also formats a list or a map element by element, and writes a nil map as null in JSON.

This rests on gotpl's internals, which is why its version is pinned. It runs only in a worker.
"""

import functools
import inspect
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import gotpl
from gotpl._compat.gofmt import _core as gofmt
from gotpl.funcs.sprig import dates, defaults
from gotpl.runtime import sync_vm
from gotpl.runtime.values import INVALID, UNTYPED_NIL, ValueAdapter

Function = Callable[..., object]

_BUILTIN = sync_vm._builtin_functions("go")
_FORMAT, _TYPE_NAME, _JSON = gofmt._format_directive, gofmt._type_name, defaults._json_encode
_TIME: dict[str, Callable[[datetime], object]] = {
    "Unix": lambda time: int(time.timestamp()),
    "UTC": lambda time: time.astimezone(UTC),
    "Year": lambda time: time.year,
    "Format": lambda time: _Time(time).format,
}


class NilMap(dict[str, Any]):
    """A Go map that is nil: it reads as an empty one, and equals nil."""


class _Time:
    def __init__(self, time: datetime) -> None:
        self._time = time

    def format(self, layout: str) -> str:
        return dates.date(layout, self._time)


class _Adapter(ValueAdapter):
    def lookup(self, value: object, field: str) -> object:
        if isinstance(value, datetime) and field in _TIME:
            return _TIME[field](value)
        if isinstance(value, str | int | float | list | tuple | bytes | datetime):
            # Else it would be missing, or one of Python's methods.
            raise gotpl.TemplateExecutionError(f"can't read the field {field} of what is no map")
        return _or_none(super().lookup(value, field))


def mended(functions: dict[str, Function]) -> dict[str, Function]:
    """Those functions, and Go's own that need it. From now on, every template's fields are too."""
    sync_vm._VALUE_ADAPTERS.update({mode: _Adapter(mode) for mode in sync_vm._VALUE_ADAPTERS})
    vars(gofmt).update(_format_directive=_format, _type_name=_type_name)
    vars(defaults).update(_json_encode=_json)
    prints = {name: functools.partial(_print, name) for name in ("print", "printf", "println")}
    lists = {name: functools.partial(_has, functions[name]) for name in ("has", "mustHas")}
    own: dict[str, Function] = {
        "index": _BUILTIN["index"],
        "eq": _equal,
        "ne": lambda first, second: not _equal(first, second),
    }
    return {name: _taking_nil(each) for name, each in (functions | lists | prints | own).items()}


def _format(directive: Any, value: object, mode: Any) -> str:
    def element(item: object) -> str:
        return "<nil>" if _or_none(item) is None else _format(directive, item, mode)

    if directive.verb in "Tp" or (directive.verb == "v" and "#" in directive.flags):
        return _FORMAT(directive, value, mode)
    if isinstance(value, list | tuple):
        return f"[{' '.join(map(element, value))}]"
    if isinstance(value, dict):
        return f"map[{' '.join(f'{element(key)}:{element(value[key])}' for key in sorted(value))}]"
    return _FORMAT(directive, value, mode)


def _type_name(value: object, mode: Any) -> str:
    return "int64" if type(value) is int else _TYPE_NAME(value, mode)


def _json(value: object, **style: Any) -> str:
    return _JSON(None if isinstance(value, NilMap) and not value else value, **style)


def _or_none(value: object) -> object:
    return None if value is INVALID or value is UNTYPED_NIL else value


def _taking_nil(function: Function) -> Function:
    """It keeps its signature, from which gotpl checks the arguments."""
    if isinstance(function, gotpl.ContextFunction):
        return function
    signature = inspect.signature(function)
    given = [each for each in signature.parameters.values() if each.kind is not each.KEYWORD_ONLY]
    maps = [str(each.annotation).startswith("dict[") for each in given]

    def call(*arguments: object) -> object:
        values = list(map(_or_none, arguments))
        for index, value in enumerate(values):
            if maps[min(index, len(maps) - 1)] and not isinstance(value, dict):
                if value is not None:
                    raise TypeError(f"argument {index + 1} is no map")
                values[index] = {}
        return _or_none(function(*values))

    loose = [p.replace(annotation=object) if m else p for p, m in zip(given, maps, strict=True)]
    call.__signature__ = signature.replace(parameters=loose)  # type: ignore[attr-defined]
    return call


def _print(name: str, *values: object) -> object:
    return _BUILTIN[name](*(UNTYPED_NIL if value is None else value for value in values))


def _has(has: Function, needle: object, haystack: object) -> object:
    return haystack is not None and has(needle, haystack)


def _equal(first: object, second: object, *others: object) -> bool:
    def pair(other: object) -> object:
        nil = [each is None or isinstance(each, NilMap) for each in (first, other)]
        return all(nil) if any(nil) else _BUILTIN["eq"](first, other)

    return any(map(pair, (second, *others)))
