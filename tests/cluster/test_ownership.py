"""Only what is ours is changed or deleted, however a parent ends."""

import secrets

import pytest

from tests.support.cluster import condition, resources, uid, version
from tests.support.lab import ANYWHERE, Lab, at_rest, data, ours
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def far(admin):
    return admin.create("Namespace", f"far-{secrets.token_hex(3)}")["metadata"]["name"]


@pytest.fixture(scope="module")
def lab(install_for_module, admin, far):
    return Lab(install_for_module, admin, LAB_FAR=far)


def far_child(kube, far):
    return [{"metadata": {"name": kube.namespace, "namespace": far}}]


@pytest.mark.parametrize("owned", [False, True])
def test_guarantee_5_someone_elses_object_is_untouched_and_the_slot_recovers(lab, kube, owned):
    owner = kube.create("Secret", "owner")
    reference = {"apiVersion": "v1", "kind": "Secret", "name": "owner", "uid": uid(owner)}
    metadata = {"ownerReferences": [reference | {"controller": True}]} if owned else {}
    theirs = kube.create("ConfigMap", "kit-a", metadata=metadata, data={"whose": "theirs"})

    kube.create(lab.kit, "kit", spec={"maps": {"a": {"whose": "ours"}, "b": {}}})

    says = 'belongs to Secret "owner"' if owned else "is not this parent's"
    kube.synced(lab.kit, "kit", status="False", says=says)
    assert kube.get("ConfigMap", "kit-b")
    lab.edit(kube, maps={"a": None})
    lab.edit(kube, maps={"a": {"whose": "ours"}})
    assert version(kube.get("ConfigMap", "kit-a")) == version(theirs)

    kube.delete("ConfigMap", "kit-a")
    data(kube, "kit-a", {"whose": "ours"})
    kube.ready(lab.kit, "kit")


def test_guarantee_5_a_copy_of_our_labels_and_annotations_proves_nothing(lab, kube, far):
    lab.make(kube, maps={"a": {}}, extra=far_child(kube, far))
    marks = kube.get("ConfigMap", "kit-a")["metadata"]
    marks = {"labels": marks["labels"], "annotations": marks["annotations"]}
    copies = [kube.create("ConfigMap", "copy", where, marks) for where in (kube.namespace, far)]

    lab.edit(kube, maps={"a": None})
    kube.delete(lab.kit, "kit")
    kube.wait_gone(lab.kit, "kit")

    for copy in copies:
        assert kube.get("ConfigMap", "copy", copy["metadata"]["namespace"]) == copy


@pytest.mark.parametrize("stripped", ["labels", "ownerReferences", "annotations", "managedFields"])
def test_marks_that_are_stripped_are_restored_on_the_same_child(lab, kube, stripped):
    lab.make(kube, maps={"a": {"k": "v"}})
    before = kube.get("ConfigMap", "kit-a")

    nothing = [{}] if stripped == "managedFields" else None
    kube.patch("ConfigMap", "kit-a", {"metadata": {stripped: nothing}})

    def restored(child):
        metadata = child["metadata"]
        applied = any(e["operation"] == "Apply" for e in metadata["managedFields"])
        return applied and all(metadata[k] for k in ("labels", "ownerReferences", "annotations"))

    assert uid(kube.wait("ConfigMap", "kit-a", restored)) == uid(before)
    lab.edit(kube, maps={"a": None})
    kube.wait_gone("ConfigMap", "kit-a")


@pytest.mark.parametrize("listed", [True, False], ids=["in the status", "not in it yet"])
def test_a_child_that_loses_its_labels_as_it_is_dropped_does_not_leak(lab, kube, listed):
    lab.make(kube, maps={"a": {}})
    pause = {"metadata": {"annotations": {"towline.dev/paused": "true"}}}
    kube.patch(lab.kit, "kit", pause)
    kube.wait_condition(lab.kit, "kit", "Paused")
    if not listed:
        kube.patch(lab.kit, "kit/status", {"status": {"resources": None}})
    kube.patch("ConfigMap", "kit-a", {"metadata": {"labels": None}})
    at_rest(lab.towline)

    kube.patch(lab.kit, "kit", {"metadata": {"annotations": None}, "spec": {"maps": None}})

    kube.wait_gone("ConfigMap", "kit-a")


