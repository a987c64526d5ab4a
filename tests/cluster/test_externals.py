"""Externals, schedules and deletion, where they meet edits, releases and faults."""

import json
import time
from functools import partial

import pytest

from tests.support.cluster import condition
from tests.support.errands import Errands
from tests.support.lab import ours
from tests.support.waiting import eventually
from towline.features.externals import record

JOB, CLAIM = "batch/v1/Job", "PersistentVolumeClaim"


@pytest.fixture(scope="module")
def errands(install_for_module, tmp_path_factory):
    return Errands(install_for_module, tmp_path_factory.mktemp("errands"))


def test_an_edit_that_is_undone_during_the_update_ends_as_it_began(errands, kube):
    name = kube.namespace
    kube.create(errands.kind, "x", spec={"things": [name]})
    kube.ready(errands.kind, "x")
    with errands.during("update", name, partial(kube.edit, errands.kind, "x", value="b")):
        assert condition(kube.get(errands.kind, "x"), "Synced")["status"] == "False"
        kube.edit(errands.kind, "x", value="a")
    kube.ready(errands.kind, "x")
    assert errands.calls(name) == [("create", "a"), ("update", "b"), ("update", "a")]


def test_a_parent_deleted_during_a_create_leaks_nothing(errands, kube):
    name = kube.namespace
    create = partial(kube.create, errands.kind, "x", spec={"things": [name]})
    with errands.during("create", name, create):
        number = json.loads((errands.world / f"thing-{name}").read_text())[1]
        kube.delete(errands.kind, "x", cascade="Foreground")
    kube.wait_gone(errands.kind, "x")
    assert errands.calls(name, "create", "delete") == [("create", "a"), ("delete", number)]


def test_one_member_fails_alone_masked_and_its_predecessor_stays_until_it_is_made(errands, kube):
    old, new, other = (f"{kube.namespace}-{each}" for each in "abc")
    kube.create(errands.kind, "x", spec={"things": [old], "value": "hush-hush-hush"})
    kube.ready(errands.kind, "x")
    with errands.flag(f"fail-create-{new}"), errands.flag(f"fail-update-{new}"):
        kube.edit(errands.kind, "x", things=[new, other])
        failed = kube.wait_condition(errands.kind, "x", "Synced", "False", "the world refuses ***")
        eventually(lambda: errands.thing(other))
        assert errands.thing(old)
        assert "hush" not in json.dumps(failed["status"]["conditions"]) + errands.towline.log
    kube.ready(errands.kind, "x")
    assert errands.thing(old) is None
    assert sorted(kube.get("ConfigMap", "x")["data"]) == [new, other]


def test_undoing_an_edit_whose_delete_fails_mends_the_parent(errands, kube):
    name = kube.namespace
    kube.create(errands.kind, "x", spec={"things": [name]})
    kube.ready(errands.kind, "x")
    with errands.flag(f"fail-delete-{name}"):
        kube.edit(errands.kind, "x", things=[])
        kube.wait_condition(errands.kind, "x", "Synced", "False", "kubectl delete secret")
        kube.edit(errands.kind, "x", things=[name])
        kube.ready(errands.kind, "x")
    assert len(errands.calls(name, "create")) == 1


@pytest.mark.parametrize("cascade", ["Background", "Orphan"])
def test_a_kept_or_orphaned_external_stays_and_its_record_goes(errands, kube, cascade):
    name = kube.namespace
    kube.create(errands.kind, "x", spec={"things": [name], "kept": True, "version": "1"})
    kube.ready(errands.kind, "x")
    parent = kube.get(errands.kind, "x")["metadata"]["uid"]
    kube.delete(errands.kind, "x", cascade=cascade)
    kube.wait_gone(errands.kind, "x")
    assert errands.thing(f"kept-{name}") is not None
    assert (errands.thing(name) is not None) == (cascade == "Orphan")
    label = f"towline.dev/parent-uid={parent}"
    assert kube.names("Secret", errands.towline.namespace, labelSelector=label) == []


