"""One contender on W. What it spends before its first write is counted apart."""

import asyncio
import contextlib
import statistics
import time
from collections.abc import AsyncIterator

from aiohttp import web

from benchmarks.rig import SERVICES, Rig, cpu_seconds, fresh, megabytes
from benchmarks.with_client_go import build as client_go
from towline.sandbox import free_port

PEERS = ("floor", "full floor", "client-go", "kopf", "cloudcoil")
CONTENDERS = (*PEERS, "one process", "four processes", "four, traced")

Figures = dict[str, float]


def names(count: int, stem: str = "app") -> list[str]:
    return [f"{stem}-{index:05}" for index in range(count)]


def percentile(values: list[float], percent: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]


async def race(contender: str, parents: int, *, controller_manager: bool = False) -> Figures:
    async with fresh(controller_manager=controller_manager) as rig, _collector() as endpoint:
        rig.install()
        await rig.create("App", names(parents))
        await rig.follow("App")
        first_write, before = await rig.first_write(), await rig.requests()

        started = time.monotonic()
        _start(rig, contender, endpoint)
        began = await first_write
        pids = [process.pid for process in rig.processes]
        nats = [rig.sandbox.nats.pid] * (contender not in PEERS)
        starting, nats_starting = sum(map(cpu_seconds, pids + nats)), sum(map(cpu_seconds, nats))
        servers = rig.sandbox.cluster.pids.values()
        served = sum(map(cpu_seconds, servers))
        ended = await rig.greeted("App", names(parents))
        await asyncio.sleep(1)  # whatever follows the last status is part of the cost

        figures = {
            "wall s": ended - began,
            "cpu s": sum(map(cpu_seconds, pids + nats)) - starting,
            "of it, nats": sum(map(cpu_seconds, nats)) - nats_starting,
            "start s": began - started,
            "start cpu s": starting,
            "cluster's cpu s": sum(map(cpu_seconds, servers)) - served,
            "peak MB": sum(map(megabytes, pids + nats)),
            "nats MB": sum(map(megabytes, nats)),
        }
        requests = await rig.requests() - before
        figures |= {"writes": requests["writes"], "reads": requests["reads"]}
        if not controller_manager:
            latencies = [await rig.latency("App", name) for name in names(100, "single")]
            figures |= {"p50 ms": percentile(latencies, 50), "p99 ms": percentile(latencies, 99)}
        return figures


def _start(rig: Rig, contender: str, endpoint: str) -> None:
    if contender == "floor":
        rig.spawn("benchmarks.floor", "App")
    elif contender == "full floor":
        rig.spawn("benchmarks.floor", "App", "--full")
    elif contender == "client-go":
        rig.launch(str(client_go.program()))
    elif contender == "kopf":
        rig.spawn("kopf", "run", "--standalone", "--all-namespaces", "-m", "benchmarks.with_kopf")
    elif contender == "cloudcoil":
        rig.spawn("benchmarks.with_cloudcoil", "run", python=".venv/cloudcoil/bin/python")
    elif contender == "one process":
        rig.towline("run")
    else:
        tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "900"}
        for service in SERVICES:
            rig.towline(service, metrics=False, **(tracing if "traced" in contender else {}))


@contextlib.asynccontextmanager
async def _collector() -> AsyncIterator[str]:
    """Takes OTLP and drops it."""

    async def take(request: web.BaseRequest) -> web.Response:
        await request.content.read()
        return web.Response()

    runner, port = web.ServerRunner(web.Server(take), shutdown_timeout=0.1), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        await runner.cleanup()
