"""Probes, steps that run once, members that take turns, and slots that pass over or mix kinds."""

import pytest

from tests.support.cluster import condition, resources, version
from tests.support.installation import SERVICES
from tests.support.lab import at_rest, data, ours
from tests.support.running import Running
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def lab(install_for_module, admin, tmp_path_factory):
    return Running(install_for_module, admin, tmp_path_factory.mktemp("world"), SERVICES)


@pytest.fixture
def patient(lab, kube):
    kube.create(lab.patient, "p", spec={})
    yield kube.ready(lab.patient, "p")
    lab.set(kube, "green")
    kube.delete(lab.patient, "p")


def probed(lab, kube, times):
    before = len(lab.journal(kube))
    eventually(lambda: len(lab.journal(kube)) >= before + times)


def test_only_a_changed_result_reconciles_and_a_failure_is_told_once(lab, kube, audit, patient):
    assert set(lab.journal(kube)) == {"probe 1 t"}
    at_rest(lab.towline)
    mark, reconciles = audit.mark(), lab.towline.reconciles()
    probed(lab, kube, 4)
    assert (lab.towline.reconciles(), ours(audit.since(mark), kube.namespace)) == (reconciles, [])

    lab.set(kube, "red")
    assert (
        kube.ready(lab.patient, "p", status="False", says="Healthy is False")["status"]["health"]
        == "red"
    )

    lab.set(kube, "fail")
    failing = kube.ready(lab.patient, "p", status="False", says="failed: ConnectionError")
    assert condition(failing, "Synced")["status"] == "True"
    data(kube, "guesses", {"health": "none"})
    data(kube, "waits", {"health": "red"})
    at_rest(lab.towline)
    assert [each["reason"] for each in kube.events("p")] == ["ProbeFailed"]


def test_a_probe_that_hangs_delays_no_edit_and_ready_awaits_its_word(lab, kube, patient):
    lab.set(kube, "hang")
    kube.edit(lab.patient, "p", size=2)

    data(kube, "p", {"size": "2"}, timeout=30)
    kube.ready(lab.patient, "p", status="False", says="has not run since the last edit")
    lab.set(kube, "green")
    kube.ready(lab.patient, "p")
    assert lab.journal(kube)[-1] in ("probe 2 t", "probe 1 t")
    probed(lab, kube, 2)
    assert lab.journal(kube)[-1] == "probe 2 t"


def test_a_restart_flaps_neither_the_status_nor_a_child(lab, kube, audit, patient):
    at_rest(lab.towline)
    lab.set(kube, "hang")
    mark = audit.mark()

    lab.restart("watcher", "renderer")
    eventually(lambda: lab.towline.reconciles(controller="running-patient", outcome="waiting"))
    lab.set(kube, "green")
    eventually(lambda: lab.towline.reconciles(controller="running-patient", outcome="settled"))

    assert ours(audit.writes(mark), kube.namespace) == []


def test_a_step_runs_until_it_succeeds_for_a_key_and_then_never_again(lab, kube):
    def taken():
        return [line for line in lab.journal(kube) if line.startswith("took")]

    lab.set(kube, "fail")
    kube.create(lab.archive, "a", spec={"version": "1"})
    kube.synced(lab.archive, "a", status="False", says="refused")
    lab.set(kube, "")
    kube.ready(lab.archive, "a")
    first = kube.get("ConfigMap", "a")["data"]

    # An edit makes the status write conflict, and a new watcher waits for the step meanwhile.
    lab.set(kube, "hang")
    kube.edit(lab.archive, "a", version="2")
    eventually(lambda: "began 2" in lab.journal(kube))
    kube.patch(lab.archive, "a", {"metadata": {"labels": {"edited": "yes"}}})
    lab.restart("watcher")
    unserved = {"controller": "running-archive", "state": "Pending"}
    eventually(lambda: lab.towline.metric("watcher", "towline_parents", **unserved))
    lab.set(kube, "")
    kube.ready(lab.archive, "a")

    lab.restart("watcher", "renderer")
    kube.edit(lab.archive, "a", version="1")
    stored = kube.ready(lab.archive, "a")["status"]["completedSteps"]
    assert kube.get("ConfigMap", "a")["data"] == first
    assert (taken(), [each["key"] for each in stored]) == (["took 1", "took 2"], ["1", "2"])

    kube.set_status(lab.archive, "a", completedSteps=None)
    kube.wait("ConfigMap", "a", lambda found: found["data"] != first)


def bless(kube, names, at):
    for name in names:
        kube.wait("ConfigMap", name)
        kube.patch("ConfigMap", name, {"metadata": {"labels": {"ready": at}}})


