"""Refusing, at load, a parameter whose annotation its source could never satisfy.

Only what is certain is refused. An annotation that can't be compared is taken on trust.
"""

import types
import typing
from collections.abc import Iterable
from typing import Any

from towline.operators import annotations


def can_give(given: Any, wanted: Any) -> bool:
    """Whether some value of the first type is also one of the second. None is not looked at."""
    pairs = [(one, other) for one in _members(given) for other in _members(wanted)]
    return not pairs or any(_overlap(*pair) for pair in pairs)


def spell(annotation: Any) -> str:
    members = [
        f"{_name(each)}[{', '.join(map(spell, args))}]" if args else _name(each)
        for each in _members(annotation)
        for args in [typing.get_args(each)]
    ]
    return " | ".join(members) or "None"


def _members(annotation: Any) -> list[Any]:
    annotation = getattr(annotation, "__value__", annotation)
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return [each for member in typing.get_args(annotation) for each in _members(member)]
    return [] if annotation in (None, types.NoneType) else [annotation]


def _overlap(given: Any, wanted: Any) -> bool:
    one, other = (typing.get_origin(each) or each for each in (given, wanted))
    is_vague = any(e is Any or not isinstance(e, type) for e in (one, other))
    if is_vague or annotations.mentions_unknown(given) or annotations.mentions_unknown(wanted):
        return True
    if {one, other} <= {int, float, bool}:
        return one is other or other is float or {one, other} == {int, bool}
    if any(typing.is_typeddict(e) or getattr(e, "_is_protocol", False) for e in (one, other)):
        return True
    if not (issubclass(one, other) or issubclass(other, one)):
        return False
    inner = (typing.get_args(given), typing.get_args(wanted))
    is_alike = issubclass(one, Iterable) and len(inner[0]) == len(inner[1])
    return not is_alike or all(map(can_give, *inner))


def _name(annotation: Any) -> str:
    origin = typing.get_origin(annotation) or annotation
    return str(getattr(origin, "__name__", origin))
