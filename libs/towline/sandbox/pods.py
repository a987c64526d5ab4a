"""What a kubelet would report about a Pod, had its containers run. No I/O."""

from typing import Any

HOLD = "sandbox.towline.dev/hold"
FAIL = "sandbox.towline.dev/fail"

Pod = dict[str, Any]


def next_status(pod: Pod, now: str) -> dict[str, Any] | None:
    """The status to merge into the Pod's, or None if it is where it should be."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    annotations = metadata.get("annotations", {})
    phase = status.get("phase", "Pending")
    restarts = spec.get("restartPolicy", "Always") == "Always"

    if phase in ("Succeeded", "Failed"):
        return None
    if "deletionTimestamp" in metadata:
        # Only a finalizer keeps it long enough to matter; a Job's waits for a final phase.
        return _finished(pod, now, exit_code=137) if metadata.get("finalizers") else None
    if phase == "Pending" and (HOLD in annotations or spec.get("schedulingGates")):
        return None
    if not restarts:
        return _finished(pod, now, exit_code=1 if FAIL in annotations else 0)

    # A Pod that always restarts never reaches Failed; if it did, a ReplicaSet would replace it
    # without end. Only a change of annotation is acted on, so a status set by hand stays.
    crashing = any(
        container.get("state", {}).get("waiting", {}).get("reason") == "CrashLoopBackOff"
        for container in status.get("containerStatuses", [])
    )
    if phase == "Running" and crashing == (FAIL in annotations):
        return None
    if FAIL in annotations:
        waiting = {"reason": "CrashLoopBackOff", "message": f"the Pod is annotated {FAIL}"}
        return _status(pod, now, "Running", {"waiting": waiting})
    return _status(pod, now, "Running", {"running": {"startedAt": now}})


def awaits_kubelet_to_go(pod: Pod) -> bool:
    """Whether the Pod is in its grace period, which only a kubelet ends."""
    return bool(pod["metadata"].get("deletionGracePeriodSeconds"))


def _finished(pod: Pod, now: str, *, exit_code: int) -> dict[str, Any]:
    return _status(pod, now, "Failed" if exit_code else "Succeeded", _exited(now, exit_code))


def _exited(now: str, exit_code: int) -> dict[str, Any]:
    reason = "Error" if exit_code else "Completed"
    return {
        "terminated": {"exitCode": exit_code, "reason": reason, "startedAt": now, "finishedAt": now}
    }


def _status(pod: Pod, now: str, phase: str, state: dict[str, Any]) -> dict[str, Any]:
    ready = "running" in state
    holds = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
    before = pod.get("status", {})

    def container_status(container: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
        return {
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "ready": "running" in state,
            "started": "running" in state,
            "restartCount": 0,
            "state": state,
        }

    return {
        "phase": phase,
        "startTime": before.get("startTime", now),
        "conditions": [
            *(other for other in before.get("conditions", []) if other["type"] not in holds),
            *(
                {"type": name, "status": str(value), "lastTransitionTime": now}
                for name, value in holds.items()
            ),
        ],
        "initContainerStatuses": [
            container_status(each, state if each.get("restartPolicy") else _exited(now, 0))
            for each in pod["spec"].get("initContainers", [])
        ],
        "containerStatuses": [container_status(each, state) for each in pod["spec"]["containers"]],
    }
