"""All of the applier's requests to the API server, for one plan.

Every write passes `_write`, which is the one guard and the one dry run. The guard stops a plan that
is past its deadline, whose Controller has changed, or whose parent has been edited. No write to a
child is blind either: a create only creates, and the rest carry the uid and the resourceVersion of
the object that the decision was made on.
"""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple, Protocol, TypeVar

import msgspec

from towline.documents.compare import merged
from towline.features.rollout.start import awaited_build
from towline.k8s.keys import ObjectKey, group_of
from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, tolerating
from towline.kube.eviction import evict
from towline.protocol import marks, records
from towline.protocol.controller import API_VERSION, ControllerResource, ControllerSpec
from towline.protocol.messages import Mode, Plan, UncachedChild, Write
from towline.protocol.objects import (
    Meta,
    ObservedChild,
    RawObject,
    as_child,
    as_parent,
    read_meta,
    read_object,
    read_version,
)
from towline.telemetry import scope, tracing
from towline.telemetry.tracing import Tracing
from towline_services.applier.child.managed import Managed, merge_patch
from towline_services.applier.gates import preconditions, prune
from towline_services.applier.gates.ownership import Blocked, Json, Owner

Verb = Literal["create", "update", "recreate", "delete", "adopt", "relabel", "patch"]
T = TypeVar("T")

_CONCURRENCY = 16
"""Half of a controller's requests, so that one large parent leaves room for the others."""
_FRESH_SECONDS = 2.0
"""An older plan reads its parent again. One that is delivered again is always older."""
_TRUSTED_SECONDS = 5.0
"""The parent is read again before a write if the last read is older than this."""
_CONFLICT_RETRIES = 5


class StaleSnapshot(Exception):
    """The cluster has moved on from the snapshot. Nothing is wrong: the next reconcile sees it."""


class Ref(Protocol):
    @property
    def api_version(self) -> str: ...

    @property
    def identity(self) -> ObjectKey: ...


class Act(NamedTuple):
    """A write, with the object's body before and after where there is one."""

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


def observe(ref: Ref, body: bytes) -> ObservedChild:
    return as_child(read_object(body, ref.api_version, ref.identity.kind))


