"""`towline diff -f`, checked against what the edit then does."""

import json

import pytest
import yaml

from tests.support.cluster import version
from tests.support.compositions import AUTO_READY, composition, definition, go
from tests.support.installation import towline as command

GROUP = "edits.example.com"
FARM, APP, XAPP, BARN = (f"{GROUP}/v1/{kind}" for kind in ("Farm", "App", "XApp", "Barn"))

OPERATOR = """
from towline import Manifest, Model, Operator, Resource, resource


class FarmSpec(Model):
    size: int = 1
    silo: str | None = None


@resource("edits.example.com/v1")
class Farm(Resource):
    spec: FarmSpec


operator = Operator("farms")
farms = operator.controller(Farm)


@farms.child("v1", "ConfigMap")
def plan(farm: Farm) -> Manifest:
    return {"data": {"size": str(farm.spec.size)}}


@farms.child("v1", "ConfigMap", precious=True)
def silo(farm: Farm) -> Manifest | None:
    return farm.spec.silo and {"metadata": {"name": farm.spec.silo}}
"""
BARNS = """
{{- $spec := .observed.composite.resource.spec }}
{{- range $name, $hay := $spec.barns }}
---
apiVersion: edits.example.com/v1
kind: Barn
metadata:
  name: {{ $name }}
  namespace: {{ $spec.claimRef.namespace }}
  annotations: { {{ setResourceNameAnnotation $name }} }
spec: {hay: "{{ $hay }}"}
{{- end }}
"""
LOFT = """
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .observed.composite.resource.metadata.name }}-loft
  annotations:
    {{ setResourceNameAnnotation "loft" }}
    gotemplating.fn.crossplane.io/ready: "True"
data: {hay: "{{ .observed.composite.resource.spec.hay }}"}
"""


@pytest.fixture(scope="module")
def farms(install_for_module, tmp_path_factory):
    (target := tmp_path_factory.mktemp("farms") / "farms.py").write_text(OPERATOR)
    return install_for_module(str(target), ("run",))


@pytest.fixture(scope="module")
def platform(install_for_module, tmp_path_factory):
    documents = [
        definition(group=GROUP, claimNames={"kind": "App", "plural": "apps"}),
        composition(go(BARNS), AUTO_READY, group=GROUP),
        definition("Barn", "v2", GROUP),
        composition(go(LOFT), kind="Barn", group=GROUP, name="barn"),
    ]
    target = tmp_path_factory.mktemp("platform") / "platform.yaml"
    target.write_text(yaml.safe_dump_all(documents))
    return install_for_module(str(target), ("run",))


def written(kube, kind, name, **spec):
    api_version, _, kind = kind.rpartition("/")
    metadata = {"name": name, "namespace": kube.namespace}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def diff(towline, tmp_path, *documents, output="json"):
    (tmp_path / "edited.yaml").write_text(yaml.safe_dump_all(documents))
    arguments = (towline.target, "-f", tmp_path / "edited.yaml", "-o", output)
    return towline.cli("diff", *arguments, check=False)


def changes(done):
    found = json.loads(done.stdout)
    assert (found["failures"], found["unknown"]) == ([], [])
    assert not any(each["held"] for each in found["changes"])
    return {
        (each["verb"], each["kind"], each["name"]): {
            field["path"]: (field.get("before"), field.get("after")) for field in each["fields"]
        }
        for each in found["changes"]
    }


