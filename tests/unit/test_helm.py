"""`towline.helm.template`, with the real helm."""

import os
import shutil

import pytest

import towline
from tests.operators import shelves
from tests.support.installation import ROOT
from towline import Fail, testing
from towline.sandbox import find_binary, free_port

CHARTS = ROOT / "tests/charts"
HOOK = """apiVersion: v1
kind: ConfigMap
metadata: {{name: {0}, annotations: {{helm.sh/hook: {0}}}}}
"""


@pytest.fixture
def chart(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(find_binary("helm").parent), prepend=os.pathsep)
    return shutil.copytree(ROOT / "examples/13_helm/chart", tmp_path / "my chart")


def template(chart, name="shop", **values):
    manifests = towline.helm.template(chart, values, name=name, namespace="n")
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in manifests}


def test_values_choose_what_is_rendered(chart):
    assert sorted(template(chart)) == ["Deployment/shop", "Service/shop"]
    made = template(chart, maxMemory="1mb", replicas=3)
    assert made["ConfigMap/shop"]["data"] == {"redis.conf": "maxmemory 1mb"}
    assert made["Deployment/shop"]["spec"]["replicas"] == 3


def test_helm_runs_again_only_when_an_input_or_a_file_has_changed(chart, monkeypatch):
    template(chart)["Service/shop"].clear()
    monkeypatch.setenv("PATH", "")
    assert template(chart)["Service/shop"]["spec"]["ports"] == [{"port": 6379}]
    (chart / "templates/service.yaml").unlink()
    with pytest.raises(Exception, match="helm is not on the PATH; install it"):
        template(chart)


def test_a_hook_for_a_delete_or_a_test_is_left_out(chart):
    for hook in ("pre-install", "pre-delete", "test"):
        (chart / f"templates/{hook}.yaml").write_text(HOOK.format(hook))
    assert [name for name in template(chart) if "ConfigMap" in name] == ["ConfigMap/pre-install"]


def test_a_manifest_goes_to_the_releases_namespace_and_a_repeated_keys_last_wins(chart):
    metadata = template(CHARTS / "sloppy")["ConfigMap/repeats"]["metadata"]
    assert (metadata["namespace"], metadata["labels"]) == ("n", {"app": "last"})


def test_an_archive_gives_the_same_as_its_folder(chart, tmp_path):
    archive = shutil.make_archive(tmp_path / "packed", "gztar", CHARTS, "definitions")
    made = template(archive, word="two")
    assert made == template(CHARTS / "definitions", word="two")
    assert made["Widget/shop"]["spec"]["gadgets"] is True


def test_a_kind_that_a_template_defines_can_be_used_at_once(chart):
    shutil.copy(CHARTS / "definitions/crds/parts.yaml", chart / "templates")
    shutil.copy(CHARTS / "definitions/templates/all.yaml", chart / "templates")
    assert "Widget/shop" in template(chart)


def test_the_environment_cannot_lead_helm_to_a_cluster(chart, monkeypatch):
    monkeypatch.setenv("HELM_KUBEAPISERVER", f"http://127.0.0.1:{free_port()}")
    made = template(CHARTS / "capabilities")
    assert made["PodDisruptionBudget/budget"]["apiVersion"] == "policy/v1"


def test_with_no_cluster_a_lookup_sees_the_observed_objects(chart):
    def stored(kind, name, **data):
        return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "data": data}

    spec = shelves.ShelfSpec(chart="passwords")
    shelf = shelves.Shelf(metadata=towline.ObjectMeta(name="a"), spec=spec)
    observed = [
        stored("ConfigMap", "given", colour="red"),
        stored("Secret", "login", password="cHc="),
    ]
    rendered = testing.render(shelves.operator, shelf, observed=observed)
    made = {each["metadata"]["name"]: each["data"] for each in rendered.children}
    assert (made["found"]["given"], made["login"]["password"]) == ("red", "cHc=")
    assert not rendered.warnings


def test_mistakes_are_named(chart):
    with pytest.raises(Fail, match=r"helm: .*deployment.yaml.*an image is required"):
        template(chart, image=None)
    with pytest.raises(Fail, match="release name"):
        template(chart, name="--help")
    with pytest.raises(Fail, match="is no chart; give a folder"):
        template("bitnami/redis")
