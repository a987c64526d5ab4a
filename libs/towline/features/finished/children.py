"""Whether a child that is made only once has finished, by its live object or else its record."""

from collections.abc import Callable
from typing import Any

from towline.features.finished import once
from towline.k8s import readiness
from towline.k8s.readiness import Readiness
from towline.protocol.messages import Once
from towline.protocol.objects import ObservedChild


def judge(
    render: str,
    record: str | None,
    live: ObservedChild | None,
    state: Readiness | None,
    *,
    is_current: bool,
    read: Callable[[], dict[str, Any]],
) -> tuple[Once, Readiness | None]:
    """Also gives the child's state. `is_current` says that `live` was written at this render."""
    failure = None
    if live is None or state is None or live.terminating:
        failure = record
        if live is not None and record is None and is_current:
            failure = _end_of_expired(live, read())
        if failure is not None:
            state = once.state_when_gone(failure)
    elif is_current:
        key = live.identity.kind_key
        if key not in readiness.RUN_TO_COMPLETION or readiness.end_of_run(key, read()):
            failure = once.failure_of(state)
    return Once(render, failure, recorded=failure is not None and record is not None), state


def _end_of_expired(live: ObservedChild, body: dict[str, Any]) -> str | None:
    """Only a Job's end can be trusted once it is being deleted: a Pod's may be due to that."""
    key = live.identity.kind_key
    end = readiness.end_of_run(key, body) if key == once.JOB else None
    if end is None or (end.state == "Failed" and not once.has_ttl(key, body)):
        return None
    return once.failure_of(end)
