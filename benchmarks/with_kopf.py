"""W in kopf: async handlers, the floor's own client for the children, and default settings."""

import asyncio
from typing import Any

import kopf

from benchmarks import workload
from benchmarks.bare import Bare


@kopf.on.startup()
async def connect(memo: kopf.Memo, **_: Any) -> None:
    memo.client = Bare()


@kopf.on.create(workload.GROUP, "v1", "apps")
@kopf.on.update(workload.GROUP, "v1", "apps")
async def reconcile(body: kopf.Body, patch: kopf.Patch, memo: kopf.Memo, **_: Any) -> None:
    await asyncio.gather(*(memo.client.apply(*child) for child in workload.children(dict(body))))
    patch.status["greeting"] = body["spec"]["greeting"]
