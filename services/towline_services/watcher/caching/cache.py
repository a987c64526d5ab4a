"""One shard's parents, each with the children that are provably its own."""

from collections.abc import Callable
from typing import Protocol

import msgspec
from msgspec.structs import replace

from towline.k8s.keys import ObjectKey
from towline.kube.discovery import APIResource
from towline.kube.informer import Stream
from towline.protocol import marks, records
from towline.protocol.controller import ControllerResource
from towline.protocol.messages import UncachedChild
from towline.protocol.names import token
from towline.protocol.objects import ObservedChild, RawObject, as_child, status_of
from towline.protocol.snapshot import ObservedParent, observe_parent
from towline_services.watcher.caching.compact import compact, expand, shared
from towline_services.watcher.caching.handler import EventHandler
from towline_services.watcher.caching.predicates import is_status_only, restate_in
from towline_services.watcher.placement import shard_of
from towline_services.watcher.priority import Priority
from towline_services.watcher.states import Observed

_UNPACKED = 1000
"""So many bodies of a kind take 3 MB at most, which is not worth the CPU to compress them."""


class CacheEntry:
    """`observed` is None while only children are known: the two come on different watches."""

    __slots__ = ("children", "observed")

    def __init__(self) -> None:
        self.observed: ObservedParent | None = None
        self.children: dict[ObjectKey, ObservedChild] = {}


class Observer(Protocol):
    def parent_changed(self, uid: str, event: Observed) -> None: ...

    def parent_removed(self, uid: str) -> None: ...

    def child_changed(self, parent_uid: str, event: Observed) -> None: ...


class Cache:
    def __init__(
        self,
        controller: ControllerResource,
        shard: int,
        observer: Observer,
        changed: Callable[[], None],
    ) -> None:
        self.spec = spec = controller.spec
        name = controller.metadata.name
        self.entries: dict[str, CacheEntry] = {}
        self.early: dict[str, list[Observed]] = {}
        """By the parent's uid, word of children outside the watch that came before the parent."""
        self.observer = observer
        self.label = token(name)
        self.finalizer = marks.finalizer(name)
        self._shard = shard
        parent = spec.parent
        self.parents = [
            ParentHandler(self, name, Stream(parent.api_version, parent.kind, namespace), changed)
            for namespace in controller.parent_scope
        ]
        # Every controller asks for the same label, so those with a kind in common share its watch.
        streams = (
            # A kind that is no longer rendered is only pruned, for which any version will do.
            Stream(k.api_version, k.kind, ns, marks.CONTROLLER, any_version=k not in spec.children)
            for k in controller.child_kinds
            for ns in controller.child_scope
        )
        self.children = [ChildHandler(self, name, stream, changed) for stream in streams]
        secrets = {each.stream.namespace for each in self.children if each.key == "Secret"}
        if controller.records and secrets.isdisjoint({"", controller.records}):
            stream = Stream("v1", "Secret", controller.records, marks.CONTROLLER)
            self.children.append(ChildHandler(self, name, stream, changed))
        handlers = [*self.parents, *self.children]
        self._first = {(type(each), each.key): each for each in reversed(handlers)}

    def has_share(self, parent_uid: str) -> bool:
        return self.spec.shards == 1 or shard_of(parent_uid, self.spec.shards) == self._shard

    def is_repeat(self, handler: EventHandler) -> bool:
        """A kind with no namespace comes whole on each namespace's stream. One is enough."""
        cluster_scoped = handler.kind is not None and not handler.kind.namespaced
        return cluster_scoped and self._first[type(handler), handler.key] is not handler

    def entry(self, uid: str) -> CacheEntry:
        return self.entries.get(uid) or self.entries.setdefault(uid, CacheEntry())

    def has_parent(self, uid: str) -> bool:
        return uid in self.entries and self.entries[uid].observed is not None

    def tidy(self, uid: str) -> None:
        if self.entries[uid].observed is None and not self.entries[uid].children:
            del self.entries[uid]


