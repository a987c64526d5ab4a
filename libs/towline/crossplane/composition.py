"""Reading a Composition. Both forms become one list of stages, which a render runs in order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from towline.crossplane import connection
from towline.crossplane.checks import Check
from towline.crossplane.connection import Detail
from towline.crossplane.decode import (
    Json,
    Mistake,
    Part,
    Reference,
    name_of,
    need,
    read,
    read_each,
    within,
)
from towline.crossplane.environment import Sources
from towline.crossplane.patches import IN_ENVIRONMENT, IN_SECRET_REFERENCE, Patch, read_patches
from towline.engine.fieldpath import get
from towline.operators.controller import kind_ref
from towline.protocol.controller import KindRef
from towline.protocol.keys import group_of


@dataclass(frozen=True)
class Template:
    name: str
    kind: KindRef
    base: Json | None
    """None if it goes on from the template of this name in an earlier step."""
    patches: list[Patch]
    checks: list[Check]
    details: list[Detail]


@dataclass(frozen=True)
class EnvironmentPatches:
    patches: list[Patch]


@dataclass
class Composition:
    name: str
    source: str
    labels: dict[str, str]
    composite: KindRef
    is_pipeline: bool
    secrets_namespace: str | None
    stages: list[Sources | EnvironmentPatches | Template] = field(default_factory=list)
    secret_reference: tuple[Json, list[Patch]] = field(default_factory=lambda: ({}, []))
    """Where a pipeline step says that the connection Secret goes, and the patches to that."""
    notes: list[str] = field(default_factory=list)

    @property
    def templates(self) -> list[Template]:
        return [stage for stage in self.stages if isinstance(stage, Template)]

    @property
    def details(self) -> list[Detail]:
        return [detail for template in self.templates for detail in template.details]

    @property
    def reads_environment_configs(self) -> bool:
        return any(isinstance(s, Sources) and s.environment_configs for s in self.stages)


class _TypeReference(Part):
    api_version: str
    kind: str


class _Template(Part):
    name: str | None = None
    base: Json | None = None
    patches: list[Any] = []
    readiness_checks: list[Any] = []
    connection_details: list[Any] = []


class _PatchSet(Part):
    name: str
    patches: list[Any] = []


class _Environment(Sources):
    patches: list[Any] = []


class _StepEnvironment(Part):
    patches: list[Any] = []


class _SecretReference(Part):
    name: str | None = None
    namespace: str | None = None
    patches: list[Any] = []


class _Input(Part):
    api_version: str
    kind: str
    metadata: Json = {}


class _ResourcesInput(_Input):
    resources: list[Any] = []
    patch_sets: list[_PatchSet] = []
    environment: _StepEnvironment | None = None
    write_connection_secret_to_ref: _SecretReference | None = None


class _EnvironmentInput(_Input):
    spec: Sources | None = None


class _Step(Part):
    step: str
    function_ref: Reference
    input: Json | None = None


class _Spec(Part):
    composite_type_ref: _TypeReference
    mode: Literal["Resources", "Pipeline"] | None = None
    resources: list[Any] = []
    patch_sets: list[_PatchSet] = []
    environment: _Environment | None = None
    pipeline: list[Any] = []
    write_connection_secrets_to_namespace: str | None = None
    publish_connection_details_with_store_config_ref: Reference | None = None


def read_composition(document: Json, source: str) -> Composition:
    name = name_of(document)
    with within(f'Composition "{name}"'):
        with within("spec"):
            spec = read(need(document.get("spec"), "compositeTypeRef"), _Spec)
        with within("metadata.labels"):
            labels = read(get(document, "metadata.labels", {}), dict[str, str])
        with within("compositeTypeRef"):
            composite = kind_ref(spec.composite_type_ref.api_version, spec.composite_type_ref.kind)
        is_pipeline = spec.mode == "Pipeline" or (spec.mode is None and bool(spec.pipeline))
        namespace = spec.write_connection_secrets_to_namespace
        composition = Composition(name, source, labels, composite, is_pipeline, namespace)
        if spec.pipeline and not is_pipeline:
            raise Mistake("it has a pipeline, which the mode Resources would not run")
        if is_pipeline and (spec.resources or spec.patch_sets):
            raise Mistake("a pipeline's resources and patchSets go in the input of a step")
        if not (spec.pipeline or spec.resources):
            raise Mistake(f"it needs spec.{'pipeline' if is_pipeline else 'resources'}")
        if spec.publish_connection_details_with_store_config_ref is not None:
            composition.notes.append(
                "publishConnectionDetailsWithStoreConfigRef has no effect, since a composite "
                "that asks for an external secret store is refused"
            )
        if spec.environment is not None:
            composition.stages += [spec.environment, _environment_patches(spec.environment.patches)]
        composition.stages += _templates(spec.resources, spec.patch_sets, [])
        for number, step in enumerate(spec.pipeline, 1):
            with within(_place("step", get(step, "step"), number)):
                _add_step(composition, step)
    return composition


def _add_step(composition: Composition, written: Any) -> None:
    function, given = get(written, "functionRef.name"), get(written, "input")
    kind = (group_of(str(get(written, "input.apiVersion", ""))), get(written, "input.kind"))
    if kind == ("pt.fn.crossplane.io", "Resources"):
        resources = read(given, _ResourcesInput)
        if resources.environment is not None:
            composition.stages.append(_environment_patches(resources.environment.patches))
        earlier = composition.templates
        composition.stages += _templates(resources.resources, resources.patch_sets, earlier)
        if (where := resources.write_connection_secret_to_ref) is not None:
            with within("writeConnectionSecretToRef"):
                patches = read_patches(where.patches, IN_SECRET_REFERENCE)
            start = {"name": where.name, "namespace": where.namespace}
            composition.secret_reference = (start, patches)
    elif kind == ("environmentconfigs.fn.crossplane.io", "Input"):
        composition.stages.append(read(given, _EnvironmentInput).spec or Sources())
    elif function is not None and (given is not None or "auto-ready" not in str(function)):
        raise Mistake(
            f'the function "{function}" is not supported'
            + (f" with the input {'/'.join(map(str, kind))}" if given else " with no input")
            + "; Towline runs the inputs of function-patch-and-transform and "
            "function-environment-configs, and function-auto-ready"
        )
    read(written, _Step)


def _environment_patches(items: list[Any]) -> EnvironmentPatches:
    with within("environment"):
        return EnvironmentPatches(read_patches(items, IN_ENVIRONMENT))


def _templates(
    items: list[Any], patch_sets: list[_PatchSet], earlier: list[Template]
) -> Iterator[Template]:
    sets: dict[str, list[Patch]] = {}
    for each in patch_sets:
        with within(place := f'patch set "{each.name}"'):
            if each.name in sets:
                raise Mistake("another patch set has this name")
            sets[each.name] = read_patches(each.patches, prefix=f"{place}: ")
    kinds = {template.name: template.kind for template in earlier}
    names = {connection.SLOT}
    for number, item in enumerate(items, 1):
        with within(_place("template", get(item, "name"), number)):
            written = read(item, _Template)
            name = written.name or f"resource-{len(earlier) + number - 1}"
            if name in names:
                raise Mistake(f'the name "{name}" is taken')
            names.add(name)
            yield Template(
                name,
                need(kinds.get(name), "a base") if written.base is None else _kind(written.base),
                written.base,
                read_patches(written.patches, sets=sets),
                read_each(written.readiness_checks, Check, "readiness check"),
                read_each(written.connection_details, Detail, "connection detail"),
            )


def _kind(base: Json) -> KindRef:
    with within("base"):
        return kind_ref(need(base.get("apiVersion"), "apiVersion"), need(base.get("kind"), "kind"))


def _place(noun: str, name: Any, number: int) -> str:
    return f'{noun} "{name}"' if name else f"{noun} {number}"
