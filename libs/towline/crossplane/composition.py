"""Reading a Composition. Both forms become one list of steps, which a render runs in order."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from towline.crossplane import connection
from towline.crossplane.builtin.checks import Check
from towline.crossplane.builtin.environment import Sources
from towline.crossplane.builtin.patches import (
    IN_ENVIRONMENT,
    IN_SECRET_REFERENCE,
    Patch,
    Side,
    read_patches,
)
from towline.crossplane.builtin.steps import (
    AutoReady,
    EnvironmentConfigs,
    PatchAndTransform,
    Template,
)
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
from towline.crossplane.functions.call import Call
from towline.crossplane.functions.inline import Input
from towline.crossplane.functions.requirements import (
    Credential,
    Declared,
    Fetcher,
    StepRequirements,
)
from towline.crossplane.functions.runners import Runners, input_kind
from towline.crossplane.kinds import KindList, read_kinds
from towline.crossplane.marks import KINDS
from towline.crossplane.pipeline import Step
from towline.crossplane.sources.code import StepName
from towline.engine.fieldpath import get, show
from towline.operators.controller import kind_ref
from towline.protocol.controller import KindRef

_PATCH_AND_TRANSFORM = (("pt.fn.crossplane.io", "Resources"), ("pt.crossplane.io", "Resources"))
_ENVIRONMENT_CONFIGS = ("environmentconfigs.fn.crossplane.io", "Input")


@dataclass
class Composition:
    name: str
    source: str
    labels: dict[str, str]
    composite: KindRef
    kinds: KindList
    secrets_namespace: str | None
    is_pipeline: bool
    steps: list[Step] = field(default_factory=list)
    secret_reference: tuple[Json, list[Patch]] = field(default_factory=lambda: ({}, []))
    """Where a pipeline step says that the connection Secret goes, and the patches to that."""
    notes: list[str] = field(default_factory=list)

    @property
    def templates(self) -> list[Template]:
        patching = (step for step in self.steps if isinstance(step, PatchAndTransform))
        return [template for step in patching for template in step.templates]

    @property
    def calls(self) -> list[Call]:
        return [step for step in self.steps if isinstance(step, Call)]

    @property
    def details(self) -> list[Detail]:
        return [detail for template in self.templates for detail in template.details]

    @property
    def reads_environment_configs(self) -> bool:
        filling = (step for step in self.steps if isinstance(step, EnvironmentConfigs))
        return any(step.sources.environment_configs for step in filling)

    def publishes(self, *, legacy: bool) -> bool:
        """Whether it may have connection details. As in Crossplane, a function's need a v1 XRD."""
        return bool(self.details or (legacy and self.calls))


class _TypeReference(Part):
    api_version: str
    kind: str


class _Template(Part):
    unsupported = ("condition",)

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


class _ResourcesInput(Input):
    unsupported = ("condition",)

    resources: list[Any] = []
    patch_sets: list[_PatchSet] = []
    environment: _StepEnvironment | None = None
    write_connection_secret_to_ref: _SecretReference | None = None


class _EnvironmentInput(Input):
    spec: Sources | None = None


class _Step(Part):
    step: str
    function_ref: Reference
    input: Json | None = None
    credentials: list[Credential] = []
    requirements: StepRequirements | None = None


class _Spec(Part):
    composite_type_ref: _TypeReference
    mode: Literal["Resources", "Pipeline"] | None = None
    resources: list[Any] = []
    patch_sets: list[_PatchSet] = []
    environment: _Environment | None = None
    pipeline: list[Any] = []
    write_connection_secrets_to_namespace: str | None = None
    publish_connection_details_with_store_config_ref: Reference | None = None


