"""Conditions as user interface: the same facts give the same text and the same times."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from towline.protocol import marks
from towline.protocol.absent import DROPPED
from towline.protocol.limits import shorten
from towline.protocol.messages import Mode, Report
from towline.protocol.release import HELD, PENDING

Json = dict[str, Any]

OURS = ("Synced", "Ready", "Stable", "Paused", DROPPED)
NOT_SERVED = "NotServed"

REPLACING = "Replacing"
"""The one reason for which Synced is False though nothing has failed."""

_NAMED = 3


def timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def condition(type_: str, holds: bool, reason: str, message: str = "") -> Json:
    return {"type": type_, "status": str(holds), "reason": reason, "message": shorten(message)}


def towlines(report: Report) -> list[Json]:
    if gone := report.memo.dropped:
        return [*_towlines(report), condition(DROPPED, True, "NotInTheCRD", ", ".join(gone))]
    return _towlines(report)


def _towlines(report: Report) -> list[Json]:
    if report.mode is Mode.PAUSED:
        why = f"nothing is written or deleted until the annotation {marks.PAUSED} is removed"
        return [condition("Paused", True, "Paused", why)]
    if report.problem is not None:
        reason, message = report.problem.reason, report.problem.message
        return [condition(type_, False, reason, message) for type_ in ("Synced", "Ready")]
    conditions = [_synced(report), _ready(report)]
    if report.unstable:
        conditions.append(condition("Stable", False, "Slowed", _several(report.unstable)))
    return conditions


def stamp(conditions: Iterable[Json], earlier: Any, generation: int, now: str) -> list[Json]:
    before = by_type(earlier)
    stamped = {}
    for each in conditions:
        old = before.get(each["type"], {})
        since = old.get("lastTransitionTime") if old.get("status") == each["status"] else None
        times = {"lastTransitionTime": since or now, "observedGeneration": generation}
        stamped[each["type"]] = times | each
    return list(stamped.values())


def by_type(conditions: Any) -> dict[str, Json]:
    listed = conditions if isinstance(conditions, list) else []
    return {c["type"]: c for c in listed if isinstance(c, dict) and "type" in c}


def trouble(conditions: Mapping[str, Json]) -> tuple[str, str] | None:
    """The reason and message of what has failed, if anything has."""
    synced, ready = conditions.get("Synced", {}), conditions.get("Ready", {})
    if synced.get("status") == "False" and synced.get("reason") != REPLACING:
        return synced.get("reason", ""), synced.get("message", "")
    if ready.get("reason") == "Failed":
        return "ChildFailed", ready.get("message", "")
    return None


def _synced(report: Report) -> Json:
    if report.failures:
        return condition("Synced", False, "SlotFailed", _several(report.failures))
    if (standing := report.memo.release) and report.mode in (Mode.APPLY, Mode.FINALIZE):
        if standing.held:
            why = f"this release would delete {_several(standing.held)}"
            remedy = f"roll back, or run `towline approve {report.ticket.controller}`"
            return condition("Synced", False, HELD, f"{why}; {remedy}")
        if standing.pending:
            why = "its children are as the release before left them, until the rollout reaches it"
            return condition("Synced", True, PENDING, why)
    if report.outdated:
        return condition("Synced", False, REPLACING, _several(report.outdated))
    return condition("Synced", True, "Synced")


def _ready(report: Report) -> Json:
    """The gravest state among the children gives the reason, and comes first in the message."""
    why: dict[str, dict[str, None]] = {"Failed": {}, "Waiting": {}, "Progressing": {}}
    why["Waiting"].update(dict.fromkeys(report.waits))
    for entry in report.entries:
        if entry.state in why:
            why[entry.state][f"{entry.slot}: {entry.message}"] = None
    if report.failures:
        why["Failed"] = dict.fromkeys(report.failures)
    reason = next((state for state, messages in why.items() if messages), None)
    message = _several([message for messages in why.values() for message in messages])
    if report.left:
        said = "it no longer matches its controller, so its children have been deleted"
        return condition("Ready", False, NOT_SERVED, said)
    if report.mode is Mode.FINALIZE:
        return condition("Ready", False, "Deleting", message)
    return condition("Ready", reason is None, reason or "Ready", message)


def _several(messages: Sequence[str]) -> str:
    more = f"; and {len(messages) - _NAMED} more" if len(messages) > _NAMED else ""
    return "; ".join(messages[:_NAMED]) + more
