"""One shard's parents, each with the children that are provably its own."""

from collections.abc import Callable
from typing import Protocol

import msgspec

from towline.authoring.selector import Selector
from towline.kube.discovery import APIResource
from towline.kube.informer import Stream
from towline.protocol import marks
from towline.protocol.controller import ControllerResource
from towline.protocol.keys import ObjectKey
from towline.protocol.messages import Memo, State, UncachedChild
from towline.protocol.names import token
from towline.protocol.objects import (
    ObservedChild,
    Parent,
    RawObject,
    as_child,
    as_parent,
    status_of,
)
from towline_services.watcher.expectations import Version
from towline_services.watcher.handler import EventHandler, child_scope
from towline_services.watcher.placement import shard_of
from towline_services.watcher.scheduler import Priority

_NO_MEMO = Memo()


class CacheEntry:
    """`parent` is None while only children are known: the two come on different watches."""

    __slots__ = (
        "body",
        "children",
        "memo",
        "parent",
        "state",
        "states",
        "status_applied",
        "vanished",
    )

    def __init__(self) -> None:
        self.parent: Parent | None = None
        self.body = self.status_applied = b""
        self.children: dict[ObjectKey, ObservedChild] = {}
        self.memo = _NO_MEMO
        self.state = ""
        self.states: dict[State, int] = {}
        self.vanished: dict[str, UncachedChild] = {}
        """By uid, the children that left the watch, or turned up outside it, since the snapshot."""

    def take_memo(self) -> Memo:
        if self.vanished:
            strays = {c.identity: c for c in (*self.memo.strays, *self.vanished.values())}
            self.memo = msgspec.structs.replace(self.memo, strays=list(strays.values()))
            self.vanished = {}
        return self.memo


class Observer(Protocol):
    def parent_changed(self, before: Parent | None, now: Parent, priority: Priority) -> None: ...

    def parent_left(self, uid: str, entry: CacheEntry) -> None: ...

    def child_changed(self, parent_uid: str, version: Version) -> None: ...


class Cache:
    def __init__(
        self,
        controller: ControllerResource,
        shard: int,
        observer: Observer,
        changed: Callable[[], None],
    ) -> None:
        spec, name = controller.spec, controller.metadata.name
        self.entries: dict[str, CacheEntry] = {}
        self.early_strays: dict[str, dict[str, UncachedChild]] = {}
        """A family's `vanished`, by the parent's uid, if they were found before the parent."""
        self.observer = observer
        self.label = token(name)
        self.finalizer = marks.finalizer(name)
        self.selector = Selector(spec.selector)
        self.writes_status = spec.status
        self._shard, self._shards = shard, spec.shards
        parent = spec.parent
        self.parents = [
            ParentHandler(self, name, Stream(parent.api_version, parent.kind, namespace), changed)
            for namespace in spec.namespaces or [""]
        ]
        # Every controller asks for the same label, so those with a kind in common share its watch.
        self.children = [
            ChildHandler(
                self, name, Stream(k.api_version, k.kind, where, marks.CONTROLLER), changed
            )
            for k in controller.child_kinds
            for where in child_scope(spec)
        ]
        self._first = {handler.key: handler for handler in reversed(self.children)}

    def has_share(self, parent_uid: str) -> bool:
        return self._shards == 1 or shard_of(parent_uid, self._shards) == self._shard

    def is_repeat(self, handler: EventHandler) -> bool:
        """A kind with no namespace comes whole on each namespace's feed. One of them is enough."""
        return (
            bool(handler.kind and not handler.kind.namespaced)
            and self._first[handler.key] is not handler
        )

    def entry(self, uid: str) -> CacheEntry:
        return self.entries.get(uid) or self.entries.setdefault(uid, CacheEntry())

    def tidy(self, uid: str) -> None:
        if self.entries[uid].parent is None and not self.entries[uid].children:
            del self.entries[uid]


