"""One stream of one kind, and whether it can be relied on."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError
from towline.kube.informer import Stream
from towline.protocol.controller import ANYWHERE, ControllerSpec
from towline.protocol.keys import kind_key
from towline.protocol.objects import RawObject

_PATIENCE_SECONDS = 15
"""How long a passing error may keep a first list from finishing before other kinds go ahead."""


def child_scope(spec: ControllerSpec) -> list[str]:
    """The namespaces in which children and related objects are watched. "" is all of them."""
    if not spec.namespaces or ANYWHERE in spec.child_namespaces:
        return [""]
    return sorted({*spec.namespaces, *spec.child_namespaces})


class EventHandler(ABC):
    """`changed` is called when the feed becomes usable, or stops being so."""

    def __init__(self, controller: str, stream: Stream, changed: Callable[[], None]) -> None:
        self.controller = controller
        self.stream = stream
        self.key = kind_key(stream.api_version, stream.kind)
        self.kind: APIResource | None = None
        self.synced = False
        self.error: ApiError | None = None
        self._changed = changed
        self._since = time.monotonic()

    @property
    def decided(self) -> bool:
        return self.synced or self.error is not None

    @property
    def problem(self) -> str:
        return f"cannot watch {self.key}: {self.error}" if self.error else ""

    def listing(self, kind: APIResource) -> None:
        self.kind = kind

    @abstractmethod
    def put(self, stored: RawObject) -> None: ...

    @abstractmethod
    def remove(self, stored: RawObject) -> None: ...

    def outside(self, stored: RawObject) -> None:  # noqa: B027
        """Only a feed by label is given any."""

    def listed(self) -> None:
        if not self.synced:
            self.synced, self.error = True, None
            self._changed()

    def failed(self, error: ApiError) -> None:
        # A cache that has synced stays usable through an outage: every write has preconditions.
        lasting = error.status in (400, 403, 404, 405)
        overdue = not self.synced and time.monotonic() - self._since > _PATIENCE_SECONDS
        if lasting or overdue:
            news = self.error is None or self.error.status != error.status
            self.synced, self.error = False, error
            if news:
                self._changed()
