"""A function's signature and annotations, though they name what exists only for type checkers.

Whether an annotation is quoted, postponed by a `__future__` import or, since Python 3.14, simply
not evaluated yet, it means the same here.
"""

import builtins
import collections.abc
import inspect
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from towline.authoring.context import Context
from towline.authoring.selector import Selector

_USUAL = vars(typing) | vars(collections.abc) | {"Context": Context, "Selector": Selector}
"""What a name that has not been imported is taken to mean."""


def signature(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def evaluate(annotation: Any, function: Callable[..., Any], *, extras: bool = False) -> Any:
    """One of `function`'s annotations. Raises TypeError, SyntaxError or AttributeError."""
    known = _USUAL | vars(builtins) | getattr(inspect.unwrap(function), "__globals__", {})
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    while True:
        try:
            return typing.get_type_hints(holder, known, dict(known), extras)["it"]
        except NameError as error:
            if not error.name or error.name in known:
                raise TypeError(error) from None
            known[error.name] = _Unknown


def mentions_unknown(annotation: Any) -> bool:
    return annotation is _Unknown or any(map(mentions_unknown, typing.get_args(annotation)))


class _Anything(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _USUAL.get(name, cls)

    def __getitem__(cls, _: Any) -> Any:
        return cls


class _Unknown(metaclass=_Anything):
    """Stands for any other such name: a class, a generic one, or a module."""
