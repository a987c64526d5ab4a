"""Conditions as user interface: the same facts give the same text and the same times."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from towline.protocol import marks
from towline.protocol.absent import DROPPED
from towline.protocol.holds import Hold
from towline.protocol.limits import shorten
from towline.protocol.messages import Mode, Problem, Report
from towline.protocol.objects import Parent
from towline.protocol.rollout import PENDING

Json = dict[str, Any]

OURS = ("Synced", "Ready", "Stable", "Paused", DROPPED)
NOT_SERVED = "NotServed"

REPLACING, WAITING = "Replacing", "Waiting"
"""The reasons for which Synced is False though nothing has failed."""
SETTLING = "Settling"
"""Ready's reason while functions have yet to see the status that was just written."""

_NAMED = 3
_NO_RESULT = "not everything that it needs has been looked at yet"


def timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def condition(type_: str, holds: bool, reason: str, message: str = "") -> Json:
    return {"type": type_, "status": str(holds), "reason": reason, "message": shorten(message)}


def towlines(report: Report) -> list[Json]:
    if gone := report.dropped:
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


def is_ready(report: Report) -> bool:
    return report.problem is None and _ready(report)["status"] == "True"


def is_all_but_seen(report: Report) -> bool:
    """Whether the parent would be Ready, had its functions seen what was just written."""
    return bool(report.unseen) and is_ready(msgspec.structs.replace(report, unseen=[]))


def held(holds: Sequence[Hold], kind: str, parent: Parent) -> str:
    """Which objects, why, and the one command that ends it."""
    where = parent.namespace and f" -n {parent.namespace}"
    remedy = f"undo the cause, or run `towline approve {kind}/{parent.name}{where}`"
    what = _several([str(each) for each in holds])
    return f"held, since no edit of this {kind} asked for it: {what}; {remedy}"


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
    if synced.get("status") == "False" and synced.get("reason") not in (REPLACING, WAITING):
        return synced.get("reason", ""), synced.get("message", "")
    if ready.get("reason") == "Failed":
        return "ChildFailed", ready.get("message", "")
    return None


def _synced(report: Report) -> Json:
    if report.failures:
        return condition("Synced", False, "SlotFailed", _several(report.failures))
    if report.pending:
        why = "its children are as the release before left them, until the rollout reaches it"
        return condition("Synced", True, PENDING, why)
    if report.synced:
        return condition("Synced", True, "Synced")
    reason = report.withheld[0].reason if report.withheld else WAITING
    messages = [each.message for each in report.withheld if each.reason == reason]
    return condition("Synced", False, reason, _several(messages) or _NO_RESULT)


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
    if reason is None and (unproven := _unproven(report)):
        reason, message = unproven[0].reason, _several([each.message for each in unproven])
    return condition("Ready", reason is None, reason or "Ready", message)


def _unproven(report: Report) -> list[Problem]:
    """Why a parent whose children are all ready may still not be."""
    if report.synced or report.pending:
        return report.unseen
    return [Problem(WAITING, each.message) for each in report.withheld or [Problem("", _NO_RESULT)]]


def _several(messages: Sequence[str]) -> str:
    more = f"; and {len(messages) - _NAMED} more" if len(messages) > _NAMED else ""
    return "; ".join(messages[:_NAMED]) + more
