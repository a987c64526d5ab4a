"""Following an edit through the children and the status that functions read, until they rest."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from towline.features.holds.history import Edit, split
from towline.features.rendering import Children, Rendering
from towline.k8s.builtin import GROUPS
from towline.k8s.keys import ObjectKey
from towline.protocol import marks
from towline.protocol.messages import Change, DesiredChild
from towline.protocol.objects import ObservedChild, status_of

_LONGEST_SECONDS = 3600
"""After this long, a change in a child's status is no longer put down to the edit."""


def moving(live: Children, now: Rendering, held: Collection[ObjectKey]) -> list[ObjectKey]:
    """The children that functions read, and that are about to be written."""
    return [each for each in _out_of_date(live, now) if each not in held]


def _out_of_date(live: Children, now: Rendering) -> Iterator[ObjectKey]:
    for name in now.read:
        for desired in now.slots[name].wanted if name in now.slots else ():
            child = live.get(desired.identity)
            if not desired.has_finished if child is None else child.hash != desired.hash:
                yield desired.identity
    for child in live.values():
        goes = not (child.identity in now.wanted or child.keep or now.is_silent_on(child.slot))
        if goes and child.slot in now.read:
            yield child.identity


def follow(
    edit: Edit,
    change: Change,
    live: Children,
    now: Rendering,
    about_to_move: Collection[ObjectKey],
    held: Collection[ObjectKey],
    is_secret: Callable[[str], bool],
) -> Edit:
    """Note the status of each child before it is written, and end once all have answered."""
    if not edit.spreading or change.ticket.issued - edit.at > _LONGEST_SECONDS:
        return replace(edit, spreading=False)
    unasked = set(map(str, held))
    children = {name: was for name, was in edit.children.items() if name not in unasked}
    for identity in about_to_move:
        child = live.get(identity)
        hidden = child is None or is_secret(status_of(child.body).decode())
        was = ("", None) if child is None or hidden else (child.hash, _status(child))
        children.setdefault(str(identity), was)
    awaited = (
        not _has_answered(desired, live.get(identity), children[str(identity)][1])
        for identity, desired in now.wanted.items()
        if str(identity) in children
    )
    # What waits has yet to take the edit in, and its readers may not have got as far as reading it.
    silent = (now.is_silent_on(child.slot) for child in live.values())
    spreading = bool(about_to_move) or any(awaited) or any(silent) or _status_is_behind(change, now)
    return replace(edit, children=children, spreading=spreading)


def _has_answered(desired: DesiredChild, live: ObservedChild | None, before: Any) -> bool:
    """A custom resource may say Ready before its controller has seen the change."""
    if desired.readiness is None or desired.readiness.state != "Ready":
        return False
    return live is None or live.identity.group in GROUPS or not before or _status(live) != before


def _status(child: ObservedChild) -> Any:
    return msgspec.json.decode(status_of(split(child.body)[0])) or None


def _status_is_behind(change: Change, now: Rendering) -> bool:
    if not now.reads_status or now.status.fields is None:
        return False
    stored = msgspec.json.decode(status_of(change.body))
    fields = msgspec.json.decode(now.status.fields)
    owned = msgspec.json.decode(change.status_applied or b"{}").get("f:status", {})
    dropped = {key[2:] for key in owned} - fields.keys() - {*marks.STATUS_FIELDS, "completedSteps"}
    conditions = {each["type"]: each["status"] for each in stored.get("conditions", ())}
    return (
        bool(dropped & stored.keys())
        or any((stored.get(key) or None) != (value or None) for key, value in fields.items())
        or any(conditions.get(c["type"]) != c["status"] for c in now.status.conditions or ())
    )
