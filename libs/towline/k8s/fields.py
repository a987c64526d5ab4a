"""Reading a `managedFields` field set.

A set is a tree. `f:name` is a key of a map, `k:{...}` the item of a list with those keys, `v:...`
the member of a set, and `.` the node itself. A node with nothing under it is owned whole.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from towline.k8s import builtin
from towline.k8s.keys import group_of

FieldSet = dict[str, Any]

_NEVER_OWNED = ("apiVersion", "kind", "status")
_NAMES = ("name", "namespace")
_UNORDERED = ("Pod", "Job")
"""No edit can reorder their lists, though a webhook may have."""


def lost_path(
    manifest: dict[str, Any], owned: FieldSet, live: dict[str, Any], *, suspected: bool = False
) -> str:
    """The first rendered path that has left the field set, or "" if none has.

    Values are not compared, since the API server stores them in its own form. But ownership does
    not show the order of a list, nor every edit of a value that holds no scalar. With `suspected`,
    a path counts if `live` hints at such an edit; only the API server can say for sure.
    """
    is_builtin = "apiVersion" in manifest and group_of(manifest["apiVersion"]) in builtin.GROUPS
    tracked = {key: value for key, value in manifest.items() if key not in _NEVER_OWNED}
    metadata = {k: v for k, v in tracked.pop("metadata", {}).items() if k not in _NAMES}
    ordered = suspected and is_builtin and manifest.get("kind") not in _UNORDERED
    return (
        _Comparison(is_builtin, suspected, ordered).in_map(tracked, owned, live)
        or _Comparison(is_builtin, False, False).in_map({"metadata": metadata}, owned, live)
        or ""
    )


def project(value: Any, owned: FieldSet) -> Any:
    """The part of a live value that the field set holds."""
    if not owned:
        return value
    if isinstance(value, dict):
        nodes = ((key, owned.get(f"f:{key}")) for key in value)
        return {key: project(value[key], node) for key, node in nodes if node is not None}
    if isinstance(value, list):
        steps = Items(owned).steps(value)
        return [project(item, owned[step]) for item, step in zip(value, steps, strict=True) if step]
    return value


class Items:
    """Pairs a list's items with the steps of its field set, in constant time for each."""

    def __init__(self, node: FieldSet) -> None:
        parsed = [(step, msgspec.json.decode(step[2:])) for step in node if step[0] in "kv"]
        self._keyed = [(step, key) for step, key in parsed if step[0] == "k"]
        self._members = {repr(key): step for step, key in parsed if step[0] == "v"}
        self._names = sorted({name for _, key in self._keyed for name in key})
        self._indexes: dict[tuple[str, ...], dict[tuple[Any, ...], list[str]]] = {}

    def steps(self, items: Sequence[Any]) -> list[str]:
        """Each item's own step, or "" if it has none."""
        if not self._keyed:
            canonical = (msgspec.to_builtins(item, order="sorted") for item in items)
            return [self._members.get(repr(item), "") for item in canonical]
        given = [
            tuple(name for name in self._names if name in item) if isinstance(item, dict) else ()
            for item in items
        ]
        # An item may leave out a key that has a default, as a port does its protocol. It gets what
        # is left once its siblings that name the key have theirs.
        steps, taken = [""] * len(items), set()
        for position in sorted(range(len(items)), key=lambda each: -len(given[each])):
            for step in self._candidates(given[position], items[position]):
                if step not in taken:
                    steps[position] = step
                    taken.add(step)
                    break
        return steps

    def _candidates(self, names: tuple[str, ...], item: Any) -> list[str]:
        index = self._indexes.get(names)
        if index is None:
            index = self._indexes[names] = {}
            for step, key in self._keyed:
                index.setdefault(tuple(key.get(name) for name in names), []).append(step)
        try:
            return index.get(tuple(item[name] for name in names), [])
        except TypeError:  # a key that is no scalar, which the API server will refuse
            return []


class _Comparison(NamedTuple):
    """Each method gives None if nothing is lost, else the path from there, which may be ""."""

    is_builtin: bool
    suspected: bool
    ordered: bool

    def in_map(self, value: dict[str, Any], node: FieldSet, live: Any) -> str | None:
        live = live if isinstance(live, dict) else {}
        for key, item in value.items():
            below = node.get(f"f:{key}")
            if isinstance(item, dict | list):
                if (lost := self.in_value(item, below, live.get(key))) is not None:
                    return _join(key, lost)
            elif below is None:
                return key
        return None

    def in_value(self, value: Any, node: FieldSet | None, live: Any) -> str | None:
        if node is None:
            return "" if self.is_lost_unowned(value, live) else None
        if not node:
            # It is owned whole. Or, in a custom resource, its every key has been taken from us:
            # then the keys have changed too, so one that is as rendered tells the two apart.
            if self.is_builtin or not value or any(_matches(value, live)):
                return None
            return "" if self.suspected or any(True for _ in _scalars(value)) else None
        if isinstance(value, list):
            return self.in_list(value, node, live)
        # The server drops false, 0 and "", so removing what held only those takes nothing from us.
        if self.suspected and live is None and value and not any(_scalars(value)):
            return ""
        return self.in_map(value, node, live)

    def is_lost_unowned(self, value: Any, live: Any) -> bool:
        """An apply records everything but an empty list that merges by key."""
        if any(True for _ in _scalars(value)):
            return True
        dropped = self.is_builtin and value == [] and live is None
        return self.suspected and live != value and not dropped

    def in_list(self, value: list[Any], node: FieldSet, live: Any) -> str | None:
        items, lives = Items(node), live if isinstance(live, list) else []
        steps = items.steps(value)
        live_of = dict(zip(items.steps(lives), lives, strict=True))
        for position, (item, step) in enumerate(zip(value, steps, strict=True)):
            if not step:
                return f"[{position}]"
            if isinstance(item, dict):
                lost = self.in_value(item, node[step], live_of.get(step))
                if lost is not None:
                    return _join(f"[{position}]", lost)
        if self.ordered and len(steps) > 1:
            rendered = set(steps)
            if [s for s in live_of if s in rendered] != [s for s in steps if s in live_of]:
                return ""
        return None


def _scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _scalars(item)
    else:
        yield value


def _join(step: str, below: str) -> str:
    return f"{step}{'.' if below and below[0] != '[' else ''}{below}"


def _matches(value: Any, live: Any) -> Iterator[bool]:
    """For each leaf of `value`, whether `live` has it too."""
    if not isinstance(value, dict | list):
        yield value == live
    elif not value:
        yield type(live) is type(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _matches(item, live.get(key) if isinstance(live, dict) else None)
    else:
        lives = live if isinstance(live, list) else []
        for position, item in enumerate(value):
            yield from _matches(item, lives[position] if position < len(lives) else None)
