"""The floor: exactly W's writes, and nothing else. No operator can be much faster."""

import asyncio
import sys

import uvloop

from benchmarks import workload
from benchmarks.bare import CONCURRENCY, Bare
from benchmarks.workload import Json


async def main(kind: str) -> None:
    client = Bare()
    queue: asyncio.Queue[Json] = asyncio.Queue()

    async def work() -> None:
        while parent := await queue.get():
            await asyncio.gather(*(client.apply(*child) for child in workload.children(parent)))
            status = {key: parent[key] for key in ("apiVersion", "kind")}
            status["status"] = {"greeting": parent["spec"]["greeting"]}
            path = workload.parent_path(kind, parent["metadata"]["name"])
            await client.apply(f"{path}/status", status)

    async with asyncio.TaskGroup() as group:
        for _ in range(CONCURRENCY):
            group.create_task(work())
        listed = await client.get(workload.parent_path(kind))
        for parent in listed["items"]:
            queue.put_nowait(parent)
        since = listed["metadata"]["resourceVersion"]
        async for event in client.watch(workload.parent_path(kind), since):
            if event["type"] == "ADDED":
                queue.put_nowait(event["object"])


uvloop.run(main(sys.argv[1]))
