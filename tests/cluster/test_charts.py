"""Charts under Towline, beside the same charts under real helm. They are in tests/charts."""

import base64
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.support.cluster import condition, resources, uid, version
from tests.support.installation import ROOT, clean_env
from tests.support.releases import variant
from tests.support.waiting import eventually
from towline.k8s.builtin import BUILT_IN_APIS
from towline.sandbox import find_binary

SHELF, WIDGET, CRD = "shelves.test/v1/Shelf", "parts.test/v1/Widget", "CustomResourceDefinition"
KINDS = ("ConfigMap", "Secret", "ServiceAccount", "Job", "policy/v1/PodDisruptionBudget")
NOT_THE_CHARTS = ("given", "default", "kube-root-ca.crt", "sh.helm.release.")


@pytest.fixture(scope="module")
def charts(tmp_path_factory):
    return shutil.copytree(ROOT / "tests/charts", tmp_path_factory.mktemp("charts") / "all")


@pytest.fixture(scope="module", autouse=True)
def shelves(install_for_module, charts):
    """Its Controller is not Ready until a parent has brought the CRD of one of its kinds."""
    target = variant(ROOT / "tests/operators/shelves.py", charts.parent, {"charts": str(charts)})
    path = f"{find_binary('helm').parent}{os.pathsep}{os.environ['PATH']}"
    return install_for_module(target, ("run",), wait=False, PATH=path)


