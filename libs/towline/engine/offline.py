"""Rendering with no cluster: a snapshot made from plain objects, and lookups answered from them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec

from towline.authoring.selector import Selector
from towline.authoring.signals import Fail
from towline.engine.program import Program, evaluate
from towline.engine.render import ReadyCheck, Render
from towline.k8s.builtin import CLUSTER_SCOPED
from towline.k8s.keys import ObjectKey, kind_key
from towline.k8s.readiness import READY, Readiness
from towline.protocol import marks
from towline.protocol.messages import Change, Plan, ProbeResult, RelatedQuery, RelatedResult
from towline.protocol.names import canonical
from towline.protocol.objects import ObservedChild, RawObject, as_child, metadata_of, read_object
from towline.protocol.records import EXTERNAL
from towline.protocol.settings import DEFAULT_NAMESPACE
from towline.protocol.snapshot import KindFacts, build_snapshot, local_ticket, observe_parent

Check = Callable[[Mapping[str, Any]], str]
"""Why the API server would refuse a manifest, or ""."""

_MAX_ASSUMING_ROUNDS = 100
"""A slot may give its child a new name each time."""


class _Assuming(Render):
    offline = True
    assumed: Collection[ObjectKey] = ()
    why_refused: Check | None = None

    def admit(self, identity: ObjectKey, manifest: Mapping[str, Any]) -> None:
        if self.why_refused is not None and (why := self.why_refused(manifest)):
            raise Fail(f"{identity}: {why}")

    def _readiness(self, live: ObservedChild, check: ReadyCheck | None) -> Readiness:
        return READY if live.identity in self.assumed else super()._readiness(live, check)


def plan_offline(
    program: Program,
    parent: Mapping[str, Any],
    observed: Sequence[Mapping[str, Any]] = (),
    *,
    cluster_scoped: Collection[str] = (),
    nested: Collection[str] = (),
    steps: bool = False,
    step_results: dict[str, Any] | None = None,
    assume_ready: bool = False,
    why_refused: Check | None = None,
    probed: dict[str, ProbeResult] | None = None,
    now: datetime | None = None,
) -> Plan:
    """An observed object is a child if a slot renders its identity, or if it carries a slot's name.

    The slots' own children count as written at what is rendered now, so that `after` can pass.
    `cluster_scoped` has the keys of such kinds besides the built-in ones, and `nested` those of
    kinds that are parents too. A step that is in `step_results` is not run; one that runs is added.
    With `assume_ready`, a rendered child that is not observed is there, and is ready. With `steps`,
    each probe runs too, and its result is added to `probed`.
    """
    stored = _stored(parent)
    objects = [_stored(each) for each in observed]
    spec = program.spec
    kinds = {kind.key for kind in spec.children}
    ours = (each for each in objects if not _belongs_to_another(each, stored))
    listed = (o for o in ours if program.has_open_kinds or o.identity.kind_key in kinds)
    children = {o.identity: as_child(o) for o in listed}
    if spec.finalizer:
        stored.meta.finalizers.append(marks.finalizer(program.name))
    presumed = program.presumed_cluster_scoped(stored.meta.namespace)
    facts = KindFacts([*CLUSTER_SCOPED, *cluster_scoped, *presumed], {}, list(nested))
    facts = facts._replace(records=DEFAULT_NAMESPACE if spec.records else "")
    ticket = local_ticket(program.name, spec.revision)
    ticket.issued = ticket.issued if now is None else now.timestamp()
    change = build_snapshot(ticket, observe_parent(stored), children.values(), facts)
    change.probed = {} if probed is None else probed
    recognised: set[object] = set()
    results = {} if step_results is None else step_results
    assumed: set[ObjectKey] = set()
    rounds = _MAX_ASSUMING_ROUNDS if assume_ready else 0
    while True:
        render = _Assuming(change, spec, steps=steps)
        render.step_results, render.assumed, render.why_refused = results, assumed, why_refused
        answer = evaluate(program, render)
        if not isinstance(answer, Plan):
            change.memo = answer.memo
            change.related = [_find(need, objects) for need in answer.memo.needs]
            continue
        if rounds:
            rounds -= 1
            for wanted in (each for slot in answer.slots for each in slot.wanted):
                if wanted.identity not in children:
                    made = _stored(msgspec.json.decode(wanted.manifest))
                    children[wanted.identity] = as_child(made)
                    assumed.add(wanted.identity)
            change.children = list(children.values())
        matches: list[tuple[ObservedChild, str, str]] = [
            (children[wanted.identity], slot.name, wanted.hash)
            for slot in answer.slots
            for wanted in slot.wanted
            if wanted.identity in children and wanted.identity not in recognised
        ]
        if not matches and not (steps and _run_probes(program, change, answer, results)):
            return answer
        for child, name, hash_ in matches:
            child.slot, child.hash = name, hash_
            recognised.add(child.identity)


def _run_probes(program: Program, change: Change, plan: Plan, given: Collection[str]) -> bool:
    """Whether any has a new result. One that could not be called yet is tried in the next round."""
    before = dict(change.probed)
    externals = {slot.name for slot in plan.slots if slot.kind == EXTERNAL}
    for probe in (each for each in program.spec.probes or () if each.name not in externals):
        earlier = before.get(probe.name)
        if probe.name not in given and not (earlier and earlier.digest):
            asked = msgspec.structs.replace(change, memo=plan.memo, probe=probe.name)
            evaluate(program, render := Render(asked, program.spec))
            if (answer := render.output.probed) and answer.result:
                unfinished = msgspec.structs.replace(answer.result, digest="")
                change.probed[probe.name] = unfinished if answer.lacks_input else answer.result
    return change.probed != before


def _belongs_to_another(child: RawObject, parent: RawObject) -> bool:
    """By name, since a parent written by hand has no uid."""
    if (owner := child.meta.controller) is None:
        return False
    near = parent.meta.namespace in ("", child.meta.namespace)
    return not near or (owner.kind, owner.name) != (parent.identity.kind, parent.meta.name)


def _stored(document: Mapping[str, Any]) -> RawObject:
    """With its keys sorted, as the API server gives them, since a loop over a map can tell."""
    return read_object(canonical(document), document["apiVersion"], document["kind"])


def _find(need: RelatedQuery, objects: Sequence[RawObject]) -> RelatedResult:
    key, selector = kind_key(need.api_version, need.kind), Selector(need.selector)
    bodies = [
        metadata_of(each) if need.metadata_only else each.body
        for each in objects
        if each.identity.kind_key == key
        and need.namespace in ("", each.identity.namespace)
        and need.name in ("", each.identity.name)
        and selector.matches(each.meta.labels)
    ]
    return RelatedResult(need, bodies)
