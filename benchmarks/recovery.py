"""Seconds from a fault, in the middle of work, until that work is done."""

import asyncio
import signal
import subprocess
import time

from benchmarks.race import Figures, names
from benchmarks.rig import SERVICES, Rig, fresh, until
from towline.sandbox import NatsCluster

PARENTS = names(60)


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

        rig.kill()
        with NatsCluster(3) as cluster:
            for service in SERVICES:
                rig.towline(service, metrics=False, NATS_URL=cluster.url)
            await _until_served(rig, "clustered")
            await rig.edit("App", PARENTS, "node")
            cluster.servers[0].kill()
            figures["one NATS node of three dies"] = await _until_served(rig, "after-node")
    return figures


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
