"""Towline alone, as its load grows in each direction."""

import asyncio
import contextlib
import subprocess
import time

from benchmarks import workload
from benchmarks.race import Figures, names, percentile, race
from benchmarks.rig import SERVICES, Rig, cpu_seconds, fresh, megabytes, until

RECONCILES = "towline_reconcile_seconds_count"


async def reconciled(rig: Rig, watchers: list[subprocess.Popen[bytes]], count: float) -> None:
    async def enough() -> bool:
        return sum([await rig.metric(watcher, RECONCILES) for watcher in watchers]) >= count

    await until(enough, 0.1)


async def at_rest(rig: Rig, watcher: subprocess.Popen[bytes]) -> None:
    async def still() -> bool:
        before = await rig.metric(watcher, RECONCILES)
        await asyncio.sleep(5)
        busy = await rig.metric(watcher, "towline_queue_age_seconds")
        return not busy and await rig.metric(watcher, RECONCILES) == before

    await until(still)


async def many_parents(parents: int) -> Figures:
    """W is run on both sides of ten times W, since the machine drifts."""
    before = await race("four processes", parents)
    figures = await _at_scale(parents * 10)
    after = await race("four processes", parents)
    return figures | {"wall / W's": figures["wall s"] * 2 / (before["wall s"] + after["wall s"])}


async def _at_scale(parents: int) -> Figures:
    """Their creation; then an edit during a resync; then a restart, as two shards."""
    async with fresh() as rig:
        rig.install()
        empty = rig.towline("watcher", metrics=True)
        await until(lambda: rig.metric(empty, "towline_api_requests_total", "watch"))
        idle = megabytes(empty.pid, "VmRSS")
        empty.terminate()
        empty.wait()
        await rig.create("App", names(parents))
        await rig.follow("App")
        first_write = await rig.first_write()
        watcher, renderer, *_ = (rig.towline(s, metrics=s == "watcher") for s in SERVICES)
        figures = {"wall s": await rig.greeted("App", names(parents)) - await first_write}
        whole = megabytes(watcher.pid, "VmRSS") - idle
        figures["watcher KB a parent"] = whole * 1000 / parents

        # A renderer that starts asks for a resync.
        rig.kill([renderer])
        before, cpu = await rig.metric(watcher, RECONCILES), towlines_cpu(rig)
        rig.towline("renderer")
        await reconciled(rig, [watcher], before + 1)
        began, waits = time.monotonic(), []
        for name in names(parents)[-5:]:
            asked = time.monotonic()
            await rig.edit("App", [name], "edited")
            waits.append(await rig.greeted("App", [name], "edited") - asked)
        figures["slowest of 5 edits in a resync, s"] = max(waits)
        figures["reconciles by then"] = await rig.metric(watcher, RECONCILES) - before
        await reconciled(rig, [watcher], before + parents)
        figures["resync s"] = time.monotonic() - began
        figures["resync CPU ms a parent"] = (towlines_cpu(rig) - cpu) * 1000 / parents

        rig.kill()
        requests = await rig.requests()
        rig.install(BENCH_SHARDS="2")
        watchers = [rig.towline("watcher", metrics=True) for _ in range(2)]
        for service in SERVICES[1:]:
            rig.towline(service)
        await reconciled(rig, watchers, parents)
        figures["writes on restart"] = (await rig.requests() - requests)["writes"]
        largest = max(megabytes(each.pid, "VmRSS") for each in watchers) - idle
        return figures | {"cache MB, one watcher": whole, "cache MB, larger of two": largest}


def towlines_cpu(rig: Rig) -> float:
    alive = [process.pid for process in rig.processes if process.poll() is None]
    return sum(map(cpu_seconds, [*alive, rig.sandbox.nats.pid]))


