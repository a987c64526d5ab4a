"""Whether a live object is ready, by the kstatus conventions.

In order: it is not being deleted; its controller has seen its generation; the rules of its own
kind, if it has any; else its Stalled, Reconciling and Ready conditions; else it has a status, if
its kind is a custom one that gets one.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, TypeAlias, TypedDict

import msgspec
from msgspec import Struct

from towline.k8s.builtin import DATALESS_GROUPS, GROUPS
from towline.k8s.keys import group_of, kind_key

State: TypeAlias = Literal["Ready", "Progressing", "Waiting", "Failed", "Skipped"]


class Readiness(Struct, frozen=True, array_like=True, gc=False):
    state: State
    message: str = ""


class ReadinessFacts(Struct, frozen=True, omit_defaults=True, gc=False):
    """What the rules of readiness need to know of the cluster, besides the child itself."""

    with_status: list[str] = []
    """The keys of the child kinds that have a status subresource."""
    late_binding: list[str] = []
    """The StorageClasses that bind a claim only once a Pod uses it."""
    refusals: dict[str, str] = {}
    """By a workload's uid, why its controller last failed to create a Pod."""


Json: TypeAlias = Mapping[str, Any]

READY = Readiness("Ready")
NOT_READY = Readiness("Progressing", "its readiness check has not passed yet")
TERMINATING = Readiness("Waiting", "it is being deleted, and will be made again once it is gone")

RUN_TO_COMPLETION = ("Job.batch", "Pod")

SILENT_WORKLOADS = ("DaemonSet.apps", "Job.batch", "StatefulSet.apps")
"""When a Pod of theirs is refused, as by a quota, only an Event says so."""

CLAIM = "PersistentVolumeClaim"

_NO_FACTS = ReadinessFacts()
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_ALWAYS_READY = frozenset({"ConfigMap", "Secret", "ServiceAccount"})


class _Metadata(TypedDict, total=False):
    uid: str
    generation: int
    annotations: dict[str, str] | None
    deletionTimestamp: str | None


class _Relevant(TypedDict, total=False):
    apiVersion: str
    kind: str
    metadata: _Metadata
    spec: Any
    status: Any


_relevant = msgspec.json.Decoder(_Relevant).decode
"""Of a body, what the rules look at. The rest, such as managedFields, is most of it."""


def needs_body(key: str) -> bool:
    """False for the kinds, often large, that are ready as soon as they exist."""
    return key not in _ALWAYS_READY


def of_child(
    key: str,
    read: Callable[[], Json],
    nested: Collection[str],
    check: Callable[[], Readiness] | None = None,
    *,
    terminating: bool = False,
    facts: ReadinessFacts = _NO_FACTS,
) -> Readiness:
    """The state of a child of that kind. `check` is its slot's own, in place of the built-in rules.

    `read` decodes the child, if need be. `nested` has the keys of the kinds that are parents too.
    """
    if terminating:
        return TERMINATING
    if check is not None:
        return check()
    return readiness(read(), is_parent=key in nested, facts=facts) if needs_body(key) else READY


def after_write(
    key: str,
    body: bytes | None,
    nested: Collection[str],
    *,
    has_check: bool,
    facts: ReadinessFacts = _NO_FACTS,
) -> Readiness:
    """For a child just written, or deleted if `body` is None. Only a render can run a check."""
    if body is None:
        return TERMINATING
    return of_child(
        key,
        lambda: _relevant(body),
        nested,
        (lambda: NOT_READY) if has_check else None,
        facts=facts,
    )


def readiness(
    live: Json, *, is_parent: bool = False, facts: ReadinessFacts = _NO_FACTS
) -> Readiness:
    """`is_parent` says that Towline serves this kind too, so a Ready condition is sure to come."""
    metadata, status = live["metadata"], _mapping(live, "status")
    if metadata.get("deletionTimestamp"):
        return TERMINATING
    for observer in (status, condition(status, "Ready")):
        observed = observer.get("observedGeneration")
        if isinstance(observed, int) and observed < metadata.get("generation", 0):
            return _unseen()
    if is_parent and not condition(status, "Ready"):
        return _unseen()
    key, group = kind_key(live["apiVersion"], live["kind"]), group_of(live["apiVersion"])
    if not status and key in facts.with_status and group not in GROUPS | DATALESS_GROUPS:
        return _progressing("its controller has not given it a status yet")
    if key == CLAIM and _awaits_consumer(live, facts.late_binding):
        return Readiness("Ready", "it is bound once a Pod uses it")
    spec = _mapping(live, "spec")
    state = _RULES.get(key, _by_conditions)(spec, status)
    refusal = facts.refusals.get(metadata.get("uid", ""))
    if refusal and state.state == "Progressing" and _awaits_creation(key, spec, status):
        return _progressing(f"{state.message}; its last Pod was refused: {refusal}")
    return state


def end_of_run(key: str, live: Json) -> Readiness | None:
    """How a Job or a Pod has ended. None while it runs, though a running Pod is ready."""
    status = _mapping(live, "status")
    if key == "Pod" and status.get("phase") not in ("Succeeded", "Failed"):
        return None
    state = _RULES[key]({}, status)
    return None if state.state == "Progressing" else state


def condition(status: Json, type_: str) -> Json:
    conditions = status.get("conditions")
    for each in conditions if isinstance(conditions, list) else ():
        if isinstance(each, dict) and each.get("type") == type_:
            return each
    return {}


def _mapping(parent: Json, key: str) -> Json:
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def _unseen() -> Readiness:
    return _progressing("its controller has not seen the latest change")


def _progressing(message: str) -> Readiness:
    return Readiness("Progressing", message)


