"""From what a mutating hook changed to a JSON patch that touches nothing else.

A typed hook sees only the fields that its class knows, in the class's own spelling. So its change
is the difference between its view before and after, and `rebase` makes that change to the real
object. Items of a list are followed as they move, so each keeps its unknown fields.
"""

from collections.abc import Iterator
from operator import is_
from typing import Any

from towline.webhooks.origins import Origin, Origins

Json = dict[str, Any]


def rebase(real: Any, before: Any, after: Any, origins: Origins | None = None) -> Any:
    """`real`, changed as `before` was to make `after`. A key that becomes None is removed."""
    origins = origins or Origins()
    real, before = origins.of(after) or (real, before)
    if isinstance(before, dict) and isinstance(after, dict):
        result = dict(real) if isinstance(real, dict) else dict(before)
        changed = False
        for key in {**before, **after}:
            old, new = before.get(key), after.get(key)
            if new is None:
                if old is not None:
                    changed = True
                    result.pop(key, None)
            elif (value := rebase(was := result.get(key, old), old, new, origins)) is not was:
                changed, result[key] = True, value
        return result if changed else real
    if (
        all(isinstance(each, list) for each in (real, before, after))
        and len(real) == len(before)  # not a set, which the view has sorted
        and any(isinstance(item, dict | list) for item in (*before, *after))
    ):
        found = (each or Origin(None, None) for each in origins.of_items(real, before, after))
        items = [rebase(*origin, item, origins) for item, origin in zip(after, found, strict=True)]
        return real if len(items) == len(real) and all(map(is_, items, real)) else items
    if _same(before, after):
        return real
    if isinstance(after, dict):  # it is new, but may hold what was moved into it
        return {k: rebase(None, None, v, origins) for k, v in after.items() if v is not None}
    return [rebase(None, None, x, origins) for x in after] if isinstance(after, list) else after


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


def _same(one: Any, other: Any) -> bool:
    """Python takes True for 1, and JSON does not."""
    if one != other:
        return False
    if isinstance(one, dict):
        return one is other or all(_same(value, other[key]) for key, value in one.items())
    if isinstance(one, list):
        return one is other or all(map(_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool)
