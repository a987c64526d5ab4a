"""Readiness checks: when a composed child counts as ready."""

from collections.abc import Sequence
from typing import Literal

from towline.crossplane.builtin import golang
from towline.crossplane.decode import Json, Part, need
from towline.engine import fieldpath
from towline.k8s import readiness as kstatus
from towline.k8s.keys import group_of
from towline.k8s.readiness import READY, Readiness, condition

_KUBERNETES_GROUPS = frozenset(
    {"", "apps", "autoscaling", "batch", "policy"}
    | {
        f"{name}.k8s.io"
        for name in (
            "admissionregistration",
            "apiextensions",
            "coordination",
            "discovery",
            "networking",
            "node",
            "rbac.authorization",
            "scheduling",
            "storage",
        )
    }
)


class MatchCondition(Part):
    type: str = "Ready"
    status: str = "True"


class Check(Part):
    type: Literal[
        "None",
        "NonEmpty",
        "MatchString",
        "MatchInteger",
        "MatchTrue",
        "MatchFalse",
        "MatchCondition",
    ]
    field_path: str | None = None
    match_string: str | None = None
    match_integer: int | None = None
    match_condition: MatchCondition | None = None

    def __post_init__(self) -> None:
        if self.type not in ("None", "MatchCondition"):
            self._path = fieldpath.parse(need(self.field_path, "fieldPath"))
        self._wanted: object = self.type == "MatchTrue"
        if self.type == "MatchString":
            self._wanted = need(self.match_string, "matchString")
        elif self.type == "MatchInteger":
            self._wanted = need(self.match_integer, "matchInteger")

    def objection(self, live: Json) -> str:
        """Why the check does not pass, or "" if it does."""
        if self.type == "None":
            return ""
        if self.type == "MatchCondition":
            return _condition_objection(live, self.match_condition or MatchCondition())
        try:
            value = fieldpath.read(live, self._path)
        except fieldpath.PathError:
            return f"it has no {self.field_path} yet"
        if self.type == "NonEmpty" or (type(value), value) == (type(self._wanted), self._wanted):
            return ""
        return f"its {self.field_path} is not {golang.to_json(self._wanted)} yet"


def readiness(checks: Sequence[Check], live: Json) -> Readiness:
    for check in checks or [Check("MatchCondition")]:
        if why := check.objection(live):
            return Readiness("Progressing", why)
    return READY


def automatic(live: Json) -> Readiness:
    """Auto-ready: Kubernetes' own kinds have their rules, and any other must say that it is."""
    if (general := kstatus.readiness(live)) != READY:
        return general
    if group_of(live["apiVersion"]) in _KUBERNETES_GROUPS:
        if live["kind"] == "Ingress" and not fieldpath.get(live, "status.loadBalancer.ingress"):
            return Readiness("Progressing", "it has no address yet")
        return READY
    seen = condition(fieldpath.get(live, "status", {}), "Ready").get("observedGeneration")
    if isinstance(seen, int) and 0 < seen < live["metadata"].get("generation", 0):
        return Readiness("Progressing", "its condition Ready is from before the latest change")
    return readiness([], live)


def _condition_objection(live: Json, wanted: MatchCondition) -> str:
    status = live.get("status")
    found = condition(status if isinstance(status, dict) else {}, wanted.type)
    if found.get("status", "Unknown") == wanted.status:
        return ""
    why = found.get("message") or found.get("reason")
    return f"its condition {wanted.type} is not {wanted.status} yet" + (f": {why}" if why else "")
