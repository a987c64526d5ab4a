"""`towline.helm.template`, with the real helm."""

import os
import shutil

import pytest

import towline
from tests.support.installation import ROOT
from towline import Fail
from towline.sandbox.binaries import find_binary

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


def test_mistakes_are_named(chart):
    with pytest.raises(Fail, match=r"helm: .*deployment.yaml.*an image is required"):
        template(chart, image=None)
    with pytest.raises(Fail, match="release name"):
        template(chart, name="--help")
    with pytest.raises(Fail, match="is no chart; give a folder"):
        template("bitnami/redis")
