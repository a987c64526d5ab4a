"""One reconcile with no cluster: what would be applied, and the status that would follow.

The status comes from the code that the services use. A child that is not among the observed
objects counts as just created.
"""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from towline import targets
from towline.authoring.observed import Manifest, format_path
from towline.authoring.request import Request
from towline.documents import Document
from towline.documents.compare import differences, merged
from towline.engine.offline import plan_offline
from towline.engine.program import Program
from towline.features.externals import record
from towline.k8s import readiness
from towline.k8s.keys import key_of
from towline.k8s.readiness import Readiness
from towline.k8s.secrets import MASK, Scrubber
from towline.operators.operator import Operator
from towline.protocol.messages import (
    DesiredChild,
    Mode,
    Outcome,
    Plan,
    ProbeResult,
    Problem,
    Report,
    SlotResult,
    Verdict,
)
from towline.protocol.objects import ObservedChild
from towline.protocol.records import EXTERNAL
from towline.status.change import StatusChange
from towline.status.conditions import SETTLING, WAITING
from towline.status.entries import list_entries, title
from towline.testing.builtin import why_refused
from towline.testing.inputs import InvalidObject, Json, Kinds, Source, documents

_NO_TIME = "1970-01-01T00:00:00Z"
"""Stands for every condition's lastTransitionTime, so that the same input gives the same bytes."""
_FAILED = (Verdict.FAILED, Verdict.REJECTED)


@dataclass(frozen=True)
class Rendered:
    """What one reconcile of one parent gives. `rendered["service"]` is that slot's one child."""

    parent: Manifest
    """With the CRD's defaults and the new status."""
    slots: dict[str, list[Manifest]]
    """The children of each slot that rendered. The list is empty if none is wanted."""
    waiting: dict[str, str]
    """Why each slot or step waits."""
    failed: dict[str, str]
    """Why each slot or step failed. The key "parent" is for a failure of the whole render."""
    events: list[tuple[str, str]]
    """The reason and message of each Event that a step posted."""
    warnings: list[str]
    patches: dict[str, list[Manifest]] = field(default_factory=dict)
    """For each patch function, the fields that it sets, under each object's kind and name."""
    deletes: dict[str, list[Manifest]] = field(default_factory=dict)
    """For each delete function, the kind and name of each object that must go."""
    externals: dict[str, list[Manifest]] = field(default_factory=dict)
    """For each slot of externals, what it renders, with Sensitive fields masked."""

    @property
    def status(self) -> Manifest:
        return dict(self.parent.get("status", {}))

    @property
    def children(self) -> list[Manifest]:
        return [child for children in self.slots.values() for child in children]

    def __getitem__(self, slot: str) -> Manifest:
        if slot in self.failed or "parent" in self.failed:
            why = f"failed: {self.failed.get(slot) or self.failed['parent']}"
        elif slot in self.waiting:
            why = f"is waiting: {self.waiting[slot]}"
        elif slot not in self.slots:
            why = f"does not exist; these rendered: {', '.join(self.slots)}"
        elif len(self.slots[slot]) != 1:
            why = f"has {len(self.slots[slot])} children; use .slots[{slot!r}]"
        else:
            return self.slots[slot][0]
        raise LookupError(f'slot "{slot}" {why}')


def render(
    operator: Operator | str | os.PathLike[str],
    parent: Source,
    observed: Source | Iterable[Source] = (),
    *,
    steps: bool | Mapping[str, Any] = False,
    assume_ready: bool = False,
    now: datetime | None = None,
) -> Rendered:
    """Render one parent. `operator` may be a TARGET, and any object the path of a file.

    `observed` is the live state: children and related objects. Steps and probes run only with
    `steps=True`; a mapping gives their results by name instead. With `assume_ready`, a child that
    is not observed exists as rendered and is ready. `now` is the time, for schedules. No provider
    is called. Raises InvalidObject for a parent that the API server would refuse.
    """
    if isinstance(operator, Operator):
        operators = [operator]
    else:
        operators = targets.load(os.fspath(operator), offline=True)
    first, *others = render_all(
        operators,
        documents(parent),
        documents(observed),
        steps=steps,
        assume_ready=assume_ready,
        now=now,
    )
    if others:
        raise InvalidObject(f"{parent} holds {len(others) + 1} parents; render takes one")
    return first


