"""A bare aiohttp client, which the floor, kopf's handlers and the rig itself all use."""

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator, Mapping

import aiohttp
import msgspec

from benchmarks.workload import Json

CONCURRENCY = 32


class Bare:
    def __init__(self, environ: Mapping[str, str] = os.environ) -> None:
        tls = ssl.create_default_context(cafile=environ["BENCH_CA"])
        self._open = asyncio.Semaphore(CONCURRENCY)
        self.session = aiohttp.ClientSession(
            environ["BENCH_SERVER"],
            connector=aiohttp.TCPConnector(ssl=tls, limit=0),
            headers={"Authorization": f"Bearer {environ['BENCH_TOKEN']}"},
            skip_auto_headers=["Accept-Encoding"],
            timeout=aiohttp.ClientTimeout(),
            raise_for_status=True,
            read_bufsize=2**22,
        )

    async def send(
        self, method: str, path: str, body: Json | None = None, patch: str = ""
    ) -> bytes:
        headers = {"Content-Type": f"application/{patch or 'json'}"}
        data = None if body is None else msgspec.json.encode(body)
        async with self._open, self.session.request(method, path, data=data, headers=headers) as r:
            return await r.read()

    async def apply(self, path: str, body: Json) -> None:
        query = "fieldManager=bench&force=true&fieldValidation=Ignore"  # as Towline does
        await self.send("PATCH", f"{path}?{query}", body, "apply-patch+yaml")

    async def merge(self, path: str, body: Json) -> None:
        await self.send("PATCH", path, body, "merge-patch+json")

    async def get(self, path: str) -> Json:
        return msgspec.json.decode(await self.send("GET", path), type=Json)

    async def watch(self, path: str, since: str) -> AsyncGenerator[Json]:
        while True:
            async with self.session.get(f"{path}?watch=true&resourceVersion={since}") as response:
                async for line in response.content:
                    event = msgspec.json.decode(line)
                    since = event["object"]["metadata"]["resourceVersion"]
                    yield event