async def many_children(parents: int) -> Figures:
    """One parent, each of whose children changes its status once, one after another."""
    figures = {}
    async with fresh() as rig:
        rig.install("Fan")
        await rig.follow("Fan")
        for service in SERVICES:
            rig.towline(service)
        for width in (parents // 4, parents // 2, parents):
            name = f"fan{width}"
            await rig.create("Fan", [name], width=width)
            await rig.greeted("Fan", [name], f"0 of {width}")
            await asyncio.sleep(3)
            before = towlines_cpu(rig)
            counts = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), 1)
            status = {"status": counts | {"updatedReplicas": 1, "observedGeneration": 1}}
            for index in range(width):
                path = workload.path("apps/v1", "deployments", f"{name}-{index}")
                await rig.client.merge(f"{path}/status", status)
            await rig.greeted("Fan", [name], f"{width} of {width}")
            figures[f"CPU ms a child, {width} children"] = (
                (towlines_cpu(rig) - before) * 1000 / width
            )
    return figures


async def readiness(parents: int) -> Figures:
    """W at rest, and then each of its Deployments becomes ready: ten one by one, then the rest."""
    counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 1)
    status = {"status": counts | {"observedGeneration": 1}}

    async def make_ready(some: list[str]) -> float:
        """Returns the seconds until their parents say Ready."""
        listed = await rig.client.get(f"{workload.parent_path('App')}?limit=1")
        events = rig.client.watch(
            workload.parent_path("App"), listed["metadata"]["resourceVersion"]
        )
        began, left = time.monotonic(), set(some)
        paths = (workload.path("apps/v1", "deployments", f"{name}/status") for name in some)
        await asyncio.gather(*(rig.client.merge(path, status) for path in paths))
        async with contextlib.aclosing(events):
            while left:
                parent = (await anext(events))["object"]
                if all(each["status"] == "True" for each in parent["status"]["conditions"]):
                    left.discard(parent["metadata"]["name"])
        return time.monotonic() - began

    async with fresh() as rig:
        rig.install()
        await rig.create("App", everyone := names(parents))
        watcher, *_ = [rig.towline(service, metrics=service == "watcher") for service in SERVICES]
        await reconciled(rig, [watcher], parents)
        await at_rest(rig, watcher)
        slowest = max([await make_ready([name]) for name in everyone[:10]])
        before = towlines_cpu(rig)
        await make_ready(everyone[10:])
        cost = (towlines_cpu(rig) - before) * 1000 / (parents - 10)
    return {"CPU ms a change": cost, "ms to Ready, slowest of ten": slowest * 1000}


async def flood(parents: int) -> Figures:
    """A quiet controller and a bare client take turns, while Towline works through a flood."""
    parents *= 4
    async with fresh() as rig:
        rig.install("App Calm Plain")
        rig.command("uninstall", "--controller", "bench-plain")
        await rig.create("App", names(parents))
        for kind in ("App", "Calm", "Plain"):
            await rig.follow(kind)
        rig.spawn("benchmarks.floor", "Plain")
        for service in SERVICES:
            rig.towline(service)
        await rig.greeted("App", names(50))
        quiet, bare = [], []
        while rig.count_greeted("App") < parents - 100:
            quiet.append(await rig.latency("Calm", f"calm-{len(quiet)}"))
            bare.append(await rig.latency("Plain", f"plain-{len(bare)}"))
        figures = {"quiet p99 ms": percentile(quiet, 99), "bare p99 ms": percentile(bare, 99)}
        return figures | {"samples": len(quiet)}


async def heavy_renders(parents: int) -> Figures:
    """Renders of 20 ms, in a resync, so that the API server does not compete for the cores."""
    parents, figures = parents // 3, {}
    async with fresh() as rig:
        rig.install("Burner")
        await rig.create("Burner", names(parents))
        await rig.follow("Burner")
        watcher, first, *_ = (rig.towline(s, metrics=s == "watcher") for s in SERVICES)
        await rig.greeted("Burner", names(parents))
        first.terminate()
        first.wait()
        for count in (1, 2):
            before = await rig.metric(watcher, RECONCILES)
            rig.towline("renderer")
            await reconciled(rig, [watcher], before + 20)
            began, done = time.monotonic(), await rig.metric(watcher, RECONCILES)
            await reconciled(rig, [watcher], before + parents - 40)
            done = await rig.metric(watcher, RECONCILES) - done
            figures[f"renders a second, {count} renderers"] = done / (time.monotonic() - began)
            await reconciled(rig, [watcher], before + parents)
    return figures