class ParentHandler(EventHandler):
    def __init__(
        self, cache: Cache, controller: str, stream: Stream, changed: Callable[[], None]
    ) -> None:
        super().__init__(controller, stream, changed)
        self._cache = cache
        self._uids: set[str] = set()
        self._unseen: set[str] = set()
        self.left_behind: dict[str, str] = {}
        """By uid, the namespace of each parent outside `namespaces` that holds the finalizer."""

    def listing(self, kind: APIResource) -> None:
        super().listing(kind)
        self._unseen = self._uids | self.left_behind.keys()

    def listed(self) -> None:
        for uid in self._unseen:
            self._drop(uid)
        self._unseen = set()
        super().listed()

    def put(self, stored: RawObject) -> None:
        cache, spec, meta = self._cache, self._cache.spec, stored.meta
        self._unseen.discard(meta.uid)
        if cache.is_repeat(self) or not cache.has_share(meta.uid):
            return
        has_finalizer = cache.finalizer in meta.finalizers
        # A parent that is no longer served still has to be finalized when it is deleted.
        finalizing = has_finalizer and meta.deletion_timestamp is not None
        if finalizing or spec.serves(meta.namespace, meta.name, meta.labels, meta.annotations):
            self._keep(stored)
        elif has_finalizer and spec.on_leave:
            self._keep(stored, has_left=True)
        else:
            self._drop(meta.uid)
        if has_finalizer and not spec.covers(meta.namespace, meta.name):
            self.left_behind[meta.uid] = spec.home(meta.namespace, meta.name)

    def remove(self, stored: RawObject) -> None:
        self._drop(stored.meta.uid)

    def _keep(self, stored: RawObject, *, has_left: bool = False) -> None:
        cache, uid = self._cache, stored.meta.uid
        entry = cache.entry(uid)
        before = entry.observed
        # By content: after a restore, the same resourceVersion can be another state.
        if before is not None and before.body == stored.body:
            return
        self._uids.add(uid)
        observed = observe_parent(stored)
        entry.observed = replace(observed, status_applied=shared(observed.status_applied))
        now = entry.observed.parent
        now.deleting |= has_left
        edited = before is not None and not now.asks_the_same(before.parent)
        version = (uid, now.resource_version)
        cache.observer.parent_changed(uid, Observed(version, self._priority(stored), edited))
        for event in cache.early.pop(uid, ()):
            cache.observer.child_changed(uid, event)

    def _priority(self, parent: RawObject) -> Priority:
        """In a first list, what the last watcher left undone goes ahead of what it settled."""
        if self.synced:
            return Priority.EDIT
        observed = msgspec.json.decode(status_of(parent.body)).get("observedGeneration")
        undone = self._cache.spec.status and observed != parent.meta.generation
        return Priority.CHILD if undone or parent.meta.deletion_timestamp else Priority.RESYNC

    def _drop(self, uid: str) -> None:
        self.left_behind.pop(uid, None)
        if uid in self._uids:
            self._uids.remove(uid)
            self._cache.observer.parent_removed(uid)
            self._cache.entries[uid].observed = None
            self._cache.tidy(uid)


class ChildHandler(EventHandler):
    def __init__(
        self, cache: Cache, controller: str, stream: Stream, changed: Callable[[], None]
    ) -> None:
        super().__init__(controller, stream, changed)
        self._cache = cache
        self._children: dict[ObjectKey, ObservedChild] = {}
        self._unseen: set[ObjectKey] = set()

    @property
    def drained(self) -> bool:
        """Nothing of this kind is left to prune."""
        if not self.synced:
            return self.error is not None and self.error.status == 404
        # One with an owner reference has a parent, which a later release may serve again.
        owned = (c for c in self._children.values() if not c.keep)
        return not any(c.referenced or self._cache.has_parent(c.owner) for c in owned)

    @property
    def has_records(self) -> bool:
        return not self.synced or any(map(records.is_reserved, self._children))

    def listing(self, kind: APIResource) -> None:
        super().listing(kind)
        self._unseen = set(self._children)

    def listed(self) -> None:
        for identity in self._unseen:
            self._drop(identity)
        self._unseen = set()
        super().listed()

    def put(self, stored: RawObject) -> None:
        cache, identity = self._cache, stored.identity
        self._unseen.discard(identity)
        if stored.meta.labels.get(marks.CONTROLLER) != cache.label or cache.is_repeat(self):
            self._drop(identity)
            self.outside(stored)
            return
        cached = self._children.get(identity)
        before = cached and expand(cached)
        if before is not None and before.body == stored.body:
            return
        child = as_child(stored)
        if before is not None and (before.owner, before.uid) != (child.owner, child.uid):
            self._drop(identity)
        if child.owner and cache.has_share(child.owner):
            version = (child.uid, "" if child.terminating else child.resource_version)
            event = Observed(version, Priority.CHILD)
            if before is not None and is_status_only(before, child):
                event = replace(event, status_of=child.slot, restate_in=restate_in(before, child))
            child = compact(child, pack=len(self._children) > _UNPACKED)
            self._children[child.identity] = child
            cache.entry(child.owner).children[child.identity] = child
            cache.observer.child_changed(child.owner, event)

    def remove(self, stored: RawObject) -> None:
        self._drop(stored.identity)

    def outside(self, stored: RawObject) -> None:
        """An owner reference is not enough here: others also make children for our parents."""
        cache, notes = self._cache, stored.meta.annotations
        if notes.get(marks.CONTROLLER) != cache.label or cache.is_repeat(self):
            return
        child = as_child(stored)
        bound = notes.get(marks.OWNER) == marks.binding(child.owner, child.identity)
        if bound and cache.has_share(child.owner) and (event := _gone(child)).uncached:
            if cache.has_parent(child.owner):
                cache.observer.child_changed(child.owner, event)
            else:
                cache.early.setdefault(child.owner, []).append(event)

    def _drop(self, identity: ObjectKey) -> None:
        if (child := self._children.pop(identity, None)) is None:
            return
        cache = self._cache
        del cache.entries[child.owner].children[identity]
        if cache.has_parent(child.owner):
            cache.observer.child_changed(child.owner, _gone(child))
        elif not all(each.synced for each in cache.parents):
            cache.early.setdefault(child.owner, []).append(_gone(child))
        cache.tidy(child.owner)


def _gone(child: ObservedChild) -> Observed:
    """The watch says the same of a delete and of a lost label, so the child may still exist."""
    stray = UncachedChild(child.slot, child.api_version, child.identity)
    matters = not (child.terminating or child.keep)
    return Observed((child.uid, ""), Priority.CHILD, uncached=stray if matters else None)
