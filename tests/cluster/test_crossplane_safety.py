"""Edits and deletions that are harmless under Crossplane, on a real cluster."""

import base64

import pytest
import yaml

from tests.support.cluster import condition, resources, uid
from tests.support.compositions import AUTO_READY, READY, composition, definition, go

GROUP = "safety.example.com"
STORE, XSTORE, STACK, DISK = (f"{GROUP}/v1/{k}" for k in ("Store", "XStore", "Stack", "Disk"))
USAGE = "protection.crossplane.io/v1beta1/Usage"
EXTERNAL_NAME = "crossplane.io/external-name"
RELEASED = {"metadata": {"finalizers": None}}

DISK_TEMPLATE = f"""
name: disk
base:
  apiVersion: {GROUP}/v1
  kind: Disk
  spec: {{writeConnectionSecretToRef: {{name: from-provider}}}}
patches:
  - {{fromFieldPath: spec.claimRef.namespace, toFieldPath: metadata.namespace}}
  - {{fromFieldPath: spec.name, toFieldPath: metadata.name}}
  - {{fromFieldPath: spec.size, toFieldPath: spec.forProvider.size}}
  - {{fromFieldPath: spec.tags, toFieldPath: spec.forProvider.tags}}
  - fromFieldPath: metadata.annotations[{EXTERNAL_NAME}]
connectionDetails: [{{fromConnectionSecretKey: password}}, {{fromConnectionSecretKey: host}}]
"""
STACK_TEMPLATE = """
{{- $spec := .observed.composite.resource.spec }}
{{- range $spec.disks }}
---
apiVersion: safety.example.com/v1
kind: Disk
metadata:
  name: {{ . }}
  finalizers: [safety.example.com/provider]
  annotations:
    {{ setResourceNameAnnotation . }}
    gotemplating.fn.crossplane.io/ready: "True"
{{- end }}
{{- with $spec.uses }}
---
apiVersion: protection.crossplane.io/v1beta1
kind: Usage
metadata:
  name: order
  annotations: { {{ setResourceNameAnnotation "order" }} }
spec:
  by: {apiVersion: safety.example.com/v1, kind: Disk, resourceRef: {name: app}}
  of: {apiVersion: safety.example.com/v1, kind: Disk, resourceRef: {name: {{ . }}}}
{{- end }}
"""


@pytest.fixture(scope="module", autouse=True)
def towline(install_for_module, admin, tmp_path_factory):
    admin.define(DISK, "disks")
    store = composition(kind="XStore", group=GROUP, name="store")
    store["spec"] = {
        "compositeTypeRef": store["spec"]["compositeTypeRef"],
        "resources": [yaml.safe_load(DISK_TEMPLATE)],
    }
    documents = [
        definition("XStore", group=GROUP, claimNames={"kind": "Store", "plural": "stores"}),
        store,
        definition("Stack", "v2", GROUP),
        composition(
            go(STACK_TEMPLATE),
            AUTO_READY,
            kind="Stack",
            group=GROUP,
            name="stack",
            kinds=f"{DISK}, {USAGE}",
        ),
    ]
    target = tmp_path_factory.mktemp("safety") / "platform.yaml"
    target.write_text(yaml.safe_dump_all(documents))
    return install_for_module(str(target), ("run",))


def is_going(found):
    return "deletionTimestamp" in found["metadata"]


def annotate(kube, kind, name, key, value):
    kube.patch(kind, name, {"metadata": {"annotations": {key: value}}})


def test_no_edit_of_a_claim_replaces_repoints_or_strips_its_resource(kube):
    spec = {"name": "first", "size": 1, "tags": {"a": "1", "b": "2"}}
    kube.create(STORE, "shop", metadata={"annotations": {EXTERNAL_NAME: "real"}}, spec=spec)
    before = kube.wait(DISK, "first")
    kube.edit(DISK, "first", forProvider={"zone": "chosen by the provider"})

    for number, external_name in enumerate(("other", None)):
        annotate(kube, STORE, "shop", EXTERNAL_NAME, external_name)
        edit = {"name": "second", "size": None, "tags": {"a": number, "b": None}}
        kube.patch(STORE, "shop", {"spec": edit})
        disk = kube.wait(
            DISK, "first", lambda d, n=number: d["spec"]["forProvider"]["tags"]["a"] == n
        )
        assert disk["metadata"]["annotations"][EXTERNAL_NAME] == "real"
        kube.wait(STORE, "shop", lambda s: s["metadata"]["annotations"][EXTERNAL_NAME] == "real")

    assert (kube.names(DISK), uid(disk)) == (["first"], uid(before))
    kept = {"size": 1, "tags": {"a": 1, "b": "2"}, "zone": "chosen by the provider"}
    assert disk["spec"]["forProvider"] == kept


