"""Reading a `managedFields` field set.

A set is a tree. `f:name` is a key of a map, `k:{...}` the item of a list with those keys, `v:...`
the member of a set, and `.` the node itself. A node with nothing under it is owned whole.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

_NEVER_OWNED = {
    "": ("apiVersion", "kind", "status"),
    "metadata": ("name", "namespace"),
}


def lost_path(manifest: dict[str, Any], owned: dict[str, Any], live: dict[str, Any]) -> str:
    """The first rendered path that has left the field set, or "" if none has.

    Values are not compared, since the API server stores them in its own form. `live` only settles
    the one case in which the set is ambiguous.
    """
    tracked = _without(manifest, _NEVER_OWNED[""])
    tracked["metadata"] = _without(manifest.get("metadata", {}), _NEVER_OWNED["metadata"])
    return _lost_in_map(tracked, owned, live) or ""


def project(value: Any, owned: dict[str, Any]) -> Any:
    """The part of a live value that the field set holds."""
    if not owned:
        return value
    if isinstance(value, dict):
        nodes = ((key, owned.get(f"f:{key}")) for key in value)
        return {key: project(value[key], node) for key, node in nodes if node is not None}
    if isinstance(value, list):
        items = _Items(owned)
        return [project(item, found[0]) for item in value if (found := items.nodes(item))]
    return value


class _Items:
    """Finds the nodes of a list's items, in constant time for each."""

    def __init__(self, owned: dict[str, Any]) -> None:
        parsed = [
            (key[0], msgspec.json.decode(key[2:]), node)
            for key, node in owned.items()
            if key != "."
        ]
        self._keyed = [(key, node) for tag, key, node in parsed if tag == "k"]
        self._members = {repr(key): node for tag, key, node in parsed if tag == "v"}
        self._names = sorted({name for key, _ in self._keyed for name in key})
        self._indexes: dict[tuple[str, ...], dict[tuple[Any, ...], list[dict[str, Any]]]] = {}

    def nodes(self, item: Any) -> list[dict[str, Any]]:
        if not self._keyed or not isinstance(item, dict):
            member = self._members.get(repr(_sorted(item)))
            return [] if member is None else [member]
        # An item may leave out a key that has a default, as a port does its protocol.
        names = tuple(name for name in self._names if name in item)
        index = self._indexes.get(names)
        if index is None:
            index = self._indexes[names] = {}
            for key, node in self._keyed:
                index.setdefault(tuple(key.get(name) for name in names), []).append(node)
        return index.get(tuple(item[name] for name in names), [])


def _sorted(value: Any) -> Any:
    return msgspec.to_builtins(value, order="sorted")


def _without(mapping: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _lost(value: Any, node: dict[str, Any] | None, live: Any) -> str | None:
    """None if nothing is lost, else the path from here, which may be ""."""
    if not isinstance(value, dict | list):
        return "" if node is None else None
    if not node:
        # An empty node is a value owned whole, or a map whose every key has been taken from us.
        # Then the keys have changed too, so one value that is still ours tells the two apart.
        leaves = list(_leaves(value, live))
        if not leaves or (node is not None and any(ours == theirs for ours, theirs in leaves)):
            return None
        return ""
    if isinstance(value, dict):
        return _lost_in_map(value, node, live)
    items = _Items(node)
    lives = live if isinstance(live, list) else []
    live_of = {id(found[0]): item for item in lives if (found := items.nodes(item))}
    for position, item in enumerate(value):
        losses = [_lost(item, each, live_of.get(id(each))) for each in items.nodes(item)]
        if None not in losses:
            return _join(f"[{position}]", losses[0] if losses else "")
    return None


def _lost_in_map(value: dict[str, Any], node: dict[str, Any], live: Any) -> str | None:
    live = live if isinstance(live, dict) else {}
    for key, item in value.items():
        if (below := _lost(item, node.get(f"f:{key}"), live.get(key))) is not None:
            return _join(key, below)
    return None


def _join(step: str, below: str | None) -> str:
    return f"{step}{'.' if below and below[0] != '[' else ''}{below or ''}"


def _leaves(value: Any, live: Any) -> Iterator[tuple[Any, Any]]:
    """Each scalar in `value`, beside what `live` has at the same place."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, live.get(key) if isinstance(live, dict) else None)
    elif isinstance(value, list):
        lives = live if isinstance(live, list) else []
        for position, item in enumerate(value):
            yield from _leaves(item, lives[position] if position < len(lives) else None)
    else:
        yield value, live
