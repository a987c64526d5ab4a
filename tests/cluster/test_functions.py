"""Compositions with functions, on a real cluster."""

import base64
import shutil

import pytest
import yaml

from tests.support.cluster import condition, uid, version
from tests.support.compositions import (
    AUTO_READY,
    READY,
    composition,
    credentials,
    definition,
    go,
)
from tests.support.functions import Pythonic
from tests.support.installation import ROOT
from tests.support.waiting import eventually

EXAMPLE = ROOT / "examples/10_functions"
DATA = ROOT.parent / "shared/data/crossplane/functions"
INBOX, MAILBOX = "platform.example.com/v1/Inbox", "platform.example.com/v1/Mailbox"
QUEUE = "cloud.example.com/v1/Queue"
GROUP = "functions.example.com"
LAB, DATABASE, XDATABASE = (f"{GROUP}/v1/{kind}" for kind in ("Lab", "Database", "XDatabase"))

LAB_TEMPLATE = """
{{- $spec := .observed.composite.resource.spec }}
{{- $login := getCredentialData . "cloud" }}
{{- if $spec.fail }}{{ fail (print "refused " (toString $login.password)) }}{{ end }}
{{- if $spec.explode }}{{ repeat 9999999999 "a" }}{{ end }}
apiVersion: meta.gotemplating.fn.crossplane.io/v1alpha1
kind: ExtraResources
requirements:
  peers:
    apiVersion: v1
    kind: ServiceAccount
    matchLabels: {peer-of: {{ .observed.composite.resource.metadata.namespace }}}
{{- range $spec.files }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ . }}
  annotations: { {{ setResourceNameAnnotation . }} }
data:
  peers: "{{ getExtraResources $ "peers" | len }}"
  salt: "{{ if $spec.salt }}{{ randAlpha 20 }}{{ end }}"
{{- end }}
{{- with $spec.also }}
---
{{ toYaml . }}
{{- end }}
---
apiVersion: meta.gotemplating.fn.crossplane.io/v1alpha1
kind: ClaimConditions
conditions: [{type: Checked, status: "True", reason: Fine}]
---
apiVersion: functions.example.com/v1
kind: Lab
status: {token: "{{ if $spec.restless }}{{ uuidv4 }}{{ end }}"}
"""
DATABASE_STEP = {
    "step": "kcl",
    "functionRef": {"name": "function-kcl"},
    "input": {
        "apiVersion": "krm.kcl.dev/v1alpha1",
        "kind": "KCLInput",
        "spec": {
            "source": """
_meta = {apiVersion = "meta.krm.kcl.dev/v1alpha1"}
items = [
    {**_meta, kind = "CompositeConnectionDetails", data.host = "ZGI="}
    {**_meta, kind = "Conditions", conditions = [
        {target = "CompositeAndClaim", condition = {type = "Public", status = "True", reason = "A"}}
        {condition = {type = "Private", status = "True", reason = "B"}}
    ]}
    {**_meta, kind = "Events", events = [
        {target = "CompositeAndClaim", event = {type = "Warning", reason = "Told", message = "hi"}}
        {event = {reason = "Kept", message = "inside"}}
    ]}
]
"""
        },
    },
}


@pytest.fixture(scope="module")
def pythonic():
    with Pythonic() as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def towline(install_for_module, admin, pythonic, tmp_path_factory):
    admin.define(QUEUE, "queues")
    admin.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "vault"}})
    admin.create("Secret", "lab-login", "vault", stringData={"password": "hunter2"})
    target = tmp_path_factory.mktemp("functions") / "target"
    for folder in ("inline", "grpc"):
        shutil.copytree(EXAMPLE / folder, target / folder)
    lab = composition(
        go(LAB_TEMPLATE, credentials=credentials("lab-login")),
        AUTO_READY,
        kind="Lab",
        group=GROUP,
        name="lab",
        kinds=f"v1/ConfigMap, {LAB}",
    )
    lab["metadata"]["annotations"]["towline.dev/read-kinds"] = "v1/ServiceAccount"
    claims = {"kind": "Database", "plural": "databases"}
    documents = [
        definition("Lab", "v2", GROUP),
        lab,
        definition("XDatabase", "v1", GROUP, claimNames=claims),
        composition(DATABASE_STEP, kind="XDatabase", group=GROUP, name="database"),
    ]
    (target / "more.yaml").write_text(yaml.safe_dump_all(documents))
    if DATA.is_dir():
        admin.define("kubernetes.m.crossplane.io/v1alpha1/Object", "objects")
        for name in PUBLISHED:
            publish(name, target / name)
    functions = f"function-pythonic={pythonic.address}"
    return install_for_module(str(target), TOWLINE_FUNCTIONS=functions)


