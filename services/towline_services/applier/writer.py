"""The writes to one child. None is blind: a create only creates, and the rest carry the uid and
the resourceVersion of the object that the decision was made on."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import NoReturn, TypeVar

import msgspec

from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, tolerating
from towline.protocol import marks
from towline.protocol.keys import ObjectKey
from towline.protocol.messages import DesiredChild, SlotResult, Write
from towline.protocol.objects import ObservedChild, RawObject, as_child, read_meta, read_object
from towline.telemetry import scope, tracing
from towline_services.applier import adoption, autoscaler, preconditions, prune, recreate, takeover
from towline_services.applier.attempt import Act, Attempt, StaleSnapshot, Verb
from towline_services.applier.ownership import Json

T = TypeVar("T")

_CONFLICT_RETRIES = 5


class Blocked(Exception):
    """Someone else's object has the child's name."""


class Writer:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._client = attempt.client
        self._read = set(attempt.plan.read)
        self._blocked = set(attempt.plan.memo.blocked)

    async def create(
        self, slot: SlotResult, desired: DesiredChild, manifest: Json, *, may_have_existed: bool
    ) -> bytes:
        attempt, identity = self._attempt, desired.identity
        kind = await self._client.resolve(desired.api_version, identity.kind)
        if identity in self._blocked and (found := await self._client.get(kind, *identity[2:])):
            await self._adopt_or_refuse(kind, slot, found)
        needs = preconditions.of_create(
            attempt.owner, slot, identity, may_have_existed=may_have_existed
        )
        await self._establish(needs)
        with self._span("create", slot.name, identity, manifest):
            try:
                body = await self._apply(kind, identity, manifest, None)
            except ApiError as error:
                found = await self._client.get(kind, *identity[2:]) if error.status == 409 else None
                if found is None:
                    raise
                await self._adopt_or_refuse(kind, slot, found)
        self._record(Act("create", slot.name, identity, None, body))
        if needs.anchor and not self._client.dry_run:
            await self._undo_if_late(kind, body)
        return body

    async def update(
        self, slot: SlotResult, desired: DesiredChild, manifest: Json, live: ObservedChild
    ) -> bytes | None:
        """None if the child has been deleted, to be made again once it is gone."""
        attempt, identity = self._attempt, desired.identity
        kind = await self._client.resolve(desired.api_version, identity.kind)
        generation, before = attempt.parent.generation, live
        await self._establish(preconditions.of_update(attempt.owner, slot, live, generation))
        with self._span("update", slot.name, identity, manifest):
            if takeover.may_apply(slot, live):
                live = await self._retrying(kind, live, lambda c: self._take_over(kind, slot, c))
            if autoscaler.drops_replicas(manifest, live) and await self._is_autoscaled(live):
                live = await self._retrying(kind, live, lambda c: self._hand_over(kind, c))
            try:
                body = await self._retrying(
                    kind, live, lambda c: self._apply(kind, identity, manifest, c)
                )
            except ApiError as error:
                if (deletion := recreate.deletion(attempt.owner.uid, slot, live, error)) is None:
                    raise
                return await self._recreate(kind, slot, manifest, deletion)
        self._record(Act("update", slot.name, identity, before.body, body), live.resource_version)
        return body

    async def delete(self, deletion: prune.Deletion) -> None:
        live = deletion.child
        kind = await self._client.resolve(live.api_version, live.identity.kind)
        with self._span("delete", live.slot, live.identity):
            await self._delete(kind, deletion)
        self._attempt.acts.append(Act("delete", live.slot, live.identity, live.body))

    async def _delete(self, kind: APIResource, deletion: prune.Deletion) -> None:
        async def send(child: ObservedChild) -> None:
            if deletion.cause is not prune.Cause.LATE_CREATE:  # whose parent is gone for good
                await self._attempt.guard()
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
            await self._attempt.confirm()
        await self._retrying(kind, live, send)
        self._attempt.writes.append(
            Write(live.uid, "", deletion.awaited or live.slot in self._read)
        )

    async def _establish(self, needs: preconditions.Preconditions) -> None:
        if needs.reread_parent:
            await self._attempt.confirm()
        if needs.anchor:
            await self._attempt.anchor()

    async def _apply(
        self, kind: APIResource, identity: ObjectKey, manifest: Json, live: ObservedChild | None
    ) -> bytes:
        await self._attempt.guard()
        body = preconditions.stamped(manifest, live, self._attempt.parent.generation)
        return await self._client.apply(kind, *identity[2:], body)

    async def _retrying(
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
        match adoption.adopt_or_refuse(self._attempt.owner, slot.name, found):
            case adoption.Refuse(why):
                raise Blocked(why)
            case adoption.Mark(verb, patch):
                await self._attempt.confirm()
                await self._attempt.guard()
                with tolerating(404, 409):
                    body = await self._client.patch(kind, *found.identity[2:], patch)
                    self._record(
                        Act(verb, slot.name, found.identity, found.body, body), counts=True
                    )
        raise StaleSnapshot

    async def _take_over(
        self, kind: APIResource, slot: SlotResult, live: ObservedChild
    ) -> ObservedChild:
        whole = await self._client.read(kind, *live.identity[2:])
        if whole is None or not preconditions.may_retry(live, now := _as_child(kind, whole)):
            raise StaleSnapshot
        if (patch := takeover.patch(self._attempt.owner, slot, now, whole)) is None:
            return now
        await self._attempt.guard()
        return self._expect(kind, now, await self._client.patch(kind, *live.identity[2:], patch))

    async def _is_autoscaled(self, live: ObservedChild) -> bool:
        namespace, listed = live.identity.namespace, None
        if autoscaler.is_target(live, autoscaler.rendered(self._attempt.plan.slots, namespace)):
            return True
        with tolerating(403):
            kind = await self._client.resolve(autoscaler.API_VERSION, autoscaler.KIND)
            listed = [each.body async for each in self._client.objects(kind, namespace)]
        return autoscaler.is_target(live, listed)

    async def _hand_over(self, kind: APIResource, live: ObservedChild) -> ObservedChild:
        await self._attempt.guard()
        body = await self._client.apply(
            kind, *live.identity[2:], autoscaler.handover(live), manager=marks.HANDOVER_MANAGER
        )
        return self._expect(kind, live, body)

    async def _recreate(
        self, kind: APIResource, slot: SlotResult, manifest: Json, deletion: prune.Deletion
    ) -> bytes | None:
        live, identity = deletion.child, deletion.child.identity
        # The old one goes only if the new one would be accepted. Validation comes before the 409.
        with tolerating(409):
            await self._client.create(kind, identity.namespace, manifest, dry_run=True)
        await self._delete(kind, deletion)
        body = None
        with tolerating(409):  # it has finalizers
            body = await self._apply(kind, identity, manifest, None)
        if body is None or self._client.dry_run:
            after = msgspec.json.encode(manifest)
            self._attempt.acts.append(Act("recreate", slot.name, identity, live.body, after))
            return None
        self._record(Act("recreate", slot.name, identity, live.body, body))
        return body

    async def _undo_if_late(self, kind: APIResource, body: bytes) -> None:
        """The finalizer's last list of children may have come just before this one was made."""
        parent = await self._attempt.read_parent()
        if parent is None or parent.deletion_timestamp is not None:
            made = [_as_child(kind, body)]
            gate = prune.gate(self._attempt.owner.uid, made, cause=prune.Cause.LATE_CREATE)
            for deletion in gate.deletions:
                await self._delete(kind, deletion)
            raise StaleSnapshot

    def _expect(self, kind: APIResource, before: ObservedChild, body: bytes) -> ObservedChild:
        """Note a write that only prepares an apply, so that the watcher drops its echo."""
        now = _as_child(kind, body)
        if now.resource_version != before.resource_version:
            self._attempt.writes.append(Write(now.uid, now.resource_version, False))
        return now

    def _record(self, act: Act, previous_version: str = "", *, counts: bool = False) -> None:
        assert act.after is not None
        meta = read_meta(act.after)
        self._attempt.acts.append(act)
        if meta.resource_version != previous_version:
            counts = counts or act.slot in self._read
            self._attempt.writes.append(Write(meta.uid, meta.resource_version, counts))

    @contextlib.contextmanager
    def _span(
        self, verb: Verb, slot: str, child: ObjectKey, manifest: Json | None = None
    ) -> Iterator[None]:
        """A child that is a parent too gets an annotation, by which it links to this span."""
        attempt = self._attempt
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


def _as_child(kind: APIResource, body: bytes) -> ObservedChild:
    return as_child(read_object(body, kind.api_version, kind.kind))
