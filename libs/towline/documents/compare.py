"""Where two objects differ, field by field."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from towline.authoring.observed import Path

ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "ABSENT"})()


class Named(str):
    """A step in a path that picks a list's item by its name."""


class Difference(NamedTuple):
    path: Path
    before: Any
    after: Any


def differences(before: Any, after: Any, path: Path = ()) -> Iterator[Difference]:
    """Down to the leaves. Items with names are paired by name, so an insertion moves no other."""
    if before == after:
        return
    for container in (dict, list):
        sides: list[Any] = [container() if side is ABSENT else side for side in (before, after)]
        if all(isinstance(side, container) for side in sides) and any(sides):
            members = _members(*sides)
            if members is not None:
                old, new = members
                for step in {**old, **new}:
                    pair = old.get(step, ABSENT), new.get(step, ABSENT)
                    yield from differences(*pair, (*path, step))
                if container is list and [s for s in old if s in new] != [
                    s for s in new if s in old
                ]:
                    yield Difference(path, list(old), list(new))
                return
    yield Difference(path, before, after)


def _members(before: Any, after: Any) -> tuple[dict[Any, Any], dict[Any, Any]] | None:
    """None for a list of scalars, which reads best whole."""
    if isinstance(before, dict):
        return before, after
    if not all(isinstance(item, dict) for item in (*before, *after)):
        return None
    old, new = (
        {Named(item["name"]): item for item in side if isinstance(item.get("name"), str)}
        for side in (before, after)
    )
    if (len(old), len(new)) == (len(before), len(after)):
        return old, new
    return dict(enumerate(before)), dict(enumerate(after))


def merged(target: Any, patch: Any) -> Any:
    """`target` after a JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    base = target if isinstance(target, dict) else {}
    result = base | {key: merged(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in result.items() if patch.get(key, True) is not None}
