"""Making the workload and the traits of each component that a configuration uses.

A slot's name comes from the configuration alone. So a component that can't be read still holds
the slots of its workload and its traits, and none of them is pruned.
"""

import contextlib
import copy
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from towline.authoring.signals import Fail, Wait
from towline.engine.errors import Explained
from towline.engine.fieldpath import get, parse, write
from towline.engine.inherited import generated_name, inheritable, label_value
from towline.engine.render import Render
from towline.k8s.keys import key_of, kind_key
from towline.oam.kinds import Json, Kind
from towline.oam.revisions import REVISION
from towline.oam.types import (
    API_VERSION,
    ApplicationConfiguration,
    ComponentSpec,
    ComponentUse,
    Connected,
    Reference,
)

_TRAIT_TYPE = "trait.oam.dev/type"
_SCALER = kind_key(API_VERSION, "ManualScalerTrait")
_CONTAINERIZED = kind_key(API_VERSION, "ContainerizedWorkload")
_HAS_REPLICAS = ("Deployment.apps", "StatefulSet.apps", "ReplicaSet.apps")


@dataclass
class Piece:
    """A workload or a trait: one slot."""

    slot: str
    connections: Connected
    existing: list[Json]
    manifest: Json = field(default_factory=dict)
    """Empty if it could not be made."""
    suspended: Exception | None = None

    @property
    def reference(self) -> Reference | None:
        """To what it should be or, if that is not known, to what it is."""
        known = self.manifest or get(self.existing, (0,))
        if known is None:
            return None
        name = known["metadata"]["name"]
        return Reference(api_version=known["apiVersion"], kind=known["kind"], name=name)

    @property
    def live(self) -> Json | None:
        if (wanted := self.reference) is None:
            return None
        same = (wanted.kind, wanted.name)
        return next((e for e in self.existing if (e["kind"], e["metadata"]["name"]) == same), None)

    @contextlib.contextmanager
    def holding(self) -> Iterator[None]:
        try:
            yield
        except (Wait, Fail, Explained) as error:
            self.suspended = self.suspended or error


@dataclass
class Instance:
    """One entry of `spec.components`."""

    use: ComponentUse
    component: str
    workload: Piece
    traits: list[Piece]
    revision: str | None = None


