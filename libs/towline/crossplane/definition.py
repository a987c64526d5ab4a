"""Reading a CompositeResourceDefinition."""

import re
from dataclasses import dataclass
from typing import Literal

import msgspec

from towline.crossplane.decode import Json, Mistake, Part, Reference, name_of, need, read, within
from towline.engine.fieldpath import get
from towline.operators.controller import kind_ref
from towline.protocol.controller import KindRef
from towline.protocol.names import DNS_LABEL

_VERSIONS = {"apiextensions.crossplane.io/v1": True, "apiextensions.crossplane.io/v2": False}
"""Whether each is legacy unless it says otherwise."""


class Names(Part, omit_defaults=True):
    kind: str
    plural: str
    singular: str | None = None
    list_kind: str | None = None
    short_names: list[str] = []
    categories: list[str] = []

    def __post_init__(self) -> None:
        if not DNS_LABEL.fullmatch(self.plural):
            raise Mistake(f'the plural "{self.plural}" may have only lower-case letters, digits, -')


class _Section(msgspec.Struct):
    """As much of a schema as Towline adds to. The API server checks the rest."""

    properties: dict[str, Json] = {}


class Version(Part):
    name: str
    served: bool
    referenceable: bool = False
    schema: Json = {}
    additional_printer_columns: list[Json] = []
    deprecated: bool = False
    deprecation_warning: str | None = None
    subresources: Json = {}

    def __post_init__(self) -> None:
        with within(f'version "{self.name}"'):
            if unknown := sorted(self.schema.keys() - {"openAPIV3Schema"}):
                raise Mistake(f'schema has "{unknown[0]}"; it takes only openAPIV3Schema')
            if not all(isinstance(c.get("name"), str) for c in self.additional_printer_columns):
                raise Mistake("each printer column needs a name")
            with within("openAPIV3Schema"):
                sections = read(self.root, _Section).properties
            for name in ("spec", "status"):
                with within(f"the schema of {name}"):
                    read(sections.get(name, {}), _Section)
            if "resources" in get(self.root, "properties.status.properties", {}):
                raise Mistake("Towline writes status.resources; rename that field")

    @property
    def root(self) -> Json:
        return self.schema.get("openAPIV3Schema") or {}


class _Metadata(Part):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Spec(Part):
    unsupported = ("defaultCompositionRevisionSelector",)

    group: str
    names: Names
    versions: list[Version]
    scope: Literal["Namespaced", "Cluster", "LegacyCluster"] | None = None
    claim_names: Names | None = None
    connection_secret_keys: list[str] = []
    default_composition_ref: Reference | None = None
    enforced_composition_ref: Reference | None = None
    default_composite_delete_policy: Literal["Background", "Foreground"] = "Background"
    default_composition_update_policy: Literal["Automatic"] = "Automatic"
    conversion: Json | None = None
    metadata: _Metadata | None = None


@dataclass(frozen=True)
class Definition:
    name: str
    source: str
    spec: Spec
    version: Version
    """The referenceable one, which is stored and watched."""
    legacy: bool
    """As in Crossplane v1: cluster-scoped, with the machinery directly under `spec`."""
    namespaced: bool

    @property
    def composite(self) -> KindRef:
        return self.kind(self.spec.names)

    def kind(self, names: Names) -> KindRef:
        return kind_ref(f"{self.spec.group}/{self.version.name}", names.kind)


def read_definition(document: Json, source: str) -> Definition:
    name = name_of(document)
    with within(f'CompositeResourceDefinition "{name}"'):
        if document["apiVersion"] not in _VERSIONS:
            raise Mistake(f"{document['apiVersion']} is not supported; use v1 or v2")
        with within("spec"):
            spec = read(need(document.get("spec"), "group, names and versions"), Spec)
        if not re.fullmatch(r"[-a-z0-9]+(\.[-a-z0-9]+)+", spec.group):
            raise Mistake(f'the group "{spec.group}" is not a lower-case domain with a dot')
        if name != (proper := f"{spec.names.plural}.{spec.group}"):
            raise Mistake(f'its name must be "{proper}"')
        stored = [version for version in spec.versions if version.referenceable]
        if len(stored) != 1 or not stored[0].served:
            raise Mistake("exactly one version must be referenceable, and that one served")
        legacy = spec.scope == "LegacyCluster" if spec.scope else _VERSIONS[document["apiVersion"]]
        namespaced = not legacy and spec.scope != "Cluster"
        definition = Definition(name, source, spec, stored[0], legacy, namespaced)
        definition.kind(spec.names)
        if (claim := spec.claim_names) is not None:
            definition.kind(claim)
            if not legacy:
                raise Mistake("claimNames needs the scope LegacyCluster, or apiVersion v1")
            if claim.kind == spec.names.kind or claim.plural == spec.names.plural:
                raise Mistake("claimNames must differ from names")
    return definition
