"""From what a mutating hook changed to a JSON patch that touches nothing else.

A typed hook sees only the fields that its class knows, in the class's own spelling. So its change
is the difference between its view before and after, and `rebase` makes that change to the real
object. Items of a list are followed as they move, so each keeps its unknown fields.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

from towline.protocol.names import canonical

Json = dict[str, Any]


def rebase(real: Any, before: Any, after: Any) -> Any:
    """`real`, changed as `before` was to make `after`. A key that becomes None is removed."""
    if isinstance(before, dict) and isinstance(after, dict):
        result = dict(real) if isinstance(real, dict) else dict(before)
        changed = False
        for key in {**before, **after}:
            old, new = before.get(key), after.get(key)
            if _same(old, new):
                continue
            changed = True
            if new is None:
                result.pop(key, None)
            else:
                result[key] = rebase(result.get(key, old), old, new)
        return result if changed else real
    if isinstance(before, list) and isinstance(after, list) and isinstance(real, list):
        if len(real) != len(before) or not any(isinstance(x, dict | list) for x in before):
            return _without_none(after)  # a set, say, which the view has sorted
        return [
            _without_none(item) if origin is None else rebase(real[origin], before[origin], item)
            for item, origin in zip(after, _origins(before, after), strict=True)
        ]
    return real if _same(before, after) else _without_none(after)


def json_patch(old: Any, new: Any, path: str = "") -> Iterator[Json]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            below = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": below}
            elif key not in old:
                yield {"op": "add", "path": below, "value": new[key]}
            elif old[key] is not new[key]:
                yield from json_patch(old[key], new[key], below)
    elif isinstance(old, list) and isinstance(new, list):
        shared, tail = min(len(old), len(new)), 0
        while tail < shared and _same(old[-1 - tail], new[-1 - tail]):
            tail += 1
        for index in range(shared - tail):
            yield from json_patch(old[index], new[index], f"{path}/{index}")
        for index in reversed(range(shared - tail, len(old) - tail)):
            yield {"op": "remove", "path": f"{path}/{index}"}
        for index in range(shared - tail, len(new) - tail):
            yield {"op": "add", "path": f"{path}/{index}", "value": new[index]}
    elif not _same(old, new):
        yield {"op": "replace", "path": path, "value": new}


def _origins(before: list[Any], after: list[Any]) -> list[int | None]:
    """Where each item was: it is equal to one, or has its name, or is where an unnamed one was."""
    origins: list[int | None] = [None] * len(after)
    free = dict.fromkeys(range(len(before)))

    def pair(identity: Callable[[Any], object]) -> None:
        waiting: dict[object, deque[int]] = defaultdict(deque)
        for index in free:
            waiting[identity(before[index])].append(index)
        waiting.pop(None, None)
        for index, item in enumerate(after):
            if origins[index] is None and (found := waiting.get(identity(item))):
                origins[index] = origin = found.popleft()
                del free[origin]

    pair(canonical)
    pair(_name)
    # What is left has been edited only if nothing came or went; else who is who is unknown.
    unpaired = [index for index, origin in enumerate(origins) if origin is None]
    if len(unpaired) == len(free):
        for index, origin in zip(unpaired, free, strict=True):
            if _name(after[index]) == _name(before[origin]) or _renamed(
                before[origin], after[index]
            ):
                origins[index] = origin
    return origins


def _name(item: Any) -> str | None:
    name = item.get("name") if isinstance(item, dict) else None
    return name if isinstance(name, str) else None


def _renamed(one: Any, other: Any) -> bool:
    both = isinstance(one, dict) and isinstance(other, dict)
    return both and len(one) > 1 and _same(one | {"name": ""}, other | {"name": ""})


def _same(one: Any, other: Any) -> bool:
    """Python takes True for 1, and JSON does not."""
    if one != other:
        return False
    if isinstance(one, dict):
        return one is other or all(_same(value, other[key]) for key, value in one.items())
    if isinstance(one, list):
        return one is other or all(map(_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool)


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    return [_without_none(item) for item in value] if isinstance(value, list) else value
