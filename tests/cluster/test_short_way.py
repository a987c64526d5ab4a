"""A change in a child's readiness alone goes from the watcher straight to the status-patcher.

This control plane has no controller manager, so only the tests move a child's status.
"""

import contextlib

import pytest

from tests.support.cluster import Kube, condition
from tests.support.installation import Installation
from tests.support.lab import TARGET, at_rest, data
from tests.support.waiting import eventually
from towline.sandbox import Sandbox

KIT = "lab.example.com/v1/Kit"
SURPLUS = "old or surplus Pods"


@pytest.fixture(scope="module")
def still(tmp_path_factory):
    with (
        Sandbox(controller_manager=False, kubelet=False) as sandbox,
        contextlib.closing(Kube(sandbox.cluster)) as kube,
        Installation(kube, sandbox.env, TARGET, tmp_path_factory.mktemp("short")) as towline,
    ):
        yield towline.up(), kube


def make(towline, kube, name, synced="True", **spec):
    kube.create(KIT, name, spec={"deployment": {}, "maps": {"a": {"k": "v"}}, **spec})
    kube.synced(KIT, name, status=synced)
    at_rest(towline)


def renders(towline):
    return towline.metric("renderer", "towline_work_seconds_count", hop="render")


def test_readiness_alone_costs_no_render_and_gives_the_status_that_a_render_would(still):
    towline, kube = still
    make(towline, kube, "flips", secret={"password": "hunter2"})
    stamp = {"lastTransitionTime": "2030-01-01T00:00:00Z", "message": ""}
    theirs = {"type": "Audited", "status": "True", "reason": "Audited"} | stamp
    head = {"apiVersion": "lab.example.com/v1", "kind": "Kit", "metadata": {"name": "flips"}}
    kube.apply(head | {"status": {"conditions": [theirs]}}, "auditor", subresource="status")
    at_rest(towline)
    before = renders(towline)

    kube.set_status("Deployment", "flips", observedGeneration=1, replicas=0)
    kube.ready(KIT, "flips")
    kube.set_status("Deployment", "flips", replicas=2)
    kit = kube.ready(KIT, "flips", status="False", says=f"2 {SURPLUS}")

    assert renders(towline) == before
    assert (kit["status"]["maps"], condition(kit, "Audited")) == (1, theirs)
    towline.one("watcher").stop()
    towline.start("watcher").wait_ready()
    eventually(lambda: renders(towline) > before)
    at_rest(towline)
    assert kube.get(KIT, "flips") == kit


def test_a_secret_that_a_childs_status_quotes_is_masked(still):
    towline, kube = still
    make(towline, kube, "quotes", secret={"password": "hunter2"})
    refused = {"type": "ReplicaFailure", "status": "True", "message": "hunter2 is too short"}

    kube.set_status("Deployment", "quotes", observedGeneration=1, conditions=[refused])

    kit = kube.ready(KIT, "quotes", status="False", says="is too short")
    assert "hunter2" not in str(kit["status"])


def test_a_child_that_becomes_ready_hides_no_failure(still):
    towline, kube = still
    make(towline, kube, "fails", "False", quirk="status-mistyped")

    kube.set_status("Deployment", "fails", observedGeneration=1)

    def is_up(kit):
        return {each["slot"]: each["state"] for each in kit["status"]["resources"]}["deployment"]

    kit = kube.wait(KIT, "fails", lambda kit: is_up(kit) == "Ready")
    assert [condition(kit, each)["status"] for each in ("Synced", "Ready")] == ["False", "False"]


def test_drift_that_comes_with_a_change_in_readiness_is_mended(still):
    towline, kube = still
    make(towline, kube, "drifts")

    with contextlib.ExitStack() as stack:
        towline.one("watcher").freeze()
        stack.callback(towline.one("watcher").thaw)
        kube.set_status("Deployment", "drifts", observedGeneration=1)
        kube.patch("ConfigMap", "drifts-a", {"data": {"k": "edited"}})

    data(kube, "drifts-a", {"k": "v"})
    kube.ready(KIT, "drifts")


STEPPING = """
from towline import Manifest, Model, Operator, Resource, resource

class Spec(Model):
    pass

@resource("short.example.com/v1")
class Bell(Resource):
    spec: Spec

operator = Operator("bell")
bells = operator.controller(Bell)

@bells.child("apps/v1", "Deployment")
def web(bell: Bell) -> Manifest:
    pod = {"containers": [{"name": "a", "image": "nginx"}]}
    template = {"metadata": {"labels": {"a": "b"}}, "spec": pod}
    return {"spec": {"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": template}}

@bells.step
def ring(bell: Bell) -> None:
    print("ding dong", flush=True)
"""


def test_a_step_still_runs_in_every_reconcile(still, tmp_path):
    kits, kube = still
    (tmp_path / "operator").mkdir()
    (target := tmp_path / "operator" / "bell.py").write_text(STEPPING)
    with Installation(kube, kits.env, target, tmp_path) as towline:
        towline.up()
        kube.create(bell := "short.example.com/v1/Bell", "bell", spec={})
        kube.synced(bell, "bell")
        at_rest(towline)
        before = towline.log.count("ding dong")

        kube.set_status("Deployment", "bell", observedGeneration=1)
        kube.ready(bell, "bell")

        assert towline.log.count("ding dong") == before + 1