def test_an_edit_of_a_python_parent_shows_what_it_changes_and_deletes(kube, farms, tmp_path):
    for name in ("north", "south"):
        kube.apply(written(kube, FARM, name, size=2, silo=f"{name}-silo"), "a-gitops-tool")
        kube.ready(FARM, name)
    same = diff(farms, tmp_path, written(kube, FARM, "north", size=2, silo="north-silo"))
    assert (same.returncode, changes(same)) == (0, {})

    before = [version(each) for kind in (FARM, "ConfigMap") for each in kube.list(kind)]
    edited, new = written(kube, FARM, "north", size=3), written(kube, FARM, "east")
    done = diff(farms, tmp_path, edited, new)
    found = changes(done)
    assert found.pop(("create", "ConfigMap", "east"))["data.size"] == (None, '"1"')
    assert done.returncode == 1 and found.pop(("create", "Farm", "east")) is not None
    assert found == {
        ("update", "Farm", "north"): {"spec.size": ("2", "3"), "spec.silo": ('"north-silo"', None)},
        ("update", "ConfigMap", "north"): {"data.size": ('"2"', '"3"')},
        ("delete", "ConfigMap", "north-silo"): {},
    }
    assert before == [version(each) for kind in (FARM, "ConfigMap") for each in kube.list(kind)]

    kube.apply(edited, "a-gitops-tool")
    kube.wait_gone("ConfigMap", "north-silo")


@pytest.mark.long
def test_an_edit_that_would_be_refused_and_a_file_with_no_parent_say_so(kube, farms, tmp_path):
    kube.create(FARM, "north", spec={})
    misspelt = written(kube, FARM, "west", sise=2)
    done = diff(farms, tmp_path, written(kube, FARM, "north", size="big"), misspelt, output="text")
    assert "the API server does not know spec.sise" in done.stdout
    assert done.returncode == 1 and "the edit is refused" in done.stdout
    assert "spec.size" in done.stdout

    done = diff(farms, tmp_path, written(kube, "v1/ConfigMap", "north"))
    assert done.returncode == 2 and f"this operator serves Farm.{GROUP}" in done.stderr


@pytest.mark.long
def test_an_edit_may_use_a_field_that_only_the_target_has_yet(kube, farms, tmp_path):
    kube.create(FARM, "north", spec={"size": 2})
    kube.ready(FARM, "north")
    code = OPERATOR.replace("    silo: str", "    crop: str | None = None\n    silo: str")
    (tmp_path / "next.py").write_text(
        code.replace('{"size": str', '{"crop": farm.spec.crop, "size": str')
    )
    edited = yaml.safe_dump(written(kube, FARM, "north", size=2, crop="rye"))
    arguments = ("diff", tmp_path / "next.py", "-f", "-", "-o", "json")
    done = command(*arguments, env=farms.env, input=edited, check=False)
    assert changes(done)["update", "ConfigMap", "north"] == {"data.crop": (None, '"rye"')}


def test_an_edit_of_a_claim_is_followed_down_to_what_its_composites_make(kube, platform, tmp_path):
    kube.apply(written(kube, APP, "app", barns={"red": 1, "old": 1}), "kubectl")
    composite = kube.ready(APP, "app")["spec"]["resourceRef"]["name"]

    edited = written(kube, APP, "app", barns={"red": 2, "new": 1})
    found = changes(diff(platform, tmp_path, edited))
    assert found.keys() == {
        ("update", "App", "app"),
        ("update", "XApp", composite),
        ("update", "Barn", "red"),
        ("update", "ConfigMap", "red-loft"),
        ("create", "Barn", "new"),
        ("create", "ConfigMap", "new-loft"),
        ("delete", "Barn", "old"),
        ("delete", "ConfigMap", "old-loft"),
    }
    assert found["update", "ConfigMap", "red-loft"] == {"data.hay": ('"1"', '"2"')}
    assert all(path.startswith("spec.barns.") for path in found["update", "App", "app"])

    first = changes(diff(platform, tmp_path, written(kube, APP, "first", barns={"blue": 1})))
    assert sorted(key[:2] for key in first) == [
        ("create", kind) for kind in ("App", "Barn", "ConfigMap", "XApp")
    ]

    kube.apply(edited, "kubectl")
    kube.wait("ConfigMap", "red-loft", lambda each: each["data"] == {"hay": "2"})
    kube.wait("ConfigMap", "new-loft")
    kube.wait_gone(BARN, "old")
