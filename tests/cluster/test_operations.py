"""What a platform team does to a running operator: narrow it, rename it, restore from a backup."""

import secrets

import pytest

from tests.support import skewed
from tests.support.cluster import condition, uid
from tests.support.installation import ROOT, SERVICES
from tests.support.lab import at_rest, data
from tests.support.mishaps import TARGET, Mishaps
from tests.support.waiting import eventually
from towline.testing import render

VOLUME = "v1/PersistentVolume"


@pytest.fixture(scope="module")
def tenant():
    return f"tenant-{secrets.token_hex(3)}"


@pytest.fixture(scope="module")
def ops(install_for_module, admin, tenant):
    admin.create("Namespace", tenant)
    return Mishaps(install_for_module, admin, ("run",), MISHAPS_TENANTS=tenant)


def named(kind, name):
    group, _, short = kind.split("/")
    return f"{short}.{group}/{name}".lower()


def test_a_controller_of_namespaces_keeps_to_those_that_it_names(ops, admin, tenant, monkeypatch):
    admin.wait("ConfigMap", "welcome", namespace=tenant)
    at_rest(ops.towline)

    found = admin.list("ConfigMap", "", fieldSelector="metadata.name=welcome")
    assert [each["metadata"]["namespace"] for each in found] == [tenant]
    monkeypatch.setenv("MISHAPS_TENANTS", tenant)
    namespace = {"apiVersion": "v1", "kind": "Namespace"}
    assert render(str(ROOT / TARGET), namespace | {"metadata": {"name": tenant}}).children
    with pytest.raises(Exception, match="namespaces"):
        render(str(ROOT / TARGET), namespace | {"metadata": {"name": "kube-system"}})


def test_explain_says_that_a_parent_of_a_built_in_kind_has_failed_and_when_it_recovers(
    ops, admin, tenant
):
    def explained(reason):
        eventually(lambda: admin.events(tenant, "default")[-1]["reason"] == reason)
        return ops.towline.cli("explain", f"ns/{tenant}").stdout.splitlines()[0]

    admin.wait("ConfigMap", "welcome", namespace=tenant)
    admin.patch("Namespace", tenant, {"metadata": {"annotations": {"fail": "no budget"}}})
    assert "Failed" in explained("SlotFailed")

    admin.patch("Namespace", tenant, {"metadata": {"annotations": {"fail": None}}})
    assert "Ready" in explained("Recovered")


def restored(kube, kind, backup):
    """As Velero does: a POST with no uid, owner reference or status."""
    metadata = {k: v for k, v in backup["metadata"].items() if k in ("labels", "annotations")}
    fields = {k: v for k, v in backup.items() if k in ("spec", "data")}
    return kube.create(kind, backup["metadata"]["name"], None, metadata, **fields)


def test_adopt_hands_a_restored_parent_its_restored_children_in_place(ops, kube):
    volume = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    kube.create(VOLUME, kube.namespace, spec=volume | {"hostPath": {"path": "/data"}})
    kube.create(ops.site, "shop", spec={"value": "1", "disk": True, "service": True})
    kinds = (ops.site, "ConfigMap", "PersistentVolumeClaim", "Service")
    kube.ready(ops.site, "shop")
    backup = {kind: kube.get(kind, "shop") for kind in kinds}
    kube.delete(ops.site, "shop")
    for kind in kinds:
        kube.wait_gone(kind, "shop")
    kube.delete(VOLUME, backup["PersistentVolumeClaim"]["spec"]["volumeName"])
    kube.wait_gone(VOLUME, backup["PersistentVolumeClaim"]["spec"]["volumeName"])
    kube.create(
        VOLUME,
        backup["PersistentVolumeClaim"]["spec"]["volumeName"],
        spec=volume | {"hostPath": {"path": "/data"}},
    )
    del backup["PersistentVolumeClaim"]["metadata"]["annotations"][
        "pv.kubernetes.io/bind-completed"
    ]
    before = {kind: restored(kube, kind, backup[kind]) for kind in reversed(kinds)}
    blocked = kube.synced(ops.site, "shop", status="False", says="towline adopt Site/shop")
    assert "delete it" not in condition(blocked, "Synced")["message"]

    listed = ops.towline.cli("adopt", "-n", kube.namespace).stdout
    assert listed.count("its parent no longer exists") == 3 and "Add --yes" in listed
    assert "ownerReferences" not in kube.get("Service", "shop")["metadata"]
    assert "3 objects adopted" in ops.towline.cli("adopt", "-A", "--yes").stdout

    parent = kube.ready(ops.site, "shop")
    for kind in kinds[1:]:
        after = kube.get(kind, "shop")
        assert (uid(after), after.get("spec")) == (uid(before[kind]), before[kind].get("spec"))
        assert after["metadata"]["ownerReferences"][0]["uid"] == uid(parent)


