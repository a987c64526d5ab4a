"""etcd is restored from a snapshot, so generations and resourceVersions repeat."""

import pytest

from tests.support.cluster import uid, version
from tests.support.etcd import Snapshot
from tests.support.lab import at_rest, data
from tests.support.mishaps import Mishaps
from towline.sandbox import Sandbox

CLAIM = "PersistentVolumeClaim"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(kubelet=False) as running:
        yield running


def test_guarantee_13_a_restore_is_noticed_and_deletes_nothing_that_the_live_parent_wants(
    sandbox, install, admin, kube, tmp_path
):
    ops = Mishaps(install, admin, ("run",))
    kube.create(ops.site, "db", spec={"value": "before", "disk": True})
    kube.synced(ops.site, "db")
    claim = kube.get(CLAIM, "db")
    snapshot = Snapshot(sandbox.cluster, tmp_path)
    for index in range(100):
        kube.create("ConfigMap", f"filler-{index}")
    kube.edit(ops.site, "db", disk=False)
    kube.wait_gone(CLAIM, "db")
    kube.create(ops.site, "lost", spec={})
    mark = int(version(kube.ready(ops.site, "lost")))

    snapshot.restore()
    sandbox.cluster.restart_controller_manager()
    edited = kube.edit(ops.site, "db", value="after")

    assert int(version(edited)) < mark
    data(kube, "db", {"value": "after", "selected": "0"}, timeout=30)
    for index in range(150):  # until the counter has passed its old mark
        last = kube.create("ConfigMap", f"later-{index}")
    assert int(version(last)) > mark
    kube.patch(CLAIM, "db", {"metadata": {"labels": {"touched": "yes"}}})
    at_rest(ops.towline)
    found = kube.get(CLAIM, "db")
    assert uid(found) == uid(claim) and "deletionTimestamp" not in found["metadata"]
    assert kube.get("ConfigMap", "lost") is None
