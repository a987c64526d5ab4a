"""What a function is given besides the state: credentials, other objects and schemas."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from towline.authoring.model import DefinitionError
from towline.authoring.plurals import guess_plural
from towline.authoring.selector import Selector
from towline.authoring.signals import Fail, Wait
from towline.crossplane.controllers.parents import seen
from towline.crossplane.decode import Json, Mistake, Part, need
from towline.crossplane.functions import messages
from towline.crossplane.functions.messages import Requirements, ResourceSelector, SchemaSelector
from towline.crossplane.kinds import KindList
from towline.crossplane.observed import Observed, gather
from towline.engine.fieldpath import get
from towline.k8s.keys import group_of
from towline.operators.controller import kind_ref
from towline.protocol.controller import ANYWHERE, KindRef

CRD = KindRef(api_version="apiextensions.k8s.io/v1", kind="CustomResourceDefinition")


class _SecretReference(Part):
    name: str
    namespace: str


class Credential(Part):
    name: str
    source: Literal["None", "Secret"]
    secret_ref: _SecretReference | None = None

    def __post_init__(self) -> None:
        if self.source == "Secret":
            need(self.secret_ref, "secretRef")


class _RequiredSchema(Part):
    requirement_name: str
    api_version: str
    kind: str


class _RequiredResource(_RequiredSchema):
    name: str | None = None
    match_labels: dict[str, str] = {}
    namespace: str = ""

    def __post_init__(self) -> None:
        if self.name and self.match_labels:
            raise Mistake(f'"{self.requirement_name}" has both name and matchLabels; drop one')


class StepRequirements(Part):
    required_resources: list[_RequiredResource] = []
    required_schemas: list[_RequiredSchema] = []


class Declared:
    """What a step asks for in the Composition, and so gets with its first call."""

    def __init__(self, credentials: list[Credential], written: StepRequirements) -> None:
        self._secrets = {c.name: c.secret_ref for c in credentials if c.source == "Secret"}
        self.kinds = [kind_ref(each.api_version, each.kind) for each in written.required_resources]
        self.requirements = Requirements()
        for each in written.required_resources:
            self.requirements.resources[each.requirement_name] = messages.selector(
                each.api_version, each.kind, each.name, each.match_labels, each.namespace
            )
        for schema in written.required_schemas:
            selector = SchemaSelector(schema.api_version, schema.kind)
            self.requirements.schemas[schema.requirement_name] = selector

    def fetch_credentials(self, observed: Observed) -> dict[str, messages.Credentials]:
        def fetch(name: str) -> messages.Credentials:
            where = need(self._secrets[name], "secretRef")
            if (data := observed.secret(where.name, where.namespace)) is None:
                secret = f"{where.namespace}/{where.name}"
                raise Wait(f'the Secret {secret} of its credentials "{name}" does not exist yet')
            return messages.Credentials(messages.CredentialData(data))

        return gather(self._secrets, fetch)


@dataclass(frozen=True)
class Fetcher:
    kinds: KindList
    crds: Mapping[str, Json]
    """Those of the target's own XRDs, by the key of their kind."""

    def fill(self, request: messages.Request, observed: Observed, *asked: Requirements) -> None:
        selectors = {k: v for each in asked for k, v in each.extra_resources.items()}
        selectors |= {k: v for each in asked for k, v in each.resources.items()}
        kinds = {name: _kind(name, selector) for name, selector in selectors.items()}
        self.kinds.require(observed.render, kinds.values())
        found = gather(selectors, lambda n: _resources(observed, n, kinds[n], selectors[n]))
        request.required_resources = request.extra_resources = found
        schemas = {k: _kind(k, v) for each in asked for k, v in each.schemas.items()}
        request.required_schemas = gather(schemas, lambda n: self._schema(observed, schemas[n]))

    def _schema(self, observed: Observed, kind: KindRef) -> messages.Schema:
        """A renderer can't ask the API server what a kind's plural is, nor for its OpenAPI."""
        group, crd = group_of(kind.api_version), self.crds.get(kind.key)
        if crd is None and "." in group:
            crd = get(observed.lookup(CRD, f"{guess_plural(kind.kind)}.{group}"), (0,))
        for version in get(crd, "spec.versions", []):
            served = (f"{group}/{version.get('name')}", get(crd, "spec.names.kind"))
            if served == (kind.api_version, kind.kind):
                return messages.Schema(get(version, "schema.openAPIV3Schema"))
        return messages.Schema()


def _kind(name: str, selector: ResourceSelector | SchemaSelector) -> KindRef:
    try:
        return kind_ref(selector.api_version, selector.kind)
    except DefinitionError as error:
        raise Fail(f'its requirement "{name}": {error}') from None


def _resources(
    observed: Observed, name: str, kind: KindRef, selector: ResourceSelector
) -> messages.Resources:
    if selector.match_name == "":
        return messages.Resources()
    if selector.match_name is not None:
        if observed.render.offline and not (selector.namespace or observed.render.home):
            observed.render.change.cluster_scoped.append(kind.key)
        found = observed.lookup(kind, selector.match_name, selector.namespace)
    else:
        try:
            labels = Selector(selector.match_labels.labels if selector.match_labels else {})
        except ValueError as error:
            raise Fail(f'its requirement "{name}": {error}') from None
        found = observed.lookup(kind, labels, selector.namespace or ANYWHERE)
    found.sort(key=lambda each: (get(each, "metadata.namespace", ""), each["metadata"]["name"]))
    return messages.Resources([messages.Resource(seen(each)) for each in found])
