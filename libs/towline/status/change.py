"""The status that a Report calls for, and whether the parent has it already.

One apply that omits a field deletes it. So whatever a reconcile could not work out is copied from
what Towline applied before.
"""

from typing import Any

import msgspec

from towline.protocol.fields import project
from towline.protocol.messages import Mode, Report
from towline.status import conditions
from towline.status.conditions import Json
from towline.status.entries import abridged

_TOWLINES = ("observedGeneration", "conditions", "resources")
_MESSAGE_BUDGET = 128 * 1024
"""For all of `status.resources`. Entries past it keep their state and lose their message."""


class StatusChange:
    def __init__(self, report: Report, now: str) -> None:
        given = report.status
        self.current: Json = msgspec.json.decode(given.current)
        owned = msgspec.json.decode(given.applied or b"{}").get("f:status")
        self._ours: Json = project(self.current, owned) if owned else {}
        earlier = conditions.by_type(self._ours.get("conditions"))

        if given.fields is None:
            fields = {key: value for key, value in self._ours.items() if key not in _TOWLINES}
        else:
            fields = msgspec.json.decode(given.fields)
        if given.steps:
            fields["completedSteps"] = msgspec.to_builtins(given.steps)
        authors = given.conditions
        if authors is None:
            authors = [each for type_, each in earlier.items() if type_ not in conditions.OURS]

        generation, towlines = report.parent.generation, conditions.towlines(report)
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
        ours = zip(_TOWLINES, (observed, stamped, resources), strict=True)
        self.wanted: Json = fields | {key: value for key, value in ours if value}

    @property
    def needed(self) -> bool:
        present = self.wanted.keys() <= self.current.keys()
        return not present or _comparable(self.wanted) != _comparable(self._ours)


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
    rest = {key: value for key, value in status.items() if key not in _TOWLINES}
    by_type = conditions.by_type(status.get("conditions"))
    return [
        status.get("observedGeneration"),
        status.get("resources"),
        by_type,
        _without_empties(rest),
    ]


def _without_empties(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_empties(item) for item in value]
    if isinstance(value, dict):
        items = ((key, _without_empties(item)) for key, item in value.items())
        return {key: item for key, item in items if item not in ([], {})}
    return value
