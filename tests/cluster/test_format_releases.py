"""Releases of a Composition and of OAM, and a CRD that drops its stored version."""

import json

import pytest

from tests.support.waiting import eventually

XRD = """
apiVersion: apiextensions.crossplane.io/v2
kind: CompositeResourceDefinition
metadata: {name: silos.silos.example.com}
spec:
  group: silos.example.com
  scope: Namespaced
  names: {kind: Silo, plural: silos}
  versions:
    - name: VERSION
      served: true
      referenceable: true
      schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object}}}}
---
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata: {name: silo}
spec:
  compositeTypeRef: {apiVersion: silos.example.com/VERSION, kind: Silo}
  mode: Pipeline
  pipeline:
    - step: resources
      functionRef: {name: function-patch-and-transform}
      input:
        apiVersion: pt.fn.crossplane.io/v1beta1
        kind: Resources
        resources:
          - name: SLOT
            readinessChecks: [{type: None}]
            base: {apiVersion: bins.example.com/v1, kind: Bin, spec: {forProvider: {size: 1}}}
"""
SILO, BIN = "silos.example.com/v1/Silo", "bins.example.com/v1/Bin"
OAM = "core.oam.dev/v1alpha2"
PLATFORM = """
import towline.oam as oam

operator = oam.oam_operator([("v1", "Secret")])
"""


@pytest.mark.long
def test_guarantee_16_a_composition_that_renames_a_managed_resource(install, kube, tmp_path):
    def target(slot, version="v1"):
        path = tmp_path / f"{slot}-{version}.yaml"
        path.write_text(XRD.replace("SLOT", slot).replace("VERSION", version))
        return path

    def release(path):
        earlier = towline.all("renderer")
        towline.cli("install", path, "--rollout", "1", "--revision", path.stem)
        towline.start("renderer", path, TOWLINE_REVISION=path.stem)
        earlier[0].stop()
        done = towline.cli("rollout", "silo", "--wait", "-o", "json", check=False)
        return done.returncode, json.loads(done.stdout)

    kube.define(BIN, "bins", status=False)
    towline = install(target("first"))
    for name in "abc":
        kube.create(SILO, name, spec={})
    for name in "abc":
        kube.ready(SILO, name)
    bins = kube.names(BIN)

    code, found = release(target("renamed"))
    assert (code, found["state"], found["held"], found["reached"]) == (1, "Holding", 1, 1)
    assert set(bins) < set(kube.names(BIN)) and len(kube.names(BIN)) == 4
    towline.cli("approve", "silo")
    towline.cli("rollout", "silo", "--wait")
    eventually(lambda: len(now := kube.names(BIN)) == 3 and not set(now) & set(bins))

    refused = towline.cli("install", target("renamed", "v2"), check=False)
    assert refused.returncode == 2
    assert "drop the stored version v1, in which 3 Silo objects" in refused.stderr
    towline.cli("install", target("renamed", "v2"), "--allow-data-loss")
    assert kube.names("silos.example.com/v2/Silo") == ["a", "b", "c"]
    crd = kube.get("CustomResourceDefinition", "silos.silos.example.com")
    assert [each["name"] for each in crd["spec"]["versions"]] == ["v2"]


@pytest.mark.long
def test_guarantee_16_oam_holds_what_a_release_drops_and_not_what_a_user_does(
    install, kube, tmp_path
):
    def configure(*names):
        components = [{"componentName": name} for name in names]
        kube.apply(document("ApplicationConfiguration", "app", components=components))

    def document(kind, name, **spec):
        return {"apiVersion": OAM, "kind": kind, "metadata": {"name": name}, "spec": spec}

    good, bad = tmp_path / "good.py", tmp_path / "bad.py"
    good.write_text(PLATFORM)
    bad.write_text(PLATFORM + "oam.configuration._put = lambda *_: None\n")
    towline = install(good, ("run",))
    for name in ("one", "two"):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
        kube.apply(document("Component", name, workload=secret))
    configure("one", "two")
    kube.wait("Secret", "two")
    configure("one")
    kube.wait_gone("Secret", "two")

    towline.one("run").stop()
    towline.start("run", bad)
    kube.wait_condition(f"{OAM}/ApplicationConfiguration", "app", "Synced", "False", "approve")
    assert kube.names("Secret") == ["one"]
    towline.one("run").stop()
    towline.start("run", good)
    kube.ready(f"{OAM}/ApplicationConfiguration", "app")
