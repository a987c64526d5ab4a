"""From the last release to this code and back, one service at a time."""

import itertools

import pytest

from tests.support.cluster import condition
from tests.support.installation import ROOT, SERVICES
from tests.support.released import install_release
from tests.support.releases import variant
from tests.support.waiting import eventually
from towline.documents import read_documents
from towline.generate.yaml_stream import dump_documents
from towline.sandbox import Sandbox

TARGETS = ("01_web_app/web_app.py", "08_crossplane/platform", "09_oam/oam_platform.py")
SAMPLES = ("08_crossplane/claim.yaml", "09_oam/application.yaml")
WEB_APP = "example.com/v1/WebApp"
PARENTS = {
    WEB_APP: "web",
    "platform.example.com/v1/SharedBucket": "reports",
    "core.oam.dev/v1alpha2/ApplicationConfiguration": "shop",
}


@pytest.fixture(scope="module")
def sandbox():
    """With no controller manager, only Towline writes a child."""
    with Sandbox(controller_manager=False, kubelet=False) as running:
        yield running


def children(admin, home):
    kinds = {
        f"{kind['apiVersion']}/{kind['kind']}"
        for controller in admin.list("Controller", home)
        for kind in controller["spec"].get("children", ())
    }
    return {
        (kind, each["metadata"]["name"]): each
        for kind in kinds
        for each in admin.list(kind, "", labelSelector="towline.dev/controller")
        if each["metadata"]["name"] != "canary"
    }


def test_an_upgrade_and_a_rollback_of_each_service_in_turn_change_no_child(
    install, admin, tmp_path
):
    old = install_release(tmp_path)
    examples = tmp_path / "examples"
    towline, replicas = install(None, ()), itertools.count(1)
    home = towline.namespace

    def apply(path):
        for document in read_documents(examples / path):
            admin.apply(document.data)

    def replace(service, release):
        for process in towline.all(service):
            process.stop()
        targets = [examples / each for each in TARGETS] if service == "renderer" else [None]
        for process in [towline.start(service, target, **release) for target in targets]:
            process.wait_ready()

    def everything_is_reconciled():
        """A status that is erased shows when its parent has been through all four services."""
        count = next(replicas)
        admin.edit(WEB_APP, "canary", replicas=count)
        admin.wait("Deployment", "canary", lambda found: found["spec"]["replicas"] == count)
        for kind, name in PARENTS.items():
            admin.set_status(kind, name, observedGeneration=None)
        for kind, name in PARENTS.items():
            found = admin.wait(kind, name, lambda parent: parent["status"]["observedGeneration"])
            assert condition(found, "Synced")["status"] == "True"
        towline.wait_controllers()
        for controller in admin.list("Controller", home):
            assert not controller["status"].get("release", {}).get("held")

    apply("08_crossplane/cloud-kinds.yaml")
    for target in TARGETS:
        towline.install(examples / target, **old)
    for service in SERVICES:
        replace(service, old)
    for sample in SAMPLES:
        apply(sample)
    for name in ("web", "canary"):
        admin.create(WEB_APP, name, spec={"image": "nginx"})
    for kind, name in PARENTS.items():
        admin.synced(kind, name)
    seen = []
    eventually(lambda: seen.append(children(admin, home)) or seen[-6:] == [seen[-1]] * 6)
    assert {"Deployment", "Bucket", "ContainerizedWorkload"} <= {
        kind.rpartition("/")[2] for kind, _ in seen[-1]
    }

    for target in TARGETS:
        towline.install(examples / target)
    for release, service in itertools.product(({}, old), SERVICES):
        replace(service, release)
        everything_is_reconciled()
        now = children(admin, home)
        assert now.keys() == seen[-1].keys()
        for key, before in seen[-1].items():
            assert dump_documents([now[key]]) == dump_documents([before]), f"by the {service}"


def test_guarantee_16_an_upgrade_holds_nothing_and_guards_the_children_that_it_finds(
    install, admin, tmp_path
):
    old, safe = install_release(tmp_path), "safes.example.com/v1/Safe"
    source = ROOT / "tests" / "operators" / "safes.py"
    towline = install(source, ())
    admin.create("Namespace", "safes")
    kube, names = admin.within("safes"), [*SERVICES, "upgraded", "kept"]

    def replace(service, target=None):
        for process in towline.all(service):
            process.stop()
        towline.start(service, target).wait_ready()

    def record():
        return kube.get("Controller", "safes-safe", towline.namespace)["status"]["release"]

    towline.install(**old)
    for service in SERVICES:
        towline.start(service, **old)
    for name in names:
        kube.create(safe, name, spec={})
    for name in names:
        kube.ready(safe, name)
    kept = kube.get("Secret", "kept")

    towline.install()
    for service in SERVICES:
        replace(service)
        kube.set_status(safe, service, observedGeneration=None)
        kube.wait(safe, service, lambda found: found["status"]["observedGeneration"])
        kube.edit(safe, service, locked=False)
        kube.wait_gone("Secret", service)
    eventually(lambda: record()["surveyed"] and not record()["doubts"])
    replace("watcher")
    kube.edit(safe, "upgraded", locked=False)
    kube.wait_gone("Secret", "upgraded")
    assert "DeleteHeld" not in [each["reason"] for each in kube.list("Event")]

    replace("renderer", variant(source, tmp_path, {"falls_through": True}))
    eventually(lambda: record()["heldObjects"] == ["Secret safes/kept"])
    towline.one("applier").stop()
    towline.start("applier", **old).wait_ready()
    kube.edit(safe, "kept", note="under an older applier")
    kube.wait_condition(safe, "kept", "Ready", "False", "which is suspended")
    assert kube.get("Secret", "kept") == kept
