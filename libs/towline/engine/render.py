"""One render: a Program reads the snapshot, gives each slot a result, and a Plan comes out."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from towline.authoring.observed import Manifest
from towline.authoring.signals import Fail, Wait
from towline.engine import manifest as manifests
from towline.engine.conflicts import fail_conflicts
from towline.engine.errors import Explained, describe
from towline.engine.snapshot import Snapshot
from towline.protocol import limits, marks, readiness
from towline.protocol.controller import ControllerSpec
from towline.protocol.keys import ObjectKey, group_of, kind_key
from towline.protocol.messages import (
    SCHEMA,
    Change,
    DesiredChild,
    Event,
    Lookup,
    Mode,
    Plan,
    Problem,
    Readiness,
    SlotResult,
    StatusInput,
    Strategy,
    Verdict,
)
from towline.protocol.names import canonical, digest
from towline.protocol.objects import ObservedChild, status_of
from towline.protocol.secrets import secret_values

ReadyCheck = Callable[[dict[str, Any]], bool | Readiness]

_MAX_LOOKUP_ROUNDS = 20
_TOWLINES_FIELDS = ("observedGeneration", "resources")
_TOWLINES_CONDITIONS = ("Ready", "Synced", "Stable", "Paused")


class Render(Snapshot):
    """`stuck` names the functions that may not be called, with why: they have run out of time."""

    def __init__(
        self,
        change: Change,
        spec: ControllerSpec,
        *,
        steps: bool = True,
        stuck: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(change, spec)
        self.steps = steps
        """Whether outside effects may run."""
        self.step_results: dict[str, Any] = {}
        """What each step returned. A step that a test has put here is not run."""
        self.memo = msgspec.structs.replace(change.memo, rejected={})
        self.results: dict[str, SlotResult] = {}
        self.after: dict[str, list[str]] = {}
        """For each slot, those that are deleted only once its own children are gone."""
        self.errors: list[tuple[str, BaseException]] = []
        self.running = ("", limits.RENDER_SECONDS, time.monotonic())
        """The function now running, the seconds that it may take, and when it began."""
        self._stuck = stuck or {}
        self._status = StatusInput(applied=change.status_applied)
        self._mode = Mode.FINALIZE if change.parent.deleting else Mode.APPLY
        self._problem: Problem | None = None
        self._events: list[Event] = []
        self._requeue_after: float | None = None
        self._parent_patch = b""

    def enter(self, name: str, seconds: float = limits.RENDER_SECONDS) -> None:
        """Say whose code runs next, so that if it overruns only that slot fails."""
        if name in self._stuck:
            raise Explained(self._stuck[name])
        self.running = (name, seconds, time.monotonic())

    def inputs(self, objects: Iterable[Mapping[str, Any]] = ()) -> str:
        """A digest of the parent's intent, the operator's revision and those live objects."""
        versions = [each.get("metadata", {}).get("resourceVersion") for each in objects]
        return digest(self.change.parent.intent, self.change.ticket.revision, versions)

    def complete(self, returned: Any, api_version: str, kind: str) -> Manifest:
        """A plain copy of a manifest, with its kind, name and namespace filled in."""
        if kind == "Secret" and isinstance(returned, dict):
            self.scrub.values.update(secret_values(returned))
        namespace = None if self.is_cluster_scoped(api_version, kind) else self.home
        return manifests.complete(returned, api_version, kind, self.change.parent.name, namespace)

    def put(
        self,
        slot: str,
        api_version: str,
        kind: str,
        returned: Sequence[Any],
        *,
        strategy: Strategy = "apply",
        keep: bool = False,
        ready: ReadyCheck | None = None,
        inputs: str = "",
    ) -> SlotResult:
        """Say that a slot wants exactly these children. Raises if they can't be children.

        `ready` replaces the built-in rules. `inputs` is a digest of what the slot read: one that
        keeps writing while its inputs stay the same is slowed.
        """
        if len(returned) > limits.MAX_CHILDREN:
            raise Explained(
                f"it renders {len(returned)} children; a parent may have {limits.MAX_CHILDREN}"
            )
        if returned and (why := self.change.unavailable.get(kind_key(api_version, kind))):
            raise Explained(why)
        if ready is not None:
            self.read.add(slot)
        wanted = []
        for each in returned:
            manifest = self.complete(each, api_version, kind)
            metadata = manifest["metadata"]
            namespace, name = metadata.get("namespace", ""), metadata["name"]
            identity = ObjectKey(group_of(api_version), kind, namespace, name)
            if refusal := self.spec.refusal(identity, self.change.parent.namespace):
                raise Explained(refusal)
            encoded = canonical(manifest)
            if len(encoded) > limits.MAX_MANIFEST_BYTES:
                raise Explained(f"{identity} is {len(encoded):,} bytes; the limit is 3 MiB")
            # The uid keeps the hash of a Secret from being looked up in a table of guesses.
            hash_ = digest(self.change.parent.uid, slot, strategy, keep, msgspec.Raw(encoded))
            live = self._live.get(identity)
            state = None if live is None else self._readiness(live, ready)
            wanted.append(DesiredChild(api_version, identity, encoded, hash_, state))
        self.results[slot] = result = SlotResult(
            slot,
            Verdict.RENDERED,
            api_version,
            kind,
            wanted=wanted,
            strategy=strategy,
            keep=keep,
            own_readiness=ready is not None,
            inputs=inputs or self.inputs(),
        )
        return result

    def hold(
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
        result = self.results[slot] = SlotResult(slot, verdict, api_version, kind, describe(error))
        return result

    def unready(self, slot: str) -> str:
        """Why a slot that was `put` is not Ready at what was just rendered, or "" if it is."""
        self.read.add(slot)
        for wanted in self.results[slot].wanted:
            live = self._live.get(wanted.identity)
            if live is None or wanted.readiness is None or live.hash != wanted.hash:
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
        self._status.fields = canonical(fields)
        self._status.conditions = conditions
        self._status.reread = reread

    def patch_parent(self, patch: Mapping[str, Any]) -> None:
        """Change the parent's spec or metadata by a JSON merge patch, before any child is written.

        Give only what differs: a patch is a write, and is followed by another render.
        """
        self._parent_patch = canonical(patch) if patch else b""

    def event(self, reason: str, message: str, warning: bool = False) -> None:
        if len(self._events) < limits.MAX_EVENTS:
            self._events.append(Event(str(reason), str(message), bool(warning)))

    def requeue(self, after: float) -> None:
        if not after >= 0:
            raise ValueError(f"requeue takes a number of seconds, not {after!r}")
        if self._requeue_after is None or after < self._requeue_after:
            self._requeue_after = float(after)

    def has_finalizer(self) -> bool:
        """Whether the finalizer is stored. If not, this render does nothing but ask for it."""
        if marks.finalizer(self.change.ticket.controller) not in self.change.parent.finalizers:
            self._mode = Mode.ADD_FINALIZER
        return self._mode is not Mode.ADD_FINALIZER

    def give_up(self, reason: str, message: str, error: BaseException | None = None) -> None:
        """Nothing can be rendered for this parent. No child is touched."""
        self._mode, self._problem = Mode.BROKEN, Problem(reason, self._clean(message))
        if error is not None and not isinstance(error, Wait | Fail | Explained):
            self.errors.append(("", error))

    def finish(self) -> Plan | Lookup:
        change, memo = self.change, self.memo
        memo.needs = list(self.needs)
        memo.lookups = memo.lookups + 1 if self.missing else 0
        if memo.lookups > _MAX_LOOKUP_ROUNDS:
            self.give_up("LookupsUnstable", "each render looks up different related objects")
        elif self.missing:
            memo.rejected = change.memo.rejected
            return Lookup(schema=SCHEMA, ticket=change.ticket, parent=change.parent, memo=memo)
        slots = fail_conflicts(list(self.results.values()), self._live)
        if (count := sum(len(slot.wanted) for slot in slots)) > limits.MAX_CHILDREN:
            limit = limits.MAX_CHILDREN
            self.give_up("TooManyChildren", f"{count} children are rendered; the limit is {limit}")
        mode = Mode.PAUSED if change.parent.paused else self._mode
        acts = mode in (Mode.APPLY, Mode.FINALIZE)
        for slot in slots:
            slot.message = self._clean(slot.message)
        for each in self._status.conditions or ():
            each["message"] = self._clean(str(each.get("message", "")))
        if self.spec.status:
            self._status.current = status_of(change.body)
        return Plan(
            schema=SCHEMA,
            ticket=change.ticket,
            parent=change.parent,
            memo=memo,
            mode=mode,
            status=self._status,
            slots=slots if acts else [],
            live=[_slim(child) for child in change.children] if acts else [],
            read=sorted(self.read),
            after=self.after,
            unavailable=change.unavailable,
            nested=change.nested,
            parent_patch=self._parent_patch,
            problem=self._problem,
            events=[
                Event(self._clean(event.reason), self._clean(event.message), event.warning)
                for event in self._events
            ],
            requeue_after=self._requeue_after,
            secrets=[v for v in self.scrub.values if _is_text(v)] if acts else [],
        )

    def _clean(self, message: str) -> str:
        """Masked first, so that shortening can't leave half a secret."""
        return limits.shorten(self.scrub(message)).encode(errors="replace").decode()

    def _readiness(self, live: ObservedChild, check: ReadyCheck | None) -> Readiness:
        key = live.identity.kind_key
        if live.terminating:
            return readiness.TERMINATING
        if check is None and not readiness.needs_body(key):
            return readiness.READY
        body = msgspec.json.decode(live.body)
        if check is None:
            return readiness.readiness(body, is_parent=key in self.change.nested)
        try:
            answer = check(body)
        except Wait as wait:
            return Readiness("Progressing", describe(wait))
        except Fail as failure:
            return Readiness("Failed", describe(failure))
        if isinstance(answer, Readiness):
            return answer
        return readiness.READY if answer else readiness.NOT_READY


def _slim(child: ObservedChild) -> ObservedChild:
    """The applier has no use for the data of a ConfigMap or a Secret, which may be large."""
    if readiness.needs_body(child.identity.kind_key) or len(child.body) < 16384:
        return child
    members = msgspec.json.decode(child.body, type=dict[str, msgspec.Raw])
    slim = {key: value for key, value in members.items() if key not in ("data", "binaryData")}
    return msgspec.structs.replace(child, body=msgspec.json.encode(slim))


def _is_text(value: str) -> bool:
    """Binary data can't be sent as a string, and is masked by its base64 form."""
    return value.encode(errors="replace").decode() == value
