"""The installation's Controllers, kept current by a watch."""

import asyncio
import logging
import math
import time
from collections.abc import Callable

import msgspec

from towline.authoring.resource import decode_resource
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError
from towline.kube.informer import Informers, Stream
from towline.protocol.controller import API_VERSION, ControllerResource, refusals
from towline.protocol.objects import RawObject

_log = logging.getLogger("towline.kube")

_WATCH_SECONDS = 8
"""Short, since this watch is also how a service learns that the API server has gone silent."""
_PATIENCE_SECONDS = 3


class Registry:
    controller = ""

    def __init__(self, informers: Informers, namespace: str) -> None:
        self.all: dict[str, ControllerResource] = {}
        self.refused: dict[str, str] = {}
        self.running: dict[str, ControllerResource] = {}
        """Those that may run, each with the spec that is in effect."""
        self.synced = asyncio.Event()
        self._failure: tuple[float, str] | None = (
            -math.inf,
            "the Controllers have not been listed yet",
        )
        self._listed: dict[str, ControllerResource] | None = None
        self._callbacks: list[Callable[[], None]] = []
        informers.listen(
            Stream(API_VERSION, "Controller", namespace, max_seconds=_WATCH_SECONDS), self
        )

    @property
    def problem(self) -> str:
        """Why this process can't see the cluster, once that has lasted for a while."""
        if self._failure is None or time.monotonic() - self._failure[0] < _PATIENCE_SECONDS:
            return ""
        return self._failure[1]

    def on_change(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)
        callback()

    def listing(self, kind: APIResource) -> None:
        self._listed = {}

    def put(self, stored: RawObject) -> None:
        try:
            controller = decode_resource(stored.body, ControllerResource)
        except msgspec.ValidationError as error:
            _log.error('the Controller "%s" is passed over: %s', stored.meta.name, error)
            return
        if self._listed is not None:
            self._listed[stored.meta.name] = controller
        else:
            self.all[stored.meta.name] = controller
            self._changed()

    def listed(self) -> None:
        self.all, self._listed = self._listed or {}, None
        if not self.synced.is_set():
            self._failure = None
        self.synced.set()
        self._changed()

    def remove(self, stored: RawObject) -> None:
        self.all.pop(stored.meta.name, None)
        self._changed()

    def outside(self, stored: RawObject) -> None:
        """Controllers are not watched by label."""

    def failed(self, error: ApiError) -> None:
        self._failure = (self._failure[0] if self._failure else time.monotonic(), str(error))

    def watching(self) -> None:
        self._failure = None

    def _changed(self) -> None:
        present = {n: c.in_effect for n, c in self.all.items() if not c.metadata.deletion_timestamp}
        self.refused = refusals(present.values())
        self.running = {name: c for name, c in present.items() if name not in self.refused}
        for callback in self._callbacks:
            callback()
