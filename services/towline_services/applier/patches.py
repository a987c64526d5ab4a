"""Carrying out a plan's patches, and giving them all up when the parent goes."""

import msgspec

from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, tolerating
from towline.protocol import patches
from towline.protocol.keys import ObjectKey
from towline.protocol.messages import Event, Outcome, Patch
from towline.protocol.names import digest
from towline.protocol.objects import TRIMMED, RawObject, as_child, read_meta
from towline.protocol.secrets import secret_values
from towline_services.applier import refusals
from towline_services.applier.attempt import Act, StaleSnapshot, each
from towline_services.applier.managed import Managed, merge_patch
from towline_services.applier.ownership import Json
from towline_services.applier.patching import Conflict, Patched, as_stored
from towline_services.applier.repeats import Repeats
from towline_services.applier.report import ReportBuilder
from towline_services.applier.writer import Writer


class Patcher:
    def __init__(self, writer: Writer, report: ReportBuilder) -> None:
        self._writer = writer
        self._attempt = attempt = writer.attempt
        self._client = attempt.client
        self._report = report
        self._label = patches.label(attempt.spec.operator, attempt.parent.uid)
        self._repeats = Repeats(attempt.plan, report)
        self._known = set(attempt.plan.memo.intact)
        self._versions: dict[str, str] = {}
        """By uid, the resourceVersion that this attempt's own last write gave."""
        self._marked: list[Patch] = []
        """Those that are the first on their object."""
        self._late = False

    async def run(self) -> None:
        self._report.intact = []
        await self._carry_out(self._attempt.plan.patches)
        if self._marked and not self._client.dry_run:
            # The finalizer's last look for patched objects may have come just before.
            parent = await self._attempt.read_parent()
            if parent is None or parent.deletion_timestamp or self._attempt.has_left(parent):
                self._late = True
                await self._carry_out([Patch(p.function, p.target, b"") for p in self._marked])
                self._report.worsen(Outcome.STALE)

    async def release_all(self, parent: RawObject | None = None) -> bool:
        """Whether nothing is left. It asks the API server, since nothing will look again."""
        attempt, found = self._attempt, {} if parent is None else {parent.identity: parent}
        for ref in attempt.controller.patch_kinds:
            with tolerating(404):
                kind = await self._client.resolve(ref.api_version, ref.kind)
                places = attempt.spec.reach(attempt.parent.namespace) if kind.namespaced else [""]
                for place in places:
                    async for live in self._client.objects(
                        kind, place, labels=self._label, metadata_only=True
                    ):
                        found[live.identity] = live
        return await self._carry_out(
            [
                Patch(record.function, msgspec.structs.replace(as_child(live), body=TRIMMED), b"")
                for live in found.values()
                for record in patches.records(
                    live.meta.uid, live.meta.annotations, self._label
                ).values()
            ]
        )

    async def _carry_out(self, wanted: list[Patch]) -> bool:
        by_target: dict[ObjectKey, list[Patch]] = {}
        for patch in wanted:
            by_target.setdefault(patch.target.identity, []).append(patch)
        failed: list[Patch] = []

        async def in_turn(on_one_object: list[Patch]) -> None:
            # A renamed function's fields are given up last, so that they are never absent.
            for patch in sorted(on_one_object, key=lambda p: not p.fields):
                if not await self._try(patch):
                    failed.append(patch)

        # The parent goes last, since a write to it would fail the others' check on it.
        own = [group for group in by_target.values() if self._is_parent(group[0])]
        await each((group for group in by_target.values() if group not in own), in_turn)
        await each(own, in_turn)
        return not failed

    async def _try(self, patch: Patch) -> bool:
        title, identity = f'patch "{patch.function}"', patch.target.identity
        try:
            if refusal := self._refusal(patch):
                raise Conflict(refusal)
            await (self._set(patch) if patch.fields else self._release(patch))
        except StaleSnapshot:
            self._report.worsen(Outcome.STALE)
        except Conflict as error:
            self._report.fail(title, f"{identity}: {error}", slot=patch.function)
        except ApiError as error:
            if error.status in (404, 409):
                self._report.worsen(Outcome.STALE)
            else:
                outcome = (
                    Outcome.BLOCKED if error.passing or error.status == 403 else Outcome.FAILED
                )
                self._report.fail(title, f"{identity}: {error}", outcome, slot=patch.function)
        else:
            return True
        return False

    def _refusal(self, patch: Patch) -> str:
        attempt = self._attempt
        if self._is_parent(patch) and (attempt.spec.patches_parent or not patch.fields):
            return ""
        former = (kind.key for kind in attempt.controller.former_patch_kinds)
        if not patch.fields and patch.target.identity.kind_key in former:
            return ""
        if patch.fields and attempt.finalizer not in attempt.parent.finalizers:
            return "the parent's finalizer is not stored, so nothing would undo it"
        return attempt.spec.related_refusal(
            "patch", patch.target.identity, attempt.parent.namespace
        )

    async def _set(self, patch: Patch) -> None:
        attempt, target = self._attempt, patch.target
        hash_ = patches.hash_of(attempt.parent.uid, patch.fields)

        def mark(version: str) -> str:
            return digest(patch.function, target.uid, version, hash_)

        version = self._version(patch)
        if not target.terminating and mark(version) not in self._known:
            kind, fields = await self._kind(patch), msgspec.json.decode(patch.fields)
            if (live := await self._read(kind, patch)) is None:
                raise StaleSnapshot
            version = live.live.body["metadata"]["resourceVersion"]
            if not live.is_intact(fields, hash_, self._label_for(patch)):
                if version != self._version(patch):
                    raise StaleSnapshot
                if not self._repeats.admit_patch(patch):
                    return
                with self._writer.span("patch", patch.function, target.identity):
                    await self._write(kind, patch, live, fields, hash_)
                self._repeats.patched(patch)
                version = self._version(patch)
        self._repeats.carry(patch)
        self._report.intact.append(mark(version))

    async def _write(
        self, kind: APIResource, patch: Patch, live: Patched, fields: Json, hash_: str
    ) -> None:
        attempt, before = self._attempt, live
        await attempt.confirm()  # the object may hold a newer plan's patch
        live = await self._keep(kind, patch, live, live.keeping(fields))
        if live is not before and self._client.dry_run:
            record, (fields, _) = live.record, live.sharing(fields, live.may_be_atomic(fields))
        else:
            sent, after = await self._try_out(kind, patch, live, fields)
            atomic = live.atomic_in(fields, after)
            fields, shares = live.sharing(as_stored(fields, atomic, sent, after), atomic)
            who = f"{attempt.spec.parent.kind} {attempt.parent}"
            record = live.next_record(after, shares, who, patch.function, hash_)
        label = self._label_for(patch)
        await self._apply(kind, patch, before, live, live.manifest(fields, record, label))
        if before.record is None and label:
            self._marked.append(patch)

    async def _try_out(
        self, kind: APIResource, patch: Patch, live: Patched, fields: Json
    ) -> tuple[Json, Managed]:
        """What was sent in a dry run, and the answer, which shows how each field merges."""

        async def send(sent: Json) -> tuple[Json, Managed]:
            name, manifest = patch.target.identity[2:], live.manifest(sent, None, "")
            answer = await self._writer.dry_run.apply(kind, *name, manifest, manager=live.manager)
            return sent, Managed.decode(answer)

        try:
            return await send(fields)
        except ApiError as error:
            # It may be refused only for what it would take out of an atomic value.
            merged, _ = live.sharing(fields, live.may_be_atomic(fields))
            if merged == fields or not refusals.is_lasting(error):
                raise
        return await send(merged)

    async def _release(self, patch: Patch) -> None:
        kind = await self._kind(patch)
        before = await self._read(kind, patch)
        if before is None or before.record is None:
            return
        if not self._late:
            await self._attempt.confirm()
        with self._writer.span("patch", patch.function, patch.target.identity):
            live = before
            try:
                live = await self._keep(kind, patch, live, live.keeping({}))
                body = await self._apply(kind, patch, before, live, live.manifest({}, None, ""))
            except ApiError as error:
                if not refusals.is_validation(error):
                    raise
                # A field that can't be removed must not hold the parent for ever.
                live = await self._keep(kind, patch, live, live.keeping({}, everything=True))
                body = await self._apply(kind, patch, before, live, live.manifest({}, None, ""))
                where = patch.target.identity
                said = f'patch "{patch.function}" leaves its fields on {where}: {error}'
                self._writer.events.append(Event("FieldsLeft", said, warning=True))
            await self._unmark(kind, patch, live.annotation, body)

    async def _unmark(self, kind: APIResource, patch: Patch, annotation: str, body: bytes) -> None:
        """The marks outlive the apply if someone has reset the object's managedFields."""
        meta = read_meta(body)
        if annotation in meta.annotations and not self._client.dry_run:
            alone = len(patches.records(meta.uid, meta.annotations, self._label)) == 1
            marks = {
                "annotations": {annotation: None},
                "labels": {self._label: None} if alone else {},
            }
            change = {
                "metadata": marks | {"uid": meta.uid, "resourceVersion": meta.resource_version}
            }
            self._follow(patch, await self._client.patch(kind, meta.namespace, meta.name, change))

    async def _keep(
        self, kind: APIResource, patch: Patch, live: Patched, kept: Managed | None
    ) -> Patched:
        if kept is None:
            return live
        if not self._client.dry_run:
            await self._guard()
            metadata = {key: kept.body["metadata"][key] for key in ("uid", "resourceVersion")}
            change = merge_patch(live.live.body, kept.body)
            change["metadata"] = metadata | {"managedFields": kept.entries}
            body = await self._client.patch(kind, *patch.target.identity[2:], change)
            self._follow(patch, body)
            kept = Managed.decode(body)
        return Patched(kept, live.annotation)

    async def _apply(
        self, kind: APIResource, patch: Patch, before: Patched, live: Patched, manifest: Json
    ) -> bytes:
        identity = patch.target.identity
        await self._guard()
        if live is not before and self._client.dry_run:
            body = await self._client.patch(
                kind, *identity[2:], live.preview(manifest, before.live.body)
            )
        else:
            body = await self._client.apply(kind, *identity[2:], manifest, manager=live.manager)
        self._follow(patch, body)
        was = msgspec.json.encode(before.live.body)
        self._attempt.acts.append(Act("patch", patch.function, identity, was, body))
        return body

    async def _read(self, kind: APIResource, patch: Patch) -> Patched | None:
        whole = await self._client.read(kind, *patch.target.identity[2:])
        if whole is None or read_meta(whole).uid != patch.target.uid:
            return None
        live = Managed.decode(whole)
        if kind.kind == "Secret":  # an error may quote it, though no render has read it
            self._report.scrub.values.update(secret_values(live.body))
        return Patched(live, patches.annotation(self._label, patch.function))

    async def _guard(self) -> None:
        if not self._late:
            await self._attempt.guard()

    async def _kind(self, patch: Patch) -> APIResource:
        return await self._client.resolve(patch.target.api_version, patch.target.identity.kind)

    def _follow(self, patch: Patch, body: bytes) -> None:
        if self._is_parent(patch):
            self._attempt.follow(body, counts=True)
        else:
            self._versions[patch.target.uid] = read_meta(body).resource_version

    def _version(self, patch: Patch) -> str:
        if self._is_parent(patch):
            return self._attempt.parent.resource_version
        return self._versions.get(patch.target.uid, patch.target.resource_version)

    def _label_for(self, patch: Patch) -> str:
        """The parent needs none to find itself."""
        return "" if self._is_parent(patch) else self._label

    def _is_parent(self, patch: Patch) -> bool:
        return patch.target.uid == self._attempt.parent.uid
