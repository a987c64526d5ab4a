"""Which part of a request's object each part of a hook's result came from.

A part that the hook kept is the same Python object, wherever it moved. For an item that the hook
copied or built anew there is only its content to go by. Where that is in doubt, and the candidates
differ in what the hook could not see, the hook fails: a guess would give one item another's fields.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from towline.engine.errors import Explained
from towline.protocol.names import canonical


class Origin(NamedTuple):
    real: Any
    seen: Any
    """The same, as the hook's class showed it."""


class Origins:
    """Made before the hook runs, from the object that it is given."""

    def __init__(self, given: object = None, seen: Any = None, real: Any = None) -> None:
        # Each entry holds its object, so that no new one can take its id.
        self._given: dict[int, tuple[object, Origin | None]] = {}
        self._kept: dict[int, Origin] = {}
        for part, (view, whole) in _walk(given, seen, real):
            is_shared = id(part) in self._given  # a default, which says nothing of its place
            self._given[id(part)] = part, None if is_shared else Origin(whole, view)

    def follow(self, returned: object, after: Any) -> None:
        """`after` is what the hook returned, as JSON."""
        for part, (view,) in _walk(returned, after):
            if origin := self._given.get(id(part), (None, None))[1]:
                self._kept[id(view)] = origin

    def of(self, part: Any) -> Origin | None:
        """For a part of `after`."""
        return self._kept.get(id(part))

    def of_items(self, real: list[Any], seen: list[Any], after: list[Any]) -> list[Origin | None]:
        """None for an item that is new."""
        found = [self.of(item) for item in after]
        taken = {id(each.seen) for each in found if each}
        pairs = enumerate(zip(real, seen, strict=True))
        free = {i: Origin(*pair) for i, pair in pairs if id(pair[1]) not in taken}

        def pair(identity: Callable[[Any], object]) -> None:
            waiting: dict[object, deque[int]] = defaultdict(deque)
            for index, origin in free.items():
                waiting[identity(origin.seen)].append(index)
            waiting.pop(None, None)
            for index, item in enumerate(after):
                if found[index] is None and (places := waiting.get(identity(item))):
                    found[index] = free.pop(places.popleft())

        def left() -> list[int]:
            return [index for index, origin in enumerate(found) if origin is None]

        if not taken and seen == after:
            return list(free.values())
        if not (free and left()):
            return found
        copies, originals = [after[i] for i in left()], [each.seen for each in free.values()]
        if key := _key_field(originals, copies):
            pair(lambda item: _field(item, key))
        pair(canonical)
        unpaired, hidden = left(), {canonical(_hidden(*each)) for each in free.values()}
        if key or not (unpaired and free):
            return found
        if len(unpaired) == len(free) and len(hidden) == 1:
            for index, origin in zip(unpaired, free.values(), strict=True):
                if _may_be(origin.seen, after[index]):
                    found[index] = origin
        elif (
            hidden != {b"null"}
            and not all(_field(after[index], "name") for index in unpaired)
            and (len(unpaired) == len(free) or not (taken or self.of(after)))
        ):
            raise Explained(
                "it rebuilt a list whose items have fields that its class does not know, and which "
                "item is which can't be told; change the list and its items in place"
            )
        return found


def _walk(part: object, *views: Any) -> Iterator[tuple[object, tuple[Any, ...]]]:
    """Each record, map and list in `part`, with what stands for it in each of those views."""
    below: list[tuple[object, list[Any]]]
    if isinstance(part, list | tuple):
        if not all(isinstance(each, list) and len(each) == len(part) for each in views):
            return
        below = [(item, rest) for item, *rest in zip(part, *views, strict=True)]
    elif isinstance(part, msgspec.Struct | Mapping) and all(isinstance(v, dict) for v in views):
        if isinstance(part, msgspec.Struct):
            values = msgspec.structs.astuple(part)
            items = list(zip(part.__struct_encode_fields__, values, strict=True))
        else:
            items = list(part.items())
        below = [(item, [each.get(key) for each in views]) for key, item in items]
    else:
        return
    yield part, views
    for item, rest in below:
        yield from _walk(item, *rest)


def _key_field(originals: list[Any], copies: list[Any]) -> str:
    """The field that tells these items apart on both sides, if one stands out."""

    def pairs(key: str) -> set[tuple[int, int]]:
        sides = [[_field(item, key) for item in side] for side in (originals, copies)]
        places = [{value: i for i, value in enumerate(side) if value} for side in sides]
        if any(len(p) != sum(map(bool, side)) for p, side in zip(places, sides, strict=True)):
            return set()
        return {(places[0][value], places[1][value]) for value in places[0].keys() & places[1]}

    if pairs("name"):
        return "name"
    fields = [(k, v) for item in originals if isinstance(item, dict) for k, v in item.items()]
    # An edit often gives a number that a sibling had, and seldom such a string.
    for kind in (str, int):
        keys = sorted({key for key, value in fields if type(value) is kind})
        matches = {key: found for key in keys if (found := pairs(key))}
        if matches:
            best = max(matches, key=lambda key: len(matches[key]))
            is_whole = len(matches[best]) == min(len(originals), len(copies))
            agreed = all(each <= matches[best] for each in matches.values())
            return best if agreed and (is_whole or kind is str) else ""
    return ""


def _field(item: Any, key: str) -> bytes | None:
    return canonical(item[key]) if isinstance(item, dict) and item.get(key) is not None else None


def _may_be(original: Any, copy: Any) -> bool:
    """With another name and nothing else in common, it is another item."""
    return _field(original, "name") == _field(copy, "name")


def _hidden(real: Any, seen: Any) -> Any:
    """What `seen` does not show of `real`, or None."""
    if isinstance(real, dict) and isinstance(seen, dict):
        found = {k: _hidden(v, seen[k]) if k in seen else v for k, v in real.items()}
    elif isinstance(real, list) and isinstance(seen, list):
        found = {str(i): _hidden(*pair) for i, pair in enumerate(zip(real, seen, strict=False))}
    else:
        return None
    return {key: value for key, value in found.items() if value is not None} or None
