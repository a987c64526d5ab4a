"""Guarantee 15 for children that finish, and for those that keep being deleted."""

import base64
import json

import pytest

from tests.support import verbatim
from tests.support.cluster import condition, resources, uid
from tests.support.installation import SERVICES
from tests.support.lab import ours
from tests.support.verbatim import pod
from tests.support.waiting import eventually

JOB, MAP, POD = "batch/v1/Job", "v1/ConfigMap", "v1/Pod"
HOLD, FAIL = "sandbox.towline.dev/hold", "sandbox.towline.dev/fail"
FINISHED = "towline.dev/finished"


@pytest.fixture(scope="module")
def wrappers(install_for_module):
    variables = verbatim.variables([JOB, MAP, POD])
    return verbatim.Verbatim(install_for_module(verbatim.TARGET, VERBATIM_FOLLOWER=1, **variables))


@pytest.fixture
def runs(kube, audit):
    """How many times Towline has created the child."""
    mark = audit.mark()
    return lambda: sum(
        w.code == 201 and w.resource in ("jobs", "pods", "configmaps")
        for w in ours(audit.writes(mark), kube.namespace)
    )


def job(image="a", note=None, ttl=0):
    template = pod({"image": image}, restartPolicy="Never")
    template["metadata"] = {"annotations": {note: ""} if note else {}}
    spec = {"template": template, "backoffLimit": 0}
    return {"spec": spec | ({} if ttl is None else {"ttlSecondsAfterFinished": ttl})}


def let_finish(kube):
    (held,) = eventually(lambda: kube.names("Pod"))
    kube.patch("Pod", held, {"metadata": {"annotations": {HOLD: None}}})


def test_guarantee_15_a_job_with_a_ttl_runs_once_for_each_render(wrappers, kube, audit, runs):
    wrappers.send(kube, JOB, job(), follower=True)
    kube.ready(wrappers.parent, "x")
    kube.wait_gone(JOB, "x", timeout=20)

    assert wrappers.writes_at_rest(kube, audit) == []
    (entry,) = resources(kube.ready(wrappers.parent, "x"), "Job-apply")
    assert (runs(), entry["state"]) == (1, "Ready")
    assert FINISHED not in base64.b64decode(kube.get("Secret", "x")["data"]["seen"]).decode()
    named = f"wrappers.{wrappers.towline.env['VERBATIM_GROUP']}/x"
    explained = wrappers.towline.cli("explain", named, "-n", kube.namespace).stdout
    assert "it has completed" in explained

    wrappers.send(kube, JOB, job("b"))
    kube.ready(wrappers.parent, "x")
    kube.wait_gone(JOB, "x")
    assert (runs(), wrappers.writes_at_rest(kube, audit)) == (2, [])

    wrappers.send(kube, "", {})
    kube.wait(wrappers.parent, "x", lambda p: FINISHED not in p["metadata"].get("annotations", {}))


def test_guarantee_15_a_failed_job_stays_failed_until_its_record_goes(wrappers, kube, audit, runs):
    wrappers.send(kube, JOB, job(note=FAIL), follower=True)

    parent = kube.ready(wrappers.parent, "x", status="False", says="to run it again")
    assert condition(parent, "Ready")["reason"] == "Failed"
    assert "backoff limit" in condition(parent, "Ready")["message"]
    kube.wait_gone(JOB, "x")
    assert (wrappers.writes_at_rest(kube, audit), runs(), kube.get("Secret", "x")) == ([], 1, None)

    kube.patch(wrappers.parent, "x", {"metadata": {"annotations": {FINISHED: "{}"}}})
    eventually(lambda: runs() == 2)


def test_guarantee_15_a_job_that_ends_while_towline_is_down_is_not_run_again(
    wrappers, kube, audit, runs, sandbox
):
    towline = wrappers.towline
    wrappers.render(kube, JOB, job(note=HOLD))

    def restart(meanwhile):
        for service in SERVICES:
            towline.one(service).kill()
        meanwhile()
        for process in [towline.start(service) for service in SERVICES]:
            process.wait_ready()

    def finish():
        let_finish(kube)
        kube.wait(JOB, "x", lambda found: condition(found, "Complete"))

    restart(finish)
    kube.wait_gone(JOB, "x")
    restart(sandbox.nats.restart)

    assert (wrappers.writes_at_rest(kube, audit), runs()) == ([], 1)
    kube.ready(wrappers.parent, "x")


def test_guarantee_15_a_job_that_is_deleted_midway_is_made_again(wrappers, kube):
    first = wrappers.render(kube, JOB, job(note=HOLD))

    kube.delete(JOB, "x", cascade="Foreground")

    kube.wait(JOB, "x", lambda found: uid(found) != uid(first))
    kube.ready(wrappers.parent, "x", status="False", says="has not finished")


def test_guarantee_15_a_job_in_the_way_of_the_next_still_expires(wrappers, kube, runs):
    wrappers.render(kube, JOB, job(note=HOLD))
    wrappers.refused(kube, JOB, job("b"), says="can't be changed in place")

    let_finish(kube)

    kube.ready(wrappers.parent, "x")
    eventually(lambda: runs() == 2)


@pytest.mark.parametrize(
    ("kind", "manifest"),
    [(JOB, job(ttl=None)), (POD, {"spec": pod(restartPolicy="Never")["spec"]}), (MAP, {})],
    ids=["Job", "Pod", "ConfigMap"],
)
def test_guarantee_15_once_holds_for_any_kind(wrappers, kube, audit, runs, kind, manifest):
    kube.wait("ServiceAccount", "default")
    wrappers.send(kube, kind, manifest, "once")
    kube.ready(wrappers.parent, "x")

    kube.delete(kind, "x")

    kube.wait(wrappers.parent, "x", lambda p: "it has completed" in json.dumps(p["status"]))
    assert (wrappers.writes_at_rest(kube, audit), runs()) == ([], 1)
    kube.ready(wrappers.parent, "x")
    diff = wrappers.towline.cli("diff", verbatim.TARGET, "-n", kube.namespace)
    assert diff.stdout == "1 parent compared: no changes.\n"


def test_guarantee_15_a_running_pod_has_not_completed(wrappers, kube):
    kube.wait("ServiceAccount", "default")
    first = wrappers.render(kube, POD, {"spec": pod()["spec"]}, "once")
    kube.ready(wrappers.parent, "x")

    kube.delete(POD, "x")

    kube.wait(POD, "x", lambda found: uid(found) != uid(first))


def test_guarantee_15_a_child_that_is_made_again_and_again_is_named(wrappers, kube):
    wrappers.send(kube, JOB, job(), "always")

    parent = kube.wait_condition(wrappers.parent, "x", "Stable", "False", "again and again")

    assert "once=True" in condition(parent, "Stable")["message"]
    wrappers.send(kube, JOB, job())
    assert not condition(kube.ready(wrappers.parent, "x"), "Stable")
