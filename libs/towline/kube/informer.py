"""List, then watch, for ever. Listeners that need the same stream share one.

    listing --listed--> watching --ended or cut--> watching
       ^                    |
       +--------------------+  410 Gone, silence, no connection, a refusal, a new listener

A watch is resumed only if the API server has been there all along. Once it has been away, etcd may
have been restored, and versions repeat: a watch from ours would stay silent, and then skip changes.

An informer keeps no objects. A listener keeps what it needs, and is told when a list begins and
ends so that it can drop whatever vanished while nobody was watching.

An object that lost the stream's label in such a gap is in neither the list nor the watch. So each
list by label is followed, in the background, by one pass over the metadata of the rest.
"""

import asyncio
import contextlib
import contextvars
import logging
import random
import time
from typing import NamedTuple, Protocol

import msgspec

from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError
from towline.protocol.nesting import decode_envelope
from towline.protocol.objects import RawObject, read_object
from towline.telemetry import metrics, scope
from towline.telemetry.logs import ThrottledLog
from towline.telemetry.tasks import supervised

_log = logging.getLogger("towline.kube")

_RETRY_SECONDS = (0.1, 3.0)
_SEARCH_RETRY_SECONDS = (1.0, 300.0)
_LATE_SECONDS = 5
_USEFUL_SECONDS = 0.5


class Stream(NamedTuple):
    api_version: str
    kind: str
    namespace: str = ""
    """Ignored for a kind that has none."""
    label: str = ""
    """Only objects that have this label, with any value."""
    changes_only: bool = False
    """List nothing, and watch metadata alone."""
    max_seconds: int = 2**31
    """Renew the watch this often at least, and so notice this soon that it is dead."""
    name: str = ""
    """Only the object of this name, for which a right by name is enough."""
    any_version: bool = False
    """Use another version of the kind if this one is not served."""
    field_selector: str = ""

    @property
    def fields(self) -> str:
        return f"metadata.name={self.name}" if self.name else self.field_selector


class Listener(Protocol):
    controller: str

    def listing(self, kind: APIResource) -> None: ...

    def put(self, stored: RawObject) -> None: ...

    def listed(self) -> None: ...

    def watching(self) -> None:
        """The server has accepted a watch, so any failure is over."""

    def remove(self, stored: RawObject) -> None: ...

    def outside(self, stored: RawObject) -> None:
        """The metadata of an object that lacks the label. It may be older than what `put` has."""

    def failed(self, error: ApiError) -> None:
        """A new list comes next, unless we were only told to wait or to log in again."""


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


_event = msgspec.json.Decoder(_Event)


class Informers:
    def __init__(self, client: Client, watch_seconds: int = 30) -> None:
        self._client = client
        self._watch_seconds = watch_seconds
        self._informers: dict[Stream, _Informer] = {}

    def listen(self, stream: Stream, listener: Listener) -> None:
        if stream not in self._informers:
            controller = self._client.for_controller(listener.controller)
            self._informers[stream] = _Informer(controller, stream, self._watch_seconds)
        self._informers[stream].add(listener)

    def leave(self, stream: Stream, listener: Listener) -> None:
        informer = self._informers[stream]
        informer.listeners = [each for each in informer.listeners if each is not listener]
        if not informer.listeners:
            self._informers.pop(stream).stop()

    def relist(self, stream: Stream) -> None:
        self._informers[stream].restart()

    def close(self) -> None:
        for informer in self._informers.values():
            informer.stop()


