"""One shard's parents, each with the children that are provably its own."""

from collections.abc import Callable
from typing import Protocol

import msgspec

from towline.authoring.selector import Selector
from towline.kube.discovery import Kind
from towline.kube.informer import Stream
from towline.protocol import marks
from towline.protocol.controller import Controller
from towline.protocol.identity import Identity
from towline.protocol.messages import Memo, Remembered, State
from towline.protocol.names import token
from towline.protocol.objects import Live, Parent, Stored, as_live, as_parent, status_of
from towline_services.watcher.echoes import Version
from towline_services.watcher.feed import Feed, child_scope
from towline_services.watcher.scheduler import Lane
from towline_services.watcher.sharing import shard_of

_NO_MEMO = Memo()


class Family:
    """`parent` is None while only children are known: the two come on different watches."""

    __slots__ = (
        "body",
        "children",
        "memo",
        "parent",
        "standing",
        "states",
        "status_applied",
        "vanished",
    )

    def __init__(self) -> None:
        self.parent: Parent | None = None
        self.body = self.status_applied = b""
        self.children: dict[Identity, Live] = {}
        self.memo = _NO_MEMO
        self.standing = ""
        self.states: dict[State, int] = {}
        self.vanished: dict[str, Remembered] = {}
        """By uid, the children that left the watch, or turned up outside it, since the snapshot."""

    def take_memo(self) -> Memo:
        if self.vanished:
            strays = {c.identity: c for c in (*self.memo.strays, *self.vanished.values())}
            self.memo = msgspec.structs.replace(self.memo, strays=list(strays.values()))
            self.vanished = {}
        return self.memo


class Observer(Protocol):
    def parent_changed(self, before: Parent | None, now: Parent, lane: Lane) -> None: ...

    def parent_left(self, uid: str, family: Family) -> None: ...

    def child_changed(self, parent_uid: str, version: Version) -> None: ...


class Cache:
    def __init__(
        self, controller: Controller, shard: int, observer: Observer, changed: Callable[[], None]
    ) -> None:
        spec, name = controller.spec, controller.metadata.name
        self.families: dict[str, Family] = {}
        self.early_strays: dict[str, dict[str, Remembered]] = {}
        """A family's `vanished`, by the parent's uid, if they were found before the parent."""
        self.observer = observer
        self.label = token(name)
        self.finalizer = marks.finalizer(name)
        self.selector = Selector(spec.selector)
        self.writes_status = spec.status
        self._shard, self._shards = shard, spec.shards
        parent = spec.parent
        self.parents = [
            ParentFeed(self, name, Stream(parent.api_version, parent.kind, namespace), changed)
            for namespace in spec.namespaces or [""]
        ]
        # Every controller asks for the same label, so those with a kind in common share its watch.
        self.children = [
            ChildFeed(self, name, Stream(k.api_version, k.kind, where, marks.CONTROLLER), changed)
            for k in controller.child_kinds
            for where in child_scope(spec)
        ]
        self._first = {feed.key: feed for feed in reversed(self.children)}

    def has_share(self, parent_uid: str) -> bool:
        return self._shards == 1 or shard_of(parent_uid, self._shards) == self._shard

    def is_repeat(self, feed: Feed) -> bool:
        """A kind with no namespace comes whole on each namespace's feed. One of them is enough."""
        return bool(feed.kind and not feed.kind.namespaced) and self._first[feed.key] is not feed

    def family(self, uid: str) -> Family:
        return self.families.get(uid) or self.families.setdefault(uid, Family())

    def tidy(self, uid: str) -> None:
        if self.families[uid].parent is None and not self.families[uid].children:
            del self.families[uid]


