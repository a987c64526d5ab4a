"""Children whose readiness depends on what the cluster says about their kind."""

import pytest

from tests.support import verbatim

CLAIM, CLASS = "v1/PersistentVolumeClaim", "storage.k8s.io/v1/StorageClass"
DATABASE, SETTING = "readiness.example.com/v1/Database", "readiness.example.com/v1/Setting"
MONITOR = "monitoring.coreos.com/v1/PodMonitor"


@pytest.fixture(scope="module")
def wrappers(install_for_module, admin):
    admin.define(DATABASE, "databases")
    admin.define(SETTING, "settings", status=False)
    admin.define(MONITOR, "podmonitors")
    kinds = [CLAIM, DATABASE, SETTING, MONITOR]
    return verbatim.Verbatim(install_for_module(verbatim.TARGET, **verbatim.variables(kinds)))


def test_a_custom_child_is_ready_once_its_controller_has_seen_this_generation(wrappers, kube):
    def ready_at(generation):
        ready = {"type": "Ready", "status": "True", "observedGeneration": generation}
        kube.set_status(DATABASE, "x", conditions=[ready])
        kube.ready(wrappers.parent, "x")

    wrappers.render(kube, DATABASE, {"spec": {"size": 1}})
    kube.ready(wrappers.parent, "x", status="False", says="has not given it a status")
    ready_at(1)

    wrappers.render(kube, DATABASE, {"spec": {"size": 2}})
    kube.ready(wrappers.parent, "x", status="False")
    ready_at(2)


@pytest.mark.parametrize("kind", [SETTING, MONITOR])
def test_a_child_that_may_never_get_a_status_is_ready_at_once(wrappers, kube, kind):
    wrappers.render(kube, kind, {"spec": {}})
    kube.ready(wrappers.parent, "x")


def test_a_claim_that_waits_for_its_first_consumer_is_ready_until_a_node_is_chosen(wrappers, kube):
    spec = {
        "storageClassName": kube.namespace,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    wrappers.render(kube, CLAIM, {"spec": spec})
    kube.ready(wrappers.parent, "x", status="False", says="no volume is bound")

    late = {"provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer"}
    kube.create(CLASS, kube.namespace, **late)
    kube.ready(wrappers.parent, "x")

    chosen = {"annotations": {"volume.kubernetes.io/selected-node": "a"}}
    kube.patch(CLAIM, "x", {"metadata": chosen})
    kube.ready(wrappers.parent, "x", status="False", says="no volume is bound")
