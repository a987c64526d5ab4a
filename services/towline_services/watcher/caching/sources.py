"""Every watch of one shard, and whether a snapshot taken from them now can be trusted."""

import asyncio
import logging
import math
import time
from typing import Protocol

from towline.features import patches
from towline.k8s.keys import ObjectKey, group_of
from towline.k8s.readiness import CLAIM, SILENT_WORKLOADS, ReadinessFacts
from towline.kube.cluster import Cluster
from towline.protocol import records
from towline.protocol.controller import ANYWHERE, ControllerResource
from towline.protocol.snapshot import KindFacts
from towline_services.watcher.caching.cache import Cache, Observer
from towline_services.watcher.caching.definitions import Definitions
from towline_services.watcher.caching.handler import EventHandler
from towline_services.watcher.caching.refusals import PodRefusals
from towline_services.watcher.caching.related import Related
from towline_services.watcher.caching.storage import StorageClasses

_log = logging.getLogger("towline.watcher")

_PAUSE_SECONDS = 5
"""How long reconciles wait for the other kinds, once the parents have been listed again."""
_RELIST_SECONDS = 30
_NEW_SCHEMA_SECONDS = 0.5
"""How long the API server is given to take up a changed CRD."""


class Subscriber(Observer, Protocol):
    def related_changed(self, uid: str) -> None: ...

    def resync(self) -> None: ...

    def poke(self) -> None: ...