class ParentFeed(Feed):
    def __init__(
        self, cache: Cache, controller: str, stream: Stream, changed: Callable[[], None]
    ) -> None:
        super().__init__(controller, stream, changed)
        self._cache = cache
        self._uids: set[str] = set()
        self._unseen: set[str] = set()

    def listing(self, kind: Kind) -> None:
        super().listing(kind)
        self._unseen = set(self._uids)

    def listed(self) -> None:
        for uid in self._unseen:
            self._drop(uid)
        self._unseen = set()
        super().listed()

    def put(self, stored: Stored) -> None:
        cache, meta = self._cache, stored.meta
        self._unseen.discard(meta.uid)
        # A parent that has left the selector still has to be released when it is deleted.
        owed = meta.deletion_timestamp is not None and cache.finalizer in meta.finalizers
        if not (cache.has_share(meta.uid) and (owed or cache.selector.matches(meta.labels))):
            self._drop(meta.uid)
            return
        family = cache.family(meta.uid)
        before = family.parent
        if before is None or before.resource_version != meta.resource_version:
            self._uids.add(meta.uid)
            family.vanished.update(cache.early_strays.pop(meta.uid, ()))
            family.parent = as_parent(meta)
            family.body, family.status_applied = stored.body, meta.applied("status")
            cache.observer.parent_changed(before, family.parent, self._lane(stored))

    def remove(self, stored: Stored) -> None:
        self._drop(stored.meta.uid)

    def _lane(self, parent: Stored) -> Lane:
        """In a first list, what the last watcher left undone goes ahead of what it settled."""
        if self.synced:
            return Lane.EDIT
        observed = msgspec.json.decode(status_of(parent.body)).get("observedGeneration")
        undone = self._cache.writes_status and observed != parent.meta.generation
        return Lane.CHILD if undone or parent.meta.deletion_timestamp else Lane.RESYNC

    def _drop(self, uid: str) -> None:
        if uid in self._uids:
            self._uids.remove(uid)
            family = self._cache.families[uid]
            if family.parent is not None:
                self._cache.observer.parent_left(uid, family)
                family.parent, family.body, family.memo = None, b"", _NO_MEMO
            self._cache.tidy(uid)


class ChildFeed(Feed):
    def __init__(
        self, cache: Cache, controller: str, stream: Stream, changed: Callable[[], None]
    ) -> None:
        super().__init__(controller, stream, changed)
        self._cache = cache
        self._children: dict[Identity, Live] = {}
        self._unseen: set[Identity] = set()

    @property
    def drained(self) -> bool:
        """Nothing of this kind is left to prune."""
        if not self.synced:
            return self.error is not None and self.error.status == 404
        families = self._cache.families
        return all(c.keep or families[c.owner].parent is None for c in self._children.values())

    def listing(self, kind: Kind) -> None:
        super().listing(kind)
        self._unseen = set(self._children)

    def listed(self) -> None:
        for identity in self._unseen:
            self._drop(identity)
        self._unseen = set()
        super().listed()

    def put(self, stored: Stored) -> None:
        cache, identity = self._cache, stored.identity
        self._unseen.discard(identity)
        if stored.meta.labels.get(marks.CONTROLLER) != cache.label or cache.is_repeat(self):
            self._drop(identity)
            self.outside(stored)
            return
        before = self._children.get(identity)
        if before is not None and before.resource_version == stored.meta.resource_version:
            return
        child = as_live(stored)
        if before is not None and (before.owner, before.uid) != (child.owner, child.uid):
            self._drop(identity)
        if child.owner and cache.has_share(child.owner):
            self._children[identity] = cache.family(child.owner).children[identity] = child
            version = (child.uid, "" if child.terminating else child.resource_version)
            cache.observer.child_changed(child.owner, version)

    def remove(self, stored: Stored) -> None:
        self._drop(stored.identity)

    def outside(self, stored: Stored) -> None:
        """An owner reference is not enough here: others also make children for our parents."""
        cache, notes = self._cache, stored.meta.annotations
        if notes.get(marks.CONTROLLER) != cache.label or cache.is_repeat(self):
            return
        child = as_live(stored)
        bound = notes.get(marks.OWNER) == marks.binding(child.owner, child.identity)
        if child.terminating or child.keep or not (bound and cache.has_share(child.owner)):
            return
        stray = Remembered(child.slot, child.api_version, child.identity)
        if (family := cache.families.get(child.owner)) and family.parent is not None:
            family.vanished[child.uid] = stray
            cache.observer.child_changed(child.owner, (child.uid, ""))
        else:
            cache.early_strays.setdefault(child.owner, {})[child.uid] = stray

    def _drop(self, identity: Identity) -> None:
        if (child := self._children.pop(identity, None)) is not None:
            family = self._cache.families[child.owner]
            del family.children[identity]
            if not (child.terminating or child.keep):
                family.vanished[child.uid] = Remembered(child.slot, child.api_version, identity)
            self._cache.observer.child_changed(child.owner, (child.uid, ""))
            self._cache.tidy(child.owner)
