"""What `status.resources` will say: each slot's children, in slot order."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import msgspec

from towline.k8s import readiness
from towline.k8s.keys import ObjectKey
from towline.k8s.readiness import Readiness, State
from towline.protocol.limits import MAX_LISTED
from towline.protocol.messages import Change, Entry, Plan, SlotResult, UncachedChild, Verdict
from towline.protocol.objects import TRIMMED, ObservedChild
from towline.protocol.records import OWN_SLOT

_LISTED_OF_A_STATE = 100
_QUOTED_OF_A_STATE = 10
_MESSAGE_BYTES = 256 * 1024


class _Status(msgspec.Struct):
    resources: list[Entry] = []


_status = msgspec.json.Decoder(_Status)


def stored(status: bytes) -> list[Entry]:
    """What a parent's status says now."""
    try:
        return _status.decode(status).resources
    except msgspec.ValidationError:
        return []


def remembered(plan: Plan) -> dict[ObjectKey, UncachedChild]:
    """Those that the status names, and strays: one can be lost before any status names it."""
    children = (each.child for each in stored(plan.status.current) if each.name)
    return {child.identity: child for child in (*plan.memo.strays, *children)}


def entry(slot: str, api_version: str, child: ObjectKey, state: Readiness) -> Entry:
    _, kind, namespace, name = child
    return Entry(slot, state.state, api_version, kind, namespace, name, state.message)


def list_entries(
    slots: Sequence[SlotResult],
    states: Mapping[ObjectKey, Readiness],
    others: Iterable[ObservedChild | UncachedChild],
) -> list[Entry]:
    """`others` are the children that exist besides the rendered ones, or may."""
    by_slot: dict[str, list[ObservedChild | UncachedChild]] = {}
    for child in sorted(others, key=lambda each: each.identity):
        by_slot.setdefault(child.slot, []).append(child)

    def unwanted(children: Iterable[ObservedChild | UncachedChild]) -> list[Entry]:
        listed = ((c, states[c.identity]) for c in children if c.identity in states)
        return [entry(c.slot, c.api_version, c.identity, state) for c, state in listed]

    entries: list[Entry] = []
    for slot in slots:
        made = by_slot.pop(slot.name, [])
        if slot.verdict is Verdict.RENDERED:
            for wanted in slot.wanted:
                state = states.get(wanted.identity, readiness.NOT_READY)
                entries.append(entry(slot.name, wanted.api_version, wanted.identity, state))
            entries += unwanted(made)
        elif slot.kind:
            suspended = Readiness(
                "Waiting" if slot.verdict is Verdict.WAITING else "Failed", slot.message
            )
            place = Entry(
                slot.name, suspended.state, slot.api_version, slot.kind, message=suspended.message
            )
            entries += [entry(slot.name, c.api_version, c.identity, suspended) for c in made] or [
                place
            ]
    entries += unwanted(child for children in by_slot.values() for child in children)
    return [each for each in entries if not each.slot.startswith(OWN_SLOT)]


def bound_messages(entries: Iterable[Entry], clean: Callable[[str], str]) -> None:
    """Clean each entry's message, and drop those for which a Report or a status has no room.

    The first of each state always keep theirs, since the conditions quote them.
    """
    clean, seen, room = functools.cache(clean), Counter[str](), _MESSAGE_BYTES
    for each in entries:
        if each.message:
            seen[each.state] += 1
            kept = room > 0 or seen[each.state] <= _QUOTED_OF_A_STATE
            each.message = clean(each.message) if kept else ""
            room -= len(each.message.encode(errors="replace"))


def abridged(entries: Sequence[Entry]) -> Sequence[Entry]:
    """If they are too many for a status: the first of each state, and a count of the rest."""
    if len(entries) <= MAX_LISTED:
        return entries
    kept, room = [], Counter[str]()
    rest: Counter[tuple[str, State, str, str]] = Counter()
    for each in entries:
        room[each.state] += 1
        if room[each.state] <= _LISTED_OF_A_STATE:
            kept.append(each)
        else:
            rest[each.slot, each.state, each.api_version, each.kind] += 1
    return [
        *kept,
        *(
            Entry(*key, message=f"{count:,} more that are not listed")
            for key, count in rest.items()
        ),
    ]


def is_abridged(plan: Plan) -> bool:
    """Whether the status may leave out some children."""
    status = plan.status.current
    listed = stored(status) if len(status) > 20 * _LISTED_OF_A_STATE else []
    return len(listed) > _LISTED_OF_A_STATE and not all(each.name for each in listed)


def built_in_state(known: Change | Plan, child: ObservedChild) -> Readiness:
    """For a child that no slot has judged."""
    if child.body == TRIMMED:
        return readiness.NOT_READY
    return readiness.of_child(
        *(child.identity.kind_key, lambda: msgspec.json.decode(child.body), known.nested),
        terminating=child.terminating,
        facts=known.facts,
    )


def title(slot: SlotResult) -> str:
    """A result with no kind is already named for what it is, such as `step "account"`."""
    return f'slot "{slot.name}"' if slot.kind else slot.name