def render_all(
    operators: Sequence[Operator],
    given: Sequence[Document],
    observed: Sequence[Document],
    *,
    steps: bool | Mapping[str, Any] = False,
    assume_ready: bool = False,
    now: datetime | None = None,
) -> list[Rendered]:
    """Render each parent among `given`. The other objects there count as observed.

    The hooks run on all of them: for an update, if the same object is among the observed. One that
    has hooks and is no parent is given last, as they leave it.
    """
    kinds = Kinds(operators)
    for program in kinds.programs:
        program.check()
    parents, stray, unserved = [], [], []
    only_admitted: list[Rendered] = []
    for document in given:
        request = Request()
        data = kinds.admit(document, "default", whole=False)
        if hooked := kinds.hooks.applies_to(key_of(data)):
            old = kinds.earlier(data, observed)
            data = kinds.admit(document, "default", whole=True, old=old, request=request)
        if kinds.program_for(data):
            whole = data if hooked else kinds.admit(document, "default", whole=True)
            parents.append((whole, request.warnings))
        elif hooked and key_of(data) not in kinds.parents:
            only_admitted.append(Rendered(data, {}, {}, {}, [], request.warnings))
        elif key_of(data) in kinds.parents:
            unserved.append(
                f"{document.source}: no controller serves this {data['kind']}; its namespace or "
                "its labels are outside the controller's namespaces= or selector="
            )
        else:
            kinds.refuse_near_miss(document)
            if not kinds.is_read(data):
                stray.append(f"{document.source}: nothing reads a {data['kind']}")
            elif not kinds.is_listed(data):
                stray.append(
                    f"{document.source}: a {data['kind']} is not a parent here, so it is not "
                    "rendered; only a function that requires it sees it"
                )
    if not parents and only_admitted:
        only_admitted[0].warnings.extend([*stray, *unserved])
        return only_admitted
    if not parents and unserved:
        raise InvalidObject(unserved[0])
    if not parents:
        served = ", ".join(f"{k.kind} in {k.api_version}" for k in kinds.served)
        where = given[0].source.partition(", document")[0] if given else "the input"
        raise InvalidObject(f"{where} holds no parent; this operator serves {served}")
    admitted = [parent for parent, _ in parents]
    programs = [found for parent in admitted if (found := kinds.program_for(parent))]
    others = [d for d in given if key_of(d.data) not in kinds.parents or kinds.is_read(d.data)]
    live: dict[str, list[Json]] = {}
    rendered = []
    try:
        for parent, program in zip(admitted, programs, strict=True):
            home = parent["metadata"].get("namespace", "")
            if home not in live:
                live[home] = [kinds.admit(d, home, whole=False) for d in (*others, *observed)]
            rendered.append(_render(kinds, program, parent, live[home], steps, assume_ready, now))
    finally:
        for program in set(programs):
            program.stop()
    if unread := sorted(
        {key_of(d.data) for d in observed if not kinds.is_read(d.data)} - kinds.hooks.kinds
    ):
        stray.append(f"of the observed kinds, nothing reads {', '.join(unread)}")
    for result, (_, warnings) in zip(rendered, parents, strict=True):
        result.warnings.extend(warnings)
    rendered[0].warnings.extend([*stray, *unserved])
    return [*rendered, *only_admitted]


def _render(
    kinds: Kinds,
    program: Program,
    parent: Json,
    live: list[Json],
    steps: bool | Mapping[str, Any],
    assume_ready: bool,
    now: datetime | None,
) -> Rendered:
    if now is not None and now.utcoffset() is None:
        raise InvalidObject("now= needs a time zone, such as UTC")
    now = now or datetime.now(UTC)
    results = dict(steps) if isinstance(steps, Mapping) else {}
    probed: dict[str, ProbeResult] = {}

    def plan_with(objects: list[Json], parent: Json = parent, *, run_steps: bool = False) -> Plan:
        return plan_offline(
            program,
            parent,
            objects,
            cluster_scoped=kinds.cluster_scoped,
            nested=kinds.parents,
            steps=run_steps,
            step_results=results,
            assume_ready=assume_ready,
            why_refused=why_refused,
            probed=probed,
            now=now,
        )

    plan = plan_with(live, run_steps=steps is True)
    # A value that is generated once differs until its child exists, so that gets a third render.
    if unstable := _differing(plan, plan_with(live)):
        made = [_manifest(w) for slot in plan.slots if slot.name in unstable for w in slot.wanted]
        again = _differing(plan, plan_with([*live, *made]))
        unstable = {slot: where for slot, where in again.items() if slot in unstable}
    warnings = [
        f'slot "{slot}" gives another {where} each time, so it would be written on every '
        "reconcile; take the timestamp or random value out, or keep the live one"
        for slot, where in unstable.items()
    ]
    if program.has_open_kinds:  # a function's results, and the kinds to list
        from towline.crossplane.discovery.rehearsal import advice

        warnings += [event.message for event in plan.events if event.warning]
        if not any(slot.verdict in _FAILED and not slot.kind for slot in plan.slots):
            warnings += filter(None, [advice(program, parent, live)])
    if plan.mode is Mode.PAUSED:
        warnings.append("the parent is paused, so nothing is rendered")
    parent = merged(parent, msgspec.json.decode(plan.parent_patch or b"{}"))
    patches: dict[str, list[Manifest]] = {}
    for patch in (each for each in plan.patches if each.fields):
        fields = msgspec.json.decode(patch.fields)
        patches.setdefault(patch.function, []).append(merged(_head(patch.target), fields))
        if (
            patch.target.identity.kind_key == program.spec.parent.key
            and patch.target.uid == plan.parent.uid
        ):
            parent = merged(parent, fields)
    if program.spec.status:
        unseen = parent | {"status": _status(plan)}
        is_settling = readiness.condition(unseen["status"], "Ready").get("reason") == SETTLING
        if is_settling and _outcome(plan_with(live, unseen)) == _outcome(plan):
            plan.status.reread = False  # the functions have now seen it, and it changes nothing
        parent = parent | {"status": _status(plan)}
    failed = {_name(s): s.message for s in plan.slots if s.verdict in _FAILED}
    rendered = (
        s for s in plan.slots if s.verdict is Verdict.RENDERED and s.kind not in ("", EXTERNAL)
    )
    outside = (s for s in plan.slots if s.verdict is Verdict.RENDERED and s.kind == EXTERNAL)
    return Rendered(
        parent=parent,
        slots={slot.name: [_manifest(each) for each in slot.wanted] for slot in rendered},
        waiting={s.name: each.deferred for s in plan.slots for each in s.wanted if each.deferred}
        | {_name(s): s.message for s in plan.slots if s.verdict is Verdict.WAITING},
        failed={"parent": plan.problem.message} if plan.problem else failed,
        events=[(event.reason, event.message) for event in plan.events],
        warnings=warnings,
        patches=patches,
        externals={slot.name: [_shown(plan, each) for each in slot.wanted] for slot in outside},
        deletes={
            each.function: list(map(_head, each.targets)) for each in plan.deletes if each.targets
        },
    )


