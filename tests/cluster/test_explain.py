"""`towline explain` and `towline status`, on a running installation."""

import json
import subprocess

import pytest

from tests.support.installation import TOWLINE
from tests.support.waiting import eventually
from towline.sandbox import free_port

FLEET = "explain.example.com/v1/Navy"

OPERATOR = """
from towline import Fail, Manifest, Model, Observed, Operator, Resource, resource


class Spec(Model):
    fail: str = ""
    crash: bool = False
    flags: int = 0


@resource("explain.example.com/v1")
class Boat(Resource):
    spec: Spec


@resource("explain.example.com/v1", short_names=["fl"])
class Navy(Resource):
    spec: Spec


operator = Operator("navy")
navies, boats = operator.controller(Navy), operator.controller(Boat)
docks = operator.controller(("v1", "ServiceAccount"), selector="dock")


@navies.child("explain.example.com/v1", "Boat")
def boat(navy: Navy) -> Manifest:
    return {"spec": navy.spec}


@navies.child("v1", "ConfigMap", after=[boat])
def flags(navy: Navy) -> list[Manifest]:
    return [{"metadata": {"name": f"flag-{i}"}} for i in range(navy.spec.flags)]


@boats.child("apps/v1", "Deployment")
def engine(boat: Boat) -> Manifest:
    if boat.spec.fail:
        raise Fail(boat.spec.fail)
    labels = {"boat": boat.metadata.name}
    notes = {"sandbox.towline.dev/fail": "true"} if boat.spec.crash else {}
    pod = {"containers": [{"name": "engine", "image": "engine"}]}
    template = {"metadata": {"labels": labels, "annotations": notes}, "spec": pod}
    return {"spec": {"selector": {"matchLabels": labels}, "template": template}}


@docks.child("v1", "ConfigMap")
def berth(account: Observed) -> Manifest:
    return {}
"""


@pytest.fixture(scope="module")
def navy(install_for_module, tmp_path_factory):
    target = tmp_path_factory.mktemp("explain") / "navy.py"
    target.write_text(OPERATOR)
    return install_for_module(target, ("run",))


@pytest.fixture
def explain(navy, kube):
    yield lambda *arguments, **more: navy.cli("explain", *arguments, "-n", kube.namespace, **more)
    kube.request("DELETE", kube.path(FLEET))


def test_the_tree_goes_through_nested_parents_and_folds_a_long_slot(kube, explain):
    kube.create(FLEET, "red", spec={"flags": 8})
    kube.ready(FLEET, "red")

    shown = explain("fl/red", TOWLINE_JAEGER_URL="http://jaeger.example/").stdout

    tree, _, traces = shown.partition("\n\n")
    assert tree.splitlines() == [
        f"Navy {kube.namespace}/red  Ready",
        "├─ boat: Boat red  Ready",
        "│  └─ engine: Deployment red  Ready",
        *(f"├─ flags: ConfigMap flag-{i}  Ready" for i in range(5)),
        "└─ flags: and 3 more  Ready",
    ]
    assert traces.startswith("Traces  http://jaeger.example/search?service=towline-watcher&tags=")


def test_a_failure_is_shown_where_it_is_with_its_event_and_cannot_drive_the_terminal(kube, explain):
    kube.create(FLEET, "red", spec={"fail": "[red]no\x1b[2J fuel"})
    kube.wait_condition(FLEET, "red", "Ready", "False", "fuel")
    eventually(lambda: kube.events("red"))

    shown = explain("Navy", "red").stdout

    assert r"└─ engine: Deployment  Failed  [red]no\x1b[2J fuel" in shown
    assert "└─ flags: ConfigMap  Waiting  boat is not ready yet" in shown
    assert "SlotFailed  Boat/red" in shown.partition("Events")[2]
    assert "\x1b" not in shown
    assert "\x1b[31mFailed" in explain("navy/red", FORCE_COLOR=1, TERM="xterm").stdout
    assert "\x1b" not in explain("navy/red", FORCE_COLOR=1, TERM="xterm", NO_COLOR=1).stdout


def test_a_workload_that_is_not_ready_is_traced_to_its_pod(kube, explain):
    kube.create(FLEET, "red", spec={"crash": True})
    eventually(lambda: kube.list("Pod")[0]["status"]["containerStatuses"])
    kube.wait_condition(FLEET, "red", "Ready", "False", "0 of 1 Pods are available")

    tree = json.loads(explain("navies.explain.example.com/red", "-o", "json").stdout)["tree"]

    (engine,) = tree["children"][0]["children"]
    assert engine["state"] == "Progressing"
    assert "CrashLoopBackOff" in engine["warnings"][0]


