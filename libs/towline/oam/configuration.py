"""The controller of ApplicationConfigurations: each workload and each trait is a slot."""

from collections.abc import Collection, Mapping

import msgspec

from towline.authoring.resource import decode_resource
from towline.authoring.signals import Fail, Wait
from towline.engine.errors import Explained
from towline.engine.program import Program
from towline.engine.render import Render
from towline.k8s.keys import kind_key
from towline.oam.dataflow import Dataflow
from towline.oam.kinds import Kind, own
from towline.oam.pieces import Assembly, Instance, Piece
from towline.oam.revisions import REVISION
from towline.oam.types import (
    ApplicationConfiguration,
    ConfigurationStatus,
    Dependency,
    Reference,
    TraitStatus,
    WorkloadStatus,
)
from towline.protocol.controller import ControllerSpec
from towline.protocol.names import digest
from towline.protocol.slots import SlotOptions, Strategy


class ConfigurationProgram(Program):
    parent_type = ApplicationConfiguration

    def __init__(self, operator: str, kinds: Mapping[str, Kind], scopes: Mapping[str, Kind]):
        self.name = f"{operator}-applicationconfiguration"
        self._kinds = kinds
        self._scopes = scopes
        related = [own("Component"), REVISION, own("TraitDefinition")]
        self.spec = ControllerSpec(
            operator=operator,
            parent=own("ApplicationConfiguration"),
            children=[kind.ref for kind in kinds.values()],
            related=related + [scope.ref for scope in scopes.values()],
        )

    def presumed_cluster_scoped(self, parent_namespace: str) -> Collection[str]:
        return [own("TraitDefinition").key]

    def render(self, render: Render) -> None:
        try:
            configuration = decode_resource(render.change.body, ApplicationConfiguration)
        except msgspec.ValidationError as error:
            render.give_up("InvalidParent", f"it is not a valid ApplicationConfiguration: {error}")
            return
        assembly = Assembly(render, configuration, self._kinds)
        instances = [assembly.instance(use) for use in configuration.spec.components]
        pieces = [piece for each in instances for piece in (each.workload, *each.traits)]
        dataflow = Dataflow(pieces, render.parent())
        for instance in instances:
            _put(render, dataflow, instance.workload, "apply")
            for trait in instance.traits:
                _put(render, dataflow, trait, "replace")
        scopes = (scope.scope_ref for each in instances for scope in each.use.scopes or ())
        for scope in {(each.kind, each.name): each for each in scopes}.values():
            self._check_scope(render, scope)
        render.set_status(
            ConfigurationStatus(
                workloads=[status for each in instances if (status := _status(each))] or None,
                dependency=Dependency(unsatisfied=dataflow.unsatisfied)
                if dataflow.unsatisfied
                else None,
            )
        )

    def _check_scope(self, render: Render, scope: Reference) -> None:
        """A scope finds its members in the configurations' status. It holds no workload back."""
        try:
            if (key := kind_key(scope.api_version, scope.kind)) not in self._scopes:
                raise Fail(
                    f"this operator does not serve {key}; "
                    f'add it with oam_operator(scopes=[("{scope.api_version}", "{scope.kind}")])'
                )
            if not render.lookup(self._scopes[key].ref.api_version, scope.kind, scope.name):
                why = f'{scope.kind} "{scope.name}" does not exist; its workloads join once it does'
                render.event("ScopeAbsent", why, warning=True)
        except (Wait, Fail, Explained) as error:
            render.suspend(f'scope "{scope.name}"', error)


def _put(render: Render, dataflow: Dataflow, piece: Piece, strategy: Strategy) -> None:
    reference = piece.reference
    api_version, kind = (reference.api_version, reference.kind) if reference else ("", "")
    if piece.suspended is None:
        with piece.holding():
            dataflow.feed(piece)
            # The manifest is a pure function of objects that others edit, so it stands for them.
            inputs = digest(render.inputs(), piece.manifest)
            render.put(
                piece.slot,
                api_version,
                kind,
                [piece.manifest],
                SlotOptions(strategy),
                inputs=inputs,
            )
    if piece.suspended is not None:
        render.suspend(piece.slot, piece.suspended, api_version, kind)


def _status(instance: Instance) -> WorkloadStatus | None:
    """Only what exists, or is about to, is listed."""

    def listed(piece: Piece) -> Reference | None:
        return piece.reference if piece.suspended is None or piece.live else None

    if (workload := listed(instance.workload)) is None:
        return None
    revision = instance.revision
    if instance.workload.suspended is not None and (live := instance.workload.live):
        revision = live["metadata"].get("labels", {}).get("app.oam.dev/revision")
    return WorkloadStatus(
        component_name=instance.component,
        component_revision_name=revision,
        workload_ref=workload,
        traits=[TraitStatus(trait_ref=ref) for t in instance.traits if (ref := listed(t))] or None,
        scopes=instance.use.scopes or None,
    )