class ParentHandler(EventHandler):
    def __init__(
        self, cache: Cache, controller: str, stream: Stream, changed: Callable[[], None]
    ) -> None:
        super().__init__(controller, stream, changed)
        self._cache = cache
        self._uids: set[str] = set()
        self._unseen: set[str] = set()

    def listing(self, kind: APIResource) -> None:
        super().listing(kind)
        self._unseen = set(self._uids)

    def listed(self) -> None:
        for uid in self._unseen:
            self._drop(uid)
        self._unseen = set()
        super().listed()

    def put(self, stored: RawObject) -> None:
        cache, meta = self._cache, stored.meta
        self._unseen.discard(meta.uid)
        # A parent that has left the selector still has to be released when it is deleted.
        owed = meta.deletion_timestamp is not None and cache.finalizer in meta.finalizers
        if not (cache.has_share(meta.uid) and (owed or cache.selector.matches(meta.labels))):
            self._drop(meta.uid)
            return
        entry = cache.entry(meta.uid)
        before = entry.parent
        if before is None or before.resource_version != meta.resource_version:
            self._uids.add(meta.uid)
            entry.vanished.update(cache.early_strays.pop(meta.uid, ()))
            entry.parent = as_parent(meta)
            entry.body, entry.status_applied = stored.body, meta.applied("status")
            cache.observer.parent_changed(before, entry.parent, self._priority(stored))

    def remove(self, stored: RawObject) -> None:
        self._drop(stored.meta.uid)

    def _priority(self, parent: RawObject) -> Priority:
        """In a first list, what the last watcher left undone goes ahead of what it settled."""
        if self.synced:
            return Priority.EDIT
        observed = msgspec.json.decode(status_of(parent.body)).get("observedGeneration")
        undone = self._cache.writes_status and observed != parent.meta.generation
        return Priority.CHILD if undone or parent.meta.deletion_timestamp else Priority.RESYNC

    def _drop(self, uid: str) -> None:
        if uid in self._uids:
            self._uids.remove(uid)
            entry = self._cache.entries[uid]
            if entry.parent is not None:
                self._cache.observer.parent_left(uid, entry)
                entry.parent, entry.body, entry.memo = None, b"", _NO_MEMO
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
        entries = self._cache.entries
        return all(c.keep or entries[c.owner].parent is None for c in self._children.values())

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
        before = self._children.get(identity)
        if before is not None and before.resource_version == stored.meta.resource_version:
            return
        child = as_child(stored)
        if before is not None and (before.owner, before.uid) != (child.owner, child.uid):
            self._drop(identity)
        if child.owner and cache.has_share(child.owner):
            self._children[identity] = cache.entry(child.owner).children[identity] = child
            version = (child.uid, "" if child.terminating else child.resource_version)
            cache.observer.child_changed(child.owner, version)

    def remove(self, stored: RawObject) -> None:
        self._drop(stored.identity)

    def outside(self, stored: RawObject) -> None:
        """An owner reference is not enough here: others also make children for our parents."""
        cache, notes = self._cache, stored.meta.annotations
        if notes.get(marks.CONTROLLER) != cache.label or cache.is_repeat(self):
            return
        child = as_child(stored)
        bound = notes.get(marks.OWNER) == marks.binding(child.owner, child.identity)
        if child.terminating or child.keep or not (bound and cache.has_share(child.owner)):
            return
        stray = UncachedChild(child.slot, child.api_version, child.identity)
        if (entry := cache.entries.get(child.owner)) and entry.parent is not None:
            entry.vanished[child.uid] = stray
            cache.observer.child_changed(child.owner, (child.uid, ""))
        else:
            cache.early_strays.setdefault(child.owner, {})[child.uid] = stray

    def _drop(self, identity: ObjectKey) -> None:
        if (child := self._children.pop(identity, None)) is not None:
            entry = self._cache.entries[child.owner]
            del entry.children[identity]
            if not (child.terminating or child.keep):
                entry.vanished[child.uid] = UncachedChild(child.slot, child.api_version, identity)
            self._cache.observer.child_changed(child.owner, (child.uid, ""))
            self._cache.tidy(child.owner)
