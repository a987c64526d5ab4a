"""HTTP to the API server: credentials, time limits, Retry-After and the request limit.

Bodies are bytes both ways. kubernetes-asyncio's models cost four times as much for each request.
"""

import asyncio
import errno
import functools
import logging
import time
from collections.abc import AsyncGenerator
from typing import NamedTuple, Self

from yarl import URL

from towline.kube import credentials
from towline.kube.errors import ApiError
from towline.kube.http import Connection, Pool, Route
from towline.kube.limiter import FairLimiter
from towline.protocol.errors import TowlineError
from towline.telemetry import metrics
from towline.telemetry.logs import ThrottledLog

JSON = "application/json"

_REQUEST_SECONDS = 15
_RENEW_SECONDS = 60
_PATIENCE_SECONDS = 20
"""How long one request goes on waiting as Retry-After tells it to."""

_log = logging.getLogger("towline.kube")
_counter = functools.cache(metrics.API_REQUESTS.labels)


class _Answer(NamedTuple):
    """A watch's body is still to be read from the connection. Any other's has been released."""

    pool: Pool
    connection: Connection
    body: bytes = b""


class Transport:
    """Each controller has its own share of the limit, and its own Retry-After."""

    def __init__(
        self, kubeconfig: str | None, agent: str, rate: float = 0, context: str | None = None
    ) -> None:
        self._kubeconfig = kubeconfig
        self._context = context
        self._agent = agent
        self._limiter = FairLimiter(rate)
        self._not_before: dict[str, float] = {}
        self._renewing = asyncio.Lock()
        self._renewed = 0.0
        self._renewal = ThrottledLog(_log)

    async def __aenter__(self) -> Self:
        self._credentials = await credentials.load(self._kubeconfig, self._context)
        self._pool = Pool(_route(self._credentials))
        self._renewer = asyncio.create_task(self._keep_renewing())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._renewer.cancel()
        self._pool.close()
        await asyncio.sleep(0)  # in which the sockets are closed

    @property
    def server(self) -> str:
        return self._credentials.server

    @property
    def destination(self) -> str:
        """The context and the server, in words. A command that writes says this first."""
        return self._credentials.destination

    @property
    def default_namespace(self) -> str:
        return self._credentials.context.namespace

    async def request(
        self,
        controller: str,
        verb: str,
        method: str,
        target: str,
        body: bytes | None = None,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> bytes:
        """`target` is an encoded path and query. Raises ApiError for anything but success."""
        answer = await self._open(controller, verb, method, target, body, content_type, accept)
        return answer.body

    async def lines(
        self, controller: str, target: str, accept: str, silence: float
    ) -> AsyncGenerator[list[bytes]]:
        """A watch's lines, as many at a time as have come, after one empty batch when it opens."""
        pool, stream, _ = await self._open(controller, "watch", "GET", target, None, JSON, accept)
        loop = asyncio.get_running_loop()
        try:
            yield []
            partial: list[bytes] = []
            while True:
                stream.deadline = loop.time() + silence
                if not (chunk := await stream.read_some()):
                    return
                *whole, rest = chunk.split(b"\n")
                if whole:
                    whole[0], partial = b"".join([*partial, whole[0]]), []
                    yield whole
                partial.append(rest)
        except OSError as error:
            raise self._unreachable(error) from None
        finally:
            pool.release(stream)

    async def _open(
        self,
        controller: str,
        verb: str,
        method: str,
        target: str,
        body: bytes | None,
        content_type: str,
        accept: str,
    ) -> _Answer:
        give_up = time.monotonic() + _PATIENCE_SECONDS
        renewed = False
        while True:
            while (pause := self._not_before.get(controller, 0) - time.monotonic()) > 0:
                if time.monotonic() + pause > give_up:
                    raise ApiError(429, "the API server is overloaded, and has asked us to wait")
                await asyncio.sleep(pause)
            await self._limiter.acquire(controller)
            using, pool = self._credentials, self._pool
            headers = [("User-Agent", self._agent), ("Accept", accept), *using.headers]
            headers.append(("Content-Type", content_type))
            status = 0
            try:
                response = await pool.request(
                    method, target, headers, body or b"", _REQUEST_SECONDS
                )
                status, told = response.status, response.retry_after
                if verb == "watch" and status < 300:
                    return _Answer(pool, response)
                try:
                    answer = await response.read()
                finally:
                    pool.release(response)
            except OSError as error:
                raise self._unreachable(error) from None
            finally:
                _counter(controller, verb, status).inc()
            if status < 300:
                return _Answer(pool, response, answer)
            refusal = ApiError.from_body(answer, status)
            if refusal.cause("DisruptionBudget"):  # a 429 that is no sign of overload
                raise refusal
            if status == 429 or (status >= 500 and told):
                pause = min(max(int(told), 1), 300) if told.isdecimal() else 1
                self._not_before[controller] = time.monotonic() + pause
            elif status == 401 and not renewed:
                renewed = True
                await self._renew(using, refused=True)
            else:
                raise refusal

    def _unreachable(self, error: OSError) -> ApiError:
        if isinstance(error, TimeoutError):
            return ApiError(0, f"the API server at {self.server} did not answer in time", "Timeout")
        refused = error.errno == errno.ECONNREFUSED
        said = "connection refused" if refused else error
        proxy = self._credentials.proxy
        through = f" through the proxy {proxy.origin()}" if proxy else ""
        return ApiError(0, f"cannot reach the API server at {self.server}{through}: {said}")

    async def _renew(self, stale: credentials.Credentials, *, refused: bool = False) -> None:
        async with self._renewing:
            if self._credentials is not stale:
                return
            # Credentials that are simply wrong must not run a plugin in a tight loop.
            await asyncio.sleep(max(0, self._renewed + 1 - time.monotonic()))
            try:
                async with asyncio.timeout(30):
                    self._credentials = await credentials.load(
                        self._kubeconfig, earlier=stale, refused=refused
                    )
                if (route := _route(self._credentials)) != self._pool.route:
                    self._pool.close()
                    self._pool = Pool(route)
                self._renewal.clear("the credentials have been renewed")
            except (TowlineError, TimeoutError) as error:
                self._renewal.set(f"keeping the old credentials: {str(error) or 'timed out'}")
            self._renewed = time.monotonic()

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            self._pool.close_idle()
            await self._renew(self._credentials)


def _route(using: credentials.Credentials) -> Route:
    name = using.context.cluster.tls_server_name or None
    return Route(URL(using.server, encoded=True), using.tls, name, using.proxy)