class Executor:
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
        self.spec = spec = controller.spec
        self.installed = installed or {}
        self.parent = parent = msgspec.structs.replace(plan.parent)
        """It follows our own writes, but its generation stays the one that was rendered."""
        self.owner = Owner(
            plan.ticket.controller, spec.parent, parent, is_referenced=not spec.before_delete
        )
        self.writes: list[Write] = []
        """Those whose echo the watcher should expect."""
        self.acts: list[Act] = []
        self._client = client
        self._tracing = tracing
        self._current = current
        key = spec.parent_key(parent.namespace, parent.name)
        self.parent_ref = UncachedChild("", spec.parent.api_version, key)
        self._issued = time.monotonic() - age
        # A plan from the future shows a clock that differs, and so may be of any age.
        self._seen_at = self._issued if age > -_FRESH_SECONDS else -math.inf
        self._reread = self._stale = self._anchored = self._undoing = False
        self._lock, self._anchoring = asyncio.Lock(), asyncio.Lock()
        self._unstored: dict[ObjectKey, Managed] = {}
        """In a dry run, each object being worked on, as the writes so far would leave it."""

    def now(self) -> float:
        """By the watcher's clock, which is the one that every applier shares."""
        return self.plan.ticket.issued + time.monotonic() - self._issued

    @property
    def is_dry_run(self) -> bool:
        return self._client.dry_run

    def refusal(self, child: ObjectKey) -> str:
        """Why the Controller does not allow that child to be written, or "" if it does."""
        if not records.is_reserved(child):
            return self._bounds.refusal(child, self.parent.namespace)
        return "" if self.controller.is_record(child) else "the Controller may keep no such record"

    @functools.cached_property
    def _bounds(self) -> ControllerSpec:
        """Until the installed build starts, the one before may go on with the kinds that it had."""
        if not awaited_build(self.controller):
            return self.spec
        return msgspec.structs.replace(self.spec, children=self.controller.child_kinds)

    def may_delete(self, child: ObjectKey) -> bool:
        kinds = self.controller.child_kinds
        return any(each.key == child.kind_key for each in kinds) or self.controller.is_record(child)

    # Reads.

    async def kind(self, api_version: str, kind: str) -> APIResource:
        """In any version that is served."""
        return await self._client.resolve_any(api_version, kind)

    async def get(self, ref: Ref) -> RawObject | None:
        kind = await self.kind(ref.api_version, ref.identity.kind)
        return await self._client.get(kind, *ref.identity[2:])

    async def read(self, ref: Ref) -> bytes | None:
        """The object whole, with its `managedFields`."""
        if (unstored := self._unstored.get(ref.identity)) is not None:
            return msgspec.json.encode(unstored.whole)
        return await self._client.read(await self._exact(ref), *ref.identity[2:])

    async def reread(self, seen: ObservedChild) -> tuple[ObservedChild, bytes]:
        """A child as it is now, and whole, if what was decided on `seen` still holds."""
        if (whole := await self.read(seen)) is None:
            raise StaleSnapshot
        now = observe(seen, whole)
        # What a dry run has seen may never have been stored.
        if not (self._client.dry_run or preconditions.may_retry(seen, now)):
            raise StaleSnapshot
        return now, whole

    async def find(
        self, kind: APIResource, namespaces: Iterable[str], label: str = "", *, whole: bool = True
    ) -> list[RawObject]:
        return [
            stored
            for namespace in (namespaces if kind.namespaced else [""])
            async for stored in self._client.objects(
                kind, namespace, labels=label, metadata_only=not whole
            )
        ]

    async def document(self, path: str) -> bytes:
        return await self._client.raw(path)

    # Writes. A trial only asks what the API server would answer.

    async def apply(
        self, ref: Ref, manifest: Json, *, manager: str = marks.MANAGER, trial: bool = False
    ) -> bytes:
        if not trial and (unstored := self._unstored.get(ref.identity)) is not None:
            # A dry run of an apply can't suppose other `managedFields`. One of a patch can.
            body = await self.patch(ref, unstored.seen_by(manager).preview(manifest))
            self._unstored[ref.identity] = self._unstored[ref.identity].managed_by(
                manager, manifest
            )
            return body
        name = ref.identity[2:]
        return await self._write(
            ref, lambda to, kind: to.apply(kind, *name, manifest, manager=manager), trial=trial
        )

    async def patch(self, ref: Ref, patch: Json, *, trial: bool = False) -> bytes:
        async def send(client: Client, kind: APIResource) -> bytes:
            sent, name = patch, ref.identity[2:]
            if (unstored := self._unstored.get(ref.identity)) is not None:
                stored = msgspec.json.decode(await client.read(kind, *name) or b"{}")
                sent = merge_patch(stored, merged(unstored.whole, patch))
            return await client.patch(kind, *name, sent)

        return await self._write(ref, send, trial=trial)

    async def create(self, ref: Ref, manifest: Json, *, trial: bool = False) -> bytes:
        namespace = ref.identity.namespace
        return await self._write(
            ref, lambda client, kind: client.create(kind, namespace, manifest), trial=trial
        )

    async def apply_child(self, ref: Ref, manifest: Json, live: ObservedChild | None) -> bytes:
        """It can only update `live` or, if that is None, only create."""
        body = preconditions.stamped(manifest, live, self.parent.generation)
        if ref.identity in self._refused:  # and most likely is again, which need cost no write
            await self.apply(ref, body, trial=True)
        return await self.apply(ref, body)

    async def delete(self, deletion: prune.Deletion) -> None:
        """Only the prune gate makes a Deletion. A related object's conflict is never retried."""
        target, cause = deletion.child, deletion.cause

        async def send(client: Client, kind: APIResource, seen: ObservedChild) -> bytes:
            name, uid, version = seen.identity[2:], seen.uid, seen.resource_version
            if cause is prune.Cause.RELATED and seen.identity.kind_key == "Pod":
                controller = self.plan.ticket.controller
                await evict(client, controller, kind, *name, uid=uid, resourceVersion=version)
            else:
                how = deletion.propagation
                await client.delete(kind, *name, uid=uid, resource_version=version, propagation=how)
            return b""

        async def attempt(seen: ObservedChild) -> None:
            undoing = cause is prune.Cause.LATE_CREATE
            with tolerating(404):
                await self._write(seen, functools.partial(send, seen=seen), undoing=undoing)

        if cause in (prune.Cause.PRUNE, prune.Cause.RECREATE, prune.Cause.RELATED):
            await self.confirm()
        if cause is prune.Cause.RELATED:
            with _stale_on_conflict():
                await attempt(target)
        else:
            await self.retrying(target, attempt)
            self.writes.append(Write(target.uid, "", deletion.awaited or self.is_read(target.slot)))

    async def mark_for_deletion(self, deletion: prune.Deletion) -> None:
        """For an external's record, in place of `delete`. A write of its render undoes the mark."""

        async def attempt(seen: ObservedChild) -> None:
            tied = {"uid": seen.uid, "resourceVersion": seen.resource_version}
            patch = {"metadata": tied | {"annotations": {marks.HASH: records.DELETING}}}
            self.expect(await self.patch(seen, patch), seen.resource_version, counts=True)

        if deletion.cause is prune.Cause.PRUNE:
            await self.confirm()
        await self.retrying(deletion.child, attempt)

    async def retrying(
        self, live: ObservedChild, write: Callable[[ObservedChild], Awaitable[T]]
    ) -> T:
        """A conflict is mostly a controller writing the child's status. That alone is retried."""
        for _ in range(_CONFLICT_RETRIES):
            try:
                return await write(live)
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
                found = await self.get(live)
                if found is None or not preconditions.may_retry(live, now := as_child(found)):
                    raise StaleSnapshot from None
                if now.resource_version == live.resource_version:
                    raise  # not a race, then: an admission webhook, say
                live = now
        raise StaleSnapshot

    async def _write(
        self,
        ref: Ref,
        send: Callable[[Client, APIResource], Awaitable[bytes]],
        *,
        trial: bool = False,
        undoing: bool = False,
    ) -> bytes:
        kind = await self._exact(ref)
        if trial:
            return await send(self._trial_client, kind)
        if not (undoing or self._undoing):
            if self._stale or self.now() > self.plan.ticket.deadline or not self._current():
                raise StaleSnapshot
            if time.monotonic() - self._seen_at > _TRUSTED_SECONDS:
                await self.confirm()
        body = await send(self._client, kind)
        if self._client.dry_run:
            self._unstored.pop(ref.identity, None)
            self._unstored.update({ref.identity: Managed.decode(body)} if body else {})
        return body

    async def _exact(self, ref: Ref) -> APIResource:
        return await self._client.resolve(ref.api_version, ref.identity.kind)

    @functools.cached_property
    def _trial_client(self) -> Client:
        return self._client.for_controller(self.plan.ticket.controller, dry_run=True)

    @functools.cached_property
    def _refused(self) -> set[ObjectKey]:
        return set(self.plan.memo.refused)

    @contextlib.contextmanager
    def undoing(self) -> Iterator[None]:
        """For taking back our own writes once the parent is gone, which the guard would stop."""
        self._undoing = True
        try:
            yield
        finally:
            self._undoing = False

    # The parent.

    async def confirm(self, *, if_old: bool = False) -> None:
        """Read the parent again, and go on only if it asks for what it did in the snapshot."""
        if self._undoing:
            return
        async with self._lock:
            is_old = time.monotonic() - self._seen_at > _FRESH_SECONDS
            if not self._stale and (is_old or not (self._reread or if_old)):
                began, found = time.monotonic(), await self._get_parent()
                now = found and as_parent(found.meta, found.body)
                if found and now and self.has_left(found.meta):
                    now.deleting = self.parent.deleting
                self._stale = not (now and now.asks_the_same(self.parent))
                self._seen_at, self._reread = began, True
        if self._stale:
            raise StaleSnapshot

    async def establish(self, needs: preconditions.Preconditions) -> None:
        if needs.reread_parent:
            await self.confirm()
        if needs.anchor and not self.parent.deleting:
            await self._anchor()

    async def refresh_parent(self) -> RawObject | None:
        """Read the parent, and go by that from now on. For a deletion, which no edit calls off."""
        if (found := await self._get_parent()) is not None:
            self.parent = as_parent(found.meta, found.body)
        return found

    async def came_too_late(self) -> bool:
        """Whether the finalizer's last look may have come before what was just written."""
        if self._client.dry_run:
            return False
        found = await self._get_parent()
        if self.plan.mode is Mode.PREPARE:
            return not found or marks.PREPARED in found.meta.annotations
        return not found or bool(found.meta.deletion_timestamp) or self.has_left(found.meta)

    def has_left(self, meta: Meta) -> bool:
        """Whether the parent lives on, but is to be finalized for no longer matching."""
        matches = self.spec.serves(meta.namespace, meta.name, meta.labels, meta.annotations)
        return bool(self.spec.on_leave) and not matches and meta.deletion_timestamp is None

    async def patch_parent(self, patch: Json, *, counts: bool) -> None:
        tied = {"uid": self.parent.uid, "resourceVersion": self.parent.resource_version}
        patch = patch | {"metadata": patch.get("metadata", {}) | tied}
        with _stale_on_conflict():
            self.follow(await self.patch(self.parent_ref, patch), counts=counts)
        self._unstored.pop(self.parent_ref.identity, None)

    def follow(self, body: bytes, *, counts: bool) -> None:
        """Go by the parent as our own write has left it."""
        parent, now = self.parent, as_parent(read_meta(body), body)
        self.expect(body, parent.resource_version, counts=counts)
        if self._client.dry_run:
            now.intent, now.content = parent.intent, parent.content
        self.parent = msgspec.structs.replace(
            now, generation=parent.generation, deleting=now.deleting or parent.deleting
        )

    async def add_finalizer(self) -> None:
        if (name := marks.finalizer(self.plan.ticket.controller)) not in self.parent.finalizers:
            finalizers = [*self.parent.finalizers, name]
            await self.patch_parent({"metadata": {"finalizers": finalizers}}, counts=False)

    @property
    def anchor(self) -> Ref:
        """The parent's stand-in for the children that can have no owner reference.

        The `orphan` finalizer is on a parent for a moment only. The Anchor shows for good that the
        deletion was an orphaning one, even if Towline was down at the time.
        """
        namespace = self.parent.namespace or self.controller.metadata.namespace
        key = ObjectKey(group_of(API_VERSION), "Anchor", namespace, self.parent.uid)
        return UncachedChild("", API_VERSION, key)

    async def remove_anchor(self) -> None:
        async def send(client: Client, kind: APIResource) -> bytes:
            await client.delete(kind, *self.anchor.identity[2:])
            return b""

        with tolerating(403, 404):
            await self._write(self.anchor, send, undoing=True)

    async def is_namespace_going(self) -> bool:
        """Any create is refused then. The applier may not read a Namespace."""
        try:
            await self.create(self.anchor, self._anchor_manifest, trial=True)
        except ApiError as error:
            if error.passing:
                raise
            return bool(error.cause("NamespaceTerminating"))
        return False

    @property
    def _anchor_manifest(self) -> Json:
        metadata = {"name": self.parent.uid, "ownerReferences": [self.owner.reference()]}
        return {"apiVersion": API_VERSION, "kind": "Anchor", "metadata": metadata}

    async def _anchor(self) -> None:
        async with self._anchoring:
            # A dry run may come before Towline's own CRDs are installed.
            if not (self._anchored or self._client.dry_run or await self.read(self.anchor)):
                with tolerating(409):
                    await self.create(self.anchor, self._anchor_manifest)
            self._anchored = True

    async def _get_parent(self) -> RawObject | None:
        """None if it is gone, even if another now has its name."""
        ref = self.parent_ref
        found = await self._client.get(await self._exact(ref), *ref.identity[2:])
        return found if found is not None and found.meta.uid == self.parent.uid else None

    # The account of what was done.

    def is_read(self, slot: str) -> bool:
        """Whether a function looked at that slot's children, and so must see a write to them."""
        return slot in self._read

    @functools.cached_property
    def _read(self) -> set[str]:
        return set(self.plan.read)

    def expect(self, body: bytes, previous_version: str, *, counts: bool = False) -> bool:
        """Tell the watcher of a write, if it changed anything. One that `counts` is reconciled."""
        now = read_version(body)
        if changed := now.resource_version != previous_version:
            self.writes.append(Write(now.uid, now.resource_version, counts))
        return changed

    @contextlib.contextmanager
    def working_on(
        self, verb: Verb, slot: str, target: ObjectKey, manifest: Json | None = None
    ) -> Iterator[None]:
        """One span. A child that is a parent too gets an annotation, by which it links to it."""
        plan = self.plan
        with self._tracing.span(f"{verb} {target.kind}", plan.ticket.controller, plan.parent) as at:
            if at.is_recording():
                at.set_attributes({"slot": slot, "child": str(target)})
                if manifest is not None and target.kind_key in plan.nested:
                    link = tracing.headers_of(at)["traceparent"]
                    manifest["metadata"]["annotations"][marks.TRACEPARENT] = link
            try:
                yield
            except (ApiError, Blocked) as error:
                tracing.fail(at, scope.current.get().scrub(str(error)))
                raise
            finally:
                self._unstored.pop(target, None)


@contextlib.contextmanager
def _stale_on_conflict() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status in (404, 409):
            raise StaleSnapshot from None
        raise
