"""A release changes what a parent's deletion takes, also for children that it does not write."""

from tests.support.cluster import condition
from tests.support.errands import Errands
from tests.support.waiting import eventually

JOB, CLAIM = "batch/v1/Job", "PersistentVolumeClaim"


def populate(errands, kube, *names, **spec):
    for name in names:
        kube.create(errands.kind, name, spec={"things": [name], "disk": True} | spec)
    for name in names:
        kube.ready(errands.kind, name)


def make_wait(errands, kube, name):
    kube.edit(errands.kind, name, waits=True)
    kube.wait_condition(errands.kind, name, "Ready", "False", "an input is missing")


def owners(kube):
    """Of the claims that are not being deleted."""
    live = (c["metadata"] for c in kube.list(CLAIM) if "deletionTimestamp" not in c["metadata"])
    return {each["name"]: len(each.get("ownerReferences", [])) for each in live}


def test_keep_covers_a_slot_that_waits_and_a_parent_that_is_not_reached(install, kube, tmp_path):
    errands = Errands(install, tmp_path, paced=True)
    populate(errands, kube, "a", "b", "c")
    make_wait(errands, kube, "c")

    def pending():
        reasons = (condition(kube.get(errands.kind, each), "Synced")["reason"] for each in "ab")
        return sorted(reasons) == ["RolloutPending", "SlotFailed"]

    with errands.flag("fail-update-a"), errands.flag("fail-update-b"):
        errands.release(paced=True, keep=True, suffix="!")
        eventually(lambda: owners(kube) == dict.fromkeys("abc", 0) and pending())
        assert sorted(map(errands.thing, "ab")) == ["a", "a!"]
        for name in "abc":
            kube.delete(errands.kind, name, cascade="Foreground")
        for name in "abc":
            kube.wait_gone(errands.kind, name)
    assert owners(kube) == dict.fromkeys("abc", 0)
    assert None not in map(errands.thing, "abc")


def test_before_delete_covers_each_child_and_its_rollback_leaks_none(install, kube, tmp_path):
    errands = Errands(install, tmp_path)
    populate(errands, kube, "x", job="plain")
    populate(errands, kube, "orphaning")
    for name in ("x", "orphaning"):
        make_wait(errands, kube, name)

    errands.release(backup=True)
    eventually(lambda: owners(kube) == {"x": 0, "orphaning": 0})
    kube.wait(JOB, "job", lambda job: not job["metadata"].get("ownerReferences"))
    kube.delete(errands.kind, "x", cascade="Foreground")
    kube.wait(JOB, "last")
    kube.wait(
        errands.kind, "x", lambda it: "foregroundDeletion" not in it["metadata"]["finalizers"]
    )
    assert (sorted(owners(kube)), kube.names(JOB)) == (["orphaning", "x"], ["job", "last"])

    errands.release()
    kube.delete(errands.kind, "orphaning", cascade="Orphan")
    for name in ("x", "orphaning"):
        kube.wait_gone(errands.kind, name)
    assert (list(owners(kube)), kube.names(JOB)) == (["orphaning"], [])


def test_uninstall_removes_the_copies_for_finalizers_and_keeps_the_records(install, kube, tmp_path):
    def saved():
        names = kube.names("Secret", errands.towline.namespace)
        return sorted(".".join(each.split(".")[:2]) for each in names)

    errands = Errands(install, tmp_path)
    populate(errands, kube, "x", version="1")
    eventually(lambda: "towline-saved.inputs" in saved())
    errands.towline.cli("uninstall", errands.target)
    assert saved() == ["towline-external.thing", "towline-saved.results"]
