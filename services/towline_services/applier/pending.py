"""A parent that a rollout has not reached: nothing is written, and its status follows its children.

What the new code makes of it is not reported, since it is not in force here. What failed or waited
under the code before still does.
"""

from typing import Any

import msgspec

from towline.protocol import readiness
from towline.protocol.messages import Entry, Outcome, Plan, Readiness
from towline.protocol.objects import TRIMMED, ObservedChild
from towline.status import entries
from towline_services.applier import drift, expiry
from towline_services.applier.ownership import Owner

_decode = msgspec.json.Decoder(dict[str, Any]).decode


def needs_repair(plan: Plan, owner: Owner) -> bool:
    """Only a child that the release leaves as it is can be compared with its render."""
    live = {child.identity: child for child in plan.live}
    for slot in plan.slots:
        for desired in slot.wanted:
            if (child := live.get(desired.identity)) and child.hash == desired.hash:
                manifest = owner.mark(slot, desired)
                expiry.withhold(manifest, desired)
                if (found := drift.find(manifest, desired, child)) and found.certain:
                    return True
    return any(child.terminating for child in plan.live)


def list_entries(plan: Plan) -> tuple[list[Entry], list[Entry], Outcome]:
    """All the entries; those of them that had failed to apply; and the outcome."""
    was_synced = readiness.condition(_decode(plan.status.current), "Synced").get("status") == "True"
    judged = {each.identity: each.readiness for slot in plan.slots for each in slot.wanted}
    live = {child.identity: child for child in plan.live}
    listed, failed = [], []
    stored = entries.current(plan)
    for entry in () if entries.is_abridged(plan) else stored:
        child = live.pop(entry.child.identity, None)
        if entry.state == "Failed" and not was_synced:
            failed.append(entry)
        elif child is not None and entry.state != "Waiting":
            state = judged.get(child.identity)
            # With no render of it, the operator's own test of readiness is not to be had.
            if state is not None or entry.state == "Ready":
                state = state or _built_in(plan, child)
                listed.append(entries.entry(child.slot, child.api_version, child.identity, state))
                continue
        listed.append(entry)
    for identity, child in sorted(live.items()):
        if not child.keep or identity in judged:
            state = judged.get(identity) or _built_in(plan, child)
            listed.append(entries.entry(child.slot, child.api_version, identity, state))
    waits = any(each.state == "Waiting" for each in listed)
    return listed, failed, Outcome.WAITING if waits else Outcome.SETTLED


def _built_in(plan: Plan, child: ObservedChild) -> Readiness:
    if child.body == TRIMMED:
        return readiness.NOT_READY
    key = child.identity.kind_key
    return readiness.of_child(
        key,
        lambda: _decode(child.body),
        plan.nested,
        None,
        terminating=child.terminating,
        facts=plan.facts,
    )
