"""Saying that a Controller is not Ready when there is no status-patcher to say so."""

import asyncio
import logging
import time

from towline.bus.clocks import Clocks
from towline.k8s.readiness import condition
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
        # A status-patcher of another protocol keeps saying something else, so this is repeated.
        outdated = last and not last[0].status_patchers and last[0].outdated
        why = (statuses.UPGRADE_NEEDED, outdated) if outdated else _WHY
        for name, controller in list(cluster.registry.all.items()):
            current = statuses.current(controller)
            if outdated:
                is_due = condition(current, "Ready").get("reason") != why[0]
            elif now - seen_at > _PATIENCE_SECONDS and name not in told:
                is_due = statuses.is_ready(current)
            else:
                continue
            try:
                if is_due:
                    kind = await client.resolve(API_VERSION, "Controller")
                    status = statuses.not_ready(controller, why, timestamp())
                    manifest, namespace = (
                        statuses.manifest(controller, status),
                        controller.metadata.namespace,
                    )
                    await client.apply(kind, namespace, name, manifest, subresource="status")
                told.add(name)
            except ApiError as error:
                error_log.set(f"{why[1]}, and the applier cannot report it: {error}")
