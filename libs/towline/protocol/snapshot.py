"""Building a Change. The watcher, `diff` and the offline tools all do it here."""

import math
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from towline.k8s.readiness import ReadinessFacts
from towline.protocol.absent import absent
from towline.protocol.controller import KindRef
from towline.protocol.messages import Change, Memo, Ticket
from towline.protocol.objects import ObservedChild, Parent, RawObject, as_parent


class ObservedParent(Struct, frozen=True, gc=False):
    parent: Parent
    body: bytes
    status_applied: bytes


class KindFacts(NamedTuple):
    """What is known of a controller's kinds. Each is described on Change."""

    cluster_scoped: list[str]
    unavailable: dict[str, str]
    nested: list[str]
    once_patched: Sequence[KindRef] = ()
    facts: ReadinessFacts = ReadinessFacts()
    records: str = ""


def observe_parent(raw: RawObject) -> ObservedParent:
    parent = as_parent(raw.meta, raw.body)
    parent.absent = absent(raw)
    return ObservedParent(parent, raw.body, raw.meta.applied("status"))


def local_ticket(controller: str, revision: str) -> Ticket:
    """For a render that no watcher asked for. It never expires."""
    return Ticket(controller, 0, revision, "", 0, time.time(), math.inf)


def build_snapshot(
    ticket: Ticket,
    observed: ObservedParent,
    children: Iterable[ObservedChild],
    kinds: KindFacts,
    memo: Memo | None = None,
) -> Change:
    children, facts = list(children), kinds.facts
    if refusals := facts.refusals:
        own = {each.uid: refusals[each.uid] for each in children if each.uid in refusals}
        facts = replace(facts, refusals=own)
    return Change(
        ticket=ticket,
        parent=observed.parent,
        memo=memo or Memo(),
        body=observed.body,
        status_applied=observed.status_applied,
        children=children,
        cluster_scoped=kinds.cluster_scoped,
        unavailable=kinds.unavailable,
        nested=kinds.nested,
        facts=facts,
        records=kinds.records,
        once_patched=[(each.api_version, each.kind) for each in kinds.once_patched],
    )