class Sources:
    def __init__(
        self, cluster: Cluster, controller: ControllerResource, shard: int, subscriber: Subscriber
    ) -> None:
        self._cluster = cluster
        self._controller = controller
        self._subscriber = subscriber
        client = cluster.client.for_controller(controller.metadata.name)
        self.cache = Cache(controller, shard, subscriber, self._changed)
        self.related = Related(controller, client, subscriber.related_changed, self._changed)
        self._handlers: list[EventHandler] = [*self.cache.parents, *self.cache.children]
        self._handlers += self.related.handlers
        self._storage = StorageClasses(controller.metadata.name, self._changed, subscriber.resync)
        if any(kind.key == CLAIM for kind in controller.spec.children):
            self._handlers.append(self._storage)
        self._definitions = Definitions(controller.metadata.name, self._changed, self._redefined)
        if controller.spec.status:
            self._handlers.append(self._definitions)
        has_workloads = any(kind.key in SILENT_WORKLOADS for kind in controller.spec.children)
        self._refusals = [
            PodRefusals(controller.metadata.name, where, self._changed, self._pod_refused)
            for where in (controller.child_scope if has_workloads else ())
        ]
        self._handlers += self._refusals
        self._optional = (self._storage, self._definitions, *self._refusals)
        self._relisting: asyncio.TimerHandle | None = None
        self._once_patched = controller.former_patch_kinds
        self.synced = False
        """The parents are listed, and every other kind is either listed or known not to be."""
        self._usable: list[bool] = []
        self._cluster_scoped: list[str] = []
        self._unavailable: dict[str, str] = {}
        self._paused_until = 0.0
        self._next_relist = 0.0

    def open(self) -> None:
        for handler in self._handlers:
            self._cluster.informers.listen(handler.stream, handler)

    def close(self) -> None:
        if self._relisting is not None:
            self._relisting.cancel()
        for handler in self._handlers:
            self._cluster.informers.leave(handler.stream, handler)

    def is_usable(self, now: float) -> bool:
        return self.synced and now >= self._paused_until and self._relisting is None

    def kinds(self) -> KindFacts:
        running = self._cluster.registry.running.values()
        served = {each.spec.parent.key for each in running if each.spec.status}
        nested = [handler.key for handler in self.cache.children if handler.key in served]
        with_status = [
            each.key for each in self.cache.children if each.kind and each.kind.has_status
        ]
        refusals = {uid: why for each in self._refusals for uid, why in each.messages.items()}
        facts = ReadinessFacts(with_status, list(self._storage.late_binding), refusals)
        return KindFacts(
            self._cluster_scoped,
            self._unavailable,
            nested,
            self._once_patched,
            facts,
            self._controller.records,
        )

    def relist(self) -> None:
        if (now := time.monotonic()) >= self._next_relist:
            self._next_relist = now + _RELIST_SECONDS
            _log.warning("the cluster keeps contradicting the cache; listing again")
            for stream in {handler.stream for handler in self._handlers}:
                self._cluster.informers.relist(stream)

    def _pod_refused(self, workload: ObjectKey) -> None:
        for uid in [uid for uid, each in self.cache.entries.items() if workload in each.children]:
            self._subscriber.related_changed(uid)

    def _redefined(self, crd: str) -> None:
        """No reconcile starts until the parents have been read through the new schema."""
        kind = next((each.kind for each in self.cache.parents if each.kind), None)
        if kind is None or crd != f"{kind.plural}.{group_of(kind.api_version)}":
            return

        def list_parents() -> None:
            self._relisting = None
            for each in self.cache.parents:
                each.interrupted = each.synced
                self._cluster.informers.relist(each.stream)
            self._changed()

        if self._relisting is not None:
            self._relisting.cancel()
        self._relisting = asyncio.get_running_loop().call_later(_NEW_SCHEMA_SECONDS, list_parents)

    def problems(self) -> list[str]:
        """A kind that no parent wants need not exist. A parent that wants it says so itself."""
        parents = self.cache.parents
        handlers = (each for each in self._handlers if each in parents or not each.is_absent)
        needed = (handler for handler in handlers if handler not in self._optional)
        return [] if self._forbidden() else [handler.problem for handler in needed]

    def drained_kinds(self) -> list[str]:
        """The kinds no longer rendered that have no children left."""
        rendered = {kind.key for kind in self._controller.spec.children}
        retired = [handler for handler in self.cache.children if handler.key not in rendered]
        drained = {each.key for each in retired} - {e.key for e in retired if not e.drained}
        secrets = (each for each in self.cache.children if each.key == "Secret")
        if self._controller.records and not self._controller.spec.records:
            drained |= set() if any(each.has_records for each in secrets) else {records.TYPE}
        return sorted(drained) if self.synced else []

    def unpatched_kinds(self) -> list[str]:
        """The kinds no longer patched in which each parent has looked, and found no patch."""
        if not (self.synced and self._once_patched):
            return []
        operator, uids = self._controller.spec.operator, self.cache.entries
        labels = {patches.label(operator, uid) for uid in uids if self.cache.has_parent(uid)}
        return [k.key for k in self._once_patched if self.related.finds_none(k.key, labels)]

    def vacated_namespaces(self) -> list[str]:
        """The former namespaces in which no parent holds the finalizer, or that are forbidden."""
        if not self.synced:
            return self._forbidden()
        former = self._controller.former_namespaces
        held = {namespace for each in self.cache.parents for namespace in each.left_behind.values()}
        return [each for each in former if not (held if each == ANYWHERE else each in held)]

    def _forbidden(self) -> list[str]:
        """Former namespaces whose rights have been withdrawn."""
        refused = {
            handler.stream.namespace or ANYWHERE
            for handler in self._handlers
            if handler.error is not None
            and handler.error.status == 403
            and handler not in self._optional
        }
        return sorted(refused.intersection(self._controller.former_namespaces))

    def _changed(self) -> None:
        handlers, cache = self._handlers, self.cache
        self._cluster_scoped = sorted({h.key for h in handlers if h.kind and not h.kind.namespaced})
        self._unavailable = {each.key: each.problem for each in cache.children if each.error}
        # Once the Controller's status drops a forbidden namespace, a new shard replaces this one.
        listed = all(each.synced for each in cache.parents) and not self._forbidden()
        self.synced = listed and all(each.decided for each in handlers)
        if any(each.interrupted for each in cache.parents):
            self._paused_until = math.inf
        elif any(each.interrupted for each in handlers):
            self._paused_until = min(
                self._paused_until or math.inf, time.monotonic() + _PAUSE_SECONDS
            )
        else:
            self._paused_until = 0
        usable, self._usable = self._usable, [each.synced for each in handlers]
        if self.synced and usable != self._usable:
            self._subscriber.resync()
        self._subscriber.poke()
