"""The installation's Controllers, kept current by a watch."""

import asyncio
import logging
from collections.abc import Callable

import msgspec

from towline.authoring.resource import decode_resource
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError
from towline.kube.informer import Informers, Stream
from towline.protocol.controller import API_VERSION, ControllerResource, refusals
from towline.protocol.objects import RawObject

_log = logging.getLogger("towline.kube")


class Registry:
    controller = ""

    def __init__(self, informers: Informers, namespace: str) -> None:
        self.all: dict[str, ControllerResource] = {}
        self.refused: dict[str, str] = {}
        self.running: dict[str, ControllerResource] = {}
        self.synced = asyncio.Event()
        self.problem = "the Controllers have not been listed yet"
        self._listed: dict[str, ControllerResource] | None = None
        self._callbacks: list[Callable[[], None]] = []
        informers.listen(Stream(API_VERSION, "Controller", namespace), self)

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
        self.all, self._listed, self.problem = self._listed or {}, None, ""
        self.synced.set()
        self._changed()

    def remove(self, stored: RawObject) -> None:
        self.all.pop(stored.meta.name, None)
        self._changed()

    def outside(self, stored: RawObject) -> None:
        """Controllers are not watched by label."""

    def failed(self, error: ApiError) -> None:
        if not self.synced.is_set():
            self.problem = str(error)

    def _changed(self) -> None:
        present = {n: c for n, c in self.all.items() if c.metadata.deletion_timestamp is None}
        self.refused = refusals(present.values())
        self.running = {name: c for name, c in present.items() if name not in self.refused}
        for callback in self._callbacks:
            callback()
