"""Whether a status may stay as it is while probes run for the first time after a restart."""

from collections.abc import Sequence

import msgspec

from towline.k8s.readiness import condition
from towline.protocol.messages import Entry, Plan, Verdict


def may_stay(plan: Plan, entries: Sequence[Entry], *, waits: int, has_failed: bool) -> bool:
    """It stays unless it is behind the parent, or would hide what is known to be wrong."""
    undecided = plan.status.undecided
    if undecided is None or plan.memo.unstored:
        return False
    status = msgspec.json.decode(plan.status.current)
    if status and status.get("observedGeneration") != plan.parent.generation:
        return False
    if has_failed:
        return condition(status, "Synced").get("status") == "False"
    if condition(status, "Ready").get("status") != "True":
        return True
    suspended = sum(
        s.verdict is Verdict.WAITING and not s.kind and s.name in undecided for s in plan.slots
    )
    return waits == suspended and all(
        e.state in ("Ready", "Skipped") or e.slot in undecided for e in entries
    )
