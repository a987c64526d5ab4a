"""Running tests/operators/lab.py, and looking at what it does."""

import itertools
import secrets
import time

from tests.support.installation import SERVICES
from tests.support.waiting import eventually

TARGET = "tests/operators/lab.py"
ANYWHERE = object()

_nonces = itertools.count(1)


class Lab:
    def __init__(self, install, admin, services=SERVICES, *, buckets=True, **variables):
        self.group = f"lab-{secrets.token_hex(3)}.example.com"
        self.kit, self.plain, self.broken, self.bucket = (
            f"{self.group}/v1/{kind}" for kind in ("Kit", "Plain", "Broken", "Bucket")
        )
        if buckets:
            admin.define(self.bucket, "buckets")
        self.towline = install(TARGET, services, wait=buckets, LAB_GROUP=self.group, **variables)

    def make(self, kube, name="kit", **spec):
        """A Kit, once it has been reconciled without a failure."""
        kube.create(self.kit, name, spec=spec)
        return kube.synced(self.kit, name)

    def edit(self, kube, name="kit", **spec):
        """The Kit, once an edit has been reconciled, well or not. With no fields: one more time."""
        edited = kube.edit(self.kit, name, nonce=next(_nonces), **spec)
        generation = edited["metadata"]["generation"]
        return kube.wait(self.kit, name, lambda k: k["status"]["observedGeneration"] >= generation)


def data(kube, name, expected, namespace=None, timeout=60):
    """A ConfigMap, once it has exactly that data."""
    __tracebackhide__ = True
    return kube.wait("ConfigMap", name, lambda m: m.get("data", {}) == expected, namespace, timeout)


def ours(entries, namespace):
    """Of some audit entries, the requests of Towline's services in a namespace.

    An earlier test's last writes may still be arriving. ANYWHERE is for a claim that those can't
    upset.
    """
    return [
        each
        for each in entries
        if each.user_agent.startswith("towline") and namespace in (ANYWHERE, each.namespace)
    ]


def at_rest(installation):
    """Wait until nothing is queued, and no reconcile ends, not even a second look."""
    first_seen = {}

    def still():
        since = first_seen.setdefault(installation.reconciles(), time.monotonic())
        assert time.monotonic() - since > 1.5, f"reconciles go on: {list(first_seen)[-5:]}"
        return not installation.metric("watcher", "towline_queue_depth")

    eventually(still)
