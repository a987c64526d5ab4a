"""Saying that a Controller is not Ready when there is no status-patcher to say so."""

import asyncio
import logging
import time

from towline.bus.clocks import Clocks
from towline.kube.cluster import Cluster
from towline.kube.errors import ApiError
from towline.protocol.controller import API_VERSION
from towline.status import controller as statuses
from towline.status.conditions import timestamp
from towline.telemetry.logs import ThrottledLog

_log = logging.getLogger("towline.applier")

_PATIENCE_SECONDS = 18
"""Longer than a status-patcher takes to report that the watcher or NATS has gone."""
_WHY = ("NoStatusPatcher", "no status-patcher is running, or none can reach NATS and the cluster")


async def stand_by(cluster: Cluster, clocks: Clocks) -> None:
    """It writes once in an outage, so a status-patcher that is alive has the last word."""
    client, error_log = cluster.client, ThrottledLog(_log)
    seen_at, told = time.monotonic(), set[str]()
    while True:
        await asyncio.sleep(1)
        now, last = time.monotonic(), clocks.last
        if last is None or (last[0].status_patchers and now - last[1] < 2):
            seen_at, told = now, set()
        for name, controller in list(cluster.registry.all.items()):
            ready = statuses.is_ready(statuses.current(controller))
            if now - seen_at > _PATIENCE_SECONDS and name not in told:
                status = statuses.not_ready(controller, _WHY, timestamp())
                try:
                    if ready:
                        kind = await client.resolve(API_VERSION, "Controller")
                        where = (controller.metadata.namespace, name)
                        manifest = statuses.manifest(controller, status)
                        await client.apply(kind, *where, manifest, subresource="status")
                    told.add(name)
                except ApiError as error:
                    error_log.set(f"{_WHY[1]}, and the applier cannot report it: {error}")
