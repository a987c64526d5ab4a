"""Small XRDs and pipelines, for tests of Crossplane functions."""

import textwrap

from towline.crossplane.functions.runners import Runners, read_addresses
from towline.crossplane.loader import load_documents
from towline.documents import Document
from towline.testing import render

GROUP = "apiextensions.crossplane.io"
NAME = "crossplane.io/composition-resource-name"
THING = {"apiVersion": "cloud.example.com/v1", "kind": "Thing"}
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
READY = {"conditions": [{"type": "Ready", "status": "True"}]}
AUTO_READY = {"step": "ready", "functionRef": {"name": "function-auto-ready"}}


def definition(kind="XApp", api="v1", group="example.com", **spec):
    schema = {"openAPIV3Schema": {"properties": {"spec": ANYTHING, "status": ANYTHING}}}
    version = {"name": "v1", "served": True, "referenceable": True, "schema": schema}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    return {
        "apiVersion": f"{GROUP}/{api}",
        "kind": "CompositeResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}"},
        "spec": {"group": group, "names": names, "versions": [version], **spec},
    }


def composition(*steps, kind="XApp", group="example.com", name="main", kinds=None, **spec):
    return {
        "apiVersion": f"{GROUP}/v1",
        "kind": "Composition",
        "metadata": {"name": name, "annotations": {"towline.dev/kinds": kinds} if kinds else {}},
        "spec": {
            "compositeTypeRef": {"apiVersion": f"{group}/v1", "kind": kind},
            "mode": "Pipeline",
            "pipeline": list(steps),
            **spec,
        },
    }


def step(name, function, given=None, **more):
    return {"step": name, "functionRef": {"name": function}, "input": given, **more}


def go(template, name="go", given=None, **more):
    kind = {"apiVersion": "gotemplating.fn.crossplane.io/v1beta1", "kind": "GoTemplate"}
    source = {"source": "Inline", "inline": {"template": textwrap.dedent(template).lstrip("\n")}}
    return step(name, "function-go-templating", kind | source | (given or {}), **more)


def kcl(source, name="kcl", **spec):
    spec = {"source": textwrap.dedent(source).lstrip("\n"), **spec}
    given = {"apiVersion": "krm.kcl.dev/v1alpha1", "kind": "KCLInput", "spec": spec}
    return step(name, "function-kcl", given)


def python(script, name="python", **more):
    given = {"apiVersion": "python.fn.crossplane.io/v1beta1", "kind": "Script"}
    given["script"] = textwrap.dedent(script).lstrip("\n")
    return step(name, "function-python", given, **more)


def patches(*resources, name="patches", group="pt.fn.crossplane.io"):
    given = {"apiVersion": f"{group}/v1beta1", "kind": "Resources", "resources": list(resources)}
    return step(name, "function-patch-and-transform", given)


def live(name, **fields):
    return THING | {"metadata": {"name": f"live-{name}", "annotations": {NAME: name}}, **fields}


def secret(name, **data):
    metadata = {"name": name, "namespace": "vault"}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}


def credentials(name="login"):
    where = {"name": name, "namespace": "vault"}
    return [{"name": "cloud", "source": "Secret", "secretRef": where}]


def load(*documents, functions=(), note=lambda _: None, rehearse=False, **options):
    runners = Runners(read_addresses(functions), **options)
    given = [Document(each, "file.yaml") for each in documents]
    return load_documents(given, note, runners, rehearse=rehearse)


def run(*steps, spec=None, status=None, observed=(), xrd=None, **options):
    """Render the XApp "app" with a pipeline."""
    made = composition(*steps, writeConnectionSecretsToNamespace="vault")
    (operator,) = load(xrd or definition(), made, **options)
    parent = {"apiVersion": "example.com/v1", "kind": "XApp", "metadata": {"name": "app"}}
    return render(operator, parent | {"spec": spec or {}, "status": status or {}}, observed)


def states(done):
    return {each["slot"]: each["state"] for each in done.status["resources"]}


def conditions(done):
    return {each["type"]: each for each in done.status["conditions"]}
