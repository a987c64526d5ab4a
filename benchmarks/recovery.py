"""Seconds from a fault, in the middle of work, until that work is done."""

import asyncio
import signal
import subprocess
import time

from benchmarks import scaling
from benchmarks.race import Figures, names
from benchmarks.rig import SERVICES, Rig, cpu_seconds, fresh, until
from towline.sandbox import NatsCluster

PARENTS = names(60)
_AGAIN = "towline_messages_redelivered_total"


async def recovery(_: int) -> Figures:
    figures = {}
    async with fresh() as rig:
        rig.install()
        await rig.create("App", PARENTS)
        await rig.follow("App")
        first = {service: rig.towline(service, metrics=True) for service in SERVICES}
        await rig.greeted("App", PARENTS)
        for service, victim in first.items():
            spare = rig.towline(service, metrics=True)
            await until(lambda spare=spare: rig.metric(spare, "python_info"))  # type: ignore[misc]
            await asyncio.sleep(1)
            figures[f"kill -9 of the {service}"] = await _kill(rig, victim, service)

        await rig.edit("App", PARENTS, "wipe")
        rig.sandbox.nats.restart()
        figures["NATS restarts empty"] = await _until_served(rig, "after-wipe")

        # It depends on what that node led, and on the random wait before each election.
        nodes = sorted([await _lose_a_node(rig, f"node-{trial}") for trial in range(5)])
    ranks = {"least": nodes[0], "median": nodes[2], "most": nodes[4]}
    return figures | {f"one NATS node of three dies, {rank}": s for rank, s in ranks.items()}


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