class Assembly:
    def __init__(
        self, render: Render, configuration: ApplicationConfiguration, kinds: Mapping[str, Kind]
    ) -> None:
        self._render = render
        self._metadata = configuration.metadata
        self._kinds = kinds
        self._slots: Counter[str] = Counter()

    def instance(self, use: ComponentUse) -> Instance:
        name = use.component_name or re.sub(r"-v[0-9]+$", "", use.revision_name or "component")
        instance = Instance(use, name, self._piece(name, use), [])
        workload = instance.workload
        with workload.holding():
            workload.manifest = self._workload(instance)
        for trait in use.traits or ():
            type_ = str(get(trait.trait, "kind", "trait")).lower()
            piece = self._piece(
                f"{workload.slot}/{get(trait.trait, 'metadata.name', type_)}", trait
            )
            instance.traits.append(piece)
            with piece.holding():
                manifest = copy.deepcopy(trait.trait)
                default = generated_name(f"{name}-{type_}", self._metadata.uid, piece.slot)
                piece.manifest = self._finish(manifest, default, instance, "TRAIT")
                if not workload.manifest:
                    raise Wait(f'the workload of "{name}" could not be rendered')
                self._attach(piece.manifest, workload.manifest)
        return instance

    def _piece(self, slot: str, connections: Connected) -> Piece:
        self._slots[slot] += 1
        slot += f"#{self._slots[slot]}" if self._slots[slot] > 1 else ""
        return Piece(slot, connections, self._render.existing(slot))

    def _workload(self, instance: Instance) -> Json:
        spec = self._component(instance)
        declared = {each.name: each for each in spec.parameters or ()}
        values = {each.name: each.value for each in instance.use.parameter_values or ()}
        for name, parameter in declared.items():
            if parameter.required and name not in values:
                raise Fail(f'the parameter "{name}" is required')
        for name, value in values.items():
            if name not in declared:
                known = ", ".join(declared) or "none"
                raise Fail(f'"{instance.component}" has no parameter "{name}"; it has {known}')
            try:
                for path in declared[name].field_paths:
                    write(spec.workload, parse(path), copy.deepcopy(value))
            except Explained as error:
                raise Fail(f'the parameter "{name}": {error}') from None
        return self._finish(spec.workload, instance.component, instance, "WORKLOAD")

    def _component(self, instance: Instance) -> ComponentSpec:
        use, lookup = instance.use, self._render.lookup
        if bool(use.component_name) == bool(use.revision_name):
            raise Fail("give either componentName or revisionName")
        if name := use.revision_name:
            if not (found := lookup(REVISION.api_version, REVISION.kind, name)):
                raise Wait(f'the revision "{name}" does not exist yet')
            component, instance.revision = get(found[0], "data"), name
        else:
            name = instance.component
            if not (found := lookup(API_VERSION, "Component", name)):
                raise Wait(f'Component "{name}" does not exist yet')
            component = found[0]
            observed = get(component, "status.observedGeneration", 0)
            if component["metadata"].get("creationTimestamp") and (
                observed < get(component, "metadata.generation", 0)
            ):
                raise Wait(f'the latest edit of Component "{name}" has no revision yet')
            instance.revision = get(component, "status.latestRevision.name")
        try:
            return msgspec.convert(get(component, "spec"), ComponentSpec)
        except msgspec.ValidationError as error:
            raise Fail(f'"{name}" does not hold a valid Component: {error}') from None

    def _finish(self, manifest: Json, default_name: str, instance: Instance, role: str) -> Json:
        api_version, kind = manifest.get("apiVersion"), manifest.get("kind")
        if not (isinstance(api_version, str) and isinstance(kind, str)):
            raise Fail(f"a {role.lower()} needs an apiVersion and a kind")
        if (key := kind_key(api_version, kind)) not in self._kinds:
            raise Fail(
                f"this operator may not write {key}; "
                f'add it with oam_operator(kinds=[("{api_version}", "{kind}")])'
            )
        write(manifest, ("metadata", "name"), get(manifest, "metadata.name") or default_name)
        write(manifest, ("metadata", "namespace"), self._metadata.namespace)
        manifest = self._render.complete(manifest, api_version, kind)
        ours = {
            "name": self._metadata.name,
            "component": instance.component,
            "revision": instance.revision,
            "resourceType": role,
        }
        metadata = manifest["metadata"]
        metadata["labels"] = (
            inheritable(self._metadata.labels)
            | metadata.get("labels", {})
            | {f"app.oam.dev/{key}": label_value(value) for key, value in ours.items() if value}
        )
        notes = inheritable(self._metadata.annotations) | metadata.get("annotations", {})
        metadata["annotations"] = notes or None
        return manifest

    def _attach(self, trait: Json, workload: Json) -> None:
        key = key_of(trait)
        named = get(trait, ("metadata", "labels", _TRAIT_TYPE))
        definition = self._kinds[key].definition(self._render, "TraitDefinition", named)
        if definition.get("revisionEnabled"):
            raise Fail(f"the TraitDefinition of {key} has revisionEnabled, which is not supported")
        path = definition.get("workloadRefPath") or (key == _SCALER and "spec.workloadRef")
        if path:
            reference = {"apiVersion": workload["apiVersion"], "kind": workload["kind"]}
            write(trait, parse(path), reference | {"name": workload["metadata"]["name"]})
        target = key_of(workload)
        if key == _SCALER and target in _HAS_REPLICAS:
            write(workload, ("spec", "replicas"), get(trait, "spec.replicaCount"))
        elif key == _SCALER and target != _CONTAINERIZED:
            raise Fail(f"a ManualScalerTrait can't scale {target}")