def provide(kube, name):
    kube.wait(QUEUE, name)
    kube.set_status(QUEUE, name, atProvider={"url": f"https://{name}"}, **READY)


@pytest.mark.parametrize("chosen", ["inbox-go", "inbox-kcl"])
def test_an_inline_composition_converges_changes_and_is_deleted(kube, chosen):
    spec = {"topics": ["a", "b"], "crossplane": {"compositionRef": {"name": chosen}}}
    kube.create(INBOX, "x", spec=spec)
    provide(kube, "x-a")
    found = kube.wait(INBOX, "x", lambda each: each["status"]["queuesWithUrl"] == 1)
    assert condition(found, "Ready")["status"] == "False" and not kube.get("ConfigMap", "x-urls")

    provide(kube, "x-b")
    kube.ready(INBOX, "x")
    assert kube.get("ConfigMap", "x-urls")["data"] == {"a": "https://x-a", "b": "https://x-b"}

    kube.edit(INBOX, "x", topics=["b"])
    kube.wait_gone(QUEUE, "x-a")
    kube.wait("ConfigMap", "x-urls", lambda each: each["data"] == {"b": "https://x-b"})
    kube.delete(INBOX, "x")
    kube.wait_gone(QUEUE, "x-b")


@pytest.mark.long
def test_guarantee_13_a_function_that_is_down_changes_nothing_and_is_reported(
    kube, towline, pythonic
):
    kube.create(MAILBOX, "m", spec={})
    provide(kube, "m")
    assert kube.ready(MAILBOX, "m")["status"]["url"] == "https://m"
    before = kube.get(QUEUE, "m")

    pythonic.kill()
    try:
        kube.edit(MAILBOX, "m", retentionDays=1)
        found = kube.synced(MAILBOX, "m", status="False", says='step "queue": the function')
        assert condition(found, "Ready")["status"] == "False"
        assert found["status"]["url"] == "https://m"
        assert version(kube.get(QUEUE, "m")) == version(before)
        controller = {"name": "mailbox-platform-example-com", "namespace": towline.namespace}
        kube.ready("Controller", **controller, status="False", says="is unavailable")
    finally:
        pythonic.start()
    kube.ready(MAILBOX, "m")
    kube.ready("Controller", **controller)
    after = kube.get(QUEUE, "m")
    assert (uid(after), after["spec"]["forProvider"]["retentionSeconds"]) == (uid(before), 86400)


@pytest.mark.parametrize(("flag", "says"), [("fail", "refused ***"), ("explode", "256 MiB")])
def test_guarantee_4_a_step_that_fails_prunes_nothing_and_undoing_the_edit_mends_it(
    kube, towline, flag, says
):
    kube.create(LAB, "lab", spec={"files": ["a", "b"]})
    kube.ready(LAB, "lab")
    before = [version(kube.get("ConfigMap", name)) for name in "ab"]

    kube.edit(LAB, "lab", files=["a"], **{flag: True})
    found = kube.synced(LAB, "lab", status="False", says=says)
    assert condition(found, "Checked")["status"] == "Unknown"
    assert [each["name"] for each in found["status"]["resources"]] == ["a", "b"]
    kube.create(LAB, "neighbour", spec={"files": ["c"]})
    kube.ready(LAB, "neighbour")

    kube.edit(LAB, "lab", files=["a", "b"], **{flag: None})
    assert condition(kube.ready(LAB, "lab"), "Checked")["status"] == "True"
    assert [version(kube.get("ConfigMap", name)) for name in "ab"] == before
    assert "hunter2" not in f"{towline.log} {kube.events('lab')}"


def also(api_version, kind, **fields):
    notes = {"gotemplating.fn.crossplane.io/composition-resource-name": "also"}
    return {"apiVersion": api_version, "kind": kind, "metadata": {"annotations": notes}, **fields}


