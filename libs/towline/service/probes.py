"""/healthz, /readyz and /metrics.

Liveness fails only for what a restart would cure, and that is never NATS or the cluster.
"""

import contextlib
from collections.abc import AsyncIterator, Callable

import prometheus_client
from aiohttp import web

from towline.protocol.errors import TowlineError
from towline.protocol.settings import Settings


def _answer(why_not: str) -> web.Response:
    return web.Response(text=f"{why_not or 'ok'}\n", status=503 if why_not else 200)


@contextlib.asynccontextmanager
async def serve_probes(
    settings: Settings, unhealthy: Callable[[], str], unready: Callable[[], str]
) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        return _answer(unhealthy())

    async def readyz(_: web.Request) -> web.Response:
        return _answer(unready())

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
