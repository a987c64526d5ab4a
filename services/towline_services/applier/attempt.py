"""One plan's dealings with its parent: whether it still stands, and what it has written."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from towline.kube.client import Client
from towline.kube.errors import ApiError, tolerating
from towline.protocol import marks
from towline.protocol.controller import API_VERSION, ControllerResource
from towline.protocol.keys import ObjectKey
from towline.protocol.messages import Plan, Write
from towline.protocol.objects import Meta, ObservedChild, RawObject, as_child, as_parent, read_meta
from towline.telemetry.tracing import Tracing
from towline_services.applier.ownership import Owner

Verb = Literal["create", "update", "recreate", "delete", "adopt", "relabel", "patch"]
T = TypeVar("T")

_CONCURRENCY = 16
"""Half of a controller's requests, so that one large parent leaves room for the others."""
_FRESH_SECONDS = 2.0
"""An older plan reads its parent again. One that is delivered again is always older."""
_TRUSTED_SECONDS = 5.0
"""No write is made on an older sight of the parent than this, as after a freeze."""


class StaleSnapshot(Exception):
    """The cluster has moved on from the snapshot. Nothing is wrong: the next reconcile sees it."""


class Act(NamedTuple):
    """A write to a child, with its body before and after where there is one."""

    verb: Verb
    slot: str
    identity: ObjectKey
    before: bytes | None = None
    after: bytes | None = None


async def each(items: Iterable[T], act: Callable[[T], Awaitable[object]]) -> None:
    listed = list(items)
    remaining = iter(listed)

    async def work() -> None:
        for item in remaining:
            await act(item)

    if len(listed) > 1:
        await asyncio.gather(*(work() for _ in range(min(len(listed), _CONCURRENCY))))
    else:
        await work()


