"""What stands in for the status of a parent whose kind others define: a record on its Events.

Only trouble and its end are recorded, so a parent that just works costs nothing. Events expire, so
a record of trouble is posted again at intervals, and one that has not been is void.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec

from towline.protocol import marks
from towline.protocol.messages import Event, Report, UncachedChild
from towline.protocol.objects import Parent, RawObject
from towline.status import conditions

REPEAT_SECONDS = 600
_VALID_SECONDS = 2.5 * REPEAT_SECONDS
_MAX_BLOCKED = 200


class Record(msgspec.Struct, omit_defaults=True):
    controller: str
    intent: str
    state: Literal["Failed", "Waiting", "Ready"]
    message: str = ""
    blocked: list[UncachedChild] = []
    """Children whose names are someone else's."""


def describe(report: Report) -> tuple[Record, Event]:
    found = conditions.by_type(conditions.towlines(report))
    about = (report.ticket.controller, report.parent.intent)
    if trouble := conditions.trouble(found):
        keys = set(report.memo.blocked[:_MAX_BLOCKED])
        children = (entry.child for entry in report.entries)
        blocked = [child for child in children if child.identity in keys]
        return Record(*about, "Failed", trouble[1], blocked), Event(*trouble, warning=True)
    ready = found["Ready"]
    if ready["reason"] in ("Waiting", "Deleting") and ready["message"]:
        return Record(*about, "Waiting", ready["message"]), Event("Waiting", ready["message"])
    return Record(*about, "Ready"), Event("Recovered", "nothing fails or waits any more")


def latest(
    events: Iterable[RawObject], controller: str, parent: Parent, now: float
) -> Record | None:
    """The record that still holds, among a parent's Events."""
    records = []
    for event in events:
        try:
            record = msgspec.json.decode(event.meta.annotations[marks.RECORD], type=Record)
            created = msgspec.json.decode(event.body)["metadata"]["creationTimestamp"]
        except (KeyError, msgspec.DecodeError):
            continue
        version = event.meta.resource_version
        if record.controller == controller:
            records.append(((datetime.fromisoformat(created), len(version), version), record))
    if not records:
        return None
    (posted, *_), record = max(records, key=lambda each: each[0])
    holds = record.intent == parent.intent and now - posted.timestamp() < _VALID_SECONDS
    return record if holds else None
