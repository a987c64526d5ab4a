"""From each earlier release to this code, with a Python, a Crossplane and an OAM operator."""

import contextlib
import difflib
import itertools

import pytest

from tests.support.cluster import Kube, condition
from tests.support.installation import SERVICES
from tests.support.released import install_release
from tests.support.waiting import eventually
from towline.documents import read_documents
from towline.generate.yaml_stream import dump_documents
from towline.sandbox import Sandbox

FIRST, LAST = "d50a9d6", "df18b90"
TARGETS = ("01_web_app/web_app.py", "08_crossplane/platform", "09_oam/oam_platform.py")
SAMPLES = ("08_crossplane/claim.yaml", "09_oam/application.yaml")
WEB_APP = "example.com/v1/WebApp"
PARENTS = {
    WEB_APP: "web",
    "platform.example.com/v1/SharedBucket": "reports",
    "core.oam.dev/v1alpha2/ApplicationConfiguration": "shop",
}


@pytest.fixture
def sandbox():
    """With no controller manager, only Towline writes a child."""
    with Sandbox(controller_manager=False, kubelet=False) as running:
        yield running


@pytest.fixture
def admin(sandbox):
    with contextlib.closing(Kube(sandbox.cluster)) as client:
        yield client


class Site:
    """An earlier release, serving its own examples. The WebApp "canary" is there to be edited."""

    def __init__(self, towline, admin, directory, commit):
        self.towline, self.admin = towline, admin
        self.old = install_release(directory, commit)
        self._examples, self._replicas = directory / "examples", itertools.count(2)
        self._apply("08_crossplane/cloud-kinds.yaml")
        self.run(**self.old)
        for sample in SAMPLES:
            self._apply(sample)
        for name in ("web", "canary"):
            admin.create(WEB_APP, name, spec={"image": "nginx"})
        for kind, name in PARENTS.items():
            admin.synced(kind, name)
        seen = []
        eventually(lambda: seen.append(self.children()) or seen[-6:] == [seen[-1]] * 6)
        self.stored = seen[-1]
        kinds = {kind.rpartition("/")[2] for kind, _ in self.stored}
        assert {"Deployment", "Bucket", "ContainerizedWorkload"} <= kinds

    def run(self, **release):
        stop([each for each in self.towline.processes if each.alive])
        for target in TARGETS:
            self.towline.install(self._examples / target, **release)
        for process in [each for service in SERVICES for each in self.start(service, **release)]:
            process.wait_ready()

    def start(self, service, **release):
        targets = [self._examples / each for each in TARGETS] if service == "renderer" else [None]
        return [self.towline.start(service, target, **release) for target in targets]

    def controllers(self):
        return self.admin.list("Controller", self.towline.namespace)

    def children(self):
        """As text. Any write shows, but for that of a nested parent's own status."""
        parents = {each["spec"]["parent"]["kind"] for each in self.controllers()}
        kinds = {
            f"{kind['apiVersion']}/{kind['kind']}"
            for controller in self.controllers()
            for kind in controller["spec"].get("children", ())
        }
        return {
            (kind, each["metadata"]["name"]): dump_documents(
                [without_status(each) if kind.rpartition("/")[2] in parents else each]
            )
            for kind in kinds
            for each in self.admin.list(kind, "", labelSelector="towline.dev/controller")
            if each["metadata"]["name"] != "canary"
        }

    def disturb(self):
        """A status that is erased shows when its parent has been through all four services."""
        for kind, name in PARENTS.items():
            self.admin.set_status(kind, name, observedGeneration=None)

    def serves_and_has_changed_no_child(self):
        admin, count = self.admin, next(self._replicas)
        self.towline.wait_controllers()
        admin.edit(WEB_APP, "canary", replicas=count)
        admin.wait("Deployment", "canary", lambda found: found["spec"]["replicas"] == count)
        self.disturb()
        for kind, name in PARENTS.items():
            found = admin.wait(kind, name, lambda parent: parent["status"]["observedGeneration"])
            assert condition(found, "Synced")["status"] == "True"
        for controller in self.controllers():
            assert not controller["status"]["release"]["held"]
        self.has_changed_no_child()

    def has_changed_no_child(self):
        now = self.children()
        assert now.keys() == self.stored.keys()
        pairs = ((before, now[key]) for key, before in self.stored.items())
        changes = [
            line for pair in pairs for line in difflib.unified_diff(*map(str.splitlines, pair))
        ]
        assert not changes, "\n".join(changes)

    def _apply(self, path):
        for document in read_documents(self._examples / path):
            self.admin.apply(document.data)


def without_status(found):
    entries = [e for e in found["metadata"]["managedFields"] if e.get("subresource") != "status"]
    metadata = found["metadata"] | {"resourceVersion": "", "managedFields": entries}
    return found | {"metadata": metadata, "status": None}


def stop(processes):
    for process in processes:
        process.popen.terminate()
    for process in processes:
        process.wait()


@pytest.mark.parametrize("commit", [pytest.param(FIRST, marks=pytest.mark.long), LAST])
def test_what_a_release_stored_carries_over_with_no_child_written(install, admin, tmp_path, commit):
    site = Site(install(None, ()), admin, tmp_path, commit)
    site.run()
    site.serves_and_has_changed_no_child()


@pytest.mark.long
def test_an_older_service_beside_the_new_ones_changes_no_child_and_is_named(
    install, admin, tmp_path
):
    def is_named(service):
        for controller in site.controllers():
            ready = condition(controller, "Ready")
            assert (ready["status"], ready["reason"]) == ("False", "UpgradeNeeded"), ready
            assert f"upgrade the {service}" in ready["message"]
        return True

    site = Site(install(None, ()), admin, tmp_path, LAST)
    site.run()
    for service in SERVICES:
        older = site.start(service, **site.old)
        eventually(lambda service=service: site.disturb() or is_named(service))
        site.has_changed_no_child()
        stop(older)
        site.serves_and_has_changed_no_child()
