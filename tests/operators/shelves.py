"""Installs whichever chart of tests/charts a parent names. BUILD says where they are."""

from pathlib import Path

from towline import FreeForm, Manifest, Model, Operator, Resource, helm, resource

BUILD = {}

KINDS = [
    *(("v1", kind) for kind in ("ConfigMap", "Secret", "ServiceAccount")),
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("batch/v1", "Job"),
    ("policy/v1", "PodDisruptionBudget"),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ("parts.test/v1", "Widget"),
]


class ShelfSpec(Model):
    chart: str
    into: str | None = None
    values: FreeForm | None = None


@resource("shelves.test/v1")
class Shelf(Resource):
    spec: ShelfSpec


operator = Operator("shelves")
shelves = operator.controller(Shelf, child_namespaces=["*"], related_namespaces=["*"])


@shelves.children(kinds=KINDS)
def chart(shelf: Shelf) -> list[Manifest]:
    spec, namespace = shelf.spec, shelf.spec.into or shelf.metadata.namespace
    folder = Path(BUILD.get("charts", Path(__file__).parents[1] / "charts"), spec.chart)
    return helm.template(folder, spec.values, name=shelf.metadata.name, namespace=namespace)


@shelves.related("v1", "ConfigMap")
def given(shelf: Shelf) -> str | None:
    return f"{shelf.spec.into or shelf.metadata.namespace}/given"
