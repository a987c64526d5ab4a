"""A Controller's own status: whether it is being served and, if not, why."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from towline.authoring.model import to_cluster
from towline.bus.connection import Connection
from towline.bus.presence import Presence
from towline.kube.cluster import Cluster
from towline.kube.errors import ApiError
from towline.protocol.controller import API_VERSION, ControllerResource
from towline.protocol.messages import ShardHealth
from towline.status.conditions import Json, condition, stamp
from towline.telemetry.logs import ThrottledLog

_log = logging.getLogger("towline.status")

_GRACE_SECONDS = 10
"""How long a Controller that was Ready may look otherwise first. A restart then writes nothing."""
_FIRST_GRACE_SECONDS = 2


def assess(
    controller: ControllerResource,
    refusal: str,
    shards: Sequence[ShardHealth],
    renderers: int,
    appliers: int,
) -> list[Json]:
    spec = controller.spec
    problems = sorted({problem for shard in shards for problem in shard.problems})
    if refusal:
        why = ("Refused", refusal)
    elif len({shard.shard for shard in shards}) < spec.shards:
        why = ("NoWatcher", "no watcher has claimed it; is `towline watcher` running?")
    elif problems:
        why = ("CannotWatch", "; ".join(problems))
    elif not all(shard.synced for shard in shards):
        why = ("Listing", "the watcher is still listing its objects")
    else:
        why = None
    synced = condition("Synced", why is None, *(why or ("Synced",)))
    if not refusal and not renderers:
        why = ("NoRenderer", f'no renderer of revision "{spec.revision}" is running')
    elif why is None and not appliers:
        why = ("NoApplier", "no applier is running")
    return [synced, condition("Ready", why is None, *(why or ("Ready",)))]


class ControllerStatuses:
    def __init__(self, cluster: Cluster, connection: Connection, presence: Presence) -> None:
        self._cluster = cluster
        self._connection = connection
        self._presence = presence
        self._differs_since: dict[str, float] = {}
        self._error_log = ThrottledLog(_log)

    async def run(self) -> None:
        registry, changed = self._cluster.registry, asyncio.Event()
        registry.on_change(changed.set)
        await self._presence.listen()
        await registry.synced.wait()
        await self._presence.call_roll()
        while True:
            changed.clear()
            self._differs_since = {
                n: t for n, t in self._differs_since.items() if n in registry.all
            }
            for controller in list(registry.all.values()):
                try:
                    await self._update(controller)
                except ApiError as error:
                    if error.status not in (404, 409):
                        self._error_log.set(f"cannot write a Controller's status: {error}")
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.25):
                    await changed.wait()

    async def _update(self, controller: ControllerResource) -> None:
        if not self._connection.connected:
            self._differs_since.clear()  # we can see nobody, and other replicas may know better
            return
        meta, spec, presence = controller.metadata, controller.spec, self._presence
        shards = [
            shard
            for beat in presence.alive("watcher")
            for shard in beat.shards
            if (shard.controller, shard.generation) == (meta.name, meta.generation)
        ]
        refusal = self._cluster.registry.refused.get(meta.name, "")
        renderers = presence.renderers(meta.name, spec.revision)
        found = assess(controller, refusal, shards, renderers, len(presence.alive("applier")))
        everyone = len({shard.shard for shard in shards}) == spec.shards
        kinds = [
            kind
            for kind in controller.child_kinds
            if not (everyone and all(kind.key in shard.drained for shard in shards))
        ]
        current = to_cluster(controller.status) or {}
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        wanted = {
            "observedGeneration": meta.generation,
            "conditions": stamp(found, current.get("conditions"), meta.generation, now),
            "childKinds": to_cluster(kinds),
        }
        if wanted == current:
            self._differs_since.pop(meta.name, None)
            return
        # A child kind is recorded at once: the next revision may drop it at any moment.
        urgent = wanted["childKinds"] != current.get("childKinds", [])
        settled = current.get("observedGeneration") == meta.generation and all(
            each["status"] == "True" for each in current["conditions"]
        )
        waited = time.monotonic() - self._differs_since.setdefault(meta.name, time.monotonic())
        grace = _GRACE_SECONDS if settled else _FIRST_GRACE_SECONDS
        if urgent or refusal or found[-1]["status"] == "True" or waited > grace:
            self._differs_since.pop(meta.name)
            client = self._cluster.client
            kind = await client.resolve(API_VERSION, "Controller")
            manifest = {
                "apiVersion": API_VERSION,
                "kind": "Controller",
                "metadata": {"resourceVersion": meta.resource_version},
                "status": wanted,
            }
            await client.apply(kind, meta.namespace, meta.name, manifest, subresource="status")