@pytest.mark.parametrize(
    ("child", "says"),
    [
        (also("v1", "ConfigMap", data={"bad key": "x"}), "bad key"),
        (also("v1", "Service"), f"towline.dev/kinds: {LAB}, v1/ConfigMap, v1/Service"),
    ],
)
def test_guarantee_4_one_invalid_or_unlisted_child_fails_alone(kube, child, says):
    kube.create(LAB, "lab", spec={"files": ["a"], "also": child})
    kube.synced(LAB, "lab", status="False", says=says)
    assert kube.get("ConfigMap", "a") and not kube.names("Service")
    kube.edit(LAB, "lab", also=None)
    kube.ready(LAB, "lab")


def test_what_is_required_is_watched_in_every_namespace(kube):
    kube.create(LAB, "lab", spec={"files": ["a"]})
    kube.wait("ConfigMap", "a", lambda each: each["data"]["peers"] == "0")
    labels = {"labels": {"peer-of": kube.namespace}}
    kube.create("ServiceAccount", kube.namespace, "vault", metadata=labels)
    kube.wait("ConfigMap", "a", lambda each: each["data"]["peers"] == "1")
    kube.delete("ServiceAccount", kube.namespace, "vault")
    kube.wait("ConfigMap", "a", lambda each: each["data"]["peers"] == "0")


def test_guarantee_9_a_template_that_is_never_the_same_is_slowed_and_named(kube):
    kube.create(LAB, "child", spec={"files": ["a", "b"], "salt": True})
    kube.create(LAB, "status", spec={"restless": True})
    kube.wait_condition(LAB, "child", "Stable", "False", says="writes on every reconcile")
    eventually(lambda: "StatusUnstable" in [each["reason"] for each in kube.events("status")])
    for name in ("child", "status"):
        kube.delete(LAB, name)


def test_composites_that_nest_without_end_are_stopped(kube):
    spec = {}
    for _ in range(12):
        spec = {"also": also(f"{GROUP}/v1", "Lab", spec=spec)}
    kube.create(LAB, "lab", spec=spec)
    eventually(lambda: "may be nested 10 deep" in str(kube.list(LAB)))
    assert len(kube.names(LAB)) == 11
    kube.delete(LAB, "lab")


def test_a_claim_gets_the_details_conditions_and_events_that_are_meant_for_it(kube):
    kube.create(DATABASE, "db", spec={"writeConnectionSecretToRef": {"name": "db"}})
    claim = kube.ready(DATABASE, "db")
    assert base64.b64decode(kube.wait("Secret", "db")["data"]["host"]) == b"db"
    assert condition(claim, "Public")["reason"] == "A" and not condition(claim, "Private")
    composite = claim["spec"]["resourceRef"]["name"]
    assert condition(kube.get(XDATABASE, composite), "Private")

    def reasons(*where):
        return {each["reason"] for each in kube.events(*where)} & {"Told", "Kept"}

    eventually(lambda: reasons(composite, "default") == {"Told", "Kept"})
    eventually(lambda: reasons("db") == {"Told"})


PUBLISHED = ["namespace", "remote-cluster"]


def publish(name, folder):
    """As it is, with no list of kinds."""
    shutil.copytree(DATA / name / "apis", folder)


@pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_composition_converges(kube, name):
    parent = yaml.safe_load((DATA / name / "examples/xr.yaml").read_text())
    _, *children = yaml.safe_load_all((DATA / name / "golden/xr.yaml").read_text())
    parent["metadata"].pop("namespace", None)
    kube.apply(parent)
    where = f"{parent['apiVersion']}/{parent['kind']}", parent["metadata"]["name"]

    entries = kube.synced(*where)["status"]["resources"]
    specs = {
        c["metadata"]["annotations"]["crossplane.io/composition-resource-name"]: c["spec"]
        for c in children
    }
    assert {each["slot"] for each in entries} == specs.keys()
    for each in entries:
        child = f"{each['apiVersion']}/{each['kind']}", each["name"]
        assert kube.get(*child)["spec"] == specs[each["slot"]]
        kube.set_status(*child, **READY)
    kube.ready(*where)