def _shown(plan: Plan, wanted: DesiredChild) -> Manifest:
    found, scrub = record.decode(_manifest(wanted)), Scrubber(plan.secrets)
    assert found is not None
    return {k: v if scrub(json.dumps(v)) == json.dumps(v) else MASK for k, v in found.shown.items()}


def _head(target: ObservedChild) -> Manifest:
    _, kind, namespace, name = target.identity
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": target.api_version, "kind": kind, "metadata": metadata}


def _name(slot: SlotResult) -> str:
    """`account` for `step "account"`."""
    return slot.name if slot.kind else slot.name.removesuffix('"').rpartition('"')[2]


def _manifest(wanted: DesiredChild) -> Manifest:
    manifest: Manifest = msgspec.json.decode(wanted.manifest)
    return {key: manifest[key] for key in ("apiVersion", "kind", "metadata")} | manifest


def _differing(first: Plan, second: Plan) -> dict[str, str]:
    """For each slot that both plans rendered, but not alike, the first path that differs."""
    again = {slot.name: slot.wanted for slot in second.slots if slot.verdict is Verdict.RENDERED}
    found = {}
    for slot in first.slots:
        for one, other in zip(slot.wanted, again.get(slot.name, ()), strict=False):
            if one.hash != other.hash and slot.name not in found:
                paths = (each.path for each in differences(_manifest(one), _manifest(other)))
                found[slot.name] = format_path(next(paths, ())) or "manifest"
    return found


def _status(plan: Plan) -> Json:
    return StatusChange(_report(plan), _NO_TIME).wanted


def _outcome(plan: Plan) -> object:
    children = [(s.name, s.verdict, [each.hash for each in s.wanted]) for s in plan.slots]
    return children, plan.status.fields, plan.status.unmet


def _report(plan: Plan) -> Report:
    states = {w.identity: _state(plan, slot, w) for slot in plan.slots for w in slot.wanted}
    others = [child for child in plan.live if child.identity not in states]
    suspended = (slot for slot in plan.slots if slot.verdict is Verdict.WAITING and not slot.kind)
    deferred = (each for slot in plan.slots for each in slot.wanted if each.deferred)
    withheld = [Problem(WAITING, f"{each.identity}: {each.deferred}") for each in deferred]
    return Report(
        ticket=plan.ticket,
        parent=plan.parent,
        memo=plan.memo,
        mode=plan.mode,
        outcome=Outcome.SETTLED,
        status=plan.status,
        synced=not withheld,
        withheld=withheld,
        entries=list_entries(plan.slots, states, others),
        failures=sorted(f"{title(s)}: {s.message}" for s in plan.slots if s.verdict in _FAILED),
        waits=[
            *plan.status.unmet,
            *(f"{slot.name}: {slot.message}" for slot in suspended),
            *(
                f'delete "{t.slot}": {t.identity}: it is being deleted'
                for d in plan.deletes
                for t in d.targets or ()
            ),
        ],
        problem=plan.problem,
    )


def _state(plan: Plan, slot: SlotResult, wanted: DesiredChild) -> Readiness:
    if wanted.deferred:
        return Readiness("Waiting", wanted.deferred)
    if wanted.readiness is not None:
        return wanted.readiness
    created = msgspec.json.encode({k: v for k, v in _manifest(wanted).items() if k != "status"})
    key = wanted.identity.kind_key
    return readiness.after_write(key, created, plan.nested, has_check=slot.own_readiness)
