"""The controllers of scopes. A scope is a parent that finds its members in the configurations.

It lists them in itself beside those that a person listed, and an annotation tells the two apart.
So a configuration needs no finalizer to leave a scope.
"""

from collections.abc import Collection, Mapping
from typing import Any, Literal

import msgspec

from towline.authoring.markers import Column
from towline.authoring.model import Model, to_cluster
from towline.authoring.resource import Resource, resource
from towline.authoring.selector import Selector
from towline.authoring.signals import Wait
from towline.engine.errors import Explained
from towline.engine.fieldpath import get, parse, write
from towline.engine.program import Program
from towline.engine.render import Render
from towline.k8s.keys import kind_key
from towline.k8s.readiness import readiness
from towline.oam.kinds import Json, Kind, own
from towline.oam.types import API_VERSION, Reference
from towline.protocol.controller import ControllerSpec, distinct
from towline.protocol.names import token

_MEMBERS = "towline.dev/oam-members"

Health = Literal["HEALTHY", "UNHEALTHY", "UNKNOWN"]


class HealthScopeSpec(Model):
    workload_refs: list[Reference] | None = None
    probe_timeout: int | None = msgspec.field(name="probe-timeout", default=None)
    """Has no effect: workloads are watched, not probed."""
    probe_interval: int | None = msgspec.field(name="probe-interval", default=None)
    """Has no effect: workloads are watched, not probed."""


class WorkloadHealth(Model):
    target_workload: Reference
    health_status: Health
    component_name: str | None = None
    diagnosis: str | None = None


class ScopeHealth(Model):
    health_status: Health
    total: int
    healthy_workloads: int
    unhealthy_workloads: int
    unknown_workloads: int


class HealthScopeStatus(Model):
    scope_health_condition: ScopeHealth | None = None
    health_conditions: list[WorkloadHealth] | None = None


@resource(
    API_VERSION,
    categories=["oam"],
    columns=[Column("Health", path=".status.scopeHealthCondition.healthStatus")],
)
class HealthScope(Resource):
    """Reports the readiness of the workloads in it."""

    spec: HealthScopeSpec | None = None
    status: HealthScopeStatus | None = None


class ScopeProgram(Program):
    """For a kind that others define. Its status is left alone."""

    default_path = ""

    def __init__(self, operator: str, kind: Kind) -> None:
        self.name = token(f"{operator}-{kind.ref.kind.lower()}")
        self._kind = kind
        self.spec = ControllerSpec(
            operator=operator,
            parent=kind.ref,
            related=[own("ApplicationConfiguration"), own("ScopeDefinition")],
            status=False,
            patches_parent=True,
        )

    def presumed_cluster_scoped(self, parent_namespace: str) -> Collection[str]:
        return [own("ScopeDefinition").key]

    def render(self, render: Render) -> None:
        self._enrol(render)

    def _enrol(self, render: Render) -> list[Any]:
        """Bring the scope's list up to date, and return it."""
        members, scope = self._members(render), render.parent()
        definition = self._kind.definition(render, "ScopeDefinition")
        if not (text := definition.get("workloadRefsPath") or self.default_path):
            return []
        path = parse(text)
        listed = get(scope, path, [])
        if not isinstance(listed, list) or any(isinstance(step, int) for step in path):
            raise Explained(f"workloadRefsPath is {text}; it must name an array, with no index")
        noted = get(scope, ("metadata", "annotations", _MEMBERS), "")
        ours = set(noted.split())
        wanted = [each for each in listed if _key(each) not in ours or _key(each) in members]
        joining = members.keys() - set(map(_key, wanted))
        wanted += [members[key] for key in sorted(joining)]
        note = " ".join(sorted(ours & members.keys() | joining))
        if (wanted, note) != (listed, noted):
            patch: Json = {"metadata": {"annotations": {_MEMBERS: note or None}}}
            write(patch, path, wanted)
            render.patch_parent(patch)
        return wanted

    def _members(self, render: Render) -> dict[str, Json]:
        ref, parent = self._kind.ref, render.change.parent
        me = f"{ref.key}/{parent.name}"
        return {
            _key(workload["workloadRef"]): workload["workloadRef"]
            for configuration in render.lookup(API_VERSION, "ApplicationConfiguration", Selector())
            for workload in get(configuration, "status.workloads", [])
            if any(_key(get(each, "scopeRef")) == me for each in get(workload, "scopes", []))
        }


class HealthScopeProgram(ScopeProgram):
    parent_type = HealthScope
    default_path = "spec.workloadRefs"

    def __init__(self, operator: str, kind: Kind, workloads: Mapping[str, Kind]) -> None:
        super().__init__(operator, kind)
        self._workloads = workloads
        related = distinct([*self.spec.related, *(each.ref for each in workloads.values())])
        self.spec = msgspec.structs.replace(self.spec, related=related, status=True)

    def render(self, render: Render) -> None:
        members = msgspec.convert(self._enrol(render), list[Reference])
        found = [self._health(render, member) for member in members]
        states = [each.health_status for each in found]
        if unwell := [each for each in found if each.health_status != "HEALTHY"]:
            why = (f"{each.target_workload.name}: {each.diagnosis}" for each in unwell)
            render.suspend("workloads", Wait("; ".join(why)))
        summary = ScopeHealth(
            health_status="UNHEALTHY" if unwell else "HEALTHY",
            total=len(states),
            healthy_workloads=states.count("HEALTHY"),
            unhealthy_workloads=states.count("UNHEALTHY"),
            unknown_workloads=states.count("UNKNOWN"),
        )
        status = HealthScopeStatus(scope_health_condition=summary, health_conditions=found or None)
        render.set_status(to_cluster(status))

    def _health(self, render: Render, member: Reference) -> WorkloadHealth:
        health = WorkloadHealth(target_workload=member, health_status="UNKNOWN")
        key = kind_key(member.api_version, member.kind)
        try:
            if key not in self._workloads:
                raise Explained(f"this operator does not serve {key}")
            found = render.lookup(self._workloads[key].ref.api_version, member.kind, member.name)
        except (Wait, Explained) as error:
            health.diagnosis = str(error)
            return health
        if not found:
            health.health_status, health.diagnosis = "UNHEALTHY", "it does not exist"
            return health
        state = readiness(found[0], is_parent=key == own("ContainerizedWorkload").key)
        health.health_status = "HEALTHY" if state.state == "Ready" else "UNHEALTHY"
        health.diagnosis = render.scrub(state.message) or None
        health.component_name = get(found[0], ("metadata", "labels", "app.oam.dev/component"))
        return health


def _key(reference: Any) -> str:
    api_version, kind, name = (str(get(reference, k, "")) for k in ("apiVersion", "kind", "name"))
    return f"{kind_key(api_version, kind)}/{name}"
