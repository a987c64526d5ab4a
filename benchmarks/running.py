"""A Secret copied into thousands of namespaces, and the cost of probes that find nothing new."""

import asyncio
import secrets
import subprocess
import time
from collections.abc import Awaitable

from benchmarks.probed import EVERY_SECONDS
from benchmarks.race import Figures, names
from benchmarks.rig import SERVICES, Rig, cpu_seconds, fresh, megabytes, until
from benchmarks.scaling import RECONCILES, at_rest

_REPLICATOR = "examples/14_replicator/replicator.py"
_SOURCE = "/api/v1/namespaces/platform/secrets"
_TO = "replicator.example.com/to"
_WATCHED_SECONDS = 6 * EVERY_SECONDS

Services = dict[str, subprocess.Popen[bytes]]


def _serve(rig: Rig, target: str) -> Services:
    rig.command("install", target)
    services = {name: rig.towline(name, metrics=True) for name in SERVICES if name != "renderer"}
    return services | {"renderer": rig.spawn("towline_services", "renderer", target)}


async def replicator(parents: int) -> Figures:
    """Five namespaces for each of `parents`, and a Secret with a value of 1 KB."""
    count = 5 * parents
    async with fresh() as rig:

        async def namespace(name: str, **labels: str) -> None:
            body = {"metadata": {"name": name, "labels": labels}}
            await rig.client.send("POST", "/api/v1/namespaces", body)

        await namespace("platform")
        await asyncio.gather(*(namespace(name, pulls="private") for name in names(count)))
        services = _serve(rig, _REPLICATOR)
        await until(lambda: rig.metric(services["watcher"], "towline_api_requests_total", "watch"))

        async def seconds(change: Awaitable[object], event: str, times: int) -> float:
            """From a request until that many copies have had that event."""
            await at_rest(rig, services["watcher"])
            since = (await rig.client.get("/api/v1/secrets?limit=1"))["metadata"]["resourceVersion"]
            began, seen = time.monotonic(), set()
            await change
            async with asyncio.timeout(900):
                async for each in rig.client.watch("/api/v1/secrets", since):
                    home = each["object"]["metadata"]["namespace"]
                    seen.update([home] if each["type"] == event and home != "platform" else [])
                    if len(seen) == times:
                        break
            return time.monotonic() - began

        metadata = {"name": "pull", "annotations": {_TO: "pulls=private"}}
        source = {"metadata": metadata, "stringData": {"k": secrets.token_hex(512)}}
        rotated = {"stringData": {"k": secrets.token_hex(512)}}
        revoked = {"metadata": {"annotations": {_TO: None}}}
        send, merge = rig.client.send, rig.client.merge
        figures = {
            "namespaces": count,
            "copy s": await seconds(send("POST", _SOURCE, source), "ADDED", count),
            "one more namespace s": await seconds(namespace("more", pulls="private"), "ADDED", 1),
            "rotate s": await seconds(merge(f"{_SOURCE}/pull", rotated), "MODIFIED", count + 1),
            "revoke s": await seconds(merge(f"{_SOURCE}/pull", revoked), "DELETED", count + 1),
        }
        return figures | {f"{name} peak MB": megabytes(p.pid) for name, p in services.items()}


async def externals(parents: int) -> Figures:
    """Externals at rest, and then as many probes."""
    figures, probed = await probes(parents, "benchmarks.outside"), await probes(parents)
    each = "CPU ms a probe"
    return figures | {"the same, of probes": probed[each], "ratio": figures[each] / probed[each]}


async def probes(parents: int, target: str = "benchmarks.probed") -> Figures:
    async with fresh() as rig:
        services = _serve(rig, target)
        watcher = services["watcher"]
        await rig.follow("App")
        await rig.create("App", names(parents))
        await rig.greeted("App", names(parents))
        await at_rest(rig, watcher)

        async def counts() -> Figures:
            return {
                "probes": await rig.metric(watcher, "towline_probes_total"),
                "reconciles": await rig.metric(watcher, RECONCILES),
                **{kind: (await rig.requests())[kind] for kind in ("writes", "reads")},
                **{f"{name} CPU s": cpu_seconds(each.pid) for name, each in services.items()},
            }

        before, began = await counts(), time.monotonic()
        await asyncio.sleep(_WATCHED_SECONDS)
        figures = {name: value - before[name] for name, value in (await counts()).items()}
        took = time.monotonic() - began
        cpu = sum(value for name, value in figures.items() if "CPU" in name)
        return {"watched s": took, **figures} | {
            "% of one core": 100 * cpu / took,
            "CPU ms a probe": 1000 * cpu / figures["probes"],
        }
