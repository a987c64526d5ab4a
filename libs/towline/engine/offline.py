"""Rendering with no cluster: a snapshot made from plain objects, and lookups answered from them."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from towline.authoring.selector import Selector
from towline.engine.program import Program, plan
from towline.protocol import marks
from towline.protocol.builtin import CLUSTER_SCOPED
from towline.protocol.identity import kind_key
from towline.protocol.messages import SCHEMA, Change, Found, Memo, Need, Plan, Ticket
from towline.protocol.objects import Live, Stored, as_live, as_parent, read_object


def plan_offline(
    program: Program,
    parent: Mapping[str, Any],
    observed: Sequence[Mapping[str, Any]] = (),
    *,
    cluster_scoped: Collection[str] = (),
    steps: bool = False,
) -> Plan:
    """An observed object is a child if a slot renders its identity, or if it carries a slot's name.

    The slots' own children count as written at what is rendered now, so that `after` can pass.
    `cluster_scoped` has the keys of such kinds besides the built-in ones.
    """
    stored = _stored(parent)
    objects = [_stored(each) for each in observed]
    spec = program.spec
    kinds = {kind.key for kind in spec.children}
    children = {o.identity: as_live(o) for o in objects if o.identity.kind_key in kinds}
    if spec.finalizer:
        stored.meta.finalizers.append(marks.finalizer(program.name))
    change = Change(
        schema=SCHEMA,
        ticket=Ticket(program.name, 0, spec.revision, "", 0, 0, math.inf),
        parent=as_parent(stored.meta),
        memo=Memo(),
        body=stored.body,
        children=list(children.values()),
        cluster_scoped=[*CLUSTER_SCOPED, *cluster_scoped],
    )
    recognised: set[object] = set()
    while True:
        answer = plan(program, change, steps=steps)
        if not isinstance(answer, Plan):
            change.memo = answer.memo
            change.related = [_find(need, objects) for need in answer.memo.needs]
            continue
        matches: list[tuple[Live, str, str]] = [
            (children[wanted.identity], slot.name, wanted.hash)
            for slot in answer.slots
            for wanted in slot.wanted
            if wanted.identity in children and wanted.identity not in recognised
        ]
        if not matches:
            return answer
        for child, name, hash_ in matches:
            child.slot, child.hash = name, hash_
            recognised.add(child.identity)


def _stored(document: Mapping[str, Any]) -> Stored:
    return read_object(msgspec.json.encode(document), document["apiVersion"], document["kind"])


def _find(need: Need, objects: Sequence[Stored]) -> Found:
    key, selector = kind_key(need.api_version, need.kind), Selector(need.selector)
    bodies = [
        each.body
        for each in objects
        if each.identity.kind_key == key
        and need.namespace in ("", each.identity.namespace)
        and need.name in ("", each.identity.name)
        and selector.matches(each.meta.labels)
    ]
    return Found(need, bodies)