def test_a_password_outlasts_the_providers_secret(kube):
    def data(secret):
        return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}

    kube.create(STORE, "shop", spec={"name": "a", "writeConnectionSecretToRef": {"name": "login"}})
    kube.create("Secret", "from-provider", stringData={"password": "once", "host": "old"})
    kube.wait("Secret", "login")
    kube.delete("Secret", "from-provider")
    kube.create("Secret", "from-provider", stringData={"host": "new"})
    kube.wait("Secret", "login", lambda each: data(each) == {"password": "once", "host": "new"})


def test_a_providers_message_reaches_the_claim_and_goes_again(kube):
    kube.create(STORE, "shop", spec={"name": "a"})
    kube.wait(DISK, "a")
    denied = {"type": "Synced", "status": "False", "reason": "Error", "message": "AccessDenied"}
    kube.set_status(DISK, "a", conditions=[denied])
    kube.wait(STORE, "shop", lambda each: condition(each, "Ready")["reason"] == "Failed")
    kube.ready(STORE, "shop", status="False", says="disk: Error: AccessDenied")

    kube.set_status(DISK, "a", conditions=[denied, *READY["conditions"]])
    assert "AccessDenied" in condition(kube.ready(STORE, "shop"), "ResourcesSynced")["message"]
    kube.set_status(DISK, "a", **READY)
    kube.wait(STORE, "shop", lambda each: not condition(each, "ResourcesSynced"))


@pytest.mark.parametrize("paused", [STORE, XSTORE])
def test_a_pause_holds_up_a_deletion(kube, paused):
    kube.create(STORE, "shop", spec={"name": "a"})
    owner = kube.wait(DISK, "a")["metadata"]["ownerReferences"][0]["name"]
    name = "shop" if paused == STORE else owner
    annotate(kube, paused, name, "crossplane.io/paused", "true")
    kube.synced(paused, name, status="False", says="no child is written")

    kube.delete(STORE, "shop")
    kube.ready(paused, name, status="False", says="no child is deleted until")
    assert kube.get(DISK, "a")

    annotate(kube, paused, name, "crossplane.io/paused", None)
    kube.wait_gone(STORE, "shop")
    kube.wait_gone(DISK, "a")


@pytest.mark.parametrize("how", ["deleted", "pruned"])
def test_with_no_crossplane_a_usage_still_orders_the_deletes(kube, how):
    kube.create(STACK, "s", spec={"disks": ["app", "base"], "uses": "base"})
    kube.ready(STACK, "s")

    if how == "deleted":
        kube.delete(STACK, "s")
    else:
        kube.edit(STACK, "s", disks=None, uses=None)
    kube.wait(STACK, "s", lambda s: "once app has gone" in resources(s, "base")[0]["message"])
    kube.wait(DISK, "app", is_going)
    assert not is_going(kube.get(DISK, "base"))

    kube.patch(DISK, "app", RELEASED)
    kube.wait(DISK, "base", is_going)
    kube.patch(DISK, "base", RELEASED)
    kube.wait_gone(*((STACK, "s") if how == "deleted" else (DISK, "base")))


def test_a_child_in_use_is_not_pruned_and_a_usage_of_a_stranger_says_what_it_needs(kube):
    kube.create(STACK, "s", spec={"disks": ["app", "base"], "uses": "base"})
    kube.ready(STACK, "s")
    kube.edit(STACK, "s", disks=["app"])
    kube.ready(STACK, "s", status="False", says='the Usage "order" says it is in use')
    assert not is_going(kube.get(DISK, "base"))

    kube.edit(STACK, "s", disks=["app", "base"], uses="stranger")
    kube.ready(STACK, "s", status="False", says="only a running Crossplane can enforce it")


def test_a_pruned_usage_first_loses_the_label_that_would_keep_it(kube, admin):
    admin.define(USAGE, "usages")
    try:
        kube.create(STACK, "s", spec={"disks": ["app", "base"], "uses": "base"})
        assert kube.wait(USAGE, "order")["metadata"]["labels"]["crossplane.io/composite"] == "s"
        kube.patch(USAGE, "order", {"metadata": {"finalizers": ["crossplane.example.com/usage"]}})
        kube.ready(STACK, "s")

        kube.edit(STACK, "s", uses=None)
        going = kube.wait(USAGE, "order", is_going)
        assert "crossplane.io/composite" not in going["metadata"]["labels"]
        assert going["spec"]["of"]["resourceRef"] == {"name": "base"}
        kube.patch(USAGE, "order", RELEASED)
        kube.ready(STACK, "s")
    finally:
        admin.delete("CustomResourceDefinition", "usages.protection.crossplane.io")