def lose_track(lab, kube, children, labels=None, namespace=None):
    """With no watcher running, leave a Kit that neither wants nor lists its changed children."""
    lab.towline.one("watcher").stop()
    for name in children:
        kube.patch("ConfigMap", name, {"metadata": {"labels": labels}}, namespace)
    kube.patch(lab.kit, "kit/status", {"status": {"resources": None}})
    kube.edit(lab.kit, "kit", maps=None, extra=None, kept=False)


@pytest.mark.parametrize("case", ["stripped", "changed", "far"])
def test_guarantee_8_a_child_that_lost_its_label_unseen_and_unlisted_is_found(lab, kube, far, case):
    name, where = (kube.namespace, far) if case == "far" else ("kit-a", None)
    lab.make(kube, maps={"a": {}}, extra=far_child(kube, far))
    labels = {"towline.dev/controller": "another"} if case == "changed" else None
    lose_track(lab, kube, [name], labels, where)

    lab.towline.start("watcher").wait_ready()

    kube.wait_gone("ConfigMap", name, where)


def test_guarantee_5_the_search_for_unlabelled_children_takes_nothing_else(lab, kube):
    lab.make(kube, maps={"rivals": {}, "bare": {}, "z": {}}, kept=True)
    lose_track(lab, kube, ["kit-rivals", "kit-bare", "kit-kept", "kit-z"])
    marks = kube.get("ConfigMap", "kit-z")["metadata"]
    marks = {key: marks[key] for key in ("annotations", "ownerReferences")}
    # Each names the Kit as its owner, as the child of another controller of Kits would.
    rivals = {"metadata": {"annotations": {"towline.dev/controller": "rival"}}}
    others = [
        kube.create("ConfigMap", "copy", metadata=marks),
        kube.patch("ConfigMap", "kit-bare", {"metadata": {"annotations": None}}),
        kube.get("ConfigMap", "kit-kept"),
        kube.patch("ConfigMap", "kit-rivals", rivals),
    ]

    lab.towline.start("watcher").wait_ready()

    kube.wait_gone("ConfigMap", "kit-z")  # The search goes by name, so this one came last.
    lab.edit(kube)
    assert [kube.get("ConfigMap", each["metadata"]["name"]) for each in others] == others


def test_guarantee_7_far_children_come_after_the_finalizer_and_go_before_it(lab, kube, far, audit):
    mark = audit.mark()
    kit = lab.make(kube, role=True, extra=far_child(kube, far))
    role = f"kit-{kube.namespace}"
    assert kit["metadata"]["finalizers"] == ["towline.dev/lab-kit"]
    assert "ownerReferences" not in kube.get("ClusterRole", role)["metadata"]

    def written():
        writes = ours(audit.writes(mark), ANYWHERE)
        mine = [each for each in writes if kube.namespace in each.uri]
        assert {"clusterroles", "configmaps"} <= {each.resource for each in mine}
        return mine

    first = eventually(written)[0]
    assert (first.resource, first.subresource) == ("kits", "")
    kube.patch("ConfigMap", kube.namespace, {"metadata": {"finalizers": ["a.test/hold"]}}, far)

    kube.delete(lab.kit, "kit")

    kube.wait_gone("ClusterRole", role)
    kube.ready(lab.kit, "kit", status="False", says="extra: it is being deleted")
    kube.patch("ConfigMap", kube.namespace, {"metadata": {"finalizers": None}}, far)
    kube.wait_gone(lab.kit, "kit")
    eventually(lambda: not kube.list("Anchor"))


def test_a_namespace_that_the_controller_does_not_declare_is_refused(lab, kube):
    kube.create(lab.kit, "kit", spec={"extra": far_child(kube, "default")})

    kube.synced(lab.kit, "kit", status="False", says="child_namespaces")
    assert kube.get("ConfigMap", kube.namespace, "default") is None


