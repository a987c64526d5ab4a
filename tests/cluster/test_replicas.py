"""Several replicas of each service, and their deaths.

An attempt's deadline is 60 s. Waiting for less shows that recovery did not have to rely on it;
how long it really takes is measured by the benchmark.
"""

import pytest

from tests.support.cluster import uid, version
from tests.support.installation import SERVICES
from tests.support.lab import TARGET, Lab, at_rest, data, ours
from tests.support.proxy import ApiProxy
from tests.support.waiting import eventually
from towline.sandbox import NatsServer

BEFORE_THE_DEADLINE = 45


@pytest.fixture(scope="module")
def lab(install_for_module, admin):
    return Lab(install_for_module, admin)


def holds(watcher, controller="lab-kit"):
    return f'towline_parents{{controller="{controller}"' in watcher.http("/metrics")[1]


def burst(lab, kube, count=30):
    for index in range(count):
        kube.create(lab.kit, f"k{index}", spec={"maps": {"a": {}, "b": {}}})


def all_ready(lab, kube, count=30):
    def done():
        kits = kube.list(lab.kit)
        return len(kits) == count and all(kit["status"]["maps"] == 2 for kit in kits)

    eventually(done, BEFORE_THE_DEADLINE)


@pytest.mark.parametrize(
    "service",
    [
        "watcher",
        "applier",
        *(pytest.param(each, marks=pytest.mark.long) for each in ("renderer", "status-patcher")),
    ],
)
def test_guarantee_8_the_work_of_a_replica_that_is_killed_is_done_elsewhere(
    lab, kube, audit, service
):
    towline = lab.towline
    towline.start(service).wait_ready()
    if service == "watcher":
        eventually(lambda: all(any(holds(w, c) for c in CONTROLLERS) for w in towline.all(service)))
        (victim,) = eventually(lambda: [each for each in towline.all(service) if holds(each)])
    else:
        victim = towline.one(service)
    mark = audit.mark()

    victim.freeze()  # so that it dies holding work
    burst(lab, kube)
    victim.kill()

    all_ready(lab, kube)
    assert len(kube.list("ConfigMap", labelSelector="towline.dev/controller")) == 60
    eventually(lambda: [w.code for w in ours(audit.writes(mark), kube.namespace)].count(201) == 60)
    kube.request("DELETE", kube.path(lab.kit))


CONTROLLERS = ("lab-kit", "lab-plain", "lab-broken")


def test_sigterm_drains_and_hands_over(lab, kube):
    towline = lab.towline
    old = [towline.one(service) for service in SERVICES]
    for process in [towline.start(service) for service in SERVICES]:
        process.wait_ready()

    burst(lab, kube)
    for process in old:
        process.popen.terminate()

    assert [process.wait() for process in old] == [0, 0, 0, 0]
    all_ready(lab, kube)
    assert all("draining" in process.log for process in old)
    assert "no longer scheduling" in old[0].log
    kube.request("DELETE", kube.path(lab.kit))


def test_every_service_has_probes_and_metrics_by_controller(lab, kube):
    lab.make(kube, maps={"a": {}})
    wanted = {
        "watcher": ["towline_reconcile_seconds_count", "towline_children", "towline_parents"],
        "renderer": ["towline_work_seconds_count"],
        "applier": ["towline_work_seconds_count", "towline_api_requests_total"],
        "status-patcher": ["towline_work_seconds_count", "towline_api_requests_total"],
    }
    for service, names in wanted.items():
        process = lab.towline.one(service)
        assert process.http("/healthz") == process.http("/readyz") == (200, "ok\n")
        eventually(lambda: all(process.metric(n, controller="lab-kit") for n in names))  # noqa: B023
    assert "towline_queue_age_seconds{" in lab.towline.one("watcher").http("/metrics")[1]


@pytest.mark.parametrize("held", [pytest.param("PATCH", marks=pytest.mark.long), "DELETE"])
def test_guarantee_7_an_applier_frozen_with_an_old_plan_undoes_nothing(
    lab, kube, sandbox, tmp_path, held
):
    towline = lab.towline
    lab.make(kube, maps={"a": {"v": "1"}, "b": {"v": "1"}})
    with ApiProxy(sandbox.cluster) as proxy:
        late = towline.start("applier", KUBECONFIG=proxy.kubeconfig(tmp_path / "k")).wait_ready()
        towline.one("applier").stop()
        with proxy.hold(lambda request: request.method == held) as rule:
            kube.edit(lab.kit, "kit", maps={"a": {"v": "2"}, "b": None})
            (request,) = rule.wait()
            late.freeze()
            towline.start("applier")
            kube.wait_gone("ConfigMap", "kit-b")
            # Back to what the old plan's snapshot showed, which is the hardest case to tell.
            lab.edit(kube, maps={"a": {"v": "1"}, "b": {"v": "1"}})
            before = [data(kube, name, {"v": "1"}) for name in ("kit-a", "kit-b")]
        late.thaw()

        eventually(lambda: late.metric("towline_work_seconds_count"))
        assert eventually(lambda: request.status) == 409
        late.stop()
    assert [kube.get("ConfigMap", name) for name in ("kit-a", "kit-b")] == before


