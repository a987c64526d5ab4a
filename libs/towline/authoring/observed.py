"""Live objects, as an operator's functions see them.

An `Observed` is a dict, so it can be read, iterated and placed in a manifest like any other. It
differs in one way: reading a key or an index that is absent makes the slot wait, and says for what.
"""

from collections.abc import Mapping
from typing import Any, SupportsIndex, TypeAlias

from towline.authoring.signals import Wait

Manifest: TypeAlias = dict[str, Any]
Path: TypeAlias = tuple[str | int, ...]

_REQUIRED: Any = object()


def format_path(path: Path) -> str:
    """`("status", "ingress", 0, "ip")` as `status.ingress[0].ip`."""
    steps = (f"[{s}]" if not isinstance(s, str) or "." in s else f".{s}" for s in path)
    return "".join(steps).removeprefix(".")


class Absent(Wait):
    """A live object lacks the value that was asked for."""

    def __init__(self, source: str, path: Path) -> None:
        super().__init__(f"{source} has no {format_path(path)} yet")
        self.source = source
        self.path = path


class _AbsentKey(Absent, KeyError):
    pass


class _AbsentIndex(Absent, IndexError):
    pass


class Observed(dict[str, Any]):
    """A private copy of a live object. `source` is what a waiting message calls it."""

    __slots__ = ("_path", "_source")

    def __init__(self, data: Mapping[str, Any], source: str = "the object", _path: Path = ()):
        super().__init__(data)
        self._source = source
        self._path = _path
        for key, value in data.items():
            if isinstance(value, dict | list):
                self[key] = _observe(value, source, (*_path, key))

    def __missing__(self, key: str) -> Any:
        raise _AbsentKey(self._source, (*self._path, key))

    def at(self, *path: str | int, default: Any = _REQUIRED) -> Any:
        """The value at `path`. If it is absent: `default`, or with no default the slot waits."""
        value: Any = self
        for step in path:
            try:
                value = None if isinstance(value, str) else value[step]
            except (LookupError, TypeError):
                value = None
            if value is None:
                if default is _REQUIRED:
                    raise _AbsentKey(self._source, (*self._path, *path))
                return default
        return value


class _ObservedList(list[Any]):
    __slots__ = ("_path", "_source")

    def __init__(self, items: list[Any], source: str, path: Path) -> None:
        super().__init__(_observe(item, source, (*path, i)) for i, item in enumerate(items))
        self._source = source
        self._path = path

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            return super().__getitem__(index)
        try:
            return super().__getitem__(index)
        except IndexError:
            raise _AbsentIndex(self._source, (*self._path, int(index))) from None


def _observe(value: Any, source: str, path: Path) -> Any:
    if isinstance(value, dict):
        return Observed(value, source, path)
    if isinstance(value, list):
        return _ObservedList(value, source, path)
    return value
