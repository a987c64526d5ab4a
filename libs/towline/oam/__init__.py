"""OAM v1alpha2 as an operator. `towline.oam` is itself a TARGET, for the built-in kinds.

`configuration` is the controller of ApplicationConfigurations: `pieces` makes their workloads and
traits, and `dataflow` passes values among them. `revisions`, `containerized` and `scopes` are the
other controllers.
"""

from collections.abc import Sequence

from towline.oam import containerized, types
from towline.oam.configuration import ConfigurationProgram
from towline.oam.containerized_types import ManualScalerTrait
from towline.oam.kinds import Given, read_kinds
from towline.oam.revisions import RevisionsProgram
from towline.oam.scopes import HealthScopeProgram, ScopeProgram
from towline.operators.operator import Operator, contents

__all__ = ["oam_operator", "operator"]

_NAME = "oam"
_KINDS = [(types.API_VERSION, "ContainerizedWorkload"), (types.API_VERSION, "ManualScalerTrait")]
_SCOPES = [(types.API_VERSION, "HealthScope")]


def oam_operator(kinds: Sequence[Given] = (), *, scopes: Sequence[Given] = ()) -> Operator:
    """The OAM operator, able to write more kinds than the built-in ones.

    `kinds` are those of workloads and traits, and `scopes` those of scopes. Each is
    `(api_version, kind)`, with the plural as a third item if it is irregular.
    """
    children, scope_kinds = read_kinds([*_KINDS, *kinds]), read_kinds([*_SCOPES, *scopes])
    health, *others = scope_kinds.values()
    made = Operator(_NAME)
    for program in (
        ConfigurationProgram(_NAME, children, scope_kinds),
        RevisionsProgram(_NAME),
        HealthScopeProgram(_NAME, health, children),
        *(ScopeProgram(_NAME, kind) for kind in others),
    ):
        contents(made).add(program, program.spec)
    containerized.serve(made)
    contents(made).types += [
        ManualScalerTrait,
        types.WorkloadDefinition,
        types.TraitDefinition,
        types.ScopeDefinition,
    ]
    return made


operator = oam_operator()
