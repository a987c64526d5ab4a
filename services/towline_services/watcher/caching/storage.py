"""The cluster's StorageClasses, which tell whether a claim that is not bound is ready."""

from collections.abc import Callable

import msgspec

from towline.kube.discovery import APIResource
from towline.kube.informer import Stream
from towline.protocol.objects import RawObject
from towline_services.watcher.caching.handler import EventHandler


class StorageClasses(EventHandler):
    """`edited` is called when `late_binding` changes after the first list."""

    def __init__(
        self, controller: str, changed: Callable[[], None], edited: Callable[[], None]
    ) -> None:
        super().__init__(controller, Stream("storage.k8s.io/v1", "StorageClass"), changed)
        self.late_binding: set[str] = set()
        self._unseen: set[str] = set()
        self._edited = edited

    def listing(self, kind: APIResource) -> None:
        super().listing(kind)
        self._unseen = set(self.late_binding)

    def put(self, stored: RawObject) -> None:
        self._unseen.discard(stored.meta.name)
        mode = msgspec.json.decode(stored.body).get("volumeBindingMode")
        self._set(stored.meta.name, late=mode == "WaitForFirstConsumer")

    def remove(self, stored: RawObject) -> None:
        self._set(stored.meta.name, late=False)

    def listed(self) -> None:
        for name in self._unseen:
            self._set(name, late=False)
        super().listed()

    def _set(self, name: str, *, late: bool) -> None:
        if late != (name in self.late_binding):
            self.late_binding ^= {name}
            if self.synced:
                self._edited()
