"""Noticing that the parents' CRD has changed.

The API server sends no event for the objects whose fields a new schema hides. A cached parent would
go on showing them, and a write made on its word would erase them.
"""

from collections.abc import Callable

from towline.kube.informer import Stream
from towline.protocol.objects import RawObject
from towline_services.watcher.caching.handler import EventHandler

_STREAM = Stream("apiextensions.k8s.io/v1", "CustomResourceDefinition", changes_only=True)


class Definitions(EventHandler):
    """`edited` is called with the name of a CRD whose spec may have changed."""

    def __init__(
        self, controller: str, changed: Callable[[], None], edited: Callable[[str], None]
    ) -> None:
        super().__init__(controller, _STREAM, changed)
        self._generations: dict[str, int] = {}
        self._edited = edited

    def put(self, stored: RawObject) -> None:
        name, generation = stored.meta.name, stored.meta.generation
        if generation > self._generations.get(name, 1):
            self._generations[name] = generation
            self._edited(name)

    def remove(self, stored: RawObject) -> None:
        self._generations.pop(stored.meta.name, None)