def test_a_record_that_is_forged_in_the_parents_namespace_deletes_nothing(errands, kube):
    name, towline = kube.namespace, errands.towline
    kube.create(errands.kind, "victim", spec={"things": [name]})
    kube.ready(errands.kind, "victim")
    forger = kube.create(errands.kind, "x", spec={})["metadata"]
    (real,) = (s for s in kube.list("Secret", towline.namespace) if name in s["metadata"]["name"])
    owner = {"apiVersion": errands.kind.rpartition("/")[0], "kind": "Errand", "controller": True}
    metadata = {
        "labels": real["metadata"]["labels"],
        "annotations": {"towline.dev/hash": "deleting", "towline.dev/slot": "things"},
        "ownerReferences": [owner | {"name": "x", "uid": forger["uid"]}],
    }
    kube.create("Secret", real["metadata"]["name"], metadata=metadata, data=real["data"])
    kube.wait_gone("Secret", real["metadata"]["name"])
    assert errands.calls(name, "delete") == []


def test_a_step_result_for_a_secret_is_never_in_the_status_and_its_event_counts(errands, kube):
    kube.create(errands.kind, "x", spec={"version": "1"})
    kube.ready(errands.kind, "x")
    kube.edit(errands.kind, "x", version="2")
    parent = kube.ready(errands.kind, "x")
    explained = errands.towline.cli("explain", errands.named, "-n", kube.namespace).stdout
    made = [said for _, said in errands.calls(kube.namespace, "account")]
    assert len(made) == 2
    assert not any(each in json.dumps(parent) + explained for each in made)

    kube.patch(errands.kind, "x", {"status": {"completedSteps": None}}, subresource="status")
    eventually(lambda: [e["count"] for e in kube.events("x") if e["reason"] == "Opened"] == [1, 2])


def test_a_finalizer_gets_the_result_of_a_step_that_its_parent_was_deleted_during(errands, kube):
    create = partial(kube.create, errands.kind, "x", spec={"version": "1"})
    with errands.during("account", kube.namespace, create):
        kube.delete(errands.kind, "x")
    kube.wait_gone(errands.kind, "x")
    (_, made), (_, taken), *_ = errands.calls(kube.namespace)
    assert taken[0] == made


@pytest.mark.parametrize("how", ["foreground", "namespace"])
def test_a_finalizer_gets_its_inputs_though_they_went_first(errands, kube, how):
    kube.create("ConfigMap", "settings")
    kube.create(errands.kind, "x", spec={"version": "1"})
    kube.ready(errands.kind, "x")
    with errands.flag(f"fail-close-{kube.namespace}"):
        if how == "foreground":
            kube.delete("ConfigMap", "settings")
            kube.delete(errands.kind, "x", cascade="Foreground")
        else:
            kube.delete("Namespace", kube.namespace)
        kube.wait_gone("Secret", "x")
        kube.wait_gone("ConfigMap", "settings")
    kube.wait_gone(errands.kind, "x")
    (_, made), *_, (_, taken) = errands.calls(kube.namespace)
    assert taken == [made, True, True]


def test_a_schedule_runs_a_job_once_for_each_moment_and_its_losses_need_no_approval(
    errands, kube, audit
):
    mark = audit.mark()
    kube.create(errands.kind, "x", spec={"period": 5})
    (first,) = eventually(lambda: kube.names(CLAIM))
    kube.wait(JOB, "dump", lambda job: job["status"].get("succeeded"))
    kube.edit(errands.kind, "x", image="b")

    def image():
        return kube.get(JOB, "dump")["spec"]["template"]["spec"]["containers"][0]["image"]

    eventually(lambda: image() == "b" and len(kube.names(CLAIM)) == 1)
    kube.wait_gone(CLAIM, first)
    kube.edit(errands.kind, "x", period=None)
    kube.ready(errands.kind, "x")
    made = [w.resource for w in ours(audit.writes(mark), kube.namespace) if w.code == 201]
    assert 2 <= made.count("jobs") <= made.count("persistentvolumeclaims")


