"""The kinds of `core.oam.dev/v1alpha2` that describe an application. Their CRDs come from here."""

from typing import Annotated, Any, Literal

from towline.authoring.markers import Column
from towline.authoring.model import Model
from towline.authoring.resource import Resource, resource
from towline.authoring.scalars import EmbeddedResource, FreeForm

API_VERSION = "core.oam.dev/v1alpha2"


class Reference(Model):
    """An object in the same namespace."""

    api_version: str
    kind: str
    name: str
    uid: str | None = None


class Parameter(Model):
    """A value that a configuration may set."""

    name: str
    field_paths: list[str]
    """Where in the workload the value goes."""
    required: bool | None = None
    description: str | None = None


class ComponentSpec(Model):
    workload: EmbeddedResource
    parameters: list[Parameter] | None = None


class Revision(Model):
    name: str
    revision: int


class ComponentStatus(Model):
    latest_revision: Revision | None = None


@resource(
    API_VERSION,
    categories=["oam"],
    columns=[
        Column("Workload-Kind", path=".spec.workload.kind"),
        Column("Revision", path=".status.latestRevision.name"),
    ],
)
class Component(Resource):
    """A workload with parameters, for configurations to use."""

    spec: ComponentSpec
    status: ComponentStatus | None = None


class ParameterValue(Model):
    name: str
    value: Any


class FieldSource(Model):
    field_path: str


class Requirement(Model):
    """A test of a live object. Values are compared as strings."""

    op: Literal["eq", "notEq", "notEmpty"]
    value: str | None = None
    value_from: FieldSource | None = None
    """Read from the configuration."""
    field_path: str | None = None
    """Read from the live object. By default it is the output itself."""


class DataOutput(Model):
    name: str
    field_path: str
    conditions: list[Requirement] | None = None


class OutputSource(Model):
    data_output_name: str


class DataInput(Model):
    value_from: OutputSource
    to_field_paths: list[str] | None = None
    conditions: list[Requirement] | None = None


class Connected(Model):
    data_outputs: list[DataOutput] | None = None
    data_inputs: list[DataInput] | None = None


class Trait(Connected):
    trait: EmbeddedResource


class Scope(Model):
    scope_ref: Reference


class ComponentUse(Connected):
    """A component, by its name or pinned to a revision."""

    component_name: str | None = None
    revision_name: str | None = None
    parameter_values: list[ParameterValue] | None = None
    traits: list[Trait] | None = None
    scopes: list[Scope] | None = None


class ConfigurationSpec(Model):
    components: list[ComponentUse]


class TraitStatus(Model):
    trait_ref: Reference


class WorkloadStatus(Model):
    component_name: str
    component_revision_name: str | None = None
    workload_ref: Reference
    traits: list[TraitStatus] | None = None
    scopes: list[Scope] | None = None


class DependencySource(Reference):
    field_path: str


class DependencyTarget(Reference):
    field_paths: list[str] | None = None


class Unsatisfied(Model, rename={"source": "from"}):
    """A data input that holds its object back."""

    reason: str
    source: DependencySource | None = None
    to: DependencyTarget


class Dependency(Model):
    unsatisfied: list[Unsatisfied] | None = None


class ConfigurationStatus(Model):
    workloads: list[WorkloadStatus] | None = None
    dependency: Dependency | None = None


@resource(API_VERSION, short_names=["appconfig"], categories=["oam"])
class ApplicationConfiguration(Resource):
    """Components, each with its parameter values, traits and scopes."""

    spec: ConfigurationSpec
    status: ConfigurationStatus | None = None


class DefinitionReference(Model):
    name: Annotated[str, Column("Definition-Name")]
    """The CRD's name: `<plural>.<group>`."""
    version: str | None = None


class DefinitionSpec(Model):
    definition_ref: DefinitionReference | None = None
    extension: FreeForm | None = None


class ChildResourceKind(Model):
    api_version: str
    kind: str
    selector: dict[str, str] | None = None


class WorkloadDefinitionSpec(DefinitionSpec):
    child_resource_kinds: list[ChildResourceKind] | None = None
    revision_label: str | None = None
    pod_spec_path: str | None = None


class TraitDefinitionSpec(DefinitionSpec):
    workload_ref_path: str | None = None
    """Where in the trait the workload's apiVersion, kind and name are written."""
    revision_enabled: bool | None = None
    applies_to_workloads: list[str] | None = None
    conflicts_with: list[str] | None = None


class ScopeDefinitionSpec(DefinitionSpec):
    workload_refs_path: str | None = None
    """Where in the scope its workloads are listed."""
    allow_component_overlap: bool | None = None


@resource(API_VERSION, scope="Cluster", categories=["oam"])
class WorkloadDefinition(Resource):
    """Describes a kind of workload, for the controllers of traits."""

    spec: WorkloadDefinitionSpec


@resource(API_VERSION, scope="Cluster", categories=["oam"])
class TraitDefinition(Resource):
    """Describes a kind of trait."""

    spec: TraitDefinitionSpec


@resource(API_VERSION, scope="Cluster", categories=["oam"])
class ScopeDefinition(Resource):
    """Describes a kind of scope."""

    spec: ScopeDefinitionSpec