def test_adopt_takes_unmarked_objects_only_if_asked_and_never_a_living_parents_child(ops, kube):
    kube.create("ConfigMap", "from-helm", data={"old": "1"})
    kube.create(ops.site, "from-helm", spec={"value": "1"})
    kube.create(ops.site, "first", spec={"many": 1})
    kube.ready(ops.site, "first")
    kube.create(ops.site, "first-0", spec={})
    for name in ("from-helm", "first-0"):
        kube.synced(ops.site, name, status="False", says="already exists")
    adopt = ("adopt", "-n", kube.namespace, "--yes")

    said = ops.towline.cli(*adopt).stdout
    assert "0 objects adopted" in said and "Add --unmarked to include 1 object" in said
    said = ops.towline.cli(*adopt, "--unmarked").stdout

    assert "1 object adopted" in said and "the child of another parent, so it is left" in said
    data(kube, "from-helm", {"value": "1", "selected": "0"})
    assert kube.get("ConfigMap", "first-0")["metadata"]["ownerReferences"][0]["name"] == "first"


def with_finalizer(ops, kube, name):
    kube.create(ops.chore, name, spec={})
    assert kube.ready(ops.chore, name)["metadata"]["finalizers"]


def test_a_parent_is_finalized_after_its_namespace_is_dropped_or_its_controller_renamed(
    install, admin, kube, tenant
):
    ops = Mishaps(install, admin, ("run",))
    towline = ops.towline
    for name in ("narrowed", "uninstalled"):
        with_finalizer(ops, kube, name)
    elsewhere = admin.within(f"{kube.namespace}-b")
    admin.create("Namespace", elsewhere.namespace)
    for name in ("renamed", "released"):
        with_finalizer(ops, elsewhere, name)

    towline.one("run").stop()
    towline.env["MISHAPS_NAMESPACES"] = elsewhere.namespace
    assert f"on 2 Chores in {kube.namespace}" in towline.cli("install", TARGET).stdout
    towline.up(("run",))
    kube.delete(ops.chore, "narrowed")
    kube.wait_gone(ops.chore, "narrowed")
    assert "tidied narrowed" in towline.log

    towline.one("run").stop()
    admin.delete("Controller", "mishaps-chore", towline.namespace)
    towline.env["MISHAPS_NAME"] = "task"
    towline.up(("run",))
    elsewhere.delete(ops.chore, "renamed")
    elsewhere.wait_gone(ops.chore, "renamed")
    assert "tidied renamed" in towline.log

    kube.delete(ops.chore, "uninstalled")
    explained = towline.cli("explain", named(ops.chore, "uninstalled"), "-n", kube.namespace)
    assert "towline uninstall --controller mishaps-chore" in explained.stdout
    assert "released on" in towline.cli("uninstall", "--controller", "mishaps-chore").stdout
    kube.wait_gone(ops.chore, "uninstalled")
    left = elsewhere.get(ops.chore, "released")["metadata"].get("finalizers", [])
    assert "towline.dev/mishaps-chore" not in left


@pytest.mark.long
def test_guarantee_13_clocks_that_differ_stop_nothing_and_a_lost_service_is_reported(
    install, admin, kube
):
    ops = Mishaps(install, admin, ())
    towline = ops.towline.install()
    for service, skew in zip(SERVICES, (0, -90, 90, 3600), strict=True):
        towline.start(service, command=skewed.COMMAND, SKEW=skew)
    towline.wait_controllers()

    kube.create(ops.site, "shop", spec={"many": 2})
    kube.ready(ops.site, "shop")
    kube.edit(ops.site, "shop", many=1)
    kube.wait_gone("ConfigMap", "shop-1")

    towline.one("status-patcher").kill()
    home = {"namespace": towline.namespace}
    admin.ready("Controller", "mishaps-site", status="False", says="no status-patcher", **home)
    towline.start("status-patcher")
    admin.ready("Controller", "mishaps-site", **home)