def test_a_release_is_paced_and_one_that_drops_the_provider_deletes_nothing(
    install, kube, tmp_path
):
    errands = Errands(install, tmp_path, paced=True)
    for name in "abc":
        kube.create(errands.kind, name, spec={"things": [name]})
        kube.ready(errands.kind, name)
    flags = [errands.world / f"fail-update-{name}" for name in "abc"]
    for each in flags:
        each.touch()
    errands.release(paced=True, suffix="!")
    eventually(lambda: "a!" in map(errands.thing, "abc"))
    reasons = {"SlotFailed", "RolloutPending"}
    eventually(
        lambda: {condition(p, "Synced")["reason"] for p in kube.list(errands.kind)} == reasons
    )
    assert sorted(map(errands.thing, "abc")) == ["a", "a", "a!"]
    for each in flags:
        each.unlink()

    errands.release(no_things=True)
    assert errands.rollout() == 1
    kube.delete(errands.kind, "a")
    kube.wait_condition(errands.kind, "a", "Ready", "False", "controller.retire()")
    assert None not in map(errands.thing, "abc")

    errands.release(no_things=True, retired=True)
    kube.wait_gone(errands.kind, "a")
    eventually(lambda: list(map(errands.thing, "abc")) == [None] * 3)


def test_a_last_backup_runs_before_anything_goes(install, admin, kube, tmp_path):
    errands = Errands(install, tmp_path, backup=True)
    doomed = admin.within(admin.create("Namespace", f"{kube.namespace}-b")["metadata"]["name"])
    for each in (kube, doomed):
        each.create(errands.kind, "x", spec={"things": [each.namespace], "version": "1"})
        each.ready(errands.kind, "x")
    assert kube.names(JOB) == []

    kube.delete(errands.kind, "x", cascade="Foreground")
    admin.delete("Namespace", doomed.namespace)
    (pod,) = eventually(lambda: kube.names("Pod"))
    kube.wait_condition(errands.kind, "x", "Ready", "False", "towline.dev/before-delete-done")
    kube.wait(
        errands.kind, "x", lambda it: "foregroundDeletion" not in it["metadata"]["finalizers"]
    )
    assert kube.get("Secret", "x")
    assert errands.calls(kube.namespace, "close", "delete") == []

    kube.patch("Pod", pod, {"metadata": {"annotations": {"sandbox.towline.dev/hold": None}}})
    for each in (kube, doomed):
        each.wait_gone(errands.kind, "x")
        assert errands.thing(each.namespace) is None
    assert (kube.names(JOB), kube.names("Secret")) == ([], [])


def seconds_to_next_try(errands, kube, name):
    """What turns up during a try can't be told from what that try has made."""
    records = kube.list("Secret", errands.towline.namespace)
    [stored] = (each for each in records if f".{name}." in each["metadata"]["name"])
    refusal = record.decode(stored).refusal
    return refusal.retry_at - time.time() if refusal else 0


@pytest.mark.parametrize("then", ["deleted", "offered", "free"])
def test_what_turns_up_after_a_create_that_made_nothing_is_someone_elses(errands, kube, then):
    name = kube.namespace
    theirs = errands.world / f"thing-{name}"
    with errands.flag(f"fail-prepare-{name}"):
        kube.create(errands.kind, "x", spec={"things": [name]})
        eventually(lambda: len(errands.calls(name, "prepare")) > 2)
        kube.wait_condition(errands.kind, "x", "Synced", "False", "the world refuses")
        eventually(lambda: seconds_to_next_try(errands, kube, name) > 2)
        theirs.write_text('["theirs", "7"]')
        kube.wait_condition(errands.kind, "x", "Synced", "False", "did not make it")
    if then == "deleted":
        kube.delete(errands.kind, "x")
        kube.wait_gone(errands.kind, "x")
        assert errands.thing(name) == "theirs"
        return
    if then == "offered":
        notes = {"towline.dev/adopt-external": "things"}
        kube.patch(errands.kind, "x", {"metadata": {"annotations": notes}})
    else:
        theirs.unlink()
    kube.ready(errands.kind, "x")
    assert errands.calls(name, "create", "update") == [
        ("create" if then == "free" else "update", "a")
    ]
