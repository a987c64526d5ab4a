"""Sharing a value that the API server can only replace whole, such as `tolerations`.

Field managers don't reach inside such a value, so a patch keeps its own account of the parts: each
item of a list, and each scalar under a key of a map.
"""

from collections.abc import Collection, Iterator
from typing import Any

from towline.protocol.names import digest

Part = tuple[str, ...]
"""The keys that lead to an item or a scalar, and then a digest of it."""

_COMMAND_LINES = ("command", "args")


def parts(value: Any, keys: tuple[str, ...]) -> Iterator[Part]:
    """`keys` begins with the name of the value's own field, here and below."""
    if isinstance(value, dict):
        for key, below in value.items():
            yield from parts(below, (*keys, key))
    elif isinstance(value, list):
        yield from ((*keys, "[]", digest(item)) for item in _items(value, keys))
    elif value is not None:
        yield (*keys, digest(value))


def clash(one: Part, other: Part) -> bool:
    """Whether the two give one key different values. A list has room for both."""
    return one != other and one[:-1] == other[:-1] and one[-2] != "[]"


def without(value: Any, gone: Collection[Part], keys: tuple[str, ...]) -> Any:
    """A key goes with the last of its parts. The value itself is left empty."""
    if isinstance(value, dict):
        rest = {key: without(below, gone, (*keys, key)) for key, below in value.items()}
        return {k: v for k, v in rest.items() if v == value[k] or v not in (None, [], {})}
    if isinstance(value, list):
        return _join(e for e in _items(value, keys) if (*keys, "[]", digest(e)) not in gone)
    return None if (*keys, digest(value)) in gone else value


def merged(live: Any, wanted: Any, keys: tuple[str, ...]) -> Any:
    """`live`, with each part of `wanted` that it lacks."""
    if isinstance(live, dict) and isinstance(wanted, dict):
        return live | {k: merged(live.get(k), v, (*keys, k)) for k, v in wanted.items()}
    if not (isinstance(live, list) and isinstance(wanted, list)):
        return wanted
    has, wants = (set(map(digest, _items(each, keys))) for each in (live, wanted))
    if has <= wants or replaces(live, wanted, keys):
        return wanted
    return live + _join(each for each in _items(wanted, keys) if digest(each) not in has)


def replaces(live: Any, wanted: Any, keys: tuple[str, ...]) -> bool:
    """Whether `wanted` is another command line, to which the words of `live` mean nothing."""
    if not (is_whole(wanted, keys) and isinstance(live, list)):
        return False
    return not set(parts(live, keys)) <= set(parts(wanted, keys))


def is_whole(value: Any, keys: tuple[str, ...]) -> bool:
    """Whether it is a command line from its first word, and not just options to add to one."""
    return _is_command_line(value, keys) and not (keys[-1] == "args" and value[0].startswith("-"))


def as_stored(wanted: Any, sent: Any, stored: Any) -> Any:
    """`wanted` with the API server's defaults, given that it would store `sent` as `stored`."""
    if not isinstance(wanted, dict | list):
        return wanted if stored is None else stored
    if {type(sent), type(stored)} != {type(wanted)}:
        return wanted
    if isinstance(wanted, dict):
        return {k: as_stored(v, sent.get(k), stored.get(k)) for k, v in wanted.items()}
    if len(sent) != len(stored):
        return wanted
    forms = dict(zip(map(digest, sent), stored, strict=True))
    return [forms.get(digest(item), item) for item in wanted]


def _is_command_line(value: Any, keys: tuple[str, ...]) -> bool:
    is_words = isinstance(value, list) and bool(value) and all(isinstance(e, str) for e in value)
    return is_words and keys[-1] in _COMMAND_LINES


def _items(value: list[Any], keys: tuple[str, ...]) -> list[list[Any]]:
    """Each is a run of elements: one, or an option of a command line with its values."""
    is_command_line = _is_command_line(value, keys)
    items: list[list[Any]] = []
    for each in value:
        if is_command_line and items and items[-1][0].startswith("-") and not each.startswith("-"):
            items[-1].append(each)
        else:
            items.append([each])
    return items


def _join(items: Iterator[list[Any]]) -> list[Any]:
    return [each for item in items for each in item]
