"""What Towline costs the API server, by the server's own audit log.

This control plane has no controller manager, so no child's status moves.
"""

import contextlib

import pytest

from tests.support.audit import Audit
from tests.support.cluster import Kube
from tests.support.installation import SERVICES, Installation
from tests.support.lab import ANYWHERE, TARGET, at_rest, ours
from tests.support.waiting import eventually
from towline.sandbox import Sandbox

WEB_APP = "example.com/v1/WebApp"


@pytest.fixture(scope="module")
def still(tmp_path_factory):
    with (
        Sandbox(controller_manager=False, kubelet=False, audit=True) as sandbox,
        contextlib.closing(Kube(sandbox.cluster)) as kube,
        Installation(
            kube, sandbox.env, "examples/01_web_app/web_app.py", tmp_path_factory.mktemp("quiet")
        ) as towline,
    ):
        yield towline.up(), kube, Audit(sandbox.cluster.audit_log)


def settle(towline, kube, name):
    kube.synced(WEB_APP, name)
    at_rest(towline)


def test_guarantee_9_a_new_parent_costs_five_writes_and_an_edit_two(still):
    towline, kube, audit = still
    mark = audit.mark()
    kube.create(WEB_APP, "new", spec={"image": "nginx", "maxReplicas": 2})
    settle(towline, kube, "new")

    assert sorted((w.resource, w.subresource) for w in ours(audit.writes(mark), ANYWHERE)) == [
        ("configmaps", ""),
        ("deployments", ""),
        ("horizontalpodautoscalers", ""),
        ("services", ""),
        ("webapps", "status"),
    ]

    mark = audit.mark()
    kube.edit(WEB_APP, "new", settings={"theme": "dark"})
    settle(towline, kube, "new")
    assert [w.resource for w in ours(audit.writes(mark), ANYWHERE)] == ["configmaps", "webapps"]


def test_guarantee_9_restarting_every_service_writes_nothing(still):
    towline, kube, audit = still
    kube.create(WEB_APP, "old", spec={"image": "nginx", "env": [{"name": "A", "value": ""}]})
    settle(towline, kube, "old")
    mark = audit.mark()

    running = [towline.one(service) for service in SERVICES]
    for process in running:
        process.popen.terminate()
    assert [process.wait() for process in running] == [0, 0, 0, 0]
    for process in [towline.start(service) for service in SERVICES]:
        process.wait_ready()

    eventually(lambda: towline.reconciles(outcome="settled") >= len(kube.list(WEB_APP)))
    at_rest(towline)
    assert ours(audit.writes(mark), ANYWHERE) == []


def test_guarantee_9_a_parent_paused_just_after_a_write_comes_to_rest(still):
    towline, kube, _ = still
    at_rest(towline)
    kube.create(WEB_APP, "paused", spec={"image": "nginx"})
    kube.synced(WEB_APP, "paused")

    kube.patch(WEB_APP, "paused", {"metadata": {"annotations": {"towline.dev/paused": "true"}}})

    kube.wait_condition(WEB_APP, "paused", "Paused")
    at_rest(towline)


def test_a_childs_status_starts_a_reconcile_only_if_it_is_read_or_changes_readiness(still):
    towline, kube, _ = still
    kube.create(WEB_APP, "noisy", spec={"image": "nginx", "maxReplicas": 2})
    settle(towline, kube, "noisy")
    before = towline.reconciles()

    for count in range(1, 4):
        kube.set_status("HorizontalPodAutoscaler", "noisy", desiredReplicas=count)
    at_rest(towline)
    assert towline.reconciles() == before

    stalled = {"type": "Stalled", "status": "True", "message": "no metrics"}
    kube.set_status("HorizontalPodAutoscaler", "noisy", conditions=[stalled])
    kube.ready(WEB_APP, "noisy", status="False", says="no metrics")


def test_a_workloads_progress_and_readiness_both_reach_a_parent_that_does_not_read_it(
    still, tmp_path
):
    web_apps, kube, _ = still
    kit = "lab.example.com/v1/Kit"
    with Installation(kube, web_apps.env, TARGET, tmp_path) as towline:
        towline.up()
        kube.create(kit, "slow", spec={"deployment": {}})
        kube.synced(kit, "slow")
        at_rest(towline)

        for left in range(9, 0, -1):
            kube.set_status("Deployment", "slow", observedGeneration=1, replicas=left)
        kube.ready(kit, "slow", status="False", says="1 old or surplus Pods")

        kube.set_status("Deployment", "slow", replicas=0)
        kube.ready(kit, "slow")
        kube.set_status("Deployment", "slow", replicas=2)
        kube.ready(kit, "slow", status="False", says="2 old or surplus Pods")
