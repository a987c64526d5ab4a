"""The writes to one child. None is blind: a create only creates, and the rest carry the uid and
the resourceVersion of the object that the decision was made on."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

import msgspec

from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, tolerating
from towline.protocol import marks
from towline.protocol.keys import ObjectKey
from towline.protocol.messages import DesiredChild, SlotResult, Write
from towline.protocol.objects import ObservedChild, RawObject, as_child, read_meta, read_object
from towline.telemetry import scope, tracing
from towline_services.applier import drift
from towline_services.applier.attempt import Act, Attempt, StaleSnapshot, Verb
from towline_services.applier.ownership import Json, Ownership, untouched, written_at
from towline_services.applier.takeover import take_over

T = TypeVar("T")

_CONFLICT_RETRIES = 5
_ABSENT = "1"
"""No object has this resourceVersion, so an apply that names it can create but never update."""


class Blocked(Exception):
    """Someone else's object has the child's name."""


class Writer:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._client = attempt.client
        self._read = set(attempt.plan.read)
        self._blocked = set(attempt.plan.memo.blocked)

    async def create(
        self, slot: SlotResult, wanted: DesiredChild, manifest: Json, again: bool
    ) -> bytes:
        """`again` says that the child may have existed: its loss can be the parent's deletion."""
        attempt, identity = self._attempt, wanted.identity
        kind = await self._client.resolve(wanted.api_version, identity.kind)
        if identity in self._blocked and (found := await self._client.get(kind, *identity[2:])):
            await self._adopt_or_refuse(kind, slot, found)
        far = not slot.keep and not attempt.owner.can_reference(identity)
        if again or far or slot.keep:
            await attempt.confirm()
        if far:
            await attempt.anchor()
        with self._span("create", slot.name, identity) as notes:
            try:
                body = await self._apply(kind, identity, manifest, None, notes)
            except ApiError as error:
                found = await self._client.get(kind, *identity[2:]) if error.status == 409 else None
                if found is None:
                    raise
                await self._adopt_or_refuse(kind, slot, found)
        self._record(Act("create", slot.name, identity, None, body))
        if far and not self._client.dry_run:
            await self._undo_if_late(kind, identity, body)
        return body

    async def update(
        self, slot: SlotResult, wanted: DesiredChild, manifest: Json, live: ObservedChild
    ) -> bytes | None:
        """None if the child has been deleted, to be made again once it is gone."""
        attempt, identity = self._attempt, wanted.identity
        kind = await self._client.resolve(wanted.api_version, identity.kind)
        # A lost owner reference can be an orphan delete at work; a later stamp, a newer plan's.
        if not live.referenced or written_at(live)[0] > attempt.parent.generation:
            await attempt.confirm()
        if not slot.keep and not attempt.owner.can_reference(identity):
            await attempt.anchor()
        before = live
        with self._span("update", slot.name, identity) as notes:
            if live.contested or slot.strategy == "replace":
                live = await self._retrying(kind, live, lambda c: self._take_over(kind, slot, c))
            if drift.drops_replicas(manifest, live) and await self._is_autoscaled(live):
                live = await self._retrying(kind, live, lambda c: self._hand_over(kind, c))
            try:
                body = await self._retrying(
                    kind, live, lambda c: self._apply(kind, identity, manifest, c, notes)
                )
            except ApiError as error:
                if slot.strategy != "recreate" or not drift.is_immutable(error):
                    raise
                return await self._recreate(kind, slot, manifest, live, notes)
        self._record(Act("update", slot.name, identity, before.body, body), live.resource_version)
        return body

    async def delete(
        self, live: ObservedChild, *, counts: bool, propagation: str = "Background"
    ) -> None:
        kind = await self._client.resolve(live.api_version, live.identity.kind)
        with self._span("delete", live.slot, live.identity):
            await self._delete(kind, live, propagation, counts or live.slot in self._read)
        self._attempt.acts.append(Act("delete", live.slot, live.identity, live.body))

    async def _delete(
        self, kind: APIResource, live: ObservedChild, propagation: str, counts: bool
    ) -> None:
        async def send(child: ObservedChild) -> None:
            await self._attempt.guard()
            with tolerating(404):
                await self._client.delete(
                    kind,
                    *child.identity[2:],
                    uid=child.uid,
                    resource_version=child.resource_version,
                    propagation=propagation,
                )

        await self._retrying(kind, live, send)
        self._attempt.writes.append(Write(live.uid, "", counts))

    async def _apply(
        self,
        kind: APIResource,
        identity: ObjectKey,
        manifest: Json,
        live: ObservedChild | None,
        notes: Json,
    ) -> bytes:
        await self._attempt.guard()
        serial = 1 if live is None else written_at(live)[1] + 1
        metadata = manifest["metadata"]
        metadata["annotations"] |= notes
        metadata["annotations"][marks.WRITTEN] = f"{self._attempt.parent.generation}.{serial}"
        if live is None:
            metadata.pop("uid", None)
            metadata["resourceVersion"] = _ABSENT
        else:
            metadata["uid"], metadata["resourceVersion"] = live.uid, live.resource_version
        return await self._client.apply(kind, *identity[2:], manifest)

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
                if found is None or not untouched(live, now := as_child(found)):
                    raise StaleSnapshot from None
                if now.resource_version == live.resource_version:
                    raise  # not a race, then: an admission webhook, say
                live = now
        raise StaleSnapshot

    async def _adopt_or_refuse(self, kind: APIResource, slot: SlotResult, found: RawObject) -> None:
        """Never returns. The render has not seen this object, so nothing of it is applied."""
        attempt = self._attempt
        ownership = attempt.owner.ownership(found)
        if ownership is Ownership.FOREIGN:
            raise Blocked(attempt.owner.why_foreign(found))
        if ownership is not Ownership.UNSEEN:
            # Only enough for the watcher to see it. The next render does the rest, knowingly.
            await attempt.confirm()
            await attempt.guard()
            meta, metadata = found.meta, attempt.owner.minimal_metadata(found.identity)
            metadata |= {"uid": meta.uid, "resourceVersion": meta.resource_version}
            metadata["annotations"][marks.SLOT] = slot.name
            if meta.controller is not None and meta.controller.uid != attempt.parent.uid:
                references = msgspec.json.decode(found.body)["metadata"]["ownerReferences"]
                metadata["ownerReferences"] = [r for r in references if not r.get("controller")]
            with tolerating(404, 409):
                body = await self._client.patch(kind, *found.identity[2:], {"metadata": metadata})
                verb: Verb = "adopt" if ownership is Ownership.OFFERED else "relabel"
                self._record(Act(verb, slot.name, found.identity, found.body, body), counts=True)
        raise StaleSnapshot

    async def _take_over(
        self, kind: APIResource, slot: SlotResult, live: ObservedChild
    ) -> ObservedChild:
        body = await self._client.read(kind, *live.identity[2:])
        found = None if body is None else read_object(body, kind.api_version, kind.kind)
        if body is None or found is None or not untouched(live, now := as_child(found)):
            raise StaleSnapshot
        replace = slot.strategy == "replace"
        if not now.contested and marks.STRATEGY in found.meta.annotations:
            return now
        # An offer to another parent is that parent's to take up.
        adopt = self._attempt.owner.is_offered(found)
        if not (adopt or replace):
            return now
        uid = self._attempt.parent.uid
        metadata = {
            "uid": now.uid,
            "resourceVersion": now.resource_version,
            "annotations": {marks.ADOPT: None} if adopt else {},
            "managedFields": take_over(
                msgspec.json.decode(body), uid, adopt=adopt, replace=replace
            ),
        }
        await self._attempt.guard()
        return self._step(
            kind, now, await self._client.patch(kind, *live.identity[2:], {"metadata": metadata})
        )

    async def _is_autoscaled(self, live: ObservedChild) -> bool:
        namespace = live.identity.namespace
        rendered = (
            msgspec.json.decode(wanted.manifest)
            for slot in self._attempt.plan.slots
            for wanted in slot.wanted
            if wanted.identity[:3] == ("autoscaling", "HorizontalPodAutoscaler", namespace)
        )
        if any(drift.scales(autoscaler, live) for autoscaler in rendered):
            return True
        try:
            kind = await self._client.resolve("autoscaling/v2", "HorizontalPodAutoscaler")
            found = [each async for each in self._client.objects(kind, namespace)]
        except ApiError as error:
            if error.status != 403:
                raise
            return True  # we can't tell, and keeping the count is the side that is safe
        return any(drift.scales(msgspec.json.decode(each.body), live) for each in found)

    async def _hand_over(self, kind: APIResource, live: ObservedChild) -> ObservedChild:
        await self._attempt.guard()
        holder = {
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "metadata": {"uid": live.uid, "resourceVersion": live.resource_version},
            "spec": {"replicas": msgspec.json.decode(live.body)["spec"].get("replicas")},
        }
        body = await self._client.apply(
            kind, *live.identity[2:], holder, manager=marks.HANDOVER_MANAGER
        )
        return self._step(kind, live, body)

    async def _recreate(
        self, kind: APIResource, slot: SlotResult, manifest: Json, live: ObservedChild, notes: Json
    ) -> bytes | None:
        identity = live.identity
        for key in ("uid", "resourceVersion"):
            manifest["metadata"].pop(key, None)
        # The old one goes only if the new one would be accepted. Validation comes before the 409.
        with tolerating(409):
            await self._client.create(kind, identity.namespace, manifest, dry_run=True)
        await self._attempt.confirm()
        await self._delete(kind, live, "Background", counts=True)
        body = None
        with tolerating(409):  # it has finalizers
            body = await self._apply(kind, identity, manifest, None, notes)
        if body is None or self._client.dry_run:
            after = msgspec.json.encode(manifest)
            self._attempt.acts.append(Act("recreate", slot.name, identity, live.body, after))
            return None
        self._record(Act("recreate", slot.name, identity, live.body, body))
        return body

    async def _undo_if_late(self, kind: APIResource, identity: ObjectKey, body: bytes) -> None:
        """The parent's last look for far children may have come just before this one was made."""
        parent = await self._attempt.read_parent()
        if parent is None or parent.deletion_timestamp is not None:
            with tolerating(404, 409):
                await self._client.delete(kind, *identity[2:], uid=read_meta(body).uid)
            raise StaleSnapshot

    def _step(self, kind: APIResource, before: ObservedChild, body: bytes) -> ObservedChild:
        now = as_child(read_object(body, kind.api_version, kind.kind))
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
    def _span(self, verb: Verb, slot: str, child: ObjectKey) -> Iterator[dict[str, Any]]:
        """Yields the annotations by which a child that is a parent too links to this span."""
        attempt = self._attempt
        controller = attempt.plan.ticket.controller
        with attempt.tracing.span(f"{verb} {child.kind}", controller, attempt.plan.parent) as span:
            notes = {}
            if span.is_recording():
                span.set_attributes({"slot": slot, "child": str(child)})
                if child.kind_key in attempt.plan.nested:
                    notes[marks.TRACEPARENT] = tracing.headers_of(span)["traceparent"]
            try:
                yield notes
            except (ApiError, Blocked) as error:
                tracing.fail(span, scope.current.get().scrub(str(error)))
                raise
