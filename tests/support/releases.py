"""Releasing one build of tests/operators/stores.py after another."""

import json
import secrets

from tests.support.cluster import condition, uid, version
from tests.support.installation import ROOT, SERVICES
from tests.support.waiting import eventually

CLAIM, CONTROLLER = "PersistentVolumeClaim", "stores-store"
FAULTS = (*SERVICES, "nats")


def variant(source, directory, build):
    """A copy of an operator, with another BUILD."""
    path = directory / secrets.token_hex(4) / source.name
    path.parent.mkdir()
    path.write_text(source.read_text().replace("BUILD = {}", f"BUILD = {build!r}"))
    return path


class Stores:
    """One installation, with a group and a namespace of its own."""

    def __init__(self, install, sandbox, admin, directory, patience=90):
        self.group = f"g{secrets.token_hex(4)}"
        self.kind = f"{self.group}.example.com/v1/Store"
        self.patience = patience
        self._directory, self._nats = directory, sandbox.nats
        admin.create("Namespace", self.group)
        self.kube = admin.within(self.group)
        self.target, self.revision = self.build(), "dev"
        self.towline = install(self.target)

    def build(self, **build):
        source = ROOT / "tests" / "operators" / "stores.py"
        return variant(source, self._directory, {"group": self.group} | build)

    def populate(self, count):
        self.names = [f"s{index:03}" for index in range(count)]
        for name in self.names:
            self.kube.create(self.kind, name, spec={"storage": True})
        self.all_ready()

    def release(self, revision=None, **build):
        """With no revision, only the renderer is replaced."""
        before, self.target = self.record().get("number"), self.build(**build)
        if revision:
            self.revision = revision
            self.towline.install(self.target, TOWLINE_REVISION=revision)
        earlier = self.towline.all("renderer")
        self.start("renderer")
        for process in earlier:
            process.stop()
        self.wait(lambda record: record["number"] != before)

    def start(self, service):
        return self.towline.start(service, self.target, TOWLINE_REVISION=self.revision)

    def strike(self, fault):
        if fault == "nats":
            self._nats.restart()
        elif fault:
            self.towline.one(fault).kill()
            self.start(fault)

    def controller(self):
        return self.kube.get("Controller", CONTROLLER, self.towline.namespace)

    def record(self):
        return self.controller().get("status", {}).get("release", {})

    def wait(self, check):
        __tracebackhide__ = True

        def look():
            record = self.record()
            assert check(record), record
            return record

        return eventually(look, self.patience)

    def settled(self):
        self.wait(lambda record: (record["phase"], record["examined"]) == ("Complete", True))

    def rollout(self, *flags):
        done = self.towline.cli("rollout", CONTROLLER, "-o", "json", *flags, check=False)
        return done.returncode, json.loads(done.stdout or "null")

    def states(self, type_="Ready", field="status"):
        listed = self.kube.list(self.kind)
        return {each["metadata"]["name"]: condition(each, type_).get(field) for each in listed}

    def all_ready(self):
        eventually(lambda: set(self.states().values()) == {"True"}, self.patience)

    def claims(self):
        listed = self.kube.list(CLAIM)
        live = (each for each in listed if "deletionTimestamp" not in each["metadata"])
        return {each["metadata"]["name"]: uid(each) for each in live}

    def images(self):
        return {
            each["metadata"]["name"]: each["spec"]["template"]["spec"]["containers"][0]["image"]
            for each in self.kube.list("Deployment")
        }

    def versions(self, *kinds):
        return {
            (kind, each["metadata"]["name"]): version(each)
            for kind in kinds or (CLAIM, "ConfigMap", "Deployment")
            for each in self.kube.list(kind)
        }
