"""Telling a reconcile's own writes, as they come back on a watch, from others' changes.

The event for a write can arrive before the Done that names it, or after. Either way it starts no
reconcile, and until all such events are in, the cache is known to be behind.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from towline.protocol.messages import Write
from towline_services.watcher.priority import Priority

Version = tuple[str, str]
"""An object's uid and resourceVersion. The latter is "" for a child that is going or gone."""


class _Heard(NamedTuple):
    version: Version
    priority: Priority
    status_of: str | None
    earlier: "_Heard | None"


class Expectations:
    """Its fields hold immutable values, so that a copy is cheap and shares nothing that changes."""

    __slots__ = ("_expected", "_heard", "_in_flight")

    def __init__(self) -> None:
        self._in_flight = True
        self._heard: _Heard | None = None
        self._expected: frozenset[Version] = frozenset()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expectations) and self._fields() == other._fields()

    def copy(self) -> "Expectations":
        other = Expectations()
        other._in_flight, other._heard, other._expected = self._fields()
        return other

    @property
    def behind(self) -> bool:
        return bool(self._expected)

    @property
    def over(self) -> bool:
        return not self._in_flight and not self._expected

    def hear(self, version: Version, priority: Priority, status_of: str | None = None) -> bool:
        """Whether an event is known, by now, to be someone else's change."""
        if self._in_flight:
            self._heard = _Heard(version, priority, status_of, self._heard)
            return False
        if version in self._expected:
            self._expected -= {version}
            return False
        return True

    def done(self, writes: Iterable[Write], unread: Collection[str] = ()) -> Priority | None:
        """The follow-up's priority, if others made a change or the render read what it wrote."""
        heard: dict[Version, Priority] = {}
        ignored = set()
        while self._heard is not None:
            version, heard[version], status_of, self._heard = self._heard
            if status_of in unread:
                ignored.add(version)
        written = {(write.uid, write.resource_version): write.counts for write in writes}
        self._in_flight, self._expected = False, frozenset(written.keys() - heard.keys())
        ignored.update(written)
        priorities = [priority for version, priority in heard.items() if version not in ignored]
        return min([*priorities, *[Priority.CHILD] * any(written.values())], default=None)

    def _fields(self) -> tuple[bool, _Heard | None, frozenset[Version]]:
        return self._in_flight, self._heard, self._expected
