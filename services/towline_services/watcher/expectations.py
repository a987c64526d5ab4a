"""Telling a reconcile's own writes, coming back on a watch, from news.

An echo can arrive before the Done that names it, or after. Either way it is dropped, and until
every echo is in, the cache is known to be behind.
"""

from collections.abc import Iterable

from towline.protocol.messages import Write
from towline_services.watcher.scheduler import Priority

Version = tuple[str, str]
"""An object's uid and resourceVersion. The latter is "" for a child that is going or gone."""


class Expectations:
    __slots__ = ("_awaited", "_heard")

    def __init__(self) -> None:
        self._heard: dict[Version, Priority] | None = {}
        self._awaited: set[Version] = set()

    @property
    def behind(self) -> bool:
        return bool(self._awaited)

    @property
    def over(self) -> bool:
        return self._heard is None and not self._awaited

    def hear(self, version: Version, priority: Priority) -> bool:
        """Whether an event is known, by now, to be news."""
        if self._heard is not None:
            self._heard[version] = priority
            return False
        if version in self._awaited:
            self._awaited.remove(version)
            return False
        return True

    def done(self, writes: Iterable[Write]) -> Priority | None:
        """The lane of the follow-up, if there was news or the render read what it then changed."""
        heard, self._heard = self._heard or {}, None
        priorities = []
        for write in writes:
            version = (write.uid, write.resource_version)
            if heard.pop(version, None) is None:
                self._awaited.add(version)
            if write.counts:
                priorities.append(Priority.CHILD)
        return min([*priorities, *heard.values()], default=None)