def read_composition(
    document: Json, source: str, runners: Runners, crds: Mapping[str, Json]
) -> Composition:
    """`crds` are those of the target's XRDs, by the key of their kind."""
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
        with within("metadata.annotations"):
            annotations = read(get(document, "metadata.annotations", {}), Json)
        kinds = read_kinds(name, annotations)
        composition = Composition(name, source, labels, composite, kinds, namespace, is_pipeline)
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
            policy = spec.environment.policy
            once = policy is None or policy.resolve != "Always"
            composition.steps.append(EnvironmentConfigs("environment", spec.environment, once))
        if spec.environment is not None or spec.resources:
            patches = _environment_patches(spec.environment)
            templates = list(_templates(spec.resources, spec.patch_sets, composition))
            composition.steps.append(
                PatchAndTransform("resources", patches, templates, is_function=False)
            )
        for number, step in enumerate(spec.pipeline, 1):
            with within(_place("step", get(step, "step"), number)):
                fetcher = Fetcher(kinds, crds)
                composition.steps.append(_step(composition, read(step, _Step), runners, fetcher))
        for call in composition.calls:
            found = call.function.mentions
            made = [kind for kind in found.made if kind.key != composite.key]
            kinds.add(made, found.read)
            listed = {kind.key for kind in kinds.listed}
            if unlisted := [kind.key for kind in made if kind.key not in listed]:
                composition.notes.append(
                    f'step "{call.name}" may make {", ".join(unlisted)}, which {KINDS} leaves out'
                )
    return composition


def _step(composition: Composition, step: _Step, runners: Runners, fetcher: Fetcher) -> Step:
    function, given = step.function_ref.name, step.input
    if function not in runners.addresses:
        if input_kind(given) in _PATCH_AND_TRANSFORM:
            return _patch_and_transform(composition, step.step, read(given, _ResourcesInput))
        if input_kind(given) == _ENVIRONMENT_CONFIGS:
            return EnvironmentConfigs(step.step, read(given, _EnvironmentInput).spec or Sources())
        if given is None and "auto-ready" in function:
            return AutoReady(step.step)
    declared = Declared(step.credentials, step.requirements or StepRequirements())
    name = StepName(composition.source, composition.name, step.step)
    return Call(step.step, runners.choose(name, function, given), given, declared, fetcher)


def _patch_and_transform(composition: Composition, name: str, given: _ResourcesInput) -> Step:
    environment = _environment_patches(given.environment)
    templates = list(_templates(given.resources, given.patch_sets, composition))
    if (where := given.write_connection_secret_to_ref) is not None:
        with within("writeConnectionSecretToRef"):
            patches = read_patches(where.patches, IN_SECRET_REFERENCE)
        composition.secret_reference = ({"name": where.name, "namespace": where.namespace}, patches)
    for patch in (*environment, *(each for template in templates for each in template.patches)):
        if patch.target is Side.COMPOSITE and patch.writes[0] != "status":
            composition.notes.append(
                f'step "{name}": the patch to the composite\'s {show(patch.writes)} has no effect, '
                "since a function may write only its status"
            )
    return PatchAndTransform(name, environment, templates, is_function=True)


def _environment_patches(written: _Environment | _StepEnvironment | None) -> list[Patch]:
    with within("environment"):
        return read_patches(written.patches if written else [], IN_ENVIRONMENT)


def _templates(
    items: list[Any], patch_sets: list[_PatchSet], composition: Composition
) -> Iterator[Template]:
    sets: dict[str, list[Patch]] = {}
    for each in patch_sets:
        with within(place := f'patch set "{each.name}"'):
            if each.name in sets:
                raise Mistake("another patch set has this name")
            sets[each.name] = read_patches(each.patches, prefix=f"{place}: ")
    earlier = composition.templates
    kinds = {template.name: template.kind for template in earlier}
    names = {connection.SLOT}
    for number, item in enumerate(items, 1):
        with within(_place("template", get(item, "name"), number)):
            written = read(item, _Template)
            name = written.name or f"resource-{len(earlier) + number - 1}"
            if name in names:
                raise Mistake(f'the name "{name}" is taken')
            names.add(name)
            if written.base is None and name not in kinds and not composition.calls:
                raise Mistake("it needs a base")
            yield Template(
                name,
                kinds.get(name) if written.base is None else _kind(written.base),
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