def _is(status: Json, type_: str, value: str = "True") -> bool:
    return condition(status, type_).get("status") == value


def _why(status: Json, type_: str) -> str:
    found = condition(status, type_)
    return str(found.get("message") or found.get("reason") or f"{type_} is {found.get('status')}")


def _by_conditions(_: Json, status: Json) -> Readiness:
    if _is(status, "Stalled"):
        return Readiness("Failed", _why(status, "Stalled"))
    if _is(status, "Reconciling"):
        return _progressing(_why(status, "Reconciling"))
    if condition(status, "Ready") and not _is(status, "Ready"):
        return _progressing(_why(status, "Ready"))
    return READY


def _counts(wanted: int, status: Json, **fields: str) -> Readiness | None:
    if "observedGeneration" not in status:
        return _unseen()
    for adjective, name in fields.items():
        if status.get(name, 0) < wanted:
            return _progressing(f"{status.get(name, 0)} of {wanted} Pods are {adjective}")
    if (extra := status.get("replicas", 0) - wanted) > 0:
        return _progressing(f"{extra} old or surplus Pods have yet to stop")
    return None


def _deployment(spec: Json, status: Json) -> Readiness:
    if condition(status, "Progressing").get("reason") == "ProgressDeadlineExceeded":
        return Readiness("Failed", _why(status, "Progressing"))
    if _is(status, "ReplicaFailure"):
        return _progressing(_why(status, "ReplicaFailure"))
    wanted = spec.get("replicas", 1)
    fields = {"updated": "updatedReplicas", "available": "availableReplicas"}
    return _counts(wanted, status, **fields) or READY


def _replica_set(spec: Json, status: Json) -> Readiness:
    if _is(status, "ReplicaFailure"):
        return _progressing(_why(status, "ReplicaFailure"))
    return _counts(spec.get("replicas", 1), status, available="availableReplicas") or READY


def _stateful_set(spec: Json, status: Json) -> Readiness:
    wanted = spec.get("replicas", 1)
    if behind := _counts(wanted, status, ready="readyReplicas", available="availableReplicas"):
        return behind
    strategy = _mapping(spec, "updateStrategy")
    if strategy.get("type") == "OnDelete":
        return READY
    to_update = wanted - _mapping(strategy, "rollingUpdate").get("partition", 0)
    if (updated := status.get("updatedReplicas", 0)) < to_update:
        return _progressing(f"{updated} of {to_update} Pods are updated")
    return READY


def _daemon_set(spec: Json, status: Json) -> Readiness:
    fields = {"updated": "updatedNumberScheduled", "available": "numberAvailable"}
    if _mapping(spec, "updateStrategy").get("type") == "OnDelete":
        del fields["updated"]  # nothing will update them
    return _counts(status.get("desiredNumberScheduled", 0), status, **fields) or READY


def _job(_: Json, status: Json) -> Readiness:
    if _is(status, "Failed"):
        return Readiness("Failed", _why(status, "Failed"))
    return READY if _is(status, "Complete") else _progressing("the Job has not finished")


def _pod(_: Json, status: Json) -> Readiness:
    phase = status.get("phase", "Pending")
    if phase == "Failed":
        return Readiness("Failed", status.get("message") or "the Pod failed")
    if phase == "Succeeded" or _is(status, "Ready"):
        return READY
    if _is(status, "PodScheduled", "False"):
        return _progressing(_why(status, "PodScheduled"))
    return _progressing(f"the Pod is {phase} and not ready")


def _awaits_creation(key: str, spec: Json, status: Json) -> bool:
    """Whether its next step is to create a Pod. If not, an earlier refusal is out of date."""
    if key == "Job.batch":
        return not (status.get("active") or spec.get("suspend"))
    if key == "DaemonSet.apps":
        return bool(
            status.get("currentNumberScheduled", 0) < status.get("desiredNumberScheduled", 0)
        )
    made, in_order = status.get("replicas", 0), spec.get("podManagementPolicy") != "Parallel"
    return made < spec.get("replicas", 1) and not (
        in_order and status.get("readyReplicas", 0) < made
    )


def _awaits_consumer(claim: Json, late_binding: Collection[str]) -> bool:
    """Whether nothing more can happen to a claim until a Pod that uses it is scheduled."""
    spec = _mapping(claim, "spec")
    return (
        _mapping(claim, "status").get("phase", "Pending") == "Pending"
        and spec.get("storageClassName") in late_binding
        and not spec.get("volumeName")
        and _SELECTED_NODE not in _mapping(claim["metadata"], "annotations")
    )


def _claim(_: Json, status: Json) -> Readiness:
    return READY if status.get("phase") == "Bound" else _progressing("no volume is bound yet")


def _service(spec: Json, status: Json) -> Readiness:
    if spec.get("type") == "LoadBalancer" and not _mapping(status, "loadBalancer").get("ingress"):
        return _progressing("the load balancer has no address yet")
    return READY


def _definition(_: Json, status: Json) -> Readiness:
    if _is(status, "NamesAccepted", "False"):
        return Readiness("Failed", _why(status, "NamesAccepted"))
    return READY if _is(status, "Established") else _progressing("it is not established yet")


_RULES: dict[str, Callable[[Json, Json], Readiness]] = {
    "Deployment.apps": _deployment,
    "ReplicaSet.apps": _replica_set,
    "StatefulSet.apps": _stateful_set,
    "DaemonSet.apps": _daemon_set,
    "Job.batch": _job,
    "Pod": _pod,
    CLAIM: _claim,
    "Service": _service,
    "CustomResourceDefinition.apiextensions.k8s.io": _definition,
}
