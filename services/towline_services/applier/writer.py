"""The writes to one child. None is blind: a create only creates, and the rest carry the uid and
the resourceVersion of the object that the decision was made on."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator
from typing import NoReturn, TypeVar

from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, tolerating
from towline.kube.eviction import evict
from towline.protocol import marks
from towline.protocol.keys import ObjectKey
from towline.protocol.messages import DesiredChild, Event, SlotResult, Write
from towline.protocol.objects import ObservedChild, RawObject, as_child, read_object, read_version
from towline.telemetry import scope, tracing
from towline_services.applier import adoption, preconditions, prune
from towline_services.applier.attempt import Act, Attempt, StaleSnapshot, Verb
from towline_services.applier.ownership import Json

T = TypeVar("T")

_CONFLICT_RETRIES = 5


class Blocked(Exception):
    """Someone else's object has the child's name."""


class Writer:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self._client = attempt.client
        self._read = set(attempt.plan.read)
        self._blocked = set(attempt.plan.memo.blocked)
        self._refused = set(attempt.plan.memo.refused)
        self.events: list[Event] = []

    @functools.cached_property
    def dry_run(self) -> Client:
        return self._client.for_controller(self.attempt.plan.ticket.controller, dry_run=True)

    async def create(
        self, slot: SlotResult, desired: DesiredChild, manifest: Json, *, may_have_existed: bool
    ) -> bytes:
        attempt, identity = self.attempt, desired.identity
        kind = await self._client.resolve(desired.api_version, identity.kind)
        if identity in self._blocked and (found := await self._client.get(kind, *identity[2:])):
            await self._adopt_or_refuse(kind, slot, found)
        needs = preconditions.of_create(
            attempt.owner, slot, identity, may_have_existed=may_have_existed
        )
        await self.establish(needs)
        with self.span("create", slot.name, identity, manifest):
            try:
                body = await self.apply(kind, identity, manifest, None)
            except ApiError as error:
                found = await self._client.get(kind, *identity[2:]) if error.status == 409 else None
                if found is None:
                    raise
                await self._adopt_or_refuse(kind, slot, found)
        self.record(Act("create", slot.name, identity, None, body))
        if needs.anchor and not self._client.dry_run:
            await self._undo_if_late(kind, body)
        return body

    async def delete(self, deletion: prune.Deletion) -> None:
        live = deletion.child
        kind = await self._client.resolve(live.api_version, live.identity.kind)
        with self.span("delete", live.slot, live.identity):
            await self.send_delete(kind, deletion)
        self.attempt.acts.append(Act("delete", live.slot, live.identity, live.body))

    async def delete_related(self, deletion: prune.Deletion) -> None:
        """A conflict is never retried: the function decided on the object as it was."""
        target, client = deletion.child, self._client
        kind = await client.resolve(target.api_version, target.identity.kind)
        await self.attempt.confirm()
        await self.attempt.guard()
        name, uid, version = target.identity[2:], target.uid, target.resource_version
        with self.span("delete", target.slot, target.identity):
            try:
                if target.identity.kind_key == "Pod":
                    controller = self.attempt.plan.ticket.controller
                    await evict(client, controller, kind, *name, uid=uid, resourceVersion=version)
                else:
                    await client.delete(kind, *name, uid=uid, resource_version=version)
            except ApiError as error:
                if error.status in (404, 409):
                    raise StaleSnapshot from None
                raise
        self.attempt.acts.append(Act("delete", target.slot, target.identity, target.body))

    async def send_delete(self, kind: APIResource, deletion: prune.Deletion) -> None:
        async def send(child: ObservedChild) -> None:
            if deletion.cause is not prune.Cause.LATE_CREATE:  # whose parent is gone for good
                await self.attempt.guard()
            with tolerating(404):
                await self._client.delete(
                    kind,
                    *child.identity[2:],
                    uid=child.uid,
                    resource_version=child.resource_version,
                    propagation=deletion.propagation,
                )

        live = deletion.child
        if deletion.cause in (prune.Cause.PRUNE, prune.Cause.RECREATE):
            await self.attempt.confirm()
        await self.retrying(kind, live, send)
        self.attempt.writes.append(Write(live.uid, "", deletion.awaited or live.slot in self._read))

    async def establish(self, needs: preconditions.Preconditions) -> None:
        if needs.reread_parent:
            await self.attempt.confirm()
        if needs.anchor:
            await self.attempt.anchor()

    async def apply(
        self, kind: APIResource, identity: ObjectKey, manifest: Json, live: ObservedChild | None
    ) -> bytes:
        await self.attempt.guard()
        body = preconditions.stamped(manifest, live, self.attempt.parent.generation)
        if identity in self._refused:  # and most likely is again, which need cost no write
            await self.dry_run.apply(kind, *identity[2:], body)
            await self.attempt.guard()
        return await self._client.apply(kind, *identity[2:], body)

    async def retrying(
        self, kind: APIResource, live: ObservedChild, write: Callable[[ObservedChild], Awaitable[T]]
    ) -> T:
        """A conflict is mostly a controller writing the child's status. That alone is retried."""
        for _ in range(_CONFLICT_RETRIES):
            try:
                return await write(live)
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
                found = await self._client.get(kind, *live.identity[2:])
                if found is None or not preconditions.may_retry(live, now := as_child(found)):
                    raise StaleSnapshot from None
                if now.resource_version == live.resource_version:
                    raise  # not a race, then: an admission webhook, say
                live = now
        raise StaleSnapshot

    async def _adopt_or_refuse(
        self, kind: APIResource, slot: SlotResult, found: RawObject
    ) -> NoReturn:
        match adoption.adopt_or_refuse(self.attempt.owner, slot.name, found):
            case adoption.Refuse(why):
                raise Blocked(why)
            case adoption.Mark(verb, patch):
                await self.attempt.confirm()
                await self.attempt.guard()
                with tolerating(404, 409):
                    body = await self._client.patch(kind, *found.identity[2:], patch)
                    self.record(Act(verb, slot.name, found.identity, found.body, body), counts=True)
        raise StaleSnapshot

    async def _undo_if_late(self, kind: APIResource, body: bytes) -> None:
        """The finalizer's last list of children may have come just before this one was made."""
        parent = await self.attempt.read_parent()
        if parent is None or parent.deletion_timestamp or self.attempt.has_left(parent):
            made = [observe(kind, body)]
            gate = prune.gate(self.attempt.owner.uid, made, cause=prune.Cause.LATE_CREATE)
            for deletion in gate.deletions:
                await self.send_delete(kind, deletion)
            raise StaleSnapshot

    def expect(self, kind: APIResource, before: ObservedChild, body: bytes) -> ObservedChild:
        """Note a write that only prepares an apply, so that the watcher drops its echo."""
        now = observe(kind, body)
        if now.resource_version != before.resource_version:
            self.attempt.writes.append(Write(now.uid, now.resource_version, False))
        return now

    def record(self, act: Act, previous_version: str = "", *, counts: bool = False) -> None:
        assert act.after is not None
        meta = read_version(act.after)
        self.attempt.acts.append(act)
        if meta.resource_version != previous_version:
            counts = counts or act.slot in self._read
            self.attempt.writes.append(Write(meta.uid, meta.resource_version, counts))

    @contextlib.contextmanager
    def span(
        self, verb: Verb, slot: str, child: ObjectKey, manifest: Json | None = None
    ) -> Iterator[None]:
        """A child that is a parent too gets an annotation, by which it links to this span."""
        attempt = self.attempt
        controller = attempt.plan.ticket.controller
        with attempt.tracing.span(f"{verb} {child.kind}", controller, attempt.plan.parent) as span:
            if span.is_recording():
                span.set_attributes({"slot": slot, "child": str(child)})
                if manifest is not None and child.kind_key in attempt.plan.nested:
                    link = tracing.headers_of(span)["traceparent"]
                    manifest["metadata"]["annotations"][marks.TRACEPARENT] = link
            try:
                yield
            except (ApiError, Blocked) as error:
                tracing.fail(span, scope.current.get().scrub(str(error)))
                raise


def observe(kind: APIResource, body: bytes) -> ObservedChild:
    return as_child(read_object(body, kind.api_version, kind.kind))