def test_the_children_of_a_kind_that_others_define_are_found_by_label(kube, explain):
    kube.create("ServiceAccount", "pier", metadata={"labels": {"dock": "yes"}})
    kube.wait("ConfigMap", "pier")

    assert "└─ berth: ConfigMap pier  Ready" in explain("sa/pier").stdout
    assert "try `towline explain ServiceAccount/pier`" in explain("cm/pier").stdout


@pytest.mark.long
def test_a_wrong_name_gets_the_likely_one(kube, explain, navy):
    kube.create(FLEET, "crimson", spec={})

    assert 'did you mean "navy"' in explain("nav/crimson", check=False).stderr
    assert 'did you mean "crimson"' in explain("navy/crimsn", check=False).stderr
    elsewhere = navy.cli("explain", "navy/crimson", check=False)
    assert (elsewhere.returncode, elsewhere.stdout) == (2, "")
    assert f"try -n {kube.namespace}" in elsewhere.stderr


def test_a_watch_prints_each_new_state_and_ends_with_the_parent(kube, navy):
    kube.create(FLEET, "red", spec={"fail": "no fuel"})
    command = [*TOWLINE, "explain", "navy/red", "-n", kube.namespace, "--watch", "-o", "json"]
    with subprocess.Popen(command, env=navy.env, stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert any("no fuel" in line for line in watch.stdout)
            kube.edit(FLEET, "red", fail="")
            assert any(json.loads(line)["tree"]["state"] == "Ready" for line in watch.stdout)
            kube.delete(FLEET, "red")
            assert watch.wait(60) == 0
        finally:
            watch.kill()


def test_status_counts_parents_by_state_with_or_without_nats(kube, navy, explain):
    kube.create(FLEET, "red", spec={})
    kube.create(FLEET, "blue", spec={"fail": "no fuel"})
    kube.ready(FLEET, "red")
    kube.wait_condition(FLEET, "blue", "Ready", "False", "fuel")

    found = json.loads(navy.cli("status", "-o", "json").stdout)

    boats = next(row for row in found["controllers"] if row["name"] == "navy-boat")
    assert (boats["parents"], boats["renderers"]) == ({"Failed": 1, "Ready": 1}, 1)
    assert list(boats["queues"]) == ["watcher", "render", "apply", "status"]
    assert set(found["replicas"].values()) == {1}
    cut_off = navy.cli("status", NATS_URL=f"nats://127.0.0.1:{free_port()}").stdout
    assert "1 Failed, 1 Ready" in cut_off
    assert "cannot reach NATS" in cut_off


def test_a_child_that_has_gone_since_the_status_was_written_is_not_shown_as_ready(
    kube, navy, explain
):
    kube.create(FLEET, "red", spec={"flags": 2})
    kube.ready(FLEET, "red")

    navy.one("run").freeze()
    try:
        kube.delete("Deployment", "red")
        engine_gone = explain("navy/red").stdout
        kube.delete("ConfigMap", "flag-1")
        flag_gone = explain("navy/red").stdout
    finally:
        navy.one("run").thaw()

    assert f"Navy {kube.namespace}/red  Pending  a child has changed" in engine_gone
    assert "engine: Deployment red  Waiting  it has been deleted" in engine_gone
    assert "flag-0  Ready" in flag_gone and "flag-1  Waiting  it has been deleted" in flag_gone
    kube.wait("ConfigMap", "flag-1")


def test_both_say_so_when_the_controller_is_not_ready(kube, navy, explain):
    kube.delete("Controller", "navy-navy", navy.namespace)  # or its earlier release would serve
    navy.install(TOWLINE_REVISION="unbuilt")
    kube.wait_condition("Controller", "navy-navy", "Ready", "False", namespace=navy.namespace)
    kube.create(FLEET, "red", spec={})

    shown = explain("navy/red").stdout

    assert "Pending  it has not been reconciled yet" in shown
    assert '"navy-navy" is not ready: no renderer of revision "unbuilt"' in shown
    assert 'navy-navy: no renderer of revision "unbuilt"' in navy.cli("status").stdout
