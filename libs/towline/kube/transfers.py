"""Running libcurl's transfers on the event loop.

pycurl's own AsyncCurlMulti wakes the loop for every answer and every watch event. Each wake-up
finds the processor's caches cold, which costs more than the work that it carries. Here the loop
sees all of libcurl's sockets as one. Under a backlog it leaves them to fill, and serves the rest.
"""

import asyncio
import selectors
import time

import pycurl

_MAX_CONNECTIONS = 1024
_LONGEST_AGE_SECONDS = 0.8
_BACKLOG_SECONDS = 0.4


class Transfers:
    """Under a backlog it pauses for `pause_share` of the time that a reconcile takes."""

    def __init__(self, pause_share: float) -> None:
        self._pause_share = pause_share
        self._loop = asyncio.get_running_loop()
        self._sockets = selectors.DefaultSelector()
        self._followed: dict[int, selectors.SelectorKey] = {}
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, _MAX_CONNECTIONS)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._follow)
        self._running: dict[pycurl.Curl, asyncio.Future[pycurl.error | None]] = {}
        self._alarm: asyncio.Handle | None = None
        self._next_look: asyncio.Handle | None = None
        """Set under a backlog, while the loop does not listen to the sockets."""
        self._pause = self._backlog_until = 0.0
        self._loop.add_reader(self._sockets.fileno(), self._serve_sockets)

    def start(self, curl: pycurl.Curl) -> asyncio.Future[pycurl.error | None]:
        """The future gives why it failed, if it did. A caller that leaves early must `stop` it."""
        self._multi.add_handle(curl)
        ended = self._running[curl] = self._loop.create_future()
        self._set_alarm(0)
        return ended

    def stop(self, curl: pycurl.Curl) -> None:
        if (ended := self._running.pop(curl, None)) is not None:
            self._multi.remove_handle(curl)
            ended.cancel()

    def close(self) -> None:
        for curl in list(self._running):
            self.stop(curl)
        self._loop.remove_reader(self._sockets.fileno())
        for handle in filter(None, (self._alarm, self._next_look)):
            handle.cancel()
        self._multi.close()
        self._sockets.close()

    def backlog(self, age: float) -> None:
        """Say that a reconcile which wrote has taken `age` seconds, and that many more wait."""
        self._pause = min(age, _LONGEST_AGE_SECONDS) * self._pause_share
        self._backlog_until = time.monotonic() + _BACKLOG_SECONDS

    def _follow(self, wanted: int, socket: int, *_: object) -> None:
        """libcurl and `selectors` have the same numbers for reading, writing and both."""
        if self._followed.pop(socket, None):
            self._sockets.unregister(socket)
        if wanted not in (pycurl.POLL_NONE, pycurl.POLL_REMOVE):
            self._followed[socket] = self._sockets.register(socket, wanted)

    def _serve_sockets(self) -> None:
        for key, events in self._sockets.select(0):
            self._multi.socket_action(key.fd, events)
        self._collect()
        if time.monotonic() < self._backlog_until:
            self._loop.remove_reader(self._sockets.fileno())
            pause = 0 if self._sockets.select(0) else self._pause  # a long answer is not slowed
            self._next_look = self._loop.call_later(pause, self._serve_sockets)
        elif self._next_look is not None:
            self._next_look = None
            self._loop.add_reader(self._sockets.fileno(), self._serve_sockets)

    def _serve_timers(self) -> None:
        self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
        self._collect()

    def _collect(self) -> None:
        _, succeeded, failed = self._multi.info_read()
        errors = {curl: pycurl.error(code, said) for curl, code, said in failed}
        for curl in (*succeeded, *errors):
            self._multi.remove_handle(curl)
            if not (ended := self._running.pop(curl)).cancelled():
                ended.set_result(errors.get(curl))
        self._set_alarm(self._multi.timeout())

    def _set_alarm(self, milliseconds: int) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        if milliseconds >= 0:
            self._alarm = self._loop.call_later(milliseconds / 1000, self._serve_timers)
