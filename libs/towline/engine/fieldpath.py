"""Field paths in text, as Crossplane and OAM files write them: `a.b[0][key.with/dots]`.

A path is parsed once, into keys and indexes. Reading tells a value that is not there (`Missing`)
from a path that does not fit the object (`PathError`), since the first may only be early.
"""

import functools
import re
from typing import Any, TypeAlias

from towline.engine.errors import Explained
from towline.protocol.limits import MAX_DEPTH

Path: TypeAlias = tuple[str | int, ...]

WILDCARD = "*"
MAX_INDEX = 1024
"""Writing pads an array up to the index, so an index is a size."""

_FIELD = re.compile(r"[^.\[\]]+")
_BRACKETS = re.compile(r"\[([^\[\]]+)\]")
_INDEX = re.compile(r"[0-9]{1,10}")
_NAMES = {
    dict: "an object",
    list: "an array",
    str: "a string",
    bool: "a boolean",
    type(None): "null",
}


class PathError(Explained):
    """The text is not a path, or the path does not fit the object."""


class Missing(PathError):
    """Nothing is at the path."""


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Path:
    steps: list[str | int] = []
    at = 0
    while at < len(text) or not steps:
        if found := _BRACKETS.match(text, at):
            steps.append(int(found[1]) if _INDEX.fullmatch(found[1]) else found[1].strip("'\""))
        else:
            at += bool(steps) and text[at] == "."
            if not (found := _FIELD.match(text, at)):
                what = f"{text[at]!r} at position {at + 1}" if at < len(text) else "end"
                raise PathError(f'"{text}" is not a field path: unexpected {what}')
            steps.append(found[0])
        at = found.end()
    if len(steps) > MAX_DEPTH:
        raise PathError(f"a field path may have at most {MAX_DEPTH} parts")
    return tuple(steps)


def show(path: Path) -> str:
    text = ""
    for step in path:
        if isinstance(step, str) and step != WILDCARD and _FIELD.fullmatch(step):
            text += f".{step}" if text else step
        else:
            text += f"[{step}]" if step != "" else '[""]'
    return text


def type_name(value: Any) -> str:
    return _NAMES.get(type(value), "a number")


def read(root: Any, path: Path) -> Any:
    value = root
    for depth, step in enumerate(path):
        if value is not None:
            _check_fit(value, path, depth)
        if value is None or (step >= len(value) if isinstance(step, int) else step not in value):
            raise Missing(f"there is no {show(path)}")
        value = value[step]
    return value


def get(root: Any, path: Path | str, default: Any = None) -> Any:
    """`read`, for a caller to whom a value of the wrong shape is as good as none."""
    steps = parse(path) if isinstance(path, str) else path
    try:
        value = read(root, steps)
    except PathError:
        return default
    return default if value is None else value


def write(root: Any, path: Path, value: Any) -> None:
    """Make the objects that are missing on the way, and pad arrays with null."""
    holder = root
    for depth, step in enumerate(path):
        _check_fit(holder, path, depth)
        if isinstance(step, int):
            if step > max(MAX_INDEX, len(holder)):
                raise PathError(f"{show(path)} has an index above {MAX_INDEX}")
            holder.extend([None] * (step + 1 - len(holder)))
        if depth == len(path) - 1:
            holder[step] = value
        else:
            if (holder[step] if isinstance(step, int) else holder.get(step)) is None:
                holder[step] = [] if isinstance(path[depth + 1], int) else {}
            holder = holder[step]


def expand(root: Any, path: Path) -> list[Path]:
    """The path with each `[*]` replaced by every index or key that is there. It may be none."""
    if WILDCARD not in path:
        return [path]
    at = path.index(WILDCARD)
    holder = get(root, path[:at])
    steps = range(len(holder)) if isinstance(holder, list) else ()
    keys = holder if isinstance(holder, dict) else steps
    return [
        (*path[:at], key, *rest) for key in keys for rest in expand(holder[key], path[at + 1 :])
    ]


def _check_fit(holder: Any, path: Path, depth: int) -> None:
    wanted = list if isinstance(path[depth], int) else dict
    if not isinstance(holder, wanted):
        where = show(path[:depth]) or "the top"
        raise PathError(f"{show(path)}: {where} is {type_name(holder)}, not {_NAMES[wanted]}")
