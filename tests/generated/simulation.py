"""What stands between Towline's decisions when no server runs: a clock, watches and a bus.

Time passes only when nothing is left to do, and every delay comes from one seeded source. So a
story takes no real waiting, its events cross in many orders, and it ends the same way each time.
"""

import asyncio
import contextlib
import time
from unittest import mock

from tests.generated.store import Refusal, decode, encode
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, NoRoute
from towline.protocol.objects import read_object

_START = 2e9


class _Selector:
    def __init__(self):
        self.now = 0.0

    def select(self, timeout):
        self.now += timeout
        return []


class Loop(asyncio.BaseEventLoop):
    """It has no sockets. An error in any task ends the run."""

    def __init__(self):
        super().__init__()
        self._selector, self.errors = _Selector(), []
        self.set_exception_handler(lambda _, context: self.errors.append(context))

    def time(self):
        return self._selector.now

    def _process_events(self, events):
        pass

    def pass_time(self, seconds):
        self.run_until_complete(asyncio.sleep(seconds))
        for context in self.errors:
            raise context.get("exception") or RuntimeError(context["message"])

    @contextlib.contextmanager
    def as_the_clock(self):
        gmtime = time.gmtime
        clock = {"monotonic": self.time, "time": lambda: _START + self.time()}
        clock["gmtime"] = lambda seconds=None: gmtime(time.time() if seconds is None else seconds)
        with contextlib.closing(self), mock.patch.multiple(time, **clock):
            try:
                yield
            finally:
                while tasks := asyncio.all_tasks(self):
                    for task in tasks:
                        task.cancel()
                    self.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))


class Transport:
    """Requests to a Store. `lost` is the share that get a proxy's own 404."""

    default_namespace = "default"

    def __init__(self, store, random):
        self._store, self._random, self.lost = store, random, 0

    async def request(self, controller, verb, method, target, body=None, content_type="", *_):
        if self.lost and self._random.random() < self.lost:
            raise NoRoute(ApiError(404, "404 page not found"))
        try:
            return encode(self._store.answer(method, target, body and decode(body), content_type))
        except Refusal as refusal:
            raise ApiError.from_body(encode(refusal.status)) from None


class Watches:
    """As `towline.kube.informer.Informers`. Each kind's events keep their order, and lag apart."""

    def __init__(self, loop, random):
        self._loop, self._random = loop, random
        self._listeners, self._delivered, self._last = {}, {}, {}
        self.written_at = 0.0

    def listen(self, stream, listener):
        self._listeners.setdefault(stream.kind, {})[listener] = None  # until it has listed

        def list_():
            if listener in self._listeners[stream.kind]:
                self._listeners[stream.kind][listener] = stream
                listener.listing(_resource(stream))
                for stored in list(self._delivered.get(stream.kind, {}).values()):
                    if not stream.changes_only and _takes_in(stream, stored):
                        listener.put(stored)
                listener.listed()

        self._in_order(stream.kind, list_)

    def leave(self, stream, listener):
        self._listeners[stream.kind].pop(listener)

    def relist(self, stream):
        """These watches miss nothing."""

    def changed(self, found, is_gone):
        kind, self.written_at = found["kind"], self._loop.time()
        stored = read_object(encode(found), found["apiVersion"], kind)

        def deliver():
            known = self._delivered.setdefault(kind, {})
            known.pop(stored.meta.name, None)
            known |= {} if is_gone else {stored.meta.name: stored}
            for listener, stream in list(self._listeners.get(kind, {}).items()):
                if stream and _takes_in(stream, stored):
                    listener.remove(stored) if is_gone else listener.put(stored)

        self._in_order(kind, deliver)

    def _in_order(self, kind, call):
        soonest = self._loop.time() + delay(self._random)
        self._last[kind] = max(soonest, self._last.get(kind, 0) + 1e-6)
        self._loop.call_at(self._last[kind], call)


def delay(random):
    return random.choice((0.001, 0.001, 0.002, 0.005, 0.03))


def _takes_in(stream, stored):
    is_there = stream.namespace in ("", stored.meta.namespace)
    return is_there and (not stream.label or stream.label in stored.meta.labels)


def _resource(stream):
    has_status = stream.api_version != "v1"
    return APIResource(
        stream.api_version, stream.kind, "", stream.kind != "StorageClass", has_status
    )
