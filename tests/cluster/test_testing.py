"""`towline.testing.Cluster`, and `render` held against a real API server."""

import subprocess
import sys

import pytest

from tests.support.installation import ROOT, clean_env, towline
from towline.testing import Cluster, InvalidObject, render

STORAGE = ROOT / "examples/02_storage/storage.py"
SITES = ROOT / "examples/06_adoption/adoption.py"


def store(**spec):
    metadata = {"name": "logs"}
    return {
        "apiVersion": "storage.example.com/v1",
        "kind": "Store",
        "metadata": metadata,
        "spec": spec,
    }


@pytest.fixture(scope="module")
def cluster(sandbox):
    with Cluster(sandbox) as opened:
        opened.run(STORAGE)
        yield opened


def test_render_given_the_live_objects_says_what_the_cluster_says(cluster):
    cluster.apply(store(readers=["me"]))
    live = cluster.wait_ready("Store", "logs")
    observed = [each for kind in ("buckets", "cm", "sa") for each in cluster.list(kind)]

    rendered = render(STORAGE, live, observed)

    del live["status"]["towlineHistory"]  # only a cluster remembers earlier edits
    assert rendered.parent == live
    assert rendered["policy"]["data"] == cluster.get("ConfigMap", "logs-policy")["data"]
    assert render(STORAGE, store(readers=["me"])).parent["spec"] == live["spec"]


@pytest.mark.parametrize("spec", [{"regoin": "eu"}, {"region": 1}, {"readers": "me"}])
def test_render_refuses_what_the_server_refuses(cluster, spec):
    (field,) = spec
    for attempt in (cluster.apply, lambda parent: render(STORAGE, parent)):
        with pytest.raises(InvalidObject, match=f"spec.{field}"):
            attempt(store(**spec))


def test_a_wait_that_times_out_shows_the_status_and_the_log(cluster):
    cluster.apply(store())
    cluster.wait_ready("Store", "logs")

    with pytest.raises(
        AssertionError, match=r"(?s)Store logs has\nstatus:.*Synced.*log ends.*info"
    ):
        cluster.wait("Store", "logs", lambda found: found["status"]["absent"], timeout=0)


def test_objects_can_be_patched_given_a_status_and_deleted(cluster):
    cluster.apply(store())
    cluster.patch("Store", "logs", {"spec": {"region": "us-east-1"}})
    cluster.wait("cm", "logs-ledger", lambda ledger: ledger["data"]["region"] == "us-east-1")
    spec = {"type": "LoadBalancer", "ports": [{"port": 80}]}
    cluster.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "lb"}, "spec": spec})
    cluster.set_status("Service", "lb", {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}})
    cluster.wait_ready("Service", "lb")

    cluster.delete("Store", "logs")
    cluster.wait_gone("ConfigMap", "logs-ledger")


def test_a_second_run_is_an_upgrade_and_leaving_removes_the_parents(sandbox, admin):
    with Cluster(sandbox) as cluster:
        cluster.run(SITES)
        cluster.run(SITES)
        cluster.apply(SITES.with_name("sample.yaml"))
        cluster.wait_ready("Site", "blog")
        cluster.patch("Site", "blog", {"metadata": {"finalizers": ["example.com/stuck"]}})

    assert admin.get("example.com/v1/Site", "blog", cluster.namespace) is None


def test_a_new_projects_own_tests_pass_with_the_plugins_fixtures(tmp_path):
    towline("new", "my-shop", cwd=tmp_path)

    command = [sys.executable, "-m", "pytest", "-q", "-W", "error", f"--basetemp={tmp_path}/inner"]
    options = {
        "cwd": tmp_path / "my-shop",
        "env": clean_env(),
        "capture_output": True,
        "text": True,
    }
    done = subprocess.run(command, **options)

    assert "2 passed" in done.stdout, done.stdout
