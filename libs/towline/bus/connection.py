"""A connection to NATS that never gives up, and refuses a message that would kill it."""

import asyncio
import contextlib
import logging
import re
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, Self

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from towline.bus import subjects
from towline.k8s.tls import client_context
from towline.protocol import logins
from towline.protocol.errors import TowlineError
from towline.protocol.settings import DEFAULT_NATS_URL, Settings
from towline.telemetry.logs import ThrottledLog

Handler = Callable[[Msg], Awaitable[None]]

BUS_ERRORS = (nats.errors.Error, TimeoutError, OSError)

_HEADER_ROOM = 2048
"""nats-py checks only a message's body, and the server hangs up if headers take it over."""

_log = logging.getLogger("towline.bus")


class TooLarge(TowlineError):
    def __init__(self, size: int, limit: int) -> None:
        super().__init__(f"{size:,} bytes, and the NATS server's max_payload allows {limit:,}")
        self.size = size
        self.limit = limit


class Connection:
    """With `patient`, entering returns at once and connecting goes on behind. Else it must work."""

    def __init__(self, settings: Settings, service: str, *, patient: bool = True) -> None:
        self.namespace = settings.namespace
        self.client = Client()
        self.inbox_prefix = subjects.inbox_prefix(logins.acting_as(service, settings.nats_user))
        self._settings = settings
        self._servers = [url.strip() for url in (settings.nats_url or DEFAULT_NATS_URL).split(",")]
        self._where = ", ".join(re.sub(r"(?<=//).*@|^[^/]*@", "", url) for url in self._servers)
        self._options = _options(settings, service, self._servers)
        self._patient = patient
        self._error_log = ThrottledLog(_log)
        self._last_error = "no answer"
        self._handlers: dict[str, Handler] = {}
        self._subscriptions: dict[str, Subscription] = {}
        self._on_connect: list[Callable[[], None]] = []
        self._connector: asyncio.Task[None] | None = None
        self._closing = False

    async def __aenter__(self) -> Self:
        if self._patient:
            self._connector = asyncio.create_task(self._keep_trying())
        else:
            try:
                await self._connect()
            except (*BUS_ERRORS, ValueError):
                raise TowlineError(self.problem) from None
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing = True
        if self._connector is not None:
            self._connector.cancel()
        if self.client.is_connected or self.client.is_reconnecting:
            with contextlib.suppress(*BUS_ERRORS):
                async with asyncio.timeout(2):
                    await self.client.close()

    @property
    def connected(self) -> bool:
        return self.client.is_connected

    @property
    def problem(self) -> str:
        return "" if self.connected else f"cannot reach NATS at {self._where}: {self._last_error}"

    def on_connect(self, callback: Callable[[], None]) -> None:
        self._on_connect.append(callback)

    @property
    def limit(self) -> int:
        return self.client.max_payload - _HEADER_ROOM

    def check_size(self, payload: bytes) -> None:
        if len(payload) > self.limit:
            raise TooLarge(len(payload), self.limit)

    async def subscribe(self, subject: str, handler: Handler) -> None:
        self._handlers[subject] = handler
        if self.client.is_connected or self.client.is_reconnecting:
            await self._subscribe(subject)

    async def unsubscribe(self, subject: str) -> None:
        del self._handlers[subject]
        if subscription := self._subscriptions.pop(subject, None):
            with contextlib.suppress(*BUS_ERRORS):
                await subscription.unsubscribe()

    async def publish(self, subject: str, payload: bytes = b"", reply: str = "") -> bool:
        """Publish with no promise of delivery. False if there is no connection."""
        if self.client.is_connected:
            self.check_size(payload)
            with contextlib.suppress(*BUS_ERRORS):
                await self.client.publish(subject, payload, reply)
                return True
        return False

    async def request(self, subject: str, payload: bytes, headers: Mapping[str, str]) -> bytes:
        if not self.client.is_connected:
            raise nats.errors.ConnectionReconnectingError
        self.check_size(payload)
        answer = await self.client.request(subject, payload, 3, headers=dict(headers) or None)
        return answer.data

    async def _subscribe(self, subject: str) -> None:
        self._subscriptions[subject] = await self.client.subscribe(
            subject, cb=self._handlers[subject], pending_bytes_limit=2**30
        )

    async def _keep_trying(self) -> None:
        while True:
            try:
                await self._connect()
            except (*BUS_ERRORS, ValueError) as error:
                await self._failed(error)
                await asyncio.sleep(1)
            else:
                return

    async def _connect(self) -> None:
        self.client = Client()
        await self.client.connect(
            self._servers,
            error_cb=self._failed,
            reconnected_cb=self._connected,
            disconnected_cb=self._reread_certificates,
            closed_cb=self._closed,
            max_reconnect_attempts=-1 if self._patient else 1,
            reconnect_time_wait=0.25,  # type: ignore[arg-type]
            ping_interval=2,
            max_outstanding_pings=3,
            inbox_prefix=self.inbox_prefix,
            **self._options,
        )
        self._subscriptions = {}
        for subject in list(self._handlers):
            await self._subscribe(subject)
        await self._connected()

    async def _connected(self) -> None:
        self._error_log.clear(f"connected to NATS at {self._where}")
        for callback in self._on_connect:
            callback()

    async def _failed(self, error: BaseException) -> None:
        self._last_error = _cause(error)
        await self._reread_certificates()
        if self._patient and not self._closing:
            self._error_log.set(self.problem or f"NATS at {self._where}: {self._last_error}")

    async def _reread_certificates(self) -> None:
        """They are renewed on disk, and the next handshake must use what is there now."""
        settings = self._settings
        if settings.nats_ca or settings.nats_cert:
            with contextlib.suppress(OSError):  # half-written; the next failure reads them again
                context = client_context(settings.nats_ca, settings.nats_cert, settings.nats_key)
                self._options["tls"] = self.client.options["tls"] = context

    async def _closed(self) -> None:
        """nats-py does not reconnect after the server has sent an error, such as a lapsed login."""
        idle = self._connector is None or self._connector.done()
        if self._patient and idle and not self._closing:
            await self._failed(self.client.last_error or OSError("the server hung up"))
            self._connector = asyncio.create_task(self._keep_trying())


def _cause(error: BaseException) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    if isinstance(error, nats.errors.SecureConnWantedError):
        return "the server offers no TLS, which tls://, NATS_CA and NATS_CERT each require"
    return str(error) or "no answer"


def _options(settings: Settings, service: str, servers: list[str]) -> dict[str, Any]:
    options: dict[str, Any] = {
        "name": f"towline-{service}",
        "user": settings.nats_user,
        "password": settings.nats_password,
        "user_credentials": settings.nats_creds,
    }
    if file := settings.nats_password_file:
        options["password"] = lambda: Path(file).read_text(encoding="utf-8-sig").strip()
    if settings.nats_ca or settings.nats_cert or any(url.startswith("tls:") for url in servers):
        try:
            options["tls"] = client_context(settings.nats_ca, settings.nats_cert, settings.nats_key)
        except OSError as error:
            raise TowlineError(f"cannot use NATS_CA, NATS_CERT or NATS_KEY: {error}") from None
    return options
