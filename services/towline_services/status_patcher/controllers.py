"""Writing each Controller's own status."""

import asyncio
import contextlib
import logging
import time

from towline.bus.connection import Connection
from towline.bus.presence import Presence
from towline.kube.cluster import Cluster
from towline.kube.errors import ApiError
from towline.protocol.controller import API_VERSION, ControllerResource
from towline.status import controller as statuses
from towline.status.conditions import Json, by_type, timestamp
from towline.telemetry.logs import ThrottledLog

_log = logging.getLogger("towline.status")

_GRACE_SECONDS = 10
"""How long a Controller that was Ready may look otherwise first. A restart then writes nothing."""
_FIRST_GRACE_SECONDS = 2
_NO_BUS_SECONDS = 15
_ROLL_CALL_SECONDS = 1.5
_RECONNECT_SECONDS = 5
"""After a start, and after an outage: how long until every renderer that runs has been heard."""


class ControllerStatuses:
    def __init__(self, cluster: Cluster, connection: Connection, presence: Presence) -> None:
        self._cluster = cluster
        self._connection = connection
        self._presence = presence
        self._differs_since: dict[str, float] = {}
        self._connected_at = time.monotonic()
        self._told_no_bus: set[str] = set()
        self._heard_all_at = 0.0
        self._error_log = ThrottledLog(_log)

    async def run(self) -> None:
        registry, changed = self._cluster.registry, asyncio.Event()
        registry.on_change(changed.set)
        await self._presence.listen()
        await registry.synced.wait()
        await self._presence.call_roll()
        self._heard_all_at = time.monotonic() + _ROLL_CALL_SECONDS
        self._connection.on_connect(self._reconnected)
        while True:
            changed.clear()
            self._differs_since = {
                n: t for n, t in self._differs_since.items() if n in registry.all
            }
            if self._connection.connected:
                self._connected_at = time.monotonic()
                self._told_no_bus.clear()
            for controller in list(registry.all.values()):
                try:
                    update = self._update if self._connection.connected else self._report_no_bus
                    await update(controller)
                except ApiError as error:
                    if error.status not in (404, 409):
                        self._error_log.set(f"cannot write a Controller's status: {error}")
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.25):
                    await changed.wait()

    def _reconnected(self) -> None:
        self._heard_all_at = time.monotonic() + _RECONNECT_SECONDS

    async def _report_no_bus(self, controller: ControllerResource) -> None:
        """Once in an outage: a replica that still reaches NATS has the last word."""
        name = controller.metadata.name
        self._differs_since.clear()
        if (
            time.monotonic() - self._connected_at > _NO_BUS_SECONDS
            and name not in self._told_no_bus
        ):
            why = ("NoBus", f"the status-patcher {self._connection.problem}")
            await self._write(controller, statuses.not_ready(controller, why, timestamp()))
            self._told_no_bus.add(name)

    async def _update(self, controller: ControllerResource) -> None:
        meta, now = controller.metadata, time.monotonic()
        refusal = self._cluster.registry.refused.get(meta.name, "")
        watchers, renderers, appliers = map(
            self._presence.alive, ("watcher", "renderer", "applier")
        )
        replicas = statuses.Replicas(watchers, renderers, appliers, self._presence.strangers())
        current = statuses.current(controller)
        heard_all = now > self._heard_all_at
        wanted = statuses.assess(
            controller, refusal, replicas, timestamp(), has_heard_all=heard_all
        )
        if wanted == current:
            self._differs_since.pop(meta.name, None)
            return
        # The next revision may drop a kind or a namespace at any moment, so record each now.
        # The watchers wait for a release's record.
        recorded = ("childKinds", "patchKinds", "namespaces", "release")
        urgent = any(wanted.get(k, []) != current.get(k, []) for k in recorded)
        same = current.get("observedGeneration") == wanted["observedGeneration"]
        settled = same and statuses.is_ready(current)
        stalled = by_type(wanted["conditions"])["Ready"]["reason"] == "Stalled"
        grace = _GRACE_SECONDS if settled and not stalled else _FIRST_GRACE_SECONDS
        waited = now - self._differs_since.setdefault(meta.name, now)
        if urgent or refusal or statuses.is_ready(wanted) or waited > grace:
            del self._differs_since[meta.name]
            await self._write(controller, wanted)

    async def _write(self, controller: ControllerResource, status: Json) -> None:
        client, meta = self._cluster.client, controller.metadata
        kind = await client.resolve(API_VERSION, "Controller")
        manifest = statuses.manifest(controller, status)
        await client.apply(kind, meta.namespace, meta.name, manifest, subresource="status")
