"""One operator of tests/operators/hoards.py for each test, on services that the tests share."""

import re
import secrets
import shlex

from tests.support.cluster import condition, uid
from tests.support.installation import ROOT
from tests.support.releases import CLAIM, variant
from tests.support.waiting import eventually

SHARED = ("watcher", "applier", "status-patcher")
HELD = "DeleteHeld"
_SOURCE = ROOT / "tests" / "operators" / "hoards.py"


class Hoards:
    """Its namespace and its operator have one name. `variables` may select an earlier release."""

    def __init__(self, towline, admin, directory, **variables):
        self.towline, self.outside, self.variables = towline, directory, variables
        self.home = f"h{secrets.token_hex(4)}"
        self.controller = f"{self.home}-hoard"
        admin.create("Namespace", self.home)
        self.kube = admin.within(self.home)
        self._renderer, self.revision = None, "1"

    def begin(self, uses, names="a", spec=None, ready=True, **build):
        self._base = {"home": self.home, "outside": str(self.outside), "uses": uses} | build
        group = f"{build.get('group', 'hoards')}.example.com/v1"
        self.kind, self.cellar, self.names = f"{group}/Hoard", f"{group}/Cellar", list(names)
        self.release("1")
        for service in SHARED:
            if not self.towline.all(service):
                self.towline.start(service, **self.variables)
        for name in names:
            self.kube.create(self.kind, name, spec=spec or {})
        if ready:
            self.all_ready()
        return self

    def end(self):
        if self._renderer:
            self._renderer.kill()
            for name in self.kube.names("Controller", self.towline.namespace):
                self.kube.delete("Controller", name, self.towline.namespace)

    def build(self, **build):
        return variant(_SOURCE, self.outside, self._base | build)

    def release(self, revision=None, *, variables=None, **build):
        """With no revision, only the renderer is replaced."""
        self.target, self.revision = self.build(**build), revision or self.revision
        if revision:
            self.install()
        self.restart("renderer", **(variables or {}))

    def install(self):
        self.towline.install(self.target, TOWLINE_REVISION=self.revision, **self.variables)

    def stop(self, *services):
        shared = (each for name in services if name in SHARED for each in self.towline.all(name))
        own = [self._renderer] if "renderer" in services and self._renderer else []
        processes = [*shared, *own]
        for process in processes:
            process.popen.terminate()
        for process in processes:
            process.wait()

    def restart(self, *services, **variables):
        self.stop(*services)
        variables = self.variables | variables | {"TOWLINE_REVISION": self.revision}
        started = {name: self.towline.start(name, self.target, **variables) for name in services}
        self._renderer = started.get("renderer", self._renderer)
        for process in started.values():
            process.wait_ready()

    def cli(self, *arguments, check=True):
        return self.towline.cli(*arguments, check=check, **self.variables)

    def rollout(self):
        return self.cli("rollout", self.controller, "--wait", "--timeout", 60, check=False)

    def released(self, *reasons):
        """The Controller's condition, once it has one of those reasons."""

        def look():
            found = self.kube.get("Controller", self.controller, self.towline.namespace)
            assert condition(found, "Released")["reason"] in reasons, found["status"]
            return condition(found, "Released")

        return eventually(look)

    def all_ready(self):
        for name in self.names:
            self.kube.ready(self.kind, name)

    def again(self, kind=None):
        """Have each parent reconciled twice more, with no edit: some losses come only then."""
        kind = kind or self.kind
        for name in self.names * 2:
            self.kube.set_status(kind, name, observedGeneration=None)
            self.kube.wait(kind, name, lambda found: found["status"]["observedGeneration"])

    def held(self, what, name="a", kind=None):
        """The parent's message, once it says that a loss of `what` is held."""
        __tracebackhide__ = True
        found = self.kube.wait_condition(
            kind or self.kind, name, "Synced", "False", what, timeout=40
        )
        assert condition(found, "Synced")["reason"] == HELD, found["status"]
        assert condition(found, "Ready")["status"] == "False"
        return condition(found, "Synced")["message"]

    def obey(self, message):
        """Run the one command that a message gives, as it is written."""
        (command,) = set(re.findall(r"`towline ([^`]+)`", message))
        return self.cli(*shlex.split(command)).stdout

    def never_held(self):
        return HELD not in [each["reason"] for each in self.kube.list("Event")]

    def live(self, kind=CLAIM):
        """The uids, by name, of those that are not being deleted."""
        found = (e for e in self.kube.list(kind) if "deletionTimestamp" not in e["metadata"])
        return {each["metadata"]["name"]: uid(each) for each in found}

    def only(self, *names, kind=CLAIM):
        __tracebackhide__ = True

        def look():
            assert sorted(self.live(kind)) == sorted(names)
            return True

        eventually(look, 40)