class _Informer:
    def __init__(self, client: Client, stream: Stream, watch_seconds: int) -> None:
        self.listeners: list[Listener] = []
        self._client = client
        self._stream = stream
        self._watch_seconds = watch_seconds
        self._error_log = ThrottledLog(_log)
        self._task: asyncio.Task[None] | None = None
        self._search: asyncio.Task[None] | None = None
        self._version = ""
        self._delay = _RETRY_SECONDS[0]

    def add(self, listener: Listener) -> None:
        self.listeners = [*self.listeners, listener]
        self.restart()

    def restart(self) -> None:
        self.stop()
        self._version = ""
        context = contextvars.copy_context()
        context.run(scope.narrow, controller="", parent="")
        self._task = supervised(self._run(), f"the watch of {self._stream.kind}", context)

    def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
        self._stop_search()

    def _stop_search(self) -> None:
        if self._search is not None:
            self._search.cancel()

    async def _run(self) -> None:
        stream = self._stream
        resolve = self._client.resolve_any if stream.any_version else self._client.resolve
        while True:
            try:
                kind = await resolve(stream.api_version, stream.kind)
                if not self._version:
                    await self._list(kind)
                await self._watch(kind)
                continue
            except ApiError as error:
                self._recover(error)
            except Exception as error:
                _log.exception("the watch of %s broke", stream.kind)
                self._recover(ApiError(500, f"its watch broke: {type(error).__name__}"))
            await asyncio.sleep(self._delay * random.uniform(0.8, 1.2))
            self._delay = min(self._delay * 2, _RETRY_SECONDS[1])

    def _recover(self, error: ApiError) -> None:
        stream = self._stream
        silent = error.reason == "Timeout"
        reason = "expired" if error.status == 410 else "silent" if silent else "error"
        for controller in {listener.controller for listener in self.listeners}:
            metrics.WATCH_RESTARTS.labels(controller, stream.kind, reason).inc()
        if error.unreachable or not error.passing:
            self._version = ""
            self._stop_search()
        if error.status != 410:
            self._error_log.set(f"cannot watch {stream.kind}: {error}")
            for listener in self.listeners:
                listener.failed(error)

    async def _list(self, kind: APIResource) -> None:
        stream, version = self._stream, ""
        for listener in self.listeners:
            listener.listing(kind)
        pages = self._client.pages(
            kind,
            stream.namespace,
            labels=stream.label,
            fields=stream.fields,
            metadata_only=stream.changes_only,
            size=1 if stream.changes_only else 250,
        )
        async with contextlib.aclosing(pages):
            async for page in pages:
                version = page.metadata.resource_version
                if stream.changes_only:
                    break
                for item in page.items or ():
                    self._put(read_object(item, kind.api_version, kind.kind))
        self._version = version
        for listener in self.listeners:
            listener.listed()
        if stream.label:
            self._search = asyncio.create_task(self._search_outside(kind))

    async def _search_outside(self, kind: APIResource) -> None:
        stream, delay = self._stream, _SEARCH_RETRY_SECONDS[0]
        while True:
            try:
                async for stored in self._client.objects(
                    kind, stream.namespace, labels=f"!{stream.label}", metadata_only=True
                ):
                    for listener in self.listeners:
                        listener.outside(stored)
                return
            except ApiError as error:
                _log.warning("cannot look for a %s that has lost its label: %s", kind.kind, error)
            except Exception:
                _log.exception("the search for a %s that has lost its label broke", kind.kind)
            await asyncio.sleep(delay)
            delay = min(delay * 2, _SEARCH_RETRY_SECONDS[1])

    async def _watch(self, kind: APIResource) -> None:
        stream, since, began = self._stream, self._version, time.time()
        seconds = min(self._watch_seconds, stream.max_seconds)
        async with self._client.watch(
            kind,
            stream.namespace,
            since,
            seconds,
            labels=stream.label,
            fields=stream.fields,
            metadata_only=stream.changes_only,
        ) as batches:
            await anext(batches)
            self._error_log.clear(f"watching {stream.kind} again")
            for listener in self.listeners:
                listener.watching()
            try:
                async for lines in batches:
                    for line in lines:
                        self._deliver(decode_envelope(_event.decode, line), kind)
            except ApiError as error:
                # A load balancer cuts long connections. That is no worse than an early end, unless
                # it lets no watch live.
                useful = self._version != since or time.time() - began > _USEFUL_SECONDS
                if error.status or error.reason == "Timeout" or not useful:
                    raise
        self._delay = _RETRY_SECONDS[0]
        took = time.time() - began  # the wall clock also counts a machine's sleep
        # A server that is shutting down, or a proxy, may end every watch at once.
        await asyncio.sleep(min(max(0, 0.5 - took), 0.5))
        if took > seconds + _LATE_SECONDS:
            raise ApiError(410, "this process was stopped for a while")
        if (took < seconds - 1 or self._version == since) and await self._went_back(kind):
            _log.warning("the cluster has gone back in time; listing %s again", stream.kind)
            raise ApiError(410, "the server has not reached our version")

    async def _went_back(self, kind: APIResource) -> bool:
        pages = self._client.pages(
            kind, self._stream.namespace, fields=self._stream.fields, metadata_only=True, size=1
        )
        async with contextlib.aclosing(pages):
            theirs = (await anext(pages)).metadata.resource_version
        ours = self._version
        return theirs.isdecimal() and ours.isdecimal() and int(theirs) < int(ours)

    def _put(self, stored: RawObject) -> None:
        for listener in self.listeners:
            try:
                listener.put(stored)
            except Exception:  # one object must not stop its whole kind
                _log.exception("%s is passed over; this is a fault in Towline", stored.identity)

    def _deliver(self, event: _Event, kind: APIResource) -> None:
        if event.type == "ERROR":
            raise ApiError.from_body(event.object)
        stored = read_object(event.object, kind.api_version, kind.kind)
        if event.type == "DELETED":
            for listener in self.listeners:
                listener.remove(stored)
        elif event.type != "BOOKMARK":
            self._put(stored)
        self._version = stored.meta.resource_version
        self._delay = _RETRY_SECONDS[0]
