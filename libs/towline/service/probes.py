"""/healthz, /readyz and /metrics.

Liveness is only that the event loop answers: a restart would not bring NATS or the cluster back.
"""

import contextlib
from collections.abc import AsyncIterator, Callable

import prometheus_client
from aiohttp import web

from towline.protocol.errors import TowlineError
from towline.protocol.settings import Settings


@contextlib.asynccontextmanager
async def serve_probes(settings: Settings, unready: Callable[[], str]) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        why = unready()
        return web.Response(text=f"{why or 'ok'}\n", status=503 if why else 200)

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)

    app = web.Application()
    app.add_routes([web.get(f"/{f.__name__}", f) for f in (healthz, readyz, metrics)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.http_host, settings.http_port).start()
        except OSError as error:
            where = f"{settings.http_host}:{settings.http_port}"
            raise TowlineError(f"cannot listen on {where}: {error.strerror}") from None
        yield
    finally:
        await runner.cleanup()