@pytest.mark.parametrize("watcher_sees_it", [True, False])
def test_guarantee_5_an_orphan_delete_orphans(lab, kube, far, watcher_sees_it):
    lab.make(kube, maps={"a": {}}, extra=far_child(kube, far))
    watcher = lab.towline.one("watcher")

    if not watcher_sees_it:
        watcher.freeze()
    try:
        kube.delete(lab.kit, "kit", cascade="Orphan")
        eventually(lambda: "orphan" not in finalizers(kube.get(lab.kit, "kit")))
    finally:
        watcher.thaw()

    kube.wait_gone(lab.kit, "kit")
    assert "ownerReferences" not in kube.get("ConfigMap", "kit-a")["metadata"]
    assert kube.get("ConfigMap", kube.namespace, far)
    eventually(lambda: not kube.list("Anchor"))
    kube.create(lab.kit, "kit", spec={"maps": {"a": {}}})
    kube.synced(lab.kit, "kit", status="False", says="towline.dev/adopt=Kit/kit")


def finalizers(found):
    return found["metadata"].get("finalizers", []) if found else []


def test_guarantee_7_a_plan_queued_before_a_foreground_delete_brings_nothing_back(lab, kube, audit):
    lab.make(kube, maps={"a": {}, "slow": {}})
    kube.patch("ConfigMap", "kit-slow", {"metadata": {"finalizers": ["a.test/hold"]}})
    lab.edit(kube)
    applier = lab.towline.one("applier")
    applier.freeze()
    try:
        kube.delete("ConfigMap", "kit-a")
        eventually(lambda: lab.towline.metric("watcher", "towline_queue_depth", hop="apply"))
        kube.delete(lab.kit, "kit", cascade="Foreground")
        mark, before = audit.mark(), lab.towline.reconciles()
    finally:
        applier.thaw()

    eventually(lambda: lab.towline.reconciles() > before)
    assert ours(audit.writes(mark), kube.namespace) == []
    kube.patch("ConfigMap", "kit-slow", {"metadata": {"finalizers": None}})
    kube.wait_gone(lab.kit, "kit")


def test_a_parent_made_again_under_one_name_gets_its_own_children(lab, kube):
    lab.make(kube, maps={"a": {"v": "old"}})
    kube.patch("ConfigMap", "kit-a", {"metadata": {"finalizers": ["a.test/hold"]}})
    kube.delete(lab.kit, "kit")

    again = kube.create(lab.kit, "kit", spec={"maps": {"a": {"v": "new"}}})

    kube.synced(lab.kit, "kit", status="False", says="belongs to an earlier Kit of this name")
    assert kube.get("ConfigMap", "kit-a")["data"] == {"v": "old"}
    kube.patch("ConfigMap", "kit-a", {"metadata": {"finalizers": None}})
    (owner,) = data(kube, "kit-a", {"v": "new"})["metadata"]["ownerReferences"]
    assert owner["uid"] == uid(again)


def test_a_deleted_namespace_does_not_stick_and_takes_far_children_with_it(lab, kube, far):
    lab.make(kube, maps={"a": {}}, extra=far_child(kube, far))

    kube.delete("Namespace", kube.namespace)

    kube.wait_gone("Namespace", kube.namespace, timeout=120)
    assert kube.get("ConfigMap", kube.namespace, far) is None


def test_a_child_that_is_being_deleted_is_waited_for_and_made_again(lab, kube):
    lab.make(kube, maps={"a": {}})
    before = kube.patch("ConfigMap", "kit-a", {"metadata": {"finalizers": ["a.test/hold"]}})
    kube.delete("ConfigMap", "kit-a")

    kit = kube.wait(lab.kit, "kit", lambda k: resources(k, "maps")[0]["state"] == "Waiting")
    assert "it is being deleted" in condition(kit, "Ready")["message"]
    kube.patch("ConfigMap", "kit-a", {"metadata": {"finalizers": None}})
    kube.wait("ConfigMap", "kit-a", lambda child: uid(child) != uid(before))


def test_uninstall_releases_finalizers_and_deletes_nothing(install, admin, kube, far):
    lab = Lab(install, admin, ("run",), LAB_FAR=far)
    lab.make(kube, maps={"a": {}}, extra=far_child(kube, far))

    lab.towline.cli("uninstall", lab.towline.target)

    assert admin.list("Controller", lab.towline.namespace) == []
    assert finalizers(kube.get(lab.kit, "kit")) == []
    assert kube.get("ConfigMap", "kit-a") and kube.get("ConfigMap", kube.namespace, far)
