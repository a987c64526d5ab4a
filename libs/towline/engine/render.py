"""What a Program calls during one render, to give each slot a result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from towline.authoring.observed import Manifest
from towline.authoring.signals import Fail, Wait
from towline.engine import manifest as manifests
from towline.engine import once
from towline.engine.deadline import Deadline
from towline.engine.errors import Explained, KindUnavailable, describe
from towline.engine.plan import Output, build_plan
from towline.engine.snapshot import Snapshot, Unreadable
from towline.features.finished.work import Work
from towline.features.schedules import Moments
from towline.k8s import readiness
from towline.k8s.keys import ObjectKey, group_of, kind_key
from towline.k8s.readiness import Readiness
from towline.k8s.secrets import secret_values
from towline.protocol import limits, marks, records
from towline.protocol.controller import ControllerSpec
from towline.protocol.messages import (
    MIXED,
    Change,
    DesiredChild,
    Event,
    Lookup,
    Mode,
    Plan,
    Problem,
    SlotResult,
    StatusInput,
    Verdict,
)
from towline.protocol.names import canonical, digest
from towline.protocol.objects import ObservedChild
from towline.protocol.slots import DEFAULTS, SlotOptions

ReadyCheck = Callable[[dict[str, Any]], bool | Readiness]

_TOWLINES_FIELDS = ("observedGeneration", "resources", marks.HISTORY)
_TOWLINES_CONDITIONS = ("Ready", "Synced", "Stable", "Paused", "FieldsDropped")


class Render(Snapshot):
    """A Snapshot to read from, and an Output to write to."""

    offline = False
    """There is no cluster, and so no Controller to bound it."""
    build = ""
    """The digest of the code that renders, if a renderer runs it."""
    is_replay = False
    """Its schedules stand at their `earlier_moments`."""
    paced = True
    """Members wait their turn. A preview shows what all of them come to."""

    def __init__(
        self,
        change: Change,
        spec: ControllerSpec,
        *,
        steps: bool = True,
        deadline: Deadline | None = None,
    ) -> None:
        super().__init__(change, spec)
        self.steps = steps
        """Whether outside effects may run."""
        self.step_results: dict[str, Any] = {}
        """What each step returned. A step that a test has put here is not run."""
        self.errors: list[tuple[str, BaseException]] = []
        self.deadline = deadline or Deadline()
        self._judged_here: set[str] = set()
        """The slots of whose children the built-in rules alone would not tell the truth."""
        self.work: dict[str, dict[ObjectKey | None, Work]] = {}
        """By slot or step, and then by child."""
        self.knows_release = True
        """False until this release has been seen to run no finished work again."""
        self.moments: dict[str, tuple[str, float]] = {}
        self.earlier_moments: Moments = {}
        self.is_exclusive = False
        """It has begun something that must not run twice at once."""
        deleting = change.parent.deleting
        self.output = Output(
            Mode.FINALIZE if deleting else Mode.APPLY,
            StatusInput(applied=change.status_applied),
            # A restore can bring a deleted parent back, and then its finalizers are owed again.
            finalized=list(change.memo.finalized) if deleting else [],
            unstored=change.memo.unstored,
            memo=change.memo,
            pending=change.release.paced and not (deleting or change.parent.paused),
        )

    @property
    def results(self) -> dict[str, SlotResult]:
        return self.output.results

    def enter(self, name: str, seconds: float = limits.RENDER_SECONDS) -> None:
        """Say whose code runs next, so that if it overruns only that slot fails."""
        self.deadline.enter(name, seconds)

    def inputs(self, objects: Iterable[Mapping[str, Any]] = ()) -> str:
        """A digest of the parent's intent, the operator's code and those live objects."""
        parent = self.change.parent
        versions = [each.get("metadata", {}).get("resourceVersion") for each in objects]
        code = (self.change.ticket.revision, self.build)
        return digest(parent.intent, parent.content, code, versions, self.moments)

    def complete(self, returned: Any, api_version: str, kind: str) -> Manifest:
        """A plain copy of a manifest, with its kind, name and namespace filled in."""
        if (api_version, kind) == MIXED:
            api_version, kind = returned["apiVersion"], returned["kind"]
        if kind == "Secret" and isinstance(returned, dict):
            self.scrub.values.update(secret_values(returned))
        if kind == "Secret" and isinstance(returned := manifests.plain(returned), dict):
            self.scrub.values.update(secret_values(returned))  # those that were inside a model
        namespace = None if self.is_cluster_scoped(api_version, kind) else self.home
        return manifests.complete(returned, api_version, kind, self.change.parent.name, namespace)

    def put(
        self,
        slot: str,
        api_version: str,
        kind: str,
        returned: Sequence[Any],
        options: SlotOptions = DEFAULTS,
        *,
        ready: ReadyCheck | None = None,
        inputs: str = "",
        key: str = "",
        key_each: bool = False,
    ) -> SlotResult:
        """Say that a slot wants exactly these children. Raises if they can't be children.

        `ready` replaces the built-in rules. `inputs` is a digest of what the slot read: one that
        keeps writing while its inputs stay the same is slowed. With a `key` the child is made once
        for that, or with `key_each` each of several is.
        """
        if len(returned) > limits.MAX_CHILDREN:
            raise Explained(
                f"it renders {len(returned)} children; a parent may have {limits.MAX_CHILDREN}"
            )
        if returned and (why := self.unavailable.get(kind_key(api_version, kind))):
            raise KindUnavailable(why)
        if ready is not None:
            self.read.add(slot)
        # The uid keeps the hash of a Secret from being looked up in a table of guesses.
        salt = [self.change.parent.uid, slot, options.strategy, options.keep]
        salt += ["no owner reference"] * bool(self.spec.before_delete)
        wanted = []
        work: dict[ObjectKey | None, Work] = {}
        for each in returned:
            manifest = self.complete(each, api_version, kind)
            metadata = manifest["metadata"]
            namespace, name = metadata.get("namespace", ""), metadata["name"]
            version = manifest["apiVersion"]
            identity = ObjectKey(group_of(version), manifest["kind"], namespace, name)
            if refusal := self.spec.refusal(identity, self.change.parent.namespace):
                raise Explained(refusal)
            if records.is_reserved(identity):
                raise Explained(f"names like that of {identity} are kept for Towline's records")
            if key:
                member = identity if key_each else None
                metadata.setdefault("annotations", {})[marks.ONCE_PER] = digest(slot, key, member)
            if options.precious is not None:  # on the child, since its slot may go
                notes = metadata.setdefault("annotations", {})
                notes[marks.PRECIOUS] = "true" if options.precious else "false"
            encoded = canonical(manifest)
            if len(encoded) > limits.MAX_MANIFEST_BYTES:
                raise Explained(f"{identity} is {len(encoded):,} bytes; the limit is 3 MiB")
            hash_ = digest(*salt, msgspec.Raw(encoded))
            live = self.children.get(identity)
            state = None if live is None else self._readiness(live, ready)
            child = DesiredChild(version, identity, encoded, hash_, state)
            self.admit(identity, manifest)
            if self.unavailable and (why := self.unavailable.get(identity.kind_key)):
                if identity.kind_key not in self.defined_kinds:
                    raise KindUnavailable(why)
                child.deferred = "its CRD is not in use yet"
            if found := once.judge(self, slot, options, child, manifest):
                work[identity] = found
            wanted.append(child)
        self.work[slot] = work
        self.results[slot] = result = SlotResult(
            slot,
            Verdict.RENDERED,
            api_version,
            kind,
            wanted=wanted,
            options=options,
            own_readiness=ready is not None or slot in self._judged_here,
            inputs=inputs or self.inputs(),
        )
        return result

    def admit(self, identity: ObjectKey, manifest: Mapping[str, Any]) -> None:
        """Raise if the API server is known to refuse it. With a cluster, that server is asked."""

    def members(self, result: SlotResult) -> list[DesiredChild]:
        """What a slot wants, less the names that it passes over and what is not to be its child."""
        wanted = [each for each in result.wanted if each.is_member]
        if result.options.on_conflict != "skip":
            return wanted
        passed = {*self.change.memo.blocked}
        passed.update(each.child.identity for each in self.entries if each.state == "Skipped")
        passed -= self.children.keys()
        return [each for each in wanted if each.identity not in passed]

    def suspend(
        self, slot: str, error: BaseException, api_version: str = "", kind: str = ""
    ) -> SlotResult:
        """Say that a slot waits (for a Wait) or fails. What it made earlier stays as it is."""
        if isinstance(error, Wait):
            verdict = Verdict.WAITING
            if error.retry_after is not None:
                self.requeue(error.retry_after)
        else:
            verdict = Verdict.REJECTED if isinstance(error, Fail) else Verdict.FAILED
            if not isinstance(error, Fail | Explained):
                self.errors.append((slot, error))
        if kind:
            self.work.pop(slot, None)
        result = self.results[slot] = SlotResult(slot, verdict, api_version, kind, describe(error))
        return result

    def unready(self, slot: str) -> str:
        """Why a slot that was `put` is not Ready at what was just rendered, or "" if it is."""
        self.read.add(slot)
        for wanted in self.members(self.results[slot]):
            live = self.children.get(wanted.identity)
            is_current = wanted.has_finished or (live is not None and live.hash == wanted.hash)
            if wanted.readiness is None or not is_current:
                return f"{slot} is not ready yet"
            if wanted.readiness.state == "Failed":
                return f"{slot} has failed: {wanted.readiness.message}"
            if wanted.readiness.state != "Ready":
                return f"{slot} is not ready yet"
        return ""

    def set_status(self, status: Any, *, reread: bool = False) -> None:
        """Give the status fields that the program owns. Those under `conditions` are merged.

        `reread` asks for another render whenever they change.
        """
        fields = {} if status is None else manifests.plain(status)
        if not isinstance(fields, dict):
            raise Explained(f"a status is a Model or a dict, not {type(status).__name__}")
        conditions = fields.pop("conditions", [])
        if taken := [key for key in _TOWLINES_FIELDS if key in fields]:
            raise Explained(f"status.{taken[0]} is Towline's own")
        if not isinstance(conditions, list):
            raise Explained("status.conditions is a list of Conditions")
        for each in conditions:
            if not isinstance(each, dict) or not {"type", "status"} <= each.keys():
                raise Explained("each of status.conditions needs a type and a status")
            if each["type"] in _TOWLINES_CONDITIONS:
                raise Explained(f"the condition {each['type']} is Towline's own; use another type")
        self.output.status.fields = canonical(fields)
        self.output.status.conditions = conditions
        self.output.status.reread = reread

    def patch_parent(self, patch: Mapping[str, Any]) -> None:
        """Change the parent's spec or metadata by a JSON merge patch, before any child is written.

        Give only what differs: a patch is a write, and is followed by another render.
        """
        self.output.parent_patch = canonical(patch) if patch else b""

    def event(
        self, reason: str, message: str, warning: bool = False, *, counts: bool = False
    ) -> None:
        if len(self.output.events) < limits.MAX_EVENTS:
            self.output.events.append(Event(str(reason), str(message), bool(warning), counts))

    def requeue(self, after: float) -> None:
        if not after >= 0:
            raise ValueError(f"requeue takes a number of seconds, not {after!r}")
        if self.output.requeue_after is None or after < self.output.requeue_after:
            self.output.requeue_after = float(after)

    def has_finalizer(self) -> bool:
        """Whether the finalizer is stored. If not, this render does nothing but ask for it."""
        if marks.finalizer(self.change.ticket.controller) not in self.change.parent.finalizers:
            self.output.mode = Mode.ADD_FINALIZER
        return self.output.mode is not Mode.ADD_FINALIZER

    def give_up(self, reason: str, message: str, error: BaseException | None = None) -> None:
        """Nothing can be rendered for this parent. No child is touched."""
        self.output.problem = Problem(reason, message)
        if error is not None and not isinstance(error, Wait | Fail | Explained):
            self.errors.append(("", error))

    def finish(self) -> Plan | Lookup:
        return build_plan(self, self.output)

    def _readiness(self, live: ObservedChild, check: ReadyCheck | None) -> Readiness:
        try:
            return readiness.of_child(
                live.identity.kind_key,
                lambda: self._as_judged(live),
                self.change.nested,
                None if check is None else lambda: _run_check(check, self.body_of(live)),
                terminating=live.terminating,
                facts=self.change.facts,
            )
        except Unreadable as error:
            # A write may mend it, which only the next render can tell.
            self.read.add(live.slot)
            self._judged_here.add(live.slot)
            return Readiness("Failed", str(error))

    def _as_judged(self, live: ObservedChild) -> dict[str, Any]:
        """With OnDelete, old Pods are no reason to wait, unless this controller deletes Pods."""
        body = self.body_of(live)
        replaced = live.identity.group == "apps" and self.spec.deletes_pods
        if replaced and body.get("spec", {}).get("updateStrategy", {}).get("type") == "OnDelete":
            del body["spec"]["updateStrategy"]
            self.read.add(live.slot)
            self._judged_here.add(live.slot)
        return body


def _run_check(check: ReadyCheck, body: dict[str, Any]) -> Readiness:
    try:
        answer = check(body)
    except Wait as wait:
        return Readiness("Progressing", describe(wait))
    except Fail as failure:
        return Readiness("Failed", describe(failure))
    if isinstance(answer, Readiness):
        return answer
    return readiness.READY if answer else readiness.NOT_READY
