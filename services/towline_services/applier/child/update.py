"""Bringing one live child to its render: what precedes the apply, and what follows a refusal."""

import msgspec

from towline.features.holds import stand_ins
from towline.k8s import readiness
from towline.kube.errors import ApiError, tolerating
from towline.protocol import marks
from towline.protocol.messages import DesiredChild, Event, SlotResult
from towline.protocol.objects import TRIMMED, ObservedChild, read_object, read_version
from towline_services.applier.child import (
    autoscaler,
    collisions,
    derived,
    drift,
    expiry,
    recreate,
    takeover,
)
from towline_services.applier.child.managed import FieldPath, Managed, describe, may_empty
from towline_services.applier.executor import Act, Executor, StaleSnapshot, observe
from towline_services.applier.gates import preconditions, prune, refusals
from towline_services.applier.gates.ownership import Json
from towline_services.applier.report import ReportBuilder
from towline_services.applier.results import Subject


class _Unchangeable(Exception):
    """An update would leave the child unlike its render, and perhaps not even be refused."""


class Update:
    def __init__(
        self,
        executor: Executor,
        report: ReportBuilder,
        slot: SlotResult,
        desired: DesiredChild,
        manifest: Json,
        live: ObservedChild,
    ) -> None:
        self._executor = executor
        self._report = report
        self._slot = slot
        self._desired = desired
        self._manifest = manifest
        self.live = msgspec.structs.replace(live, api_version=desired.api_version)
        """It follows the writes that prepare the apply."""

    async def confirm_drift(self) -> drift.Drift | None:
        """Settle what the snapshot left uncertain."""
        live = self.live
        # A plan leaves out the data of a large ConfigMap or Secret.
        if live.contested or not readiness.needs_body(live.identity.kind_key):
            whole = await self._read(live)
            managed = Managed.decode(whole)
            if self._take_over(managed, self._is_offered(whole)) is not managed:
                return drift.CONTESTED
            live = msgspec.structs.replace(self.live, contested=False)
        found = drift.find(self._manifest, self._desired, live)
        if found is None or found.certain:
            return found
        with tolerating(422):  # then the update finds out why
            answer = await self._executor.apply(live, self._manifest, trial=True)
            if not drift.would_change(live, answer):
                return None
            # The trial was of the child as it is now, which someone may have edited since.
            moved = read_version(answer).resource_version != live.resource_version
            if moved and drift.would_change(live, await self._read(live)):
                raise StaleSnapshot
        return found

    async def run(self) -> Act | None:
        """None if it has to be recreated, and that is held. The report then has its result."""
        executor, slot, before = self._executor, self._slot, self.live
        generation = executor.parent.generation
        await executor.establish(preconditions.of_update(executor.owner, slot, before, generation))
        with executor.working_on("update", slot.name, before.identity, self._manifest):
            try:
                if self._needs_preparing():
                    await executor.retrying(before, self._prepare)
                await self._keep_replicas()
                body = await self._apply_despite_collisions()
            except _Unchangeable as error:
                return await self._recreate(ApiError(422, str(error)), is_immutable=True)
            except ApiError as error:
                if not recreate.may_help(error):
                    raise
                return await self._recreate(error, is_immutable=refusals.is_immutable(error))
        return Act("update", slot.name, before.identity, before.body, body)

    def _needs_preparing(self) -> bool:
        live = self.live
        if takeover.may_apply(self._slot, live) or live.body == TRIMMED:
            return True
        return derived.may_be_stale(self._manifest, live) or may_empty(self._desired, live)

    async def _prepare(self, seen: ObservedChild) -> None:
        """Take over the fields that the apply must remove, and remove those that it can't."""
        whole = await self._read(seen)
        adopt, managed = self._is_offered(whole), Managed.decode(whole)
        if not managed.entries and (adopt or self._slot.options.strategy == "replace"):
            whole = await self._executor.apply(seen, takeover.tracking_apply(managed))
            self._follow(whole)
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
            now = Managed.decode(await self._read(self.live))
            with tolerating(422):  # it may be valid only together with the rest of the render
                await self._store(now, content=now.emptying(self._manifest))

    async def _preview(self, managed: Managed) -> bytes | None:
        """What the apply should give. None if colliding fields must go first."""
        try:
            patch = managed.preview(self._manifest)
            return await self._executor.patch(self.live, patch, trial=True)
        except ApiError as error:
            if refusals.is_validation(error) and await self._find_collisions(managed):
                return None
            raise

    async def _apply_gives(self, expected: bytes | None) -> bool:
        if expected is not None:
            with tolerating(422):
                answer = await self._executor.apply(self.live, self._manifest, trial=True)
                return not drift.would_change(observe(self.live, expected), answer)
        return False

    def _is_offered(self, whole: bytes) -> bool:
        """An offer to another parent is that parent's to take up."""
        found = read_object(whole, self.live.api_version, self.live.identity.kind)
        return self._executor.owner.is_offered(found)

    def _take_over(self, managed: Managed, adopt: bool) -> Managed:
        replace = self._slot.options.strategy == "replace"
        return takeover.take_over(managed, self._executor.owner.uid, adopt=adopt, replace=replace)

    async def _read(self, seen: ObservedChild) -> bytes:
        self.live, whole = await self._executor.reread(seen)
        return whole

    def _follow(self, body: bytes) -> ObservedChild:
        """After a write that only prepares the apply. The watcher is to drop its echo."""
        self._executor.expect(body, self.live.resource_version)
        self.live = observe(self.live, body)
        return self.live

    async def _store(
        self, managed: Managed, *, adopt: bool = False, content: Json | None = None
    ) -> None:
        patch = (content or {}) | takeover.patch(managed, adopt=adopt)
        self._follow(await self._executor.patch(self.live, patch))

    async def _keep_replicas(self) -> None:
        async def hand_over(live: ObservedChild) -> None:
            self.live, manifest = live, autoscaler.handover(live)
            self._follow(await self._executor.apply(live, manifest, manager=marks.HANDOVER_MANAGER))

        if autoscaler.drops_replicas(self._manifest, self.live) and await self._is_autoscaled():
            await self._executor.retrying(self.live, hand_over)

    async def _is_autoscaled(self) -> bool:
        executor, live, listed = self._executor, self.live, None
        namespace = live.identity.namespace
        if autoscaler.is_target(live, autoscaler.rendered(executor.plan.slots, namespace)):
            return True
        with tolerating(403):
            kind = await executor.kind(autoscaler.API_VERSION, autoscaler.KIND)
            listed = [each.body for each in await executor.find(kind, [namespace])]
        return autoscaler.is_target(live, listed)

    async def _apply_despite_collisions(self) -> bytes:
        async def apply(live: ObservedChild) -> bytes:
            return await self._executor.apply_child(self._desired, self._manifest, live)

        try:
            return await self._executor.retrying(self.live, apply)
        except ApiError as error:
            if not (refusals.is_validation(error) and await self._take_collisions()):
                raise
        return await self._executor.retrying(self.live, apply)

    async def _find_collisions(self, managed: Managed) -> list[FieldPath]:
        async def accepts(patch: Json) -> bool:
            try:
                await self._executor.patch(self.live, patch, trial=True)
            except ApiError as error:
                if not refusals.is_lasting(error):
                    raise
                return False
            return True

        return await collisions.find(managed, self._manifest, accepts)

    async def _take_collisions(self) -> bool:
        async def take(seen: ObservedChild) -> None:
            await self._store(Managed.decode(await self._read(seen)).taking(paths))

        managed = Managed.decode(await self._read(self.live))
        if paths := await self._find_collisions(managed):
            await self._executor.retrying(self.live, take)
            what = f"{self.live.identity}: {collisions.explain(managed, paths)}"
            message = f"Removed what the render can't be applied beside from {what}"
            self._report.events.append(Event("FieldsRemoved", message, warning=True))
        return bool(paths)

    async def _recreate(self, refusal: ApiError, *, is_immutable: bool) -> Act | None:
        """Raises, with the remedy, if the child may not or can't be made again."""
        executor, slot, live = self._executor, self._slot, self.live
        try:
            await executor.create(live, self._manifest, trial=True)
        except ApiError as error:
            if error.passing:
                raise
            if not recreate.would_be_created(error):
                if not is_immutable:
                    raise refusal from None
                raise ApiError(error.status, recreate.dead_end(live, str(error))) from None
        gate = recreate.gate(executor.owner.uid, slot, live, executor.plan.evidence)
        subject = Subject("slot", slot.name, live.identity)
        if not all(self._report.allows(subject, hold) for _, hold in gate.holds):
            return None
        if not gate.deletions:
            if patch := expiry.ttl_patch(self._desired, live):
                with tolerating(404, 409):
                    await executor.patch(live, patch)
            raise ApiError(refusal.status, recreate.remedy(slot, live, str(refusal)))
        return await self._replace(gate.deletions[0])

    async def _replace(self, deletion: prune.Deletion) -> Act:
        """With no `after`, the old one lingers, and a later reconcile makes the new one."""
        executor, slot, live, body = self._executor, self._slot, self.live, None
        stand_in = executor.is_read(slot.name) and stand_ins.of(self._desired, live)
        if stand_in:
            await executor.confirm()
            with tolerating(409), executor.working_on("create", slot.name, stand_in.identity):
                manifest = executor.owner.mark(slot, stand_in)
                made = await executor.apply_child(stand_in, manifest, None)
                executor.expect(made, "", counts=True)  # the next reconcile prunes it
        await executor.delete(deletion)
        with tolerating(409):  # it has finalizers
            body = await executor.apply_child(self._desired, self._manifest, None)
        return Act("recreate", slot.name, live.identity, live.body, body)
