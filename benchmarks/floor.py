"""The floor: exactly W's writes, and nothing else. No operator can be much faster.

With --full its writes are as large as Towline's: the children's marks, conditions and resources.
"""

import asyncio
import sys

import uvloop

from benchmarks import workload
from benchmarks.bare import CONCURRENCY, Bare
from benchmarks.workload import Json


async def main(kind: str, full: bool) -> None:
    client = Bare()
    queue: asyncio.Queue[Json] = asyncio.Queue()

    async def work() -> None:
        while parent := await queue.get():
            children = workload.children(parent)
            status = {key: parent[key] for key in ("apiVersion", "kind")}
            status["status"] = {"greeting": parent["spec"]["greeting"]}
            if full:
                _pad([body for _, body in children], status["status"], parent["metadata"]["uid"])
            await asyncio.gather(*(client.apply(*child) for child in children))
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


def _pad(children: list[Json], status: Json, uid: str) -> None:
    digest, why = "0" * 24, "its controller has not seen the latest change"
    labels = {"towline.dev/controller": "bench-app", "towline.dev/parent-uid": uid}
    values = {"owner": f"{uid}/{digest}", "hash": digest, "written": "1.1", "slot": "some_slot"}
    notes = {f"towline.dev/{key}": value for key, value in values.items()}
    stamp = {"observedGeneration": 1, "lastTransitionTime": "2030-01-01T00:00:00Z"}
    status["observedGeneration"], status["resources"] = 1, []
    status["conditions"] = [
        stamp | {"type": "Synced", "status": "True", "reason": "Synced", "message": ""},
        stamp | {"type": "Ready", "status": "False", "reason": "Progressing", "message": why},
    ]
    for child in children:
        slot, metadata = child["kind"].lower(), child["metadata"]
        child["metadata"] = metadata | {"labels": labels, "annotations": notes}
        entry = {"slot": slot, "state": "Ready", "namespace": "default", "name": metadata["name"]}
        status["resources"].append(entry | {key: child[key] for key in ("apiVersion", "kind")})


uvloop.run(main(sys.argv[1], "--full" in sys.argv))
