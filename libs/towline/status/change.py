"""The status that a Report calls for, and whether the parent has it already.

One apply that omits a field deletes it. So whatever a reconcile could not work out is copied from
what Towline applied before.
"""

from typing import Any

import msgspec

from towline.k8s.fields import project
from towline.protocol import marks
from towline.protocol.messages import Mode, Problem, Report
from towline.status import conditions
from towline.status.conditions import Json
from towline.status.entries import abridged

_MESSAGE_BUDGET = 128 * 1024
"""For all of `status.resources`. Entries past it keep their state and lose their message."""


class StatusChange:
    """`history` says that the parent's CRD has room for it."""

    def __init__(self, report: Report, now: str, *, history: bool = False) -> None:
        given = report.status
        self._history_changed = history and given.history_changed
        self.current: Json = msgspec.json.decode(given.current)
        owned = msgspec.json.decode(given.applied or b"{}").get("f:status")
        self._ours: Json = project(self.current, owned) if owned else {}
        earlier = conditions.by_type(self._ours.get("conditions"))

        if given.fields is None:
            fields = {
                key: value for key, value in self._ours.items() if key not in marks.STATUS_FIELDS
            }
        else:
            fields = msgspec.json.decode(given.fields)
        if given.steps:
            fields["completedSteps"] = msgspec.to_builtins(given.steps)
        authors = given.conditions
        if authors is None:
            authors = [each for type_, each in earlier.items() if type_ not in conditions.OURS]

        generation = report.parent.generation
        stored = conditions.by_type(self.current.get("conditions")).get("Ready", {})
        says_ready = (stored.get("status"), stored.get("observedGeneration")) == (
            "True",
            generation,
        )
        # The reconcile that follows at once will say more, and meanwhile nothing false stands.
        self._can_wait = not says_ready and conditions.is_all_but_seen(report)
        # Only once, and only on the way to Ready, since a status may differ every time.
        may_settle = not says_ready and stored.get("reason") != conditions.SETTLING
        if given.reread and may_settle and _authors(fields) != _authors(self._ours):
            why = "its status has changed, and the functions that read it have yet to run again"
            unseen = [*report.unseen, Problem(conditions.SETTLING, why)]
            report = msgspec.structs.replace(report, unseen=unseen)
        towlines = conditions.towlines(report)
        if report.mode is Mode.PAUSED:
            towlines = [*(c for t, c in earlier.items() if t in ("Synced", "Ready")), *towlines]
            observed = self._ours.get("observedGeneration")
        else:
            observed = generation
        finalizing = report.mode is Mode.FINALIZE and (report.entries or report.left)
        listed = report.mode is Mode.APPLY or finalizing
        resources = _resources(report) if listed else self._ours.get("resources")
        stamped = conditions.stamp(
            [*towlines, *authors], self.current.get("conditions"), generation, now
        )
        ours = zip(
            marks.STATUS_FIELDS,
            (observed, stamped, resources, history and given.history),
            strict=True,
        )
        self.wanted: Json = fields | {key: value for key, value in ours if value}

    @property
    def needed(self) -> bool:
        present = self.wanted.keys() - {marks.HISTORY} <= self.current.keys()
        differs = not present or _comparable(self.wanted) != _comparable(self._ours)
        return (differs or self._history_changed) and not self._can_wait


def _resources(report: Report) -> list[Json]:
    entries: list[Json] = msgspec.to_builtins(abridged(report.entries))
    spent = 0
    for entry in entries:
        spent += len(entry.get("message", ""))
        if spent > _MESSAGE_BUDGET:
            entry.pop("message", None)
    return entries


def _comparable(status: Json) -> list[Any]:
    """The API server orders conditions as it likes, and does not record an empty list as ours."""
    by_type = conditions.by_type(status.get("conditions"))
    return [
        status.get("observedGeneration"),
        status.get("resources"),
        by_type,
        _authors(status),
    ]


def _authors(status: Json) -> Json:
    rest = {key: value for key, value in status.items() if key not in marks.STATUS_FIELDS}
    return dict(_without_empties(rest))


def _without_empties(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_empties(item) for item in value]
    if isinstance(value, dict):
        items = ((key, _without_empties(item)) for key, item in value.items())
        return {key: item for key, item in items if item not in ([], {})}
    return value
