"""What must be in a cluster before an operator can run: a namespace, CRDs and Controllers."""

from collections.abc import Sequence
from typing import Any

import msgspec

from towline.authoring.model import to_cluster
from towline.authoring.resource import resource_info
from towline.engine.program import Program
from towline.generate.crd import crds
from towline.generate.schemas.status import add_completed_steps
from towline.k8s.keys import key_defined_by
from towline.operators.operator import Operator, contents
from towline.operators.webhooks import Webhooks
from towline.protocol.controller import API_VERSION, Anchor, ControllerResource, ControllerSpec
from towline.protocol.logins import RENDERER
from towline.protocol.settings import DEFAULT_NAMESPACE
from towline.protocol.webhooks import CONVERTED_BY, INSTALLATION, Endpoint

Json = dict[str, Any]

MANAGED_BY = "app.kubernetes.io/managed-by"
OPERATOR = "towline.dev/operator"


def namespace(name: str) -> Json:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def towline_crds() -> list[Json]:
    return [_labelled(each) for each in crds([Anchor, ControllerResource], towline_status=False)]


def operator_crds(operators: Sequence[Operator], endpoint: Endpoint | None = None) -> list[Json]:
    """`endpoint` is where versions are converted, if not in the default namespace's Service."""
    held, webhooks = [contents(operator) for operator in operators], Webhooks(operators)
    served = [p.parent_type for each in held for p in each.programs if p.parent_type is not None]
    known = {*served, *(other for cls in served for other in resource_info(cls).also_served)}
    declared = [*(cls for each in held for cls in each.types), *webhooks.classes]
    others = [cls for cls in declared if cls not in known]
    from_data = [definition for each in held for definition in each.definitions]
    converted = {source for source, _ in webhooks.converters}
    definitions = [
        *crds(served, converted=converted),
        *crds(others, towline_status=False, converted=converted),
        *from_data,
    ]
    storing = (p.spec.parent.key for each in held for p in each.programs if p.stores_steps)
    for key in set(storing):
        for definition in definitions:
            if key == key_defined_by(definition):
                add_completed_steps(definition)
    for definition in definitions:
        if definition["metadata"]["name"] in webhooks.converted_crds:
            _convert_at(definition, endpoint or Endpoint(webhooks.name, DEFAULT_NAMESPACE))
    return sorted(map(_labelled, definitions), key=lambda each: each["metadata"]["name"])


def _convert_at(definition: Json, endpoint: Endpoint) -> None:
    webhook = {
        "clientConfig": endpoint.client_config("/convert"),
        "conversionReviewVersions": ["v1"],
    }
    definition["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    labels = {CONVERTED_BY: endpoint.name, INSTALLATION: endpoint.namespace}
    definition["metadata"]["labels"] = labels


def controller_spec(program: Program, revision: str) -> ControllerSpec:
    rollout = program.rollout or program.spec.rollout
    spec = program.spec
    return msgspec.structs.replace(spec, revision=revision, rollout=rollout, history=spec.status)


def controllers(operators: Sequence[Operator], namespace: str, revision: str) -> list[Json]:
    first = min((operator.name for operator in operators), default="")
    return [
        {
            "apiVersion": API_VERSION,
            "kind": "Controller",
            "metadata": {
                "name": program.name,
                "namespace": namespace,
                "labels": {OPERATOR: operator.name},
                **({"annotations": {RENDERER: first}} if operator.name != first else {}),
            },
            "spec": to_cluster(controller_spec(program, revision)),
        }
        for operator in operators
        for program in contents(operator).programs
    ]


def _labelled(definition: Json) -> Json:
    metadata = definition["metadata"]
    labels = metadata.get("labels", {}) | {MANAGED_BY: "towline"}
    return definition | {"metadata": metadata | {"labels": labels}}