class Attempt:
    """`current` says whether the Controller is still the one that the plan was made for.

    `age` is the seconds since the snapshot was taken. `installed` has every Controller.
    """

    def __init__(
        self,
        plan: Plan,
        controller: ControllerResource,
        client: Client,
        tracing: Tracing,
        current: Callable[[], bool] = lambda: True,
        *,
        age: float = 0,
        installed: Mapping[str, ControllerResource] | None = None,
    ) -> None:
        self.plan = plan
        self.controller = controller
        self.spec = controller.spec
        self.client = client
        self.tracing = tracing
        self.parent = msgspec.structs.replace(plan.parent)
        """It follows our own writes, but its generation stays the one that was rendered."""
        self.owner = Owner(plan.ticket.controller, self.spec.parent, plan.parent)
        self.finalizer = marks.finalizer(plan.ticket.controller)
        self.writes: list[Write] = []
        self.acts: list[Act] = []
        self.protected = set(plan.release.protected if plan.release else ())
        """The uids of the objects that this release may not delete."""
        self._current = current
        self._installed = installed or {}
        self._issued = time.monotonic() - age
        # A plan from the future shows a clock that differs, and so may be of any age.
        self._seen_at = self._issued if age > -_FRESH_SECONDS else -math.inf
        self._reread = False
        self._stale = False
        self._anchored = False
        self._lock = asyncio.Lock()

    @property
    def is_old(self) -> bool:
        return time.monotonic() - self._seen_at > _FRESH_SECONDS

    def now(self) -> float:
        """By the watcher's clock, which is the one that every applier shares."""
        return self.plan.ticket.issued + time.monotonic() - self._issued

    def protect(self, child: ObservedChild) -> None:
        """For one that the snapshot lacked, so that the renderer could not rule on it."""
        ruling = self.plan.release
        if ruling and not ruling.approved and child.precious and child.release != ruling.stamp:
            self.protected.add(child.uid)

    async def guard(self) -> None:
        """Called just before every write."""
        if self._stale or self.now() > self.plan.ticket.deadline or not self._current():
            raise StaleSnapshot
        if time.monotonic() - self._seen_at > _TRUSTED_SECONDS:
            await self.confirm()

    async def confirm(self) -> None:
        """Read the parent again, and go on only if it asks for what it did in the snapshot."""
        async with self._lock:
            if not self._stale and (self.is_old or not self._reread):
                began, found = time.monotonic(), await self._get_parent()
                now = found and as_parent(found.meta, found.body)
                self._stale = not (now and now.asks_the_same(self.parent))
                self._seen_at, self._reread = began, True
        if self._stale:
            raise StaleSnapshot

    async def read_parent(self) -> Meta | None:
        """None if it is gone, even if another now has its name."""
        found = await self._get_parent()
        return None if found is None else found.meta

    async def refresh_parent(self) -> RawObject | None:
        """Read the parent, and go by that from now on. For a deletion, which no edit calls off."""
        if (found := await self._get_parent()) is None:
            return None
        self.parent = as_parent(found.meta, found.body)
        return found

    def has_left(self, meta: Meta) -> bool:
        """Whether the parent lives on, but is to be finalized for no longer matching."""
        matches = self.spec.serves(meta.namespace, meta.name, meta.labels, meta.annotations)
        return bool(self.spec.on_leave) and not matches and meta.deletion_timestamp is None

    def has_heir(self, meta: Meta) -> bool:
        """Whether another controller serves the parent."""
        where = (meta.namespace, meta.name, meta.labels, meta.annotations)
        others = (
            c.spec
            for c in self._installed.values()
            if c.metadata.name != self.controller.metadata.name
        )
        with contextlib.suppress(ValueError):  # a bad selector, which its own status reports
            return any(
                each.parent.key == self.spec.parent.key and each.serves(*where) for each in others
            )
        return False

    def own_finalizers(self, meta: Meta) -> list[str]:
        if not self.spec.serves(meta.namespace, meta.name, meta.labels, meta.annotations):
            return [name for name in meta.finalizers if name == self.finalizer]
        return self.controller.finalizers(meta.finalizers, self._installed)

    async def read_trimmed(self, index: int) -> None:
        """Fill in a child of the plan whose body the message had no room for."""
        child = self.plan.live[index]
        kind = await self.client.resolve(child.api_version, child.identity.kind)
        found = await self.client.get(kind, *child.identity[2:])
        if found is None or (found.meta.uid, as_child(found).written) != (child.uid, child.written):
            raise StaleSnapshot
        self.plan.live[index] = as_child(found)

    async def _get_parent(self) -> RawObject | None:
        kind = await self.client.resolve(self.spec.parent.api_version, self.spec.parent.kind)
        found = await self.client.get(kind, self.parent.namespace, self.parent.name)
        return found if found is not None and found.meta.uid == self.parent.uid else None

    async def patch_parent(self, patch: dict[str, Any], *, counts: bool) -> None:
        await self.guard()
        parent = self.parent
        kind = await self.client.resolve(self.spec.parent.api_version, self.spec.parent.kind)
        preconditions = {"uid": parent.uid, "resourceVersion": parent.resource_version}
        patch = patch | {"metadata": patch.get("metadata", {}) | preconditions}
        try:
            body = await self.client.patch(kind, parent.namespace, parent.name, patch)
        except ApiError as error:
            if error.status in (404, 409):
                raise StaleSnapshot from None
            raise
        self.follow(body, counts=counts)

    def follow(self, body: bytes, *, counts: bool) -> None:
        """Go by the parent as our own write has left it."""
        parent, now = self.parent, as_parent(read_meta(body), body)
        if now.resource_version != parent.resource_version:
            self.writes.append(Write(parent.uid, now.resource_version, counts))
        if self.client.dry_run:
            now.intent, now.content = parent.intent, parent.content
        self.parent = msgspec.structs.replace(now, generation=parent.generation)

    async def add_finalizer(self) -> None:
        if self.finalizer not in self.parent.finalizers:
            finalizers = [*self.parent.finalizers, self.finalizer]
            await self.patch_parent({"metadata": {"finalizers": finalizers}}, counts=False)

    async def anchor(self) -> None:
        """Give the parent a stand-in for the children that can have no owner reference.

        The `orphan` finalizer is on a parent for a moment only. The Anchor shows for good that the
        deletion was an orphaning one, even if Towline was down at the time.
        """
        async with self._lock:
            # A dry run may come before Towline's own CRDs are installed.
            if not (self._anchored or self.client.dry_run):
                kind, parent = await self.client.resolve(API_VERSION, "Anchor"), self.parent
                if await self.client.read(kind, parent.namespace, parent.uid) is None:
                    metadata = {"name": parent.uid, "ownerReferences": [self.owner.reference()]}
                    anchor = {"apiVersion": API_VERSION, "kind": "Anchor", "metadata": metadata}
                    with tolerating(409):
                        await self.client.create(kind, parent.namespace, anchor)
                self._anchored = True
