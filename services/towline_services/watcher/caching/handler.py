"""The receiver of one stream of one kind, and whether what it holds can be relied on."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from towline.k8s.keys import kind_key
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, UnknownKind
from towline.kube.informer import Stream
from towline.protocol.objects import RawObject

_PATIENCE_SECONDS = 12
"""How long a passing error may last before it is reported."""


class EventHandler(ABC):
    """`changed` is called when the handler becomes usable, or stops being so."""

    def __init__(self, controller: str, stream: Stream, changed: Callable[[], None]) -> None:
        self.controller = controller
        self.stream = stream
        self.key = kind_key(stream.api_version, stream.kind)
        self.kind: APIResource | None = None
        self.synced = False
        self.error: ApiError | None = None
        """Why it has not synced, once that is no longer worth waiting for."""
        self.interrupted = False
        """It has synced, but the API server has been away since, and may have been restored."""
        self._changed = changed
        self._failing: tuple[float, ApiError] | None = None

    @property
    def decided(self) -> bool:
        return self.synced or self.error is not None

    @property
    def is_current(self) -> bool:
        return self.synced and not self.interrupted and self._failing is None

    @property
    def is_absent(self) -> bool:
        """The cluster has no such kind, in any version."""
        return isinstance(self.error, UnknownKind) and self.error.status == 404

    @property
    def problem(self) -> str:
        error = self.error or self._overdue()
        return f"cannot watch {self.key}: {error}" if error else ""

    def listing(self, kind: APIResource) -> None:
        self.kind = kind

    @abstractmethod
    def put(self, stored: RawObject) -> None: ...

    @abstractmethod
    def remove(self, stored: RawObject) -> None: ...

    def outside(self, stored: RawObject) -> None:  # noqa: B027
        """Only a handler of a stream by label is given any."""

    def listed(self) -> None:
        if self.interrupted or not self.synced:
            self.synced, self.error, self.interrupted = True, None, False
            self._changed()

    def watching(self) -> None:
        self._failing = None

    def failed(self, error: ApiError) -> None:
        self._failing = (self._failing[0] if self._failing else time.monotonic(), error)
        # A cache that has synced stays usable through an outage: every write has preconditions.
        lasting = error.status in (400, 403, 404, 405)
        if lasting or (not self.synced and self._overdue()):
            news = self.error is None or self.error.status != error.status
            self.synced, self.error, self.interrupted = False, error, False
            if news:
                self._changed()
        elif self.synced and error.unreachable and not self.interrupted:
            self.interrupted = True
            self._changed()

    def _overdue(self) -> ApiError | None:
        if self._failing is not None and time.monotonic() - self._failing[0] > _PATIENCE_SECONDS:
            return self._failing[1]
        return None
