"""Finished work stays finished, through releases, rollbacks and restarts."""

from functools import partial

import pytest

from tests.support.errands import Errands
from tests.support.lab import ours
from tests.support.waiting import eventually

JOB, FINISHED = "batch/v1/Job", "towline.dev/finished"


@pytest.fixture
def errands(install, tmp_path):
    return Errands(install, tmp_path)


def test_a_renamed_step_is_held_and_its_rollback_has_the_first_result(errands, kube):
    kube.create(errands.kind, "x", spec={"version": "1"})
    kube.ready(errands.kind, "x")
    first = kube.get("Secret", "x")["data"]

    diff = errands.towline.cli("diff", errands.build(step="renamed"), check=False)
    assert (diff.returncode, 'x  (step "renamed")  held' in diff.stdout) == (1, True), diff.stdout
    errands.release(step="renamed")
    kube.wait_condition(errands.kind, "x", "Synced", "False", 'run step "renamed" again')
    assert errands.rollout() == 1
    assert '  run step "renamed" again' in errands.towline.cli("rollout", "errands-errand").stdout
    assert len(errands.calls(kube.namespace, "account")) == 1

    errands.towline.cli("approve", errands.named, "-n", kube.namespace)
    kube.ready(errands.kind, "x")
    errands.release()
    assert errands.rollout() == 0
    assert len(errands.calls(kube.namespace, "account")) == 2
    assert kube.get("Secret", "x")["data"] == first


def test_a_job_runs_again_only_if_someone_asks(errands, kube, audit):
    mark = audit.mark()
    others = kube.within(kube.create("Namespace", f"{kube.namespace}-b")["metadata"]["name"])

    def runs(where):
        writes = ours(audit.writes(mark), where.namespace)
        return sum((each.resource, each.code) == ("jobs", 201) for each in writes)

    for where, job in ((kube, "ttl"), (others, "plain")):
        where.create(errands.kind, "x", spec={"job": job})
        where.ready(errands.kind, "x")
    kube.wait_gone(JOB, "job")

    def replace():
        parent = kube.get(errands.kind, "x")
        del parent["metadata"]["annotations"]
        return kube.request("PUT", kube.path(errands.kind, "x"), parent)

    replace()
    kube.wait(errands.kind, "x", lambda parent: FINISHED in parent["metadata"]["annotations"])
    for build in ({"precious": False}, {"no_job": True}, {}):
        errands.release(**build)
        assert errands.rollout() == 0
    assert (runs(kube), runs(others)) == (1, 1)

    errands.release(image="b")
    for where in (kube, others):
        where.wait_condition(errands.kind, "x", "Synced", "False", "run job again")
    errands.release()
    assert errands.rollout() == 0
    assert (runs(kube), runs(others)) == (1, 1)

    kube.patch(errands.kind, "x", {"metadata": {"annotations": {FINISHED: "{}"}}})
    others.edit(errands.kind, "x", job=None)
    others.ready(errands.kind, "x")
    others.edit(errands.kind, "x", job="plain")
    eventually(lambda: (runs(kube), runs(others)) == (2, 2))


def test_a_long_step_runs_once_through_a_release_and_a_watchers_death(errands, kube):
    towline, name = errands.towline, kube.namespace

    def another_is_served(other):
        elsewhere = kube.within(kube.create("Namespace", f"{name}-{other}")["metadata"]["name"])
        elsewhere.create(errands.kind, "x", spec={"version": "1"})
        elsewhere.ready(errands.kind, "x")

    create = partial(kube.create, errands.kind, "x", spec={"version": "1"})
    with errands.during("account", name, create):
        errands.release(suffix="!")
        another_is_served("a")
    kube.ready(errands.kind, "x")
    assert len(errands.calls(name, "account")) == 1

    with errands.during("account", name, partial(kube.edit, errands.kind, "x", version="2")):
        for _ in range(2):
            towline.start("renderer").wait_ready()
        towline.one("watcher").kill()
        towline.start("watcher")
        another_is_served("b")
    kube.ready(errands.kind, "x")
    assert len(errands.calls(name, "account")) == 2
