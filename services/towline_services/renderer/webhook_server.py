"""HTTPS for the hooks: where it listens, which certificate it shows, and what it won't read."""

import asyncio
import contextlib
import logging
import os
import ssl
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from aiohttp import web

from towline.bus.connection import Connection
from towline.operators.webhooks import Webhooks
from towline.protocol.errors import TowlineError
from towline.protocol.settings import Settings
from towline.protocol.webhooks import MAX_ADMISSION_BYTES, MAX_CONVERSION_BYTES, PORT, address
from towline.telemetry import metrics
from towline.telemetry.logs import ThrottledLog
from towline.telemetry.tracing import Tracing
from towline.webhooks import certificates, scale
from towline_services.renderer.reviews import Malformed, Reviews

_log = logging.getLogger("towline.webhook")

_MOST_BYTES = {
    "validate": MAX_ADMISSION_BYTES,
    "mutate": MAX_ADMISSION_BYTES,
    "convert": MAX_CONVERSION_BYTES,
}
_HELD_BYTES = 2 * MAX_CONVERSION_BYTES
"""Of all the reviews in hand."""
_READ_SECONDS = 10
_LINGER_SECONDS = 5
"""A Service goes on sending requests to a Pod for a moment after it is told to stop."""
_TRACE_HEADERS = ("traceparent", "tracestate")


class _Refused(Exception):
    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class WebhookServer:
    def __init__(self, settings: Settings, webhooks: Webhooks, traces: Tracing) -> None:
        self._folder = Path(settings.webhook_certs or "")
        self._address = listen_address(settings)
        self._linger = 0 if settings.webhook_url else min(_LINGER_SECONDS, settings.drain_seconds)
        self._bus = Connection(settings, "renderer")
        classes = filter(None, map(webhooks.stored_class, webhooks.admission))
        self._judges_scales = any(map(scale.replicas_paths, classes))
        self._reviews = Reviews(webhooks, traces, self._bus)
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._loaded = b""
        self._runner: web.ServerRunner | None = None
        self._starting = asyncio.Lock()
        self._expiry: datetime | None = None
        self._held = 0
        self._leaving_at: float | None = None
        self._error_log = ThrottledLog(_log)
        self.problem = "the webhooks are not served yet"

    @property
    def expired(self) -> str:
        if self._expiry is None or self._expiry > datetime.now(UTC):
            return ""
        return f"the webhook certificate expired at {self._expiry:%F %TZ}; is the issuer running?"

    async def try_to_start(self) -> str:
        """Take the latest certificate, and listen. Returns what went wrong, if anything did."""
        async with self._starting:
            try:
                self._load_certificate()
                await self._listen()
            except TowlineError as error:
                self.problem = self.problem and str(error)  # the earlier certificate serves on
                return str(error)
        self.problem = ""
        return ""

    async def run(self) -> None:
        async with self._bus if self._judges_scales else contextlib.nullcontext():
            await self._follow_certificate()

    async def _follow_certificate(self) -> None:
        failures = 0
        while True:
            if why := await self.try_to_start():
                # A certificate may be on its way, or half written.
                if (failures := failures + 1) > (100 if self.problem else 2):
                    self._error_log.set(why)
            else:
                failures = 0
                self._error_log.clear("the webhooks are served, with the latest certificate")
            await asyncio.sleep(0.1 if self.problem else 1)

    def leave(self) -> None:
        """From now on each connection is closed after its answer, so the next goes elsewhere."""
        self._leaving_at = asyncio.get_running_loop().time()

    async def close(self) -> None:
        if self._runner is not None:
            if self._leaving_at is not None:
                passed = asyncio.get_running_loop().time() - self._leaving_at
                await asyncio.sleep(max(0, self._linger - passed))
            await self._runner.cleanup()
        self._reviews.close()

    async def _listen(self) -> None:
        if self._runner is not None:
            return
        server = web.Server(self._handle, access_log=None, auto_decompress=False)
        runner, (host, port) = web.ServerRunner(server, shutdown_timeout=2), self._address
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port, ssl_context=self._context, backlog=1024).start()
        except OSError as error:
            await runner.cleanup()
            known = error.errno is not None and error.errno > 0
            cause = os.strerror(error.errno or 0) if known else "this machine has no such address"
            raise TowlineError(
                f"cannot serve webhooks on {host or '*'}:{port}: {cause}; "
                "set TOWLINE_WEBHOOK_URL or TOWLINE_WEBHOOK_LISTEN"
            ) from None
        self._runner = runner

    def _load_certificate(self) -> None:
        try:
            both = b"\n".join((self._folder / name).read_bytes() for name in ("tls.crt", "tls.key"))
            if both != self._loaded:
                # From a copy, tried first: half a renewal would leave the live context with no key.
                with tempfile.NamedTemporaryFile() as copy:
                    copy.write(both)
                    copy.flush()
                    for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self._context):
                        context.load_cert_chain(copy.name, password=bytes)
                self._loaded = both
                self._expiry = datetime.fromtimestamp(certificates.expiry({"tls.crt": both}), UTC)
        except OSError as error:
            raise TowlineError(
                f"cannot use the webhook certificate in {self._folder}: {error.strerror}"
            ) from None

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            response = web.Response(
                body=await self._answer(request), content_type="application/json"
            )
        except _Refused as refusal:
            metrics.WEBHOOK_REFUSALS.labels(refusal.reason).inc()
            response = web.Response(status=refusal.status, text=f"{refusal}\n")
            response.force_close()
        if self._leaving_at is not None:
            response.force_close()
        return response

    async def _answer(self, request: web.BaseRequest) -> bytes:
        role, *path = request.path.removeprefix("/").split("/")
        if role not in _MOST_BYTES or (role == "convert") == bool(path):
            raise _Refused(404, "path", "there is no hook here")
        if request.method != "POST":
            raise _Refused(405, "malformed", "a review is sent with POST")
        most, chunks, size = _MOST_BYTES[role], [], 0
        headers = {key: request.headers[key] for key in _TRACE_HEADERS if key in request.headers}
        try:
            async with asyncio.timeout(_READ_SECONDS):
                while max(size, request.content_length or 0) <= most:
                    if not (chunk := await request.content.readany()):
                        break
                    chunks.append(chunk)
                    size += len(chunk)
                    self._held += len(chunk)
                    if self._held > _HELD_BYTES:
                        raise _Refused(429, "busy", "too many large reviews are in hand")
                else:
                    raise _Refused(413, "size", f"a review may have {most:,} bytes")
            body = b"".join(chunks)
            chunks.clear()
            if role == "convert":
                return await self._reviews.convert(body, headers)
            return await self._reviews.admit(role, path, body, headers)
        except (TimeoutError, ConnectionError, web.RequestPayloadError):
            raise _Refused(408, "incomplete", "the review did not arrive whole") from None
        except Malformed as error:
            raise _Refused(400, "malformed", f"this is not a review: {error}") from None
        finally:
            self._held -= size


def listen_address(settings: Settings) -> tuple[str, int]:
    """A host of "" is every IPv4 and IPv6 address."""
    if listen := settings.webhook_listen:
        host, _, port = listen.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 65536):
            raise TowlineError(f'cannot listen on "{listen}"; write HOST:PORT, or *:{PORT}')
        return ("" if host == "*" else host.strip("[]")), int(port)
    return address(settings.webhook_url) if settings.webhook_url else ("127.0.0.1", PORT)