def at_versions(kube, expected):
    eventually(
        lambda: "".join(kube.get("ConfigMap", n)["data"]["version"] for n in "abcd") == expected
    )


def test_members_change_in_order_and_a_rollback_reaches_those_that_are_down(lab, kube):
    kube.create(lab.fleet, "f", spec={"members": list("abcd")})
    bless(kube, "abcd", "1")
    kube.ready(lab.fleet, "f")

    kube.edit(lab.fleet, "f", version="2")
    waiting = kube.ready(lab.fleet, "f", status="False", says="its turn comes once")
    assert [each["state"] for each in resources(waiting, "members")][2:] == ["Waiting"] * 2
    synced = condition(waiting, "Synced")
    assert (synced["status"], synced["reason"]) == ("False", "Replacing")
    assert "/d is not updated yet: its turn comes once" in synced["message"]
    at_rest(lab.towline)
    at_versions(kube, "2211")
    bless(kube, "b", "2")
    at_versions(kube, "2221")

    kube.edit(lab.fleet, "f", version="1")
    at_versions(kube, "1111")
    bless(kube, "b", "1")
    assert condition(kube.ready(lab.fleet, "f"), "Synced")["status"] == "True"


def test_after_created_gates_the_first_creation_and_nothing_later(lab, kube):
    kube.create(lab.fleet, "f", spec={"members": ["a"], "late": "1"})
    kube.ready(lab.fleet, "f", status="False", says="late: members is not ready yet")
    assert kube.get("ConfigMap", "late") is None
    bless(kube, "a", "1")
    kube.ready(lab.fleet, "f")

    bless(kube, "a", "no")
    kube.edit(lab.fleet, "f", late="2")
    data(kube, "late", {"v": "2"})
    kube.delete("ConfigMap", "late")
    data(kube, "late", {"v": "2"})
    kube.edit(lab.fleet, "f", late=None)
    kube.wait_gone("ConfigMap", "late")


def test_a_skipped_name_fails_nothing_blocks_no_prune_and_is_taken_once_free(lab, kube):
    theirs = kube.create("ConfigMap", "b")
    kube.create(lab.fleet, "f", spec={"shared": ["a", "b", "c"]})
    states = [each["state"] for each in resources(kube.ready(lab.fleet, "f"), "shared")]
    assert states == ["Ready", "Skipped", "Ready"]
    assert kube.get("Secret", "f")["metadata"]["labels"]["count"] == "2"

    kube.edit(lab.fleet, "f", shared=["a", "b"])
    kube.wait_gone("ConfigMap", "c")
    assert version(kube.get("ConfigMap", "b")) == version(theirs)
    kube.delete("ConfigMap", "b")
    kube.wait("ConfigMap", "b", lambda found: found["metadata"]["ownerReferences"])


def test_a_slot_of_several_kinds_makes_its_namespace_and_crd_before_what_needs_them(lab, kube):
    far, gadget = f"{kube.namespace}-far", f"{lab.group}/v1/Gadget"
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": lab.group,
        "scope": "Namespaced",
        "names": {"kind": "Gadget", "plural": "gadgets"},
    }
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    bundle = [
        {"apiVersion": f"{lab.group}/v1", "kind": "Gadget"},
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": far}},
        crd | {"metadata": {"name": f"gadgets.{lab.group}"}, "spec": spec},
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": far}},
    ]
    kube.create(lab.bundle, "b", spec={"bundle": bundle})
    kube.ready(lab.bundle, "b")
    assert kube.get(gadget, "b") and kube.get("ConfigMap", "b", far) and kube.events("b") == []

    kube.edit(lab.bundle, "b", bundle=[*bundle[1:], {"apiVersion": "v1", "kind": "Secret"}])
    kube.synced(lab.bundle, "b", status="False", says='add ("v1", "Secret") to kinds=')
    kube.edit(lab.bundle, "b", bundle=bundle[1:])
    kube.wait_gone(gadget, "b")

    # A namespace that is being deleted is something to wait for, and no failure.
    kube.create("Namespace", going := f"{kube.namespace}-going")
    kube.create("Secret", "slow", going, metadata={"finalizers": ["example.com/hold"]})
    kube.delete("Namespace", going)
    kube.create(lab.bundle, "c", spec={"bundle": [bundle[1] | {"metadata": {"namespace": going}}]})
    waiting = kube.ready(lab.bundle, "c", status="False", says="its namespace is being deleted")
    assert condition(waiting, "Synced")["reason"] == "Waiting" and kube.events("c") == []