def test_guarantee_7_a_second_watcher_with_a_stale_parent_undoes_nothing(
    lab, kube, sandbox, tmp_path
):
    """It is on a NATS of its own, so each of the two believes that it holds the claim."""
    lab.make(kube, maps={"a": {"v": "1"}, "dropped": {}})
    with NatsServer() as bus, ApiProxy(sandbox.cluster) as proxy:
        kubeconfig = proxy.kubeconfig(tmp_path / "kubeconfig")
        rival = lab.towline.start("run", NATS_URL=bus.url, KUBECONFIG=kubeconfig)
        eventually(lambda: rival.metric("towline_reconcile_seconds_count", controller="lab-kit"))

        with proxy.silence_watches(lambda request: request.path.endswith("/kits"), new=True):
            kit = lab.edit(kube, maps={"a": {"v": "2"}, "added": {}, "dropped": None})
            before = kube.list("ConfigMap")
            eventually(lambda: rival.metric("towline_reconcile_seconds_count", outcome="stale") > 2)
            rival.kill()

    assert kube.list("ConfigMap") == before
    assert kube.get("ConfigMap", "kit-a")["data"] == {"v": "2"}
    assert kube.get(lab.kit, "kit")["status"]["observedGeneration"] == kit["metadata"]["generation"]


@pytest.mark.long
def test_guarantee_10_old_and_new_revisions_overlap_and_no_child_flips(install, admin, kube, audit):
    lab = Lab(install, admin, LAB_FLAVOUR="old", TOWLINE_REVISION="v1")
    towline, new = lab.towline, {"LAB_FLAVOUR": "no-deployments", "TOWLINE_REVISION": "v2"}
    lab.make(kube, maps={"a": {}}, deployment={})
    child = data(kube, "kit-a", {"flavour": "old"})
    towline.start("renderer", **new).wait_ready()
    for _ in range(5):
        lab.edit(kube)
    assert version(kube.get("ConfigMap", "kit-a")) == version(child)
    mark = audit.mark()

    towline.install(TARGET, **new)

    assert uid(data(kube, "kit-a", {"flavour": "no-deployments"})) == uid(child)
    for _ in range(5):
        lab.edit(kube)
    assert len([w for w in ours(audit.writes(mark), kube.namespace) if w.name == "kit-a"]) == 1

    # The kind that the new revision no longer renders is pruned, and then no longer watched.
    kube.wait_gone("Deployment", "kit")
    kube.wait(
        "Controller",
        "lab-kit",
        lambda c: "Deployment" not in [each["kind"] for each in c["status"]["childKinds"]],
        towline.namespace,
    )


@pytest.mark.long
def test_shards_divide_the_parents_and_changing_them_loses_nothing(install, admin, kube, audit):
    lab = Lab(install, admin, (*SERVICES, "watcher"), LAB_SHARDS=2)
    towline = lab.towline

    def shares():
        return [w.metric("towline_parents", controller="lab-kit") for w in towline.all("watcher")]

    burst(lab, kube)
    all_ready(lab, kube)
    eventually(lambda: sum(shares()) == 30 and min(shares()) > 0)
    at_rest(towline)
    mark = audit.mark()

    towline.install(LAB_SHARDS=3)
    towline.one("watcher").kill()

    eventually(lambda: shares() == [30])
    at_rest(towline)
    assert ours(audit.writes(mark), kube.namespace) == []
    kube.request("DELETE", kube.path("ConfigMap") + "?labelSelector=towline.dev/controller")
    eventually(lambda: len(kube.list("ConfigMap", labelSelector="towline.dev/controller")) == 60)


@pytest.mark.long
def test_a_new_watcher_serves_what_was_left_undone_before_what_is_settled(install, admin, kube):
    lab = Lab(install, admin)
    names = [f"kit-{index:03}" for index in range(200)]
    for name in names:
        kube.create(lab.kit, name, spec={"maps": {"a": {}}})
    eventually(lambda: len(kube.list("ConfigMap", labelSelector="towline.dev/controller")) == 200)
    at_rest(lab.towline)
    lab.towline.one("watcher").stop()
    kube.request("DELETE", kube.path("ConfigMap") + "?labelSelector=towline.dev/controller")
    kube.edit(lab.kit, names[-1], nonce=1)  # the last that a list gives

    lab.towline.start("watcher")

    made = [int(version(kube.wait("ConfigMap", f"{name}-a"))) for name in names]
    assert made[-1] in sorted(made)[:100]
