"""Bringing one live child to its render: what precedes the apply, and what follows a refusal."""

import msgspec

from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, tolerating
from towline.protocol import marks, readiness
from towline.protocol.messages import DesiredChild, Event, SlotResult
from towline.protocol.objects import TRIMMED, ObservedChild, read_object, read_version
from towline_services.applier import (
    autoscaler,
    collisions,
    derived,
    drift,
    expiry,
    preconditions,
    recreate,
    refusals,
    takeover,
)
from towline_services.applier.attempt import Act, StaleSnapshot
from towline_services.applier.managed import FieldPath, Managed, describe, may_empty
from towline_services.applier.ownership import Json
from towline_services.applier.writer import Writer, observe


class _Unchangeable(Exception):
    """An update would leave the child unlike its render, and perhaps not even be refused."""


class Update:
    _kind: APIResource

    def __init__(
        self,
        writer: Writer,
        slot: SlotResult,
        desired: DesiredChild,
        manifest: Json,
        live: ObservedChild,
    ) -> None:
        self._writer = writer
        self._attempt = writer.attempt
        self._client = writer.attempt.client
        self._slot = slot
        self._desired = desired
        self._manifest = manifest
        self._live = live
        """It follows the writes that prepare the apply."""
        self._name = live.identity[2:]
        self._supposed: Managed | None = None
        """In a dry run, the `managedFields` that would have been stored."""

    async def confirm_drift(self) -> drift.Drift | None:
        """Settle what the snapshot left uncertain."""
        await self._resolve()
        live = self._live
        # A plan leaves out the data of a large ConfigMap or Secret.
        if live.contested or not readiness.needs_body(live.identity.kind_key):
            whole = await self._read(live)
            managed = Managed.decode(whole)
            if self._take_over(managed, self._is_offered(whole)) is not managed:
                return drift.CONTESTED
            live = msgspec.structs.replace(self._live, contested=False)
        found = drift.find(self._manifest, self._desired, live)
        if found is None or found.certain:
            return found
        with tolerating(422):  # then the update finds out why
            answer = await self._writer.dry_run.apply(self._kind, *self._name, self._manifest)
            if not drift.would_change(live, answer):
                return None
            # The dry run was of the child as it is now, which someone may have edited since.
            moved = read_version(answer).resource_version != live.resource_version
            if moved and drift.would_change(live, await self._read(live)):
                raise StaleSnapshot
        return found

    async def run(self) -> bytes | None:
        """None if the child has been deleted, to be made again once it is gone."""
        attempt, writer, slot, before = self._attempt, self._writer, self._slot, self._live
        await self._resolve()
        generation = attempt.parent.generation
        await writer.establish(preconditions.of_update(attempt.owner, slot, before, generation))
        with writer.span("update", slot.name, before.identity, self._manifest):
            try:
                if self._needs_preparing():
                    await writer.retrying(self._kind, before, self._prepare)
                await self._keep_replicas()
                body = await self._apply_despite_collisions()
            except _Unchangeable as error:
                return await self._recreate(ApiError(422, str(error)), is_immutable=True)
            except ApiError as error:
                if not recreate.may_help(error):
                    raise
                return await self._recreate(error, is_immutable=refusals.is_immutable(error))
        act = Act("update", slot.name, before.identity, before.body, body)
        writer.record(act, self._live.resource_version)
        return body

    async def _resolve(self) -> None:
        self._kind = await self._client.resolve(self._desired.api_version, self._live.identity.kind)

    def _needs_preparing(self) -> bool:
        live = self._live
        if takeover.may_apply(self._slot, live) or live.body == TRIMMED:
            return True
        return derived.may_be_stale(self._manifest, live) or may_empty(self._desired, live)

    async def _prepare(self, seen: ObservedChild) -> None:
        """Take over the fields that the apply must remove, and remove those that it can't."""
        whole = await self._read(seen)
        adopt, managed = self._is_offered(whole), Managed.decode(whole)
        if not managed.entries and (adopt or self._slot.strategy == "replace"):
            await self._attempt.guard()
            nothing = takeover.tracking_apply(managed)
            whole = await self._client.apply(self._kind, *self._name, nothing)
            self._live = self._writer.expect(self._kind, self._live, whole)
            managed = Managed.decode(whole)
        taken = self._take_over(managed, adopt)
        repairs = derived.repairs(seen.identity.kind_key, self._manifest, taken)
        if repairs.immutable:
            raise _Unchangeable(f"no update changes {', '.join(map(describe, repairs.immutable))}")
        if repairs.explicit:
            self._manifest["spec"] = self._manifest.get("spec", {}) | repairs.explicit
        taken = taken.taking(repairs.reset)
        emptying = taken.emptying(self._manifest)
        # Only for an apply that will be accepted, or undoing the edit might not mend the child.
        expected = await self._preview(taken) if repairs.reset or emptying else None
        if taken is not managed:
            await self._store(taken, adopt=adopt)
        if emptying and not await self._apply_gives(expected):
            now = self._supposed or Managed.decode(await self._read(self._live))
            with tolerating(422):  # it may be valid only together with the rest of the render
                await self._store(now, content=now.emptying(self._manifest))

    async def _preview(self, managed: Managed) -> bytes | None:
        """What the apply should give. None if colliding fields must go first."""
        try:
            patch = managed.preview(self._manifest)
            return await self._writer.dry_run.patch(self._kind, *self._name, patch)
        except ApiError as error:
            if refusals.is_validation(error) and await self._find_collisions(managed):
                return None
            raise

    async def _apply_gives(self, expected: bytes | None) -> bool:
        if expected is not None:
            with tolerating(422):
                answer = await self._writer.dry_run.apply(self._kind, *self._name, self._manifest)
                return not drift.would_change(observe(self._kind, expected), answer)
        return False

    def _is_offered(self, whole: bytes) -> bool:
        """An offer to another parent is that parent's to take up."""
        found = read_object(whole, self._kind.api_version, self._kind.kind)
        return self._attempt.owner.is_offered(found)

    def _take_over(self, managed: Managed, adopt: bool) -> Managed:
        replace = self._slot.strategy == "replace"
        return takeover.take_over(managed, self._attempt.owner.uid, adopt=adopt, replace=replace)

    async def _read(self, seen: ObservedChild) -> bytes:
        whole = await self._client.read(self._kind, *self._name)
        if whole is None:
            raise StaleSnapshot
        self._live = observe(self._kind, whole)
        # What a dry run has seen may never have been stored.
        if not (self._client.dry_run or preconditions.may_retry(seen, self._live)):
            raise StaleSnapshot
        return whole

    async def _store(
        self, managed: Managed, *, adopt: bool = False, content: Json | None = None
    ) -> None:
        await self._attempt.guard()
        body = await self._client.patch(
            self._kind, *self._name, (content or {}) | takeover.patch(managed, adopt=adopt)
        )
        stored = self._writer.expect(self._kind, self._live, body)
        if self._client.dry_run:
            self._supposed = managed
            self._live = msgspec.structs.replace(self._live, applied=stored.applied)
        else:
            self._live = stored

    async def _keep_replicas(self) -> None:
        async def hand_over(live: ObservedChild) -> ObservedChild:
            await self._attempt.guard()
            held = autoscaler.handover(live)
            body = await self._client.apply(
                self._kind, *self._name, held, manager=marks.HANDOVER_MANAGER
            )
            if self._client.dry_run:
                self._manifest["spec"] = self._manifest.get("spec", {}) | held["spec"]
            return self._writer.expect(self._kind, live, body)

        if autoscaler.drops_replicas(self._manifest, self._live) and await self._is_autoscaled():
            self._live = await self._writer.retrying(self._kind, self._live, hand_over)

    async def _is_autoscaled(self) -> bool:
        live, listed = self._live, None
        namespace = live.identity.namespace
        if autoscaler.is_target(live, autoscaler.rendered(self._attempt.plan.slots, namespace)):
            return True
        with tolerating(403):
            kind = await self._client.resolve(autoscaler.API_VERSION, autoscaler.KIND)
            listed = [each.body async for each in self._client.objects(kind, namespace)]
        return autoscaler.is_target(live, listed)

    async def _apply(self) -> bytes:
        if self._supposed is not None:
            preview = self._supposed.preview(self._manifest)
            return await self._client.patch(self._kind, *self._name, preview)
        return await self._writer.retrying(
            self._kind,
            self._live,
            lambda live: self._writer.apply(self._kind, live.identity, self._manifest, live),
        )

    async def _apply_despite_collisions(self) -> bytes:
        try:
            return await self._apply()
        except ApiError as error:
            if not (refusals.is_validation(error) and await self._take_collisions()):
                raise
        return await self._apply()

    async def _find_collisions(self, managed: Managed) -> list[FieldPath]:
        async def accepts(patch: Json) -> bool:
            try:
                await self._writer.dry_run.patch(self._kind, *self._name, patch)
            except ApiError as error:
                if not refusals.is_lasting(error):
                    raise
                return False
            return True

        return await collisions.find(managed, self._manifest, accepts)

    async def _take_collisions(self) -> bool:
        async def take(seen: ObservedChild) -> None:
            now = Managed.decode(await self._read(seen))
            await self._store((self._supposed or now).taking(paths))

        managed = self._supposed or Managed.decode(await self._read(self._live))
        if paths := await self._find_collisions(managed):
            await self._writer.retrying(self._kind, self._live, take)
            what = f"{self._live.identity}: {collisions.explain(managed, paths)}"
            message = f"Removed what the render can't be applied beside from {what}"
            self._writer.events.append(Event("FieldsRemoved", message, warning=True))
        return bool(paths)

    async def _recreate(self, refusal: ApiError, *, is_immutable: bool) -> bytes | None:
        """Raises, with the remedy, if the child may not or can't be made again."""
        writer, slot, live, identity = self._writer, self._slot, self._live, self._live.identity
        try:
            await self._client.create(self._kind, identity.namespace, self._manifest, dry_run=True)
        except ApiError as error:
            if error.passing:
                raise
            if not recreate.would_be_created(error):
                if not is_immutable:
                    raise refusal from None
                raise ApiError(error.status, recreate.dead_end(live, str(error))) from None
        deletion = recreate.deletion(self._attempt.owner.uid, slot, live, self._attempt.protected)
        if deletion is None:
            if patch := expiry.release(self._desired, live):
                await self._attempt.guard()
                with tolerating(404, 409):
                    await self._client.patch(self._kind, *self._name, patch)
            raise ApiError(refusal.status, recreate.remedy(slot, live, str(refusal)))
        await writer.send_delete(self._kind, deletion)
        body = None
        with tolerating(409):  # it has finalizers
            body = await writer.apply(self._kind, identity, self._manifest, None)
        if body is None or self._client.dry_run:
            after = msgspec.json.encode(self._manifest)
            self._attempt.acts.append(Act("recreate", slot.name, identity, live.body, after))
            return None
        writer.record(Act("recreate", slot.name, identity, live.body, body))
        return body
