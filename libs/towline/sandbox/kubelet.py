"""Stands in for the kubelet that the sandbox lacks: a thread that reports on Pods. Nothing runs.

It keeps no state. Every watch begins with all the Pods that exist, so after any error it just
watches again. A write carries the version it was decided on, and a conflict is dropped, because
the change that caused it is already on its way down the watch.
"""

import asyncio
import json
import logging
import threading
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import aiohttp

from towline.sandbox.control_plane import ControlPlane
from towline.sandbox.pods import Pod, awaits_kubelet_to_go, next_status

log = logging.getLogger("towline.sandbox")

RETRY_DELAY = 0.25


class Kubelet:
    def __init__(self, cluster: ControlPlane) -> None:
        self._cluster = cluster
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._run())
        self._thread = threading.Thread(target=self._main, name="sandbox-kubelet", daemon=True)
        self._thread.start()
        log.info("The sandbox has no kubelet: it marks Pods ready itself, and runs no containers")

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()
        self._loop.close()

    def _main(self) -> None:
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())

    async def _run(self) -> None:
        async with aiohttp.ClientSession(
            self._cluster.url,
            connector=aiohttp.TCPConnector(ssl=self._cluster.ssl_context()),
            headers={
                "Authorization": f"Bearer {self._cluster.unaudited_token}",
                "User-Agent": "towline-sandbox-kubelet",
            },
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
        ) as session:
            while True:
                try:
                    await self._watch(session)
                except (aiohttp.ClientError, OSError) as error:
                    log.debug("The kubelet stand-in lost its watch: %r", error)
                except Exception:
                    log.exception("The kubelet stand-in failed, and starts again")
                await asyncio.sleep(RETRY_DELAY)

    async def _watch(self, session: aiohttp.ClientSession) -> None:
        query = {"watch": "true", "resourceVersion": "0"}
        async with session.get("/api/v1/pods", params=query, raise_for_status=True) as response:
            pending, transport = b"", response.connection and response.connection.transport
            try:
                # Not line by line: aiohttp limits the length of a line.
                async for chunk in response.content.iter_any():
                    *lines, pending = (pending + chunk).split(b"\n")
                    for event in map(json.loads, lines):
                        if event["type"] in ("ADDED", "MODIFIED"):
                            await self._tend(session, event["object"])
            except asyncio.CancelledError:
                if transport:  # closing TLS politely takes longer than the loop has left
                    transport.abort()
                raise

    async def _tend(self, session: aiohttp.ClientSession, pod: Pod) -> None:
        metadata = pod["metadata"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        body: dict[str, Any]
        if status := next_status(pod, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")):
            body = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
            headers = {"Content-Type": "application/merge-patch+json"}
            request = session.patch(f"{path}/status", json=body, headers=headers)
        elif awaits_kubelet_to_go(pod):
            body = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            request = session.delete(path, json=body)
        else:
            return
        async with request as response:
            answer = await response.text()
            if response.status == 429 or response.status >= 500:
                response.raise_for_status()
            if not response.ok and response.status not in (404, 409):
                log.warning("The kubelet stand-in could not update %s: %s", path, answer)
