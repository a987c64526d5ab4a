"""Towline at a size, and in company, that W does not reach."""

import asyncio
import time

from benchmarks import workload
from benchmarks.race import Figures, names
from benchmarks.rig import SERVICES, Rig, cpu_seconds, fresh, megabytes, until
from benchmarks.scaling import RECONCILES, at_rest, reconciled, towlines_cpu

CONTROLLERS = 50
RELEASES = 20


async def hundred_thousand(parents: int) -> Figures:
    """Parents with one child each: their creation, then a restart, with edits during its resync."""
    everyone = names(parents * 100)
    async with fresh() as rig:
        rig.install("Single")
        await rig.create("Single", everyone)
        await rig.follow("Single")
        began = time.monotonic()
        processes = {service: rig.towline(service) for service in SERVICES}
        figures = {"until every status, s": await rig.greeted("Single", everyone) - began}
        figures["CPU s"] = towlines_cpu(rig)
        figures |= {f"peak MB, {name}": megabytes(each.pid) for name, each in processes.items()}
        figures["peak MB, NATS"] = megabytes(rig.sandbox.nats.pid)
        figures["peak MB, the cluster"] = sum(map(megabytes, rig.sandbox.cluster.pids.values()))

        await asyncio.sleep(2)  # for the last messages to leave the bus
        rig.kill()
        requests, began = await rig.requests(), time.monotonic()
        watcher, *_ = [rig.towline(each, metrics=each == "watcher") for each in SERVICES]
        await reconciled(rig, [watcher], 1)
        figures["restart to first reconcile, s"] = time.monotonic() - began
        waits = []
        for name in everyone[-5:]:
            asked = time.monotonic()
            await rig.edit("Single", [name], "edited")
            waits.append(await rig.greeted("Single", [name], "edited") - asked)
        figures["slowest of 5 edits in the resync, s"] = max(waits)
        figures["reconciles by then"] = await rig.metric(watcher, RECONCILES)
        await reconciled(rig, [watcher], len(everyone))
        figures["restart to the resync's end, s"] = time.monotonic() - began
        # An edit is one write of ours, and costs Towline two.
        figures["other writes since the restart"] = (await rig.requests() - requests)["writes"] - 15
        return figures | {"peak MB, restarted watcher": megabytes(watcher.pid)}


async def failing_slot(parents: int) -> Figures:
    """A slot of ten Secrets for each of `parents` fails, three times, while a sibling is edited."""
    async with fresh() as rig:
        rig.install("Ring")
        await rig.follow("Ring")
        processes = {each: rig.towline(each, metrics=each == "watcher") for each in SERVICES}
        await rig.create("Ring", ["wide"], width=parents * 10)
        await rig.create("Ring", ["small"], width=1)
        await rig.greeted("Ring", ["wide", "small"])
        await at_rest(rig, processes["watcher"])

        async def edit(name: str, greeting: str) -> float:
            asked = time.monotonic()
            await rig.edit("Ring", [name], greeting)
            return await rig.greeted("Ring", [name], greeting) - asked

        calm = [await edit("small", f"calm-{index}") for index in range(20)]
        before = {name: cpu_seconds(each.pid) for name, each in processes.items()}
        waits: list[float] = []
        failures = []
        for index in range(3):
            failure = asyncio.create_task(edit("wide", f"fail-{index}"))
            while not failure.done():
                waits.append(await edit("small", f"edit-{len(waits)}"))
                await asyncio.sleep(0.05)
            failures.append(failure.result())
        return {
            "Secrets": parents * 10,
            "slowest edit of the sibling before, s": max(calm),
            "slowest edit of the sibling meanwhile, s": max(waits),
            "edits meanwhile": len(waits),
            "slowest failure, to its status, s": max(failures),
        } | {f"{n} CPU s": cpu_seconds(each.pid) - before[n] for n, each in processes.items()}


async def releases(parents: int) -> Figures:
    """The watcher's memory as W is released again and again, each time under a new revision."""
    async with fresh() as rig:
        rig.install()
        await rig.create("App", names(parents))
        await rig.follow("App")
        watcher, renderer, *_ = [rig.towline(each, metrics=each == "watcher") for each in SERVICES]
        await rig.greeted("App", names(parents))
        await at_rest(rig, watcher)
        sizes = [megabytes(watcher.pid, "VmRSS")]
        for index in range(RELEASES):
            before = await rig.metric(watcher, RECONCILES)
            await asyncio.to_thread(rig.install, TOWLINE_REVISION=f"release-{index}")
            earlier, renderer = renderer, rig.towline("renderer")
            rig.kill([earlier])
            await reconciled(rig, [watcher], before + parents)
            sizes.append(megabytes(watcher.pid, "VmRSS"))
        return {
            "watcher MB before": sizes[0],
            "after one release": sizes[1],
            f"after {RELEASES}": sizes[-1],
            "ratio": sizes[-1] / sizes[1],
        }


async def crowd(parents: int) -> Figures:
    """A start with a Secret as the child kind: of one controller, then of many; alone, then not."""
    figures, path = {}, workload.path("v1", "secrets")
    async with fresh() as rig:
        for secrets in (0, parents * 50):
            bodies = (
                {"metadata": {"name": name}, "stringData": {"key": name}}
                for name in names(secrets, "unrelated")
            )
            await asyncio.gather(*(rig.client.send("POST", path, body) for body in bodies))
            for controllers in (1, CONTROLLERS):
                start = await _start(rig, controllers, f"beside-{secrets}")
                where = f"{controllers} controllers, {secrets:,} Secrets"
                figures |= {f"{where}: {name}": value for name, value in start.items()}
    return figures


async def _start(rig: Rig, controllers: int, name: str) -> Figures:
    rig.install("", BENCH_VAULTS=str(controllers))
    kind = f"Vault{controllers - 1}"
    await rig.follow(kind)
    await rig.create(kind, [name])
    began = time.monotonic()
    watcher, *_ = [rig.towline(each, metrics=each == "watcher") for each in SERVICES]
    figures = {"first status, s": await rig.greeted(kind, [name]) - began}

    async def searched() -> bool:
        before = await rig.metric(watcher, "towline_api_requests_total", "list")
        await asyncio.sleep(2)
        return before == await rig.metric(watcher, "towline_api_requests_total", "list")

    await until(searched)
    figures["lists"] = await rig.metric(watcher, "towline_api_requests_total", "list")
    figures |= {"watcher CPU s": cpu_seconds(watcher.pid), "watcher MB": megabytes(watcher.pid)}
    for process in rig.processes:
        process.terminate()
    await asyncio.to_thread(lambda: [process.wait() for process in rig.processes])
    rig.kill()
    rig.command("uninstall", "benchmarks.with_towline")
    return figures
