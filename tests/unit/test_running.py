"""Patches, deletes, probes and pacing with no cluster: refusals at load, and what renders give."""

import re
import threading

import pytest
from kubernetes_asyncio.client import V1Service
from lightkube.models import core_v1
from lightkube.resources.apps_v1 import Deployment
from lightkube.resources.core_v1 import ConfigMap, Pod, Secret

from tests.support.installation import ROOT, towline
from towline import (
    Condition,
    DefinitionError,
    Manifest,
    Model,
    Observed,
    Operator,
    Resource,
    Selector,
    resource,
)
from towline.generate.install import operator_crds
from towline.generate.kinds import Kinds
from towline.generate.rbac import grants
from towline.operators.operator import contents
from towline.protocol.messages import Entry
from towline.status.entries import abridged
from towline.testing import render


class Spec(Model):
    version: str = "1"


class Status(Model):
    conditions: list[Condition] = []


@resource("example.com/v1")
class Db(Resource):
    spec: Spec
    status: Status | None = None


DB = {"apiVersion": "example.com/v1", "kind": "Db", "metadata": {"name": "d"}, "spec": {}}


def live(kind, name, api_version="v1", **fields):
    metadata = {"name": name, "uid": name, "labels": {"db": "d"}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def declare(source, **options):
    operator = Operator("db")
    names = globals() | {"operator": operator, "core_v1": core_v1, "threading": threading}
    names |= {"V1Service": V1Service, "Deployment": Deployment}
    if "operator.controller" not in source:
        names["dbs"] = operator.controller(Db, **options)
        source = f'@dbs.related("v1", "Pod")\ndef pods(db) -> Selector: return Selector()\n{source}'
    exec(source, names)
    for program in contents(operator).programs:
        program.check()
    operator_crds([operator])
    return operator


SLOT = "\ndef a(db) -> Manifest: ..."
FOREIGN = 'operator.controller(("v1", "Secret")'
MISUSES = {
    "@dbs.patch\ndef a(db): ...": "for the parent write @controller.patch()",
    "@dbs.delete\ndef a(db): ...": "write @controller.delete(pods), with a lookup",
    '@dbs.patch("pod")\ndef a(db, pod): ...': 'did you mean "pods"?',
    f"@dbs.child(Pod){SLOT}\n@dbs.delete(a)\ndef b(db, a): ...": "which is no related",
    "@dbs.patch(pods)\ndef a(db): ...": "must take the parent and the object first",
    "@dbs.patch(pods)\nasync def a(db, pod): ...": "move its I/O to a step",
    "@dbs.patch(pods)\ndef a(db, pod: Secret): ...": "that gives Pod in v1; write Observed",
    "@dbs.delete(pods)\ndef a(db): ...": "give it a parameter of that name",
    "@dbs.patch(pods)\ndef a(pod: Pod, db): ...": "make the parent its first parameter",
    "@dbs.probe(every=0)\ndef a(db): ...": "0.1 or more",
    "@dbs.probe(timeout=61)\ndef a(db): ...": "at most 60 seconds",
    "@dbs.probe\ndef a(db) -> list[threading.Thread]: ...": "Thread is no Model",
    "@dbs.probe\ndef a(db): yield": "make it return",
    "@dbs.probe\ndef a(db) -> str: ...\n@dbs.status\ndef s(db, a: str): ...": 'add "| None"',
    "@dbs.probe\ndef a(db): ...\n@dbs.finalizer\ndef f(db, a): ...": "no probe runs once",
    "@dbs.probe\ndef p(db, a): ...\n@dbs.child(Pod)\ndef a(db, p: str): ...": 'where "p" is taken',
    '@dbs.step(once_per="version")\ndef a(db): ...': "once_per=lambda db: db.spec.version",
    "@dbs.step(once_per=lambda: 1)\ndef a(db): ...": "must take the parent first",
    f"@{FOREIGN}).step(once_per=str)\ndef a(db): ...": "make the step safe to repeat",
    f"@dbs.child(Pod, max_unavailable=1){SLOT}": "annotate it -> list[Manifest]",
    f"@dbs.child(Pod, max_unavailable=0){SLOT}": "a count of 1 or more",
    f"@dbs.child(Pod, orphan=True){SLOT}": 'add strategy="recreate"',
    f'@dbs.child(Pod, on_conflict="adopt"){SLOT}': 'is "fail" or "skip"',
    f'@dbs.child(Pod, after_created="a"){SLOT}': "after_created= takes a list",
    f'@dbs.child(Pod, after_created=["a"]){SLOT}': "wait for each other",
    f"@dbs.child(core_v1.Pod){SLOT}": "use a class from lightkube.resources",
    f"@dbs.child(V1Service){SLOT}": "use a class from lightkube.resources",
    f"@dbs.child(Deployment.Scale){SLOT}": "does not say which kind it is",
    f'@dbs.child("v1"){SLOT}': "is not an apiVersion and a kind",
    f"@dbs.children(kinds=[]){SLOT}": "kinds= takes a list",
    f'@dbs.children(kinds=("v1", "Pod")){SLOT}': "kinds= takes a list",
    f'@dbs.children(kinds=[Pod, ("v2", "Pod")]){SLOT}': "in two versions; keep one",
    "@dbs.related(Pod, metadata_only=True)\ndef r(db) -> str: ...\n"
    "@dbs.child(Pod)\ndef a(db, r: Pod): ...": "gives only metadata; write Observed",
    'operator.controller(Db, ready_when="Healthy")': 'like ready_when=["Healthy"]',
    'operator.controller(Db, ready_when=["Ready"])': "name one of yours",
    'operator.controller(Db, ready_when=["Healthy"])': "under @controller.status",
    f'{FOREIGN}, ready_when=["Healthy"])': "drop ready_when=",
    f'{FOREIGN}, annotations=["a"])': "annotations= takes a dict",
    f'{FOREIGN}, annotations={{"a=b": None}})': "not a valid annotation key",
    f'{FOREIGN}, annotations={{"a": True}})': "give a string, or None for any",
    f'{FOREIGN}, on_leave="orphan")': 'on_leave is "keep" or "delete"',
    f'{FOREIGN}, related_namespaces="a")': 'write related_namespaces=["a"]',
    f'{FOREIGN}, annotations={{"a": "1"}})\n{FOREIGN}, annotations={{"a": None}})': "already",
}


@pytest.mark.parametrize(("source", "remedy"), MISUSES.items(), ids=range(len(MISUSES)))
def test_a_misuse_is_refused_at_load_with_its_remedy(source, remedy):
    with pytest.raises(DefinitionError, match=re.escape(remedy)):
        declare(source)


def test_two_controllers_may_share_a_kind_by_an_annotations_value():
    one, other = (f'{FOREIGN}, name="{n}", annotations={{"a": "{n}"}})' for n in "xy")
    assert len(contents(declare(f"{one}\n{other}")).programs) == 2


@pytest.mark.parametrize(
    ("returned", "says"),
    [
        ("None", 'add "| None" to its return annotation'),
        ('{"status": {"phase": "x"}}', "it sets the status"),
        ('{"metadata": {"name": "other"}}', "it names another object"),
        ('{"metadata": {"ownerReferences": [{}]}}', "only labels and annotations"),
        ('{"spec": {"nodeNmae": "x"}}', 'did you mean "nodeName"?'),
    ],
)
def test_a_patch_that_could_do_harm_fails(returned, says):
    operator = declare(f"@dbs.patch(pods)\ndef a(db, pod) -> Manifest: return {returned}")
    rendered = render(operator, DB, [live("Pod", "p")])
    assert says in rendered.failed["a"] and rendered.patches == {}


@pytest.mark.parametrize("made_up", [{"name": "other"}, {"uid": "an earlier one"}])
def test_a_delete_of_what_the_lookup_did_not_give_fails_and_deletes_nothing(made_up):
    other = f'{{"metadata": pods[0]["metadata"] | {made_up}}}'
    operator = declare(f"@dbs.delete(pods)\ndef a(db, pods): return [pods[0], {other}]")
    rendered = render(operator, DB, [live("Pod", "p")])
    assert '"pods" did not give' in rendered.failed["a"] and rendered.deletes == {}


@pytest.mark.parametrize(
    ("returned", "says"),
    [
        ('"x" * 5000', "the limit is 4,096"),
        ("1", "does not fit its return annotation"),
        ('"at hunter2-x"', "holds a Secret's value"),
    ],
)
def test_a_result_that_may_not_be_stored_fails_its_step(returned, says):
    source = '@dbs.related("v1", "Secret")\ndef login(db) -> str: return "s"\n'
    source += f"@dbs.step(once_per=lambda db: 1)\ndef a(db, login) -> str: return {returned}"
    secret = live("Secret", "s", stringData={"k": "hunter2-x"})
    rendered = render(declare(source), DB, [secret], steps=True)
    assert says in rendered.failed["a"] and "completedSteps" not in rendered.status


def test_only_the_latest_keys_of_a_step_are_remembered():
    operator = declare("@dbs.step(once_per=lambda db: db.spec.version)\ndef a(db): return 1")
    status = {}
    for version in map(str, range(20)):
        parent = DB | {"spec": {"version": version}, "status": status}
        status = render(operator, parent, steps=True).status
    assert [each["key"] for each in status["completedSteps"]] == list(map(str, range(4, 20)))


def test_the_test_kit_runs_probes_or_takes_their_results():
    source = """
@dbs.probe
def count(db, pods: list[Observed]) -> int: return len(pods)
@dbs.status
def status(db, count: int | None):
    return Status(conditions=[Condition(type="Healthy", status=str(count == 1), reason="Counted")])
"""
    operator = declare(source, ready_when=["Healthy"])

    def ready(**options):
        conditions = render(operator, DB, [live("Pod", "p")], **options).status["conditions"]
        return next((c["status"], c["message"]) for c in conditions if c["type"] == "Ready")

    assert ready() == ("False", 'Healthy is False: Counted; probe "count" has no result yet')
    assert ready(steps=True) == ready(steps={"count": 1}) == ("True", "")


@pytest.mark.parametrize(("deletes", "state"), [(False, "Ready"), (True, "Progressing")])
def test_on_delete_waits_for_old_pods_only_where_something_will_replace_them(deletes, state):
    source = '@dbs.child("apps/v1", "StatefulSet")\ndef a(db): return {}\n'
    source += "@dbs.delete(pods)\ndef b(db, pods): return []" * deletes
    status = {"observedGeneration": 0, "readyReplicas": 1, "availableReplicas": 1, "replicas": 1}
    spec = {"updateStrategy": {"type": "OnDelete"}}
    observed = live("StatefulSet", "d", "apps/v1", spec=spec, status=status)
    assert render(declare(source), DB, [observed]).status["resources"][0]["state"] == state


def test_a_lightkube_class_gives_a_typed_parent_and_inputs_unless_observed_is_asked_for():
    operator = Operator("typed")
    maps = operator.controller(ConfigMap, annotations={"copy": None})

    @maps.related(Pod)
    def pods(parent: Observed) -> Selector:
        return Selector(parent["metadata"]["labels"])

    @maps.child(Secret)
    def copy(parent, pods: list[Pod]) -> Manifest:
        return {"metadata": {"labels": parent.data | {"pod": pods[0].metadata.name}}}

    parent = live("ConfigMap", "c", data={"k": "v"})
    parent["metadata"]["annotations"] = {"copy": ""}
    made = render(operator, parent, [live("Pod", "p")])["copy"]
    assert made["metadata"]["labels"] == {"k": "v", "pod": "p"}


def test_the_rights_to_patch_and_delete_stop_at_child_namespaces():
    source = "@dbs.patch(pods)\ndef a(db, pod): ...\n@dbs.delete(pods)\ndef b(db, pods): ..."
    operator = declare(source, namespaces=["home"], related_namespaces=["far"])
    granted = grants(contents(operator).programs[0].spec, Kinds(operator_crds([operator])))
    on_pods = {
        (g.service, g.namespace, g.resource, g.verb) for g in granted if "pods" in g.resource
    }
    reads = {("watcher", n, "pods", v) for n in ("home", "far") for v in ("get", "list", "watch")}
    writes = {("applier", "home", "pods", verb) for verb in ("get", "list", "patch")}
    assert on_pods == reads | writes | {("applier", "home", "pods/eviction", "create")}


def test_a_long_status_lists_what_is_wrong_and_counts_the_rest():
    entries = [Entry("s", "Ready", "v1", "Secret", "n", str(i)) for i in range(5000)]
    entries[4000].state = "Failed"
    listed = abridged(entries)
    assert len(listed) == 102 and entries[4000] in listed
    assert listed[-1].message == "4,899 more that are not listed"


def test_the_render_command_shows_what_would_be_patched(tmp_path):
    folder = ROOT / "examples/12_clustered_database"
    claim = (
        "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: c, labels: {db: orders}}\n"
    )
    (tmp_path / "c.yaml").write_text(claim + "status: {phase: Bound, capacity: {storage: 1Mi}}")
    files = (folder / "clustered.py", folder / "sample.yaml", "--observed", tmp_path / "c.yaml")
    done = towline("render", *files)
    assert re.search(r'grow patches .*"name": "c".*"storage": "1Gi"', done.stderr)
    assert "Sized is False" in done.stdout
