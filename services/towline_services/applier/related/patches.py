"""Carrying out a plan's patches, and giving them all up when the parent goes."""

import msgspec

from towline.features import patches
from towline.k8s.keys import ObjectKey
from towline.k8s.secrets import secret_values
from towline.kube.errors import ApiError, tolerating
from towline.protocol import marks
from towline.protocol.messages import Event, Outcome, Patch
from towline.protocol.names import digest
from towline.protocol.notes import Note
from towline.protocol.objects import TRIMMED, RawObject, as_child, read_meta
from towline_services.applier.child.managed import Managed, merge_patch
from towline_services.applier.executor import Act, Executor, StaleSnapshot, each
from towline_services.applier.gates import refusals
from towline_services.applier.gates.limiter import Repeat
from towline_services.applier.gates.ownership import Json
from towline_services.applier.related.patching import Conflict, Patched, as_stored
from towline_services.applier.report import ReportBuilder
from towline_services.applier.results import (
    InSync,
    Refused,
    Result,
    Stale,
    Subject,
    Written,
    matches,
)

_INTACT: Note[list[str]] = Note("patches", list[str], [])
"""Digests of the patches found in place, each with its object's resourceVersion."""


class Patcher:
    def __init__(self, executor: Executor, report: ReportBuilder) -> None:
        self._executor = executor
        self._report = report
        self._known = set(_INTACT.read(report.memo))
        self._intact: list[str] = []
        self._versions: dict[str, str] = {}
        """By uid, the resourceVersion that this reconcile's own last write gave."""
        self._marked: list[Patch] = []
        """Those that are the first on their object."""

    async def run(self) -> None:
        executor, report = self._executor, self._report
        if executor.plan.patches:
            await self._carry_out(executor.plan.patches)
        report.memo = _INTACT.write(report.memo, self._intact)
        if self._marked and await executor.came_too_late():
            with executor.undoing():
                await self._carry_out([Patch(p.function, p.target, b"") for p in self._marked])
            report.worsen(Outcome.STALE)

    async def undo_all(self, parent: RawObject | None = None) -> bool:
        """Whether nothing is left. It asks the API server, since nothing will look again."""
        executor, found = self._executor, {} if parent is None else {parent.identity: parent}
        places = executor.spec.reach(executor.parent.namespace)
        for ref in executor.controller.patch_kinds:
            with tolerating(404):
                kind = await executor.kind(ref.api_version, ref.kind)
                listed = await executor.find(kind, places, self._label, whole=False)
                found |= {live.identity: live for live in listed}
        return await self._carry_out(
            [
                Patch(record.function, msgspec.structs.replace(as_child(live), body=TRIMMED), b"")
                for live in found.values()
                for record in patches.records(
                    live.meta.uid, live.meta.annotations, self._label
                ).values()
            ]
        )

    @property
    def _label(self) -> str:
        return patches.label(self._executor.spec.operator, self._executor.parent.uid)

    async def _carry_out(self, wanted: list[Patch]) -> bool:
        by_target: dict[ObjectKey, list[Patch]] = {}
        for patch in wanted:
            by_target.setdefault(patch.target.identity, []).append(patch)

        async def in_turn(on_one_object: list[Patch]) -> None:
            # A renamed function's fields are given up last, so that they are never absent.
            for patch in sorted(on_one_object, key=lambda p: not p.fields):
                self._report.add(_subject(patch), await self._try(patch))

        # The parent goes last, since a write to it would fail the others' check on it.
        own = [group for group in by_target.values() if self._is_parent(group[0])]
        await each((group for group in by_target.values() if group not in own), in_turn)
        await each(own, in_turn)
        return all(matches(self._report.results[_subject(patch)]) for patch in wanted)

    async def _try(self, patch: Patch) -> Result:
        identity = patch.target.identity
        try:
            if refusal := self._refusal(patch):
                raise Conflict(refusal)
            return await (self._set(patch) if patch.fields else self._undo(patch))
        except StaleSnapshot:
            return Stale()
        except Conflict as error:
            return Refused(f"{identity}: {error}")
        except ApiError as error:
            if error.status in (404, 409):
                return Stale()
            soon = error.passing or error.status == 403
            return Refused(f"{identity}: {error}", Outcome.BLOCKED if soon else Outcome.FAILED)

    def _refusal(self, patch: Patch) -> str:
        executor, parent = self._executor, self._executor.parent
        if self._is_parent(patch) and (executor.spec.patches_parent or not patch.fields):
            return ""
        former = (kind.key for kind in executor.controller.former_patch_kinds)
        if not patch.fields and patch.target.identity.kind_key in former:
            return ""
        finalizer = marks.finalizer(executor.plan.ticket.controller)
        if patch.fields and finalizer not in parent.finalizers:
            return "the parent's finalizer is not stored, so nothing would undo it"
        return executor.spec.related_refusal("patch", patch.target.identity, parent.namespace)

    async def _set(self, patch: Patch) -> Result:
        executor, limiter, target = self._executor, self._report.limiter, patch.target
        hash_, subject = patches.hash_of(executor.parent.uid, patch.fields), _subject(patch)

        def mark(version: str) -> str:
            return digest(patch.function, target.uid, version, hash_)

        if target.terminating or mark(self._version(patch)) in self._known:
            self._intact.append(mark(self._version(patch)))
            return InSync()
        if (live := await self._read(patch)) is None:
            raise StaleSnapshot
        fields, version = (
            msgspec.json.decode(patch.fields),
            live.live.body["metadata"]["resourceVersion"],
        )
        if live.is_intact(fields, hash_, self._label_for(patch)):
            self._intact.append(mark(version))
            return InSync()
        if version != self._version(patch):
            raise StaleSnapshot
        why = f"{subject} writes to {target.identity} on every reconcile"
        repeat = Repeat(f"{subject} {target.identity}", patch.inputs, why)
        if not limiter.admit(repeat, executor.now()):
            why = "does not stay as patched; stop what changes it, or what varies in it"
            return Refused(f"{target.identity} {why}", Outcome.WAITING)
        with executor.working_on("patch", patch.function, target.identity):
            await self._write(patch, live, fields, hash_)
        limiter.count(repeat, executor.now())
        self._intact.append(mark(self._version(patch)))
        return Written()

    async def _write(self, patch: Patch, live: Patched, fields: Json, hash_: str) -> None:
        executor, before = self._executor, live
        await executor.confirm()  # the object may hold a newer plan's patch
        live = await self._keep(patch, live, live.keeping(fields))
        sent, after = await self._try_out(patch, live, fields)
        atomic = live.atomic_in(fields, after)
        fields, shares = live.sharing(as_stored(fields, atomic, sent, after), atomic)
        who = f"{executor.spec.parent.kind} {executor.parent}"
        record = live.next_record(after, shares, who, patch.function, hash_)
        label = self._label_for(patch)
        await self._apply(patch, before, live.manifest(fields, record, label))
        if before.record is None and label:
            self._marked.append(patch)

    async def _try_out(self, patch: Patch, live: Patched, fields: Json) -> tuple[Json, Managed]:
        """What was sent in a trial, and the answer, which shows how each field merges."""

        async def send(sent: Json) -> tuple[Json, Managed]:
            manifest, apply = live.manifest(sent, None, ""), self._executor.apply
            answer = await apply(patch.target, manifest, manager=live.manager, trial=True)
            return sent, Managed.decode(answer)

        try:
            return await send(fields)
        except ApiError as error:
            # It may be refused only for what it would take out of an atomic value.
            merged, _ = live.sharing(fields, live.may_be_atomic(fields))
            if merged == fields or not refusals.is_lasting(error):
                raise
        return await send(merged)

    async def _undo(self, patch: Patch) -> Result:
        before = await self._read(patch)
        if before is None or before.record is None:
            return InSync()
        await self._executor.confirm()
        with self._executor.working_on("patch", patch.function, patch.target.identity):
            live = before
            try:
                live = await self._keep(patch, live, live.keeping({}))
                body = await self._apply(patch, before, live.manifest({}, None, ""))
            except ApiError as error:
                if not refusals.is_validation(error):
                    raise
                # A field that can't be removed must not hold the parent for ever.
                live = await self._keep(patch, live, live.keeping({}, everything=True))
                body = await self._apply(patch, before, live.manifest({}, None, ""))
                said = f"{_subject(patch)} leaves its fields on {patch.target.identity}: {error}"
                self._report.events.append(Event("FieldsLeft", said, warning=True))
            await self._unmark(patch, live.annotation, body)
        return Written()

    async def _unmark(self, patch: Patch, annotation: str, body: bytes) -> None:
        """The marks outlive the apply if someone has reset the object's managedFields."""
        meta = read_meta(body)
        if annotation in meta.annotations:
            alone = len(patches.records(meta.uid, meta.annotations, self._label)) == 1
            metadata = {
                "annotations": {annotation: None},
                "labels": {self._label: None} if alone else {},
                "uid": meta.uid,
                "resourceVersion": meta.resource_version,
            }
            self._follow(patch, await self._executor.patch(patch.target, {"metadata": metadata}))

    async def _keep(self, patch: Patch, live: Patched, kept: Managed | None) -> Patched:
        if kept is None:
            return live
        metadata = {key: kept.body["metadata"][key] for key in ("uid", "resourceVersion")}
        change = merge_patch(live.live.body, kept.body)
        change["metadata"] = metadata | {"managedFields": kept.entries}
        self._follow(patch, body := await self._executor.patch(patch.target, change))
        return Patched(Managed.decode(body), live.annotation)

    async def _apply(self, patch: Patch, before: Patched, manifest: Json) -> bytes:
        body = await self._executor.apply(patch.target, manifest, manager=before.manager)
        self._follow(patch, body)
        was = msgspec.json.encode(before.live.body)
        self._executor.acts.append(Act("patch", patch.function, patch.target.identity, was, body))
        return body

    async def _read(self, patch: Patch) -> Patched | None:
        whole = await self._executor.read(patch.target)
        if whole is None or read_meta(whole).uid != patch.target.uid:
            return None
        live = Managed.decode(whole)
        if patch.target.identity.kind == "Secret":  # an error may quote it, though no render has
            self._report.scrub.values.update(secret_values(live.body))
        return Patched(live, patches.annotation(self._label, patch.function))

    def _follow(self, patch: Patch, body: bytes) -> None:
        if self._is_parent(patch):
            self._executor.follow(body, counts=True)
        else:
            self._versions[patch.target.uid] = read_meta(body).resource_version

    def _version(self, patch: Patch) -> str:
        if self._is_parent(patch):
            return self._executor.parent.resource_version
        return self._versions.get(patch.target.uid, patch.target.resource_version)

    def _label_for(self, patch: Patch) -> str:
        """The parent needs none to find itself."""
        return "" if self._is_parent(patch) else self._label

    def _is_parent(self, patch: Patch) -> bool:
        return patch.target.uid == self._executor.parent.uid


def _subject(patch: Patch) -> Subject:
    return Subject("patch", patch.function, patch.target.identity)
