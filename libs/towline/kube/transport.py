"""Requests to the API server: credentials, time limits, Retry-After and the request limit.

Bodies are bytes both ways. kubernetes-asyncio's models cost four times as much for each request.
"""

import asyncio
import contextlib
import functools
import logging
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import NamedTuple, Self
from urllib.parse import unquote

from towline.kube import credentials
from towline.kube.curl import Response, Session
from towline.kube.errors import ApiError, NoRoute
from towline.kube.limiter import FairLimiter
from towline.protocol.errors import TowlineError
from towline.telemetry import metrics, scope
from towline.telemetry.logs import ThrottledLog, printable

JSON = "application/json"
CONCURRENCY = 32
"""Requests that one controller has open at once. More were measured to gain nothing."""

_REQUEST_SECONDS = 65
"""The API server allows a request 60 s, and then says what it was waiting for."""
_RENEW_SECONDS = 60
_PATIENCE_SECONDS = 10
"""How long one request goes on waiting as Retry-After tells it to."""
_WARNINGS_REMEMBERED = 1000
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')
_COLLECTION = re.compile(r"(/api/[^/?]*|/apis/[^/?]*/[^/?]*)(?:/namespaces/[^/?]+)?(/[^/?]+)")

_log = logging.getLogger("towline.kube")
_counter = functools.cache(metrics.API_REQUESTS.labels)


class _Pause(NamedTuple):
    until: float
    why: str


class Transport:
    """Each controller has its own share of the limits. A Retry-After pauses only its kind."""

    def __init__(
        self, kubeconfig: str | None, agent: str, rate: float = 0, context: str | None = None
    ) -> None:
        self._kubeconfig = kubeconfig
        self._context = context
        self._agent = f"User-Agent: {agent}".encode()
        self._limiter = FairLimiter(rate)
        self._open = functools.cache(lambda _controller: asyncio.Semaphore(CONCURRENCY))
        self._pauses: dict[tuple[str, str], _Pause] = {}
        self._renewing = asyncio.Lock()
        self._renewed = 0.0
        self._renewal = ThrottledLog(_log)
        self._warn_once = functools.lru_cache(_WARNINGS_REMEMBERED)(_warn)

    async def __aenter__(self) -> Self:
        self._credentials = await credentials.load(self._kubeconfig, self._context)
        self._session = Session(self._credentials.route)
        self._renewer = asyncio.create_task(self._keep_renewing())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._renewer.cancel()
        self._session.close()

    def batch_answers(self, age: float) -> None:
        """For the next moments, since many reconciles wait and one has taken `age` seconds."""
        self._session.requests.backlog(age)

    def batch_events(self, age: float) -> None:
        """The same for watches. No request waits for those, so their batches are larger."""
        self._session.streams.backlog(age)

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

        async def send() -> Response:
            async with self._open(controller):
                headers = self._headers(accept, content_type)
                return await self._session.request(
                    method, target, headers, body or b"", _REQUEST_SECONDS
                )

        return (await self._until_answered(controller, verb, target, send)).body

    async def lines(
        self, controller: str, target: str, accept: str, silence: float
    ) -> AsyncGenerator[list[bytes]]:
        """A watch's lines, as many at a time as have come, after one empty batch when it opens."""
        tries: list[AsyncGenerator[Response]] = []
        async with contextlib.AsyncExitStack() as streams:

            async def send() -> Response:
                tries.append(self._session.stream(target, self._headers(accept, JSON), silence))
                streams.push_async_callback(tries[-1].aclose)
                return await anext(tries[-1])

            await self._until_answered(controller, "watch", target, send)
            yield []
            partial: list[bytes] = []
            try:
                async for piece in tries[-1]:
                    *whole, rest = piece.body.split(b"\n")
                    if whole:
                        whole[0], partial = b"".join([*partial, whole[0]]), []
                        yield whole
                    partial.append(rest)
            except OSError as error:
                raise self._unreachable(error) from None

    def _headers(self, accept: str, content_type: str) -> list[bytes]:
        formats = f"Accept: {accept}".encode(), f"Content-Type: {content_type}".encode()
        return [self._agent, *formats, *self._credentials.header_lines]

    async def _until_answered(
        self, controller: str, verb: str, target: str, send: Callable[[], Awaitable[Response]]
    ) -> Response:
        """Send a request again after a Retry-After, and once with fresh credentials."""
        give_up = time.monotonic() + _PATIENCE_SECONDS
        renewed = False
        while True:
            if self._pauses:
                await self._wait_out((controller, _collection(target)), give_up)
            await self._limiter.acquire(controller)
            using, status = self._credentials, 0
            try:
                response = await send()
                status = response.status
            except OSError as error:
                raise self._unreachable(error) from None
            finally:
                _counter(controller, verb, status).inc()
            for header in response.headers(b"warning"):
                self._warn_once(header)
            if status < 300 and not response.body.lstrip().startswith(b"<"):
                return response
            refusal = _refusal(response, verb, target)
            told = "".join(response.headers(b"retry-after")[:1])
            if refusal.cause("DisruptionBudget"):  # a 429 that is no sign of overload
                raise refusal
            if status == 429 or (status >= 500 and told):
                seconds = min(max(int(told), 1), 300) if told.isdecimal() else 1
                pause = _Pause(time.monotonic() + seconds, str(refusal))
                self._pauses[controller, _collection(target)] = pause
            elif status == 401 and not renewed:
                renewed = True
                await self._renew(using, refused=True)
            else:
                raise refusal

    async def _wait_out(self, lane: tuple[str, str], give_up: float) -> None:
        while pause := self._pauses.get(lane):
            if (left := pause.until - time.monotonic()) <= 0:
                del self._pauses[lane]
            elif pause.until > give_up:
                raise ApiError(429, f"the API server has asked us to wait: {pause.why}")
            else:
                await asyncio.sleep(left)

    def _unreachable(self, error: OSError) -> ApiError:
        if isinstance(error, TimeoutError):
            return ApiError(0, f"the API server at {self.server} did not answer in time", "Timeout")
        proxy = self._credentials.route.proxy
        through = f" through the proxy {proxy.origin()}" if proxy else ""
        return ApiError(0, f"cannot reach the API server at {self.server}{through}: {error}")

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
                if self._credentials.route != self._session.route:
                    self._session.reroute(self._credentials.route)
                self._renewal.clear("the credentials have been renewed")
            except (TowlineError, TimeoutError) as error:
                self._renewal.set(f"keeping the old credentials: {str(error) or 'timed out'}")
            self._renewed = time.monotonic()

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            await self._renew(self._credentials)


def _collection(target: str) -> str:
    """The part of a path that names a kind."""
    found = _COLLECTION.match(target)
    return found[1] + found[2] if found else target


def _refusal(response: Response, verb: str, target: str) -> ApiError:
    """The error for an answer. It keeps the status 404 only if the API server named what is absent.

    That is the object, its namespace or, for a write that may create, something that it refers to.
    """
    if response.status < 300:  # such as the sign-in page of a proxy
        return ApiError(502, "the answer was a web page, so it did not come from the API server")
    error = ApiError.from_body(response.body, response.status)
    path = target.partition("?")[0]
    creates = verb in ("apply", "create") and not path.endswith("/status")
    named = error.absent and (creates or error.absent in map(unquote, path.split("/")))
    return NoRoute(error) if error.status == 404 and not named else error


def _warn(header: str) -> None:
    text = re.sub(r"\\(.)", r"\1", found[1]) if (found := _WARNING.match(header)) else header
    _log.warning("the API server warns: %s", printable(scope.scrub(text)))
