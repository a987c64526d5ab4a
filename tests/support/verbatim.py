"""Running tests/operators/verbatim.py."""

import json
import secrets

from tests.support.cluster import condition
from tests.support.lab import ours

TARGET = "tests/operators/verbatim.py"


def variables(kinds):
    group = f"verbatim-{secrets.token_hex(3)}.example.com"
    return {"VERBATIM_GROUP": group, "VERBATIM_KINDS": " ".join(kinds)}


def pod(container=None, **spec):
    containers = [{"name": "app", "image": "nginx:1"} | (container or {})]
    return {"metadata": {"labels": {"app": "x"}}, "spec": {"containers": containers} | spec}


def workload(template=None, **spec):
    return {
        "spec": {"selector": {"matchLabels": {"app": "x"}}, "template": template or pod()} | spec
    }


class Verbatim:
    """The parent and its child are both named "x", unless a name is given."""

    def __init__(self, towline):
        self.towline = towline
        self.parent = f"{towline.env['VERBATIM_GROUP']}/v1/Wrapper"

    def send(self, kube, kind, manifest, options="apply", name="x", **more):
        spec = {"kind": kind, "options": options, "manifest": json.dumps(manifest)} | more
        version, _, short = self.parent.rpartition("/")
        kube.apply({"apiVersion": version, "kind": short, "metadata": {"name": name}, "spec": spec})

    def render(self, kube, kind, manifest, options="apply", name="x", **more):
        """The child, once it is Synced at that manifest."""
        __tracebackhide__ = True
        self.send(kube, kind, manifest, options, name, **more)
        kube.synced(self.parent, name, timeout=30)
        return kube.get(kind, name)

    def refused(self, kube, kind, manifest, options="apply", says=""):
        """The message of Synced, once it is False at that manifest."""
        __tracebackhide__ = True
        self.send(kube, kind, manifest, options)
        parent = kube.synced(self.parent, "x", status="False", says=says, timeout=30)
        return condition(parent, "Synced")["message"]

    def writes_at_rest(self, kube, audit, name="x"):
        """What one more reconcile writes, but for the parent's status."""
        mark = audit.mark()
        manifest = kube.get(self.parent, name)["spec"]["manifest"]
        edited = kube.edit(self.parent, name, manifest=f"{manifest} ")["metadata"]["generation"]
        kube.wait(self.parent, name, lambda p: p["status"]["observedGeneration"] >= edited)
        written = ours(audit.writes(mark), kube.namespace)
        return [w for w in written if w.resource != "events" and w.subresource != "status"]
