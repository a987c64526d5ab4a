"""Seconds from a fault, in the middle of work, until that work is done."""

import asyncio
import itertools
import signal
import subprocess
import time
from collections import defaultdict
from statistics import median

from benchmarks import scaling
from benchmarks.race import Figures, names
from benchmarks.rig import SERVICES, Rig, cpu_seconds, fresh, until
from towline.sandbox import NatsCluster

PARENTS = names(60)
_TRIALS = 5
_AGAIN = "towline_messages_redelivered_total"


async def recovery(_: int) -> Figures:
    taken: dict[str, list[float]] = defaultdict(list)
    async with fresh() as rig:
        rig.install()
        await rig.create("App", PARENTS)
        await rig.follow("App")
        running = {service: rig.towline(service, metrics=True) for service in SERVICES}
        await rig.greeted("App", PARENTS)
        for trial, service in itertools.product(range(_TRIALS), SERVICES):
            victim, spare = running[service], rig.towline(service, metrics=True)
            running[service] = spare
            await until(lambda spare=spare: rig.metric(spare, "python_info"))  # type: ignore[misc]
            await asyncio.sleep(1)
            seconds = await _kill(rig, victim, f"{service}-{trial}")
            taken[f"kill -9 of the {service}"].append(seconds)

        await rig.edit("App", PARENTS, "wipe")
        rig.sandbox.nats.restart()
        figures = {"NATS restarts empty": await _until_served(rig, "after-wipe")}

        for trial in range(_TRIALS):
            taken["one NATS node of three dies"].append(await _lose_a_node(rig, f"node-{trial}"))
    for fault, each in taken.items():
        figures |= {f"{fault}, {rank.__name__}": rank(each) for rank in (min, median, max)}
    return figures


async def _lose_a_node(rig: Rig, greeting: str) -> float:
    rig.kill()
    with NatsCluster(3) as cluster:
        for service in SERVICES:
            rig.towline(service, NATS_URL=cluster.url)
        await _until_served(rig, f"before-{greeting}")
        await rig.edit("App", PARENTS, greeting)
        cluster.servers[0].kill()
        return await _until_served(rig, f"after-{greeting}")


async def _kill(rig: Rig, victim: subprocess.Popen[bytes], greeting: str) -> float:
    """It is frozen first, so that it is sure to die holding work. The clock starts then."""
    began = time.monotonic()
    victim.send_signal(signal.SIGSTOP)
    await rig.edit("App", PARENTS, greeting)
    rig.kill([victim])
    return await rig.greeted("App", PARENTS, greeting) - began


async def _until_served(rig: Rig, greeting: str) -> float:
    began = time.monotonic()
    await rig.edit("App", PARENTS, greeting)
    return await rig.greeted("App", PARENTS, greeting) - began


async def busy(parents: int) -> Figures:
    """A minute in which two replicas of each service have no CPU to spare. None may lose its work.

    W is resynced without pause, slots spin in both renderers, and two other processes spin too.
    """
    async with fresh() as rig:
        rig.install("App Burner", BENCH_SHARDS="2", BENCH_RESYNC="1")
        await rig.create("App", names(parents // 4))
        await rig.create("Burner", names(parents // 4))
        await rig.follow("App")
        watchers = [rig.towline("watcher", metrics=True) for _ in range(2)]
        workers = [rig.towline(service, metrics=True) for service in SERVICES[1:] * 2]
        await rig.greeted("App", names(parents // 4))
        await asyncio.sleep(5)  # for the watchers to share out the shards
        log = rig.sandbox.directory / "operators.log"

        async def counts() -> Figures:
            return {
                "seconds": time.monotonic(),
                "CPU s of the services": sum(map(cpu_seconds, services)),
                "reconciles": sum([await rig.metric(w, scaling.RECONCILES) for w in watchers]),
                "shards that changed hands": log.read_text().count("scheduling bench"),
                "messages delivered again": sum([await rig.metric(w, _AGAIN) for w in workers]),
            }

        services = [process.pid for process in rig.processes]
        before = await counts()
        for _ in range(2):
            rig.spawn("timeit", "while True: pass")
        await asyncio.sleep(60)
        return {name: value - before[name] for name, value in (await counts()).items()}