@pytest.fixture
def helm(sandbox, tmp_path):
    env = clean_env(KUBECONFIG=sandbox.kubeconfig, HOME=tmp_path)

    def run(kube, *arguments):
        command = [find_binary("helm"), "--namespace", kube.namespace, *arguments]
        done = subprocess.run(command, env=env, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr

    return run


def namespace(kube, suffix):
    """With the object that the operator looks up."""
    other = kube.within(f"{kube.namespace}-{suffix}")
    kube.create("Namespace", other.namespace)
    other.create("ConfigMap", "given", data={"colour": "red"})
    return other


def shelve(kube, chart, into, name="a", **values):
    head = {"apiVersion": "shelves.test/v1", "kind": "Shelf", "metadata": {"name": name}}
    kube.apply(head | {"spec": {"chart": chart, "into": into.namespace, "values": values}})


def remove(kube, name="a"):
    kube.delete(SHELF, name)
    kube.wait_gone(SHELF, name)


def secret(kube, name):
    data = kube.get("Secret", name)["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


class History:
    """What a namespace held after each step, and which objects that step created, in order."""

    def __init__(self, kube, audit):
        self.kube, self._audit, self._mark = kube, audit, audit.mark()
        self.objects, self.created = [], []

    def look(self):
        kinds = [*KINDS, *([WIDGET] if self.kube.get(CRD, "widgets.parts.test") else [])]
        listed = ((kind, each) for kind in kinds for each in self.kube.list(kind))
        found = {
            f"{kind}/{each['metadata']['name']}": self._essence(kind, each)
            for kind, each in listed
            if not each["metadata"]["name"].startswith(NOT_THE_CHARTS)
        }
        crds = [each for each in self.kube.names(CRD) if each.endswith(".parts.test")]
        self.objects.append(found | {"crds": crds})
        writes, self._mark = self._audit.writes(self._mark), self._audit.mark()
        self.created.append(
            [
                each.name
                for each in writes
                if (each.namespace, each.code) == (self.kube.namespace, 201)
                and each.resource in ("configmaps", "secrets", "serviceaccounts", "jobs")
                and not each.name.startswith(NOT_THE_CHARTS)
            ]
        )

    def _essence(self, kind, found):
        theirs = re.compile("towline.dev/|meta.helm.sh/|managed-by|controller-uid|job-name")
        maps = (found["metadata"].get(key, {}) for key in ("labels", "annotations"))
        marks = {
            key: value for each in maps for key, value in each.items() if not theirs.search(key)
        }
        if kind == "Secret":
            return marks, secret(self.kube, found["metadata"]["name"])
        if kind == "Job":
            return marks, found["spec"]["template"]["spec"], found["status"].get("succeeded")
        return marks, found.get("data"), found.get("spec")

    def comparable(self):
        """Random values are numbered as they turn up, so one that changes still shows."""
        numbers, text = {}, json.dumps(self.objects, sort_keys=True)
        number = lambda found: f"random-{numbers.setdefault(found[0], len(numbers))}"  # noqa: E731
        return json.loads(re.sub(r"\b[A-Za-z0-9]{24}\b", number, text))


@pytest.mark.parametrize(
    "chart",
    [
        "definitions",
        "passwords",
        "capabilities",
        "sloppy",
        pytest.param("hooks", marks=pytest.mark.long),
    ],
)
def test_an_install_an_upgrade_and_a_removal_leave_what_helm_leaves(
    kube, audit, helm, charts, chart
):
    theirs = History(namespace(kube, "helm"), audit)
    for verb, *rest in (("install",), ("upgrade", "--set=word=two")):
        helm(theirs.kube, verb, "a", charts / chart, *rest)
        theirs.look()
    helm(theirs.kube, "uninstall", "a")
    theirs.look()
    if chart == "definitions":
        for name in theirs.objects[-1]["crds"]:
            kube.delete(CRD, name)
            kube.wait_gone(CRD, name)

    ours = History(namespace(kube, "towline"), audit)
    for values in ({}, {"word": "two"}):
        shelve(kube, chart, ours.kube, **values)
        kube.ready(SHELF, "a")
        if chart == "hooks":
            ours.kube.wait_gone("ServiceAccount", "y-runner")
            ours.kube.wait_gone("Job", "b-check")
        ours.look()
    remove(kube)
    ours.look()

    expected = theirs.comparable()
    assert len(expected[0]) > 1
    if chart == "hooks":
        assert ours.created == theirs.created
        assert ours.created[0][:4] == ["z-key", "y-runner", "b-check", "a-migrate"]
        # helm leaves its hooks' objects behind, and Towline removes them.
        expected[2] = {"crds": expected[2]["crds"]}
    for found, wanted in zip(ours.comparable(), expected, strict=True):
        assert found == wanted


def test_parents_share_a_charts_crds_and_none_changes_or_deletes_them(kube, charts):
    first, second = namespace(kube, "1"), namespace(kube, "2")
    shelve(kube, "definitions", first)
    kube.ready(SHELF, "a")
    mine, crd = kube.create(WIDGET, "mine"), kube.get(CRD, "widgets.parts.test")
    assert "towline" not in json.dumps(crd["metadata"] | {"managedFields": 0})

    crds = shutil.copytree(charts / "definitions", charts / "newer") / "crds/parts.yaml"
    crds.write_text(crds.read_text().replace("plural: widgets", "plural: widgets, shortNames: [w]"))
    shelve(kube, "newer", second, "b")
    kube.ready(SHELF, "b")
    for name in "ab":
        remove(kube, name)
    assert version(kube.get(CRD, "widgets.parts.test")) == version(crd)
    assert [uid(each) for each in kube.list(WIDGET, "")] == [uid(mine)]


def test_a_random_value_never_replaces_a_live_one(kube, shelves, audit):
    into = namespace(kube, "1")

    def checksum():
        return into.get("Deployment", "app")["spec"]["template"]["metadata"]["annotations"]

    def others():
        listed = (each for each in into.list("ConfigMap") if each["metadata"]["name"] != "given")
        return {uid(each): each["data"] for each in listed}

    shelve(kube, "randoms", into)
    eventually(lambda: {"sees": "1"} in others().values())
    kube.ready(SHELF, "a")
    first, before, kept = secret(into, "bare"), checksum(), others()

    shelves.one("run").stop()
    mark = audit.mark()
    shelves.start("run").wait_ready()
    eventually(lambda: shelves.reconciles() >= len(kube.list(SHELF, "")))
    kube.patch(SHELF, "a", {"metadata": {"labels": {"a": "b"}}})
    shelve(kube, "randoms", into, word="two")
    kube.ready(SHELF, "a")
    url = first["url"].replace("@one", "@two")
    assert secret(into, "bare") == first | {"url": url, "later": first["password"]}
    assert others() == kept
    assert checksum() != before
    writes = (each for each in audit.writes(mark) if each.namespace == into.namespace)
    assert [each.name for each in writes].count("bare") == 1


def test_a_lookup_follows_related_objects_and_sees_no_others(kube):
    into = namespace(kube, "1")
    into.create("ConfigMap", "absent", data={"is": "not related"})
    shelve(kube, "passwords", into)
    kube.ready(SHELF, "a")
    into.patch("ConfigMap", "given", {"data": {"colour": "blue"}})
    into.wait(
        "ConfigMap", "found", lambda found: found["data"] == {"given": "blue", "absent": "{}"}
    )


def test_a_release_that_helm_installed_is_adopted_with_its_passwords(kube, helm, charts):
    into = namespace(kube, "1")
    helm(into, "install", "a", charts / "passwords")
    before = secret(into, "login"), secret(into, "seed")
    offer = {"metadata": {"annotations": {"towline.dev/adopt": f"Shelf/{kube.namespace}/a"}}}
    for kind, name in (("Secret", "login"), ("Secret", "seed"), ("ConfigMap", "found")):
        into.patch(kind, name, offer)
    shelve(kube, "passwords", into)
    kube.ready(SHELF, "a")
    assert (secret(into, "login"), secret(into, "seed")) == before
    remove(kube)
    assert into.names("Secret", labelSelector="owner!=helm") == ["seed"]


def test_a_hook_that_has_not_finished_holds_the_rest_and_the_status_names_a_quota(kube):
    into = namespace(kube, "1")
    into.create("ResourceQuota", "full", spec={"hard": {"pods": "0"}})
    into.wait("ResourceQuota", "full", lambda quota: quota["status"]["used"])
    shelve(kube, "hooks", into)
    shelf = kube.wait(SHELF, "a", lambda shelf: "exceeded quota: full" in json.dumps(shelf))
    said = {each["name"]: each.get("message", "") for each in resources(shelf, "chart")}
    assert "its last Pod was refused: exceeded quota: full" in said["b-check"]
    assert said["main"] == f"it waits for the hook Job {into.namespace}/b-check"
    assert condition(shelf, "Synced")["status"] == "False"
    assert into.names("Job") == ["b-check"] and into.get("ConfigMap", "main") is None


def test_a_quotas_refusal_of_a_stateful_sets_pods_is_in_the_status_until_it_ends(kube, charts):
    into = namespace(kube, "1")
    into.create("ResourceQuota", "full", spec={"hard": {"pods": "0"}})
    into.wait("ResourceQuota", "full", lambda quota: quota["status"]["used"])
    workload = shutil.copytree(charts / "randoms", charts / "set") / "templates/deployment.yaml"
    text = workload.read_text().replace("Deployment", "StatefulSet")
    workload.write_text(text.replace("replicas: 0", "replicas: 1"))
    shelve(kube, "set", into)
    kube.wait_condition(SHELF, "a", "Ready", "False", "its last Pod was refused: exceeded quota")
    into.delete("ResourceQuota", "full")
    assert "quota" not in json.dumps(kube.ready(SHELF, "a")["status"]["resources"])


def test_the_apis_that_a_chart_is_told_of_offline_are_served(kube):
    for api_version, kinds in BUILT_IN_APIS.kinds.items():
        root = "api" if api_version == "v1" else "apis"
        listed = kube.request("GET", f"/{root}/{api_version}")["resources"]
        assert kinds == {e["kind"]: e["namespaced"] for e in listed if "/" not in e["name"]}
