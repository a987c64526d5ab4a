"""How a parent or a Controller stands, in one word and a reason, from its own status."""

from collections.abc import Mapping
from typing import Any

from towline.k8s.readiness import condition
from towline.protocol import marks
from towline.protocol.controller import ControllerResource
from towline.protocol.holds import HELD
from towline.status.conditions import REPLACING, WAITING


def parent_state(parent: Mapping[str, Any]) -> tuple[str, str]:
    metadata = parent["metadata"]
    status = parent["status"] if isinstance(parent.get("status"), dict) else {}
    ready, synced = condition(status, "Ready"), condition(status, "Synced")
    if metadata.get("annotations", {}).get(marks.PAUSED, "").lower() == "true":
        return "Paused", f"remove the annotation {marks.PAUSED} to resume"
    if metadata.get("deletionTimestamp"):
        return "Deleting", ready.get("message", "")
    if not ready:
        return "Pending", "it has not been reconciled yet"
    if status.get("observedGeneration", 0) < metadata.get("generation", 0):
        return "Pending", "its latest edit has not been reconciled yet"
    if synced.get("status") == "False":
        waits = synced.get("reason") in (REPLACING, WAITING, HELD)
        return "Waiting" if waits else "Failed", synced.get("message", "")
    if ready.get("status") == "True":
        return "Ready", ""
    reason = ready.get("reason")
    return reason if reason in ("Failed", "Waiting") else "Progressing", ready.get("message", "")


def controller_trouble(controller: ControllerResource) -> str:
    """Why it is not being served, or "" if it is."""
    conditions = controller.status.conditions if controller.status else []
    ready = next((each for each in conditions if each.type == "Ready"), None)
    if ready is None:
        return "it has no status; is `towline status-patcher` running?"
    if ready.status != "True":
        return ready.message or ready.reason
    if (ready.observed_generation or 0) < controller.in_effect.metadata.generation:
        return "its latest revision has not been taken up yet"
    return ""
