"""Keep-alive HTTP/1.1 connections to one server, with httptools as the parser.

aiohttp takes over twice the CPU for an apply, and applies are most of what Towline does. Every
failure here is an OSError.
"""

import asyncio
import base64
import functools
import math
import re
import socket
import ssl
import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple, cast
from urllib.parse import quote

import aiohappyeyeballs
import httptools
from yarl import URL

from towline.protocol.tls import client_context

_IDLE_SECONDS = 15
"""Less than a load balancer waits before it silently drops a connection."""
_UNSAFE = re.compile(r"[^!-~]")


class Route(NamedTuple):
    server: URL
    tls: ssl.SSLContext
    server_name: str | None
    proxy: URL | None


class Connection(asyncio.Protocol):
    """It carries one exchange at a time, and holds that response."""

    def __init__(self) -> None:
        self.transport: asyncio.Transport
        self.deadline = math.inf
        """By the loop's clock. Whoever still waits for the server by then gets a TimeoutError."""
        self.idle_since = 0.0
        self.status = 0
        self.reason = ""
        self.retry_after = ""
        self.ended = False
        self.failure: OSError | None = None
        self._chunks: list[bytes] = []
        self._has_length = False
        self._waiter: asyncio.Future[None] | None = None
        self._parser = httptools.HttpResponseParser(self)
        self._loop = asyncio.get_running_loop()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = math.inf

    async def send(self, request: bytes) -> None:
        """Returns once the response's head has come."""
        self.status, self.retry_after, self.ended, self._has_length = 0, "", False, False
        self._chunks = []  # what the last reader left, as of a watch that it gave up at its end
        self.transport.write(request)
        while not self.status:
            await self._more()

    async def read(self) -> bytes:
        while not self.ended:
            await self._more()
        return self._take()

    async def read_some(self) -> bytes:
        """Empty at the body's end."""
        while not (self._chunks or self.ended):
            await self._more()
        return self._take()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.ended |= bool(self.status) and not self._has_length and error is None
        self._fail(error if isinstance(error, OSError) else ConnectionResetError("it hung up"))

    def data_received(self, data: bytes) -> None:
        try:
            if self.ended:  # such as a 408, just before an idle connection is closed
                raise httptools.HttpParserError
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail(OSError("its answer is not HTTP"))
            self.transport.abort()
        self._wake()

    def on_status(self, reason: bytes) -> None:
        self.reason = reason.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name in (b"content-length", b"transfer-encoding"):
            self._has_length = True
        elif name == b"retry-after":
            self.retry_after = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.ended = bool(self.status)
        if not self._parser.should_keep_alive():
            self._fail(ConnectionResetError("it hung up"))

    def _take(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)

    async def _more(self) -> None:
        if self.failure is not None:
            raise self.failure
        if self.deadline < self._alarm_at:
            self._set_alarm(self.deadline)
        self._waiter = self._loop.create_future()
        await self._waiter

    def _set_alarm(self, when: float) -> None:
        """One alarm serves many exchanges: a timer for each would be a tenth of its cost."""
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm_at = when
        self._alarm = self._loop.call_at(when, self._ring) if when < math.inf else None

    def _ring(self) -> None:
        waiting = self._waiter is not None and not self._waiter.done()
        if waiting and self.deadline <= self._alarm_at:
            self._fail(TimeoutError())
        else:
            self._set_alarm(self.deadline if waiting else math.inf)

    def _fail(self, failure: OSError) -> None:
        self.failure = self.failure or failure
        self._set_alarm(math.inf)
        self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)


class Pool:
    """Whoever gets a connection from `request` gives it to `release`."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self._idle: deque[Connection] = deque()
        self._closed = False
        server, proxy = route.server, route.proxy
        self._prefix = server.raw_path.rstrip("/")
        self._host = f"Host: {server.host_port_subcomponent}\r\n"
        if proxy is not None and server.scheme == "http":
            self._prefix = f"{server.origin()}{self._prefix}"
            self._host += _proxy_login(proxy)

    async def request(
        self,
        method: str,
        target: str,
        headers: Iterable[tuple[str, str]],
        body: bytes = b"",
        seconds: float = math.inf,
    ) -> Connection:
        """`seconds` is for the whole exchange, unless the caller moves the `deadline`."""
        deadline = asyncio.get_running_loop().time() + seconds
        target = _UNSAFE.sub(lambda found: quote(found[0]), self._prefix + target)
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers])
        length = f"Content-Length: {len(body)}\r\n" if body else ""
        request = f"{method} {target} HTTP/1.1\r\n{self._host}{lines}{length}\r\n".encode() + body
        while True:
            if (connection := self._reuse()) is None:
                async with asyncio.timeout_at(deadline if seconds < math.inf else None):
                    connection = await self._connect()
            connection.deadline = deadline
            try:
                await connection.send(request)
                return connection
            except BaseException as error:
                connection.transport.abort()
                # The server may close an idle connection just as we use it.
                closed = error is connection.failure and not isinstance(error, TimeoutError)
                if not (connection.idle_since and method == "GET" and closed):
                    raise

    def release(self, connection: Connection) -> None:
        if connection.ended and connection.failure is None and not self._closed:
            connection.idle_since = time.monotonic()
            self._idle.append(connection)
        else:
            connection.transport.abort()

    def close(self) -> None:
        """The connections that are in use end when they are released."""
        self._closed = True
        while self._idle:
            self._idle.pop().transport.abort()

    def close_idle(self) -> None:
        oldest = time.monotonic() - _IDLE_SECONDS
        while self._idle and self._idle[0].idle_since < oldest:
            self._idle.popleft().transport.abort()

    def _reuse(self) -> Connection | None:
        self.close_idle()
        while self._idle:
            if (connection := self._idle.pop()).failure is None:
                return connection
        return None

    async def _connect(self) -> Connection:
        server, tls, server_name, proxy = self.route
        name = server_name or server.raw_host
        if proxy is None:
            return await _dial(server, tls, name)
        to_proxy = _system_trust() if proxy.scheme == "https" else tls
        connection = await _dial(proxy, to_proxy, proxy.raw_host)
        if server.scheme == "http":
            return connection
        try:
            where = f"{server.host_subcomponent}:{server.port}"
            head = f"CONNECT {where} HTTP/1.1\r\nHost: {where}\r\n{_proxy_login(proxy)}\r\n"
            await connection.send(head.encode())
            if connection.status != 200:
                raise OSError(f"it answered {connection.status} {connection.reason}")
            tunnel, loop = Connection(), asyncio.get_running_loop()
            secured = await loop.start_tls(connection.transport, tunnel, tls, server_hostname=name)
            tunnel.transport = cast(asyncio.Transport, secured)
            return tunnel
        except BaseException:
            connection.transport.abort()
            raise


async def _dial(url: URL, tls: ssl.SSLContext, name: str | None) -> Connection:
    loop, secure = asyncio.get_running_loop(), url.scheme == "https"
    addresses = await loop.getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
    opened = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=0.25)
    _, connection = await loop.create_connection(
        Connection,
        sock=opened,
        ssl=tls if secure else None,
        server_hostname=name if secure else None,
    )
    return connection


@functools.cache
def _system_trust() -> ssl.SSLContext:
    return client_context(None, None, None)


def _proxy_login(proxy: URL) -> str:
    if proxy.user is None:
        return ""
    login = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
    return f"Proxy-Authorization: Basic {login}\r\n"
