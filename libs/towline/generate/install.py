"""What must be in a cluster before an operator can run: a namespace, CRDs and Controllers."""

from collections.abc import Sequence
from typing import Any

import msgspec

from towline.authoring.model import to_cluster
from towline.generate.crd import crds
from towline.operators.operator import Operator, contents
from towline.protocol.controller import API_VERSION, Anchor, ControllerResource

Json = dict[str, Any]

MANAGED_BY = "app.kubernetes.io/managed-by"
OPERATOR = "towline.dev/operator"


def namespace(name: str) -> Json:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def towline_crds() -> list[Json]:
    return [_labelled(each) for each in crds([Anchor, ControllerResource], towline_status=False)]


def operator_crds(operators: Sequence[Operator]) -> list[Json]:
    held = [contents(operator) for operator in operators]
    served = [p.parent_type for each in held for p in each.programs if p.parent_type is not None]
    others = [cls for each in held for cls in each.types if cls not in served]
    from_data = [definition for each in held for definition in each.definitions]
    definitions = [*crds(served), *crds(others, towline_status=False), *from_data]
    return sorted(map(_labelled, definitions), key=lambda each: each["metadata"]["name"])


def controllers(operators: Sequence[Operator], namespace: str, revision: str) -> list[Json]:
    return [
        {
            "apiVersion": API_VERSION,
            "kind": "Controller",
            "metadata": {
                "name": program.name,
                "namespace": namespace,
                "labels": {OPERATOR: operator.name},
            },
            "spec": to_cluster(msgspec.structs.replace(program.spec, revision=revision)),
        }
        for operator in operators
        for program in contents(operator).programs
    ]


def _labelled(definition: Json) -> Json:
    metadata = definition["metadata"]
    labels = metadata.get("labels", {}) | {MANAGED_BY: "towline"}
    return definition | {"metadata": metadata | {"labels": labels}}
