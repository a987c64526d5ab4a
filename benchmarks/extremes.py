"""Towline at a size, and in company, that W does not reach."""

import asyncio
import time

from benchmarks import workload
from benchmarks.race import Figures, names
from benchmarks.rig import SERVICES, Rig, cpu_seconds, fresh, megabytes, until
from benchmarks.scaling import RECONCILES, reconciled, towlines_cpu

CONTROLLERS = 50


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
