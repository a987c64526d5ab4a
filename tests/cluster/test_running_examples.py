"""The examples that run a system after it is created: a database, a chart and a replicator."""

import contextlib
import os
import secrets
import subprocess
import threading

import pytest
from valkey import Valkey

from tests.support.cluster import condition, resources, uid
from tests.support.installation import ROOT
from tests.support.lab import at_rest, ours
from tests.support.waiting import eventually
from towline.documents import read_documents
from towline.sandbox import find_binary, free_port
from towline.sandbox.binaries import CondaPackage, fetch

EXAMPLES = ROOT / "examples"
OPERATORS = {
    "12_clustered_database": "clustered",
    "13_helm": "charts",
    "14_replicator": "replicator",
}
DB, CACHE = "example.com/v1/Db", "charts.example.com/v1/Cache"
TO = "replicator.example.com/to"


@pytest.fixture(scope="module")
def valkey(tmp_path_factory):
    """No Pod runs here, so one server answers for every member. tests/deployed runs them all."""
    program, port = fetch(CondaPackage("valkey-server", "9.1.0")) / "bin/valkey-server", free_port()
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        subprocess.Popen(command, cwd=tmp_path_factory.mktemp("valkey")) as server,
        Valkey("127.0.0.1", port) as client,
    ):
        yield client
        server.kill()


def snapshots(valkey):
    """Each has the three members save."""
    return valkey.info("commandstats")["cmdstat_save"]["calls"] / 3


@pytest.fixture(scope="module", autouse=True)
def examples(install_for_module, tmp_path_factory, admin, valkey):
    target = tmp_path_factory.mktemp("examples") / "running_examples.py"
    lines = ["import sys"]
    for folder, module in OPERATORS.items():
        lines.append(f"sys.path.append({str(EXAMPLES / folder)!r})")
        lines.append(f"from {module} import operator as {module}")
    target.write_text("\n".join(lines))
    return install_for_module(
        target,
        ("run",),
        VALKEY_ADDRESS=f"127.0.0.1:{valkey.get_connection_kwargs()['port']}",
        HEALTH_SECONDS=0.5,
        PATH=f"{find_binary('helm').parent}{os.pathsep}{os.environ['PATH']}",
    )


def apply(kube, folder):
    for document in read_documents(EXAMPLES / folder / "sample.yaml"):
        if document.data["metadata"].get("namespace") == "default":
            del document.data["metadata"]["namespace"]
        kube.apply(document.data, "kubectl")


def is_up(pod):
    return (
        condition(pod, "Ready").get("status") == "True"
        and "deletionTimestamp" not in pod["metadata"]
    )


def versions(pods):
    return sorted(each["spec"]["containers"][0]["image"].partition(":")[2] for each in pods)


@contextlib.contextmanager
def observing(kube):
    """Yields what was seen meanwhile: the Db, then its Pods, then the Db again."""
    seen, stop = [], threading.Event()

    def look():
        while not stop.wait(0.03):
            seen.append((kube.get(DB, "orders"), kube.list("Pod"), kube.get(DB, "orders")))

    thread = threading.Thread(target=look)
    thread.start()
    try:
        yield seen
    finally:
        stop.set()
        thread.join()


def test_a_database_is_upgraded_rolled_back_and_grown(kube, valkey, audit, examples):
    apply(kube, "12_clustered_database")
    kube.ready(DB, "orders", timeout=120)
    assert snapshots(valkey) == 1 and kube.get("batch/v1/CronJob", "orders")

    # It is not Ready while unhealthy, and then no Pod is upgraded.
    valkey.replicaof("127.0.0.1", free_port())
    db = kube.ready(DB, "orders", status="False", says="Healthy is False: red")
    assert db["status"]["health"] == "red"
    with observing(kube) as seen:
        kube.edit(DB, "orders", version="2.0")
        kube.ready(DB, "orders", status="False", says="its turn comes once StatefulSet")
        eventually(lambda: snapshots(valkey) == 2)
        at_rest(examples)
        assert versions(kube.list("Pod")) == ["9.0.3"] * 3
        valkey.replicaof("no", "one")
        generation = kube.ready(DB, "orders", timeout=120)["metadata"]["generation"]
    assert versions(kube.list("Pod")) == ["2.0"] * 3
    for before, pods, after in seen:
        assert sum(map(is_up, pods)) >= 2
        ready = condition(before, "Ready")
        if before == after and (ready["status"], ready["observedGeneration"]) == (
            "True",
            generation,
        ):
            assert versions(pods) == ["2.0"] * 3

    # A bad version reaches one Pod. Backups can be turned off meanwhile, and a rollback mends it.
    spared = {uid(each) for each in kube.list("Pod")}
    kube.edit(DB, "orders", version="3.0-bad")
    eventually(lambda: versions(kube.list("Pod")) == ["2.0", "2.0", "3.0-bad"])
    kube.edit(DB, "orders", backups=False)
    kube.wait_gone("batch/v1/CronJob", "orders")
    kube.edit(DB, "orders", version="2.0")
    eventually(lambda: versions(filter(is_up, kube.list("Pod"))) == ["2.0"] * 3)
    kube.ready(DB, "orders")
    running = {uid(each) for each in kube.list("Pod")}
    assert len(spared & running) == 2
    assert snapshots(valkey) == 3

    # Making two sets again takes several reconciles. That is progress, and no instability.
    kube.edit(DB, "orders", disk="2Gi")
    assert not condition(kube.ready(DB, "orders", timeout=120), "Stable")
    templates = [each["spec"]["volumeClaimTemplates"][0] for each in kube.list("StatefulSet")]
    sized = (*kube.list("PersistentVolumeClaim"), *templates)
    assert [each["spec"]["resources"]["requests"]["storage"] for each in sized] == ["2Gi"] * 5
    assert {uid(each) for each in kube.list("Pod")} == running

    at_rest(examples)
    mark, probes = audit.mark(), examples.metric("run", "towline_probes_total")
    eventually(lambda: examples.metric("run", "towline_probes_total") >= probes + 3)
    assert ours(audit.writes(mark), kube.namespace) == []

    said = examples.cli("explain", "db/orders", "-n", kube.namespace).stdout
    assert 'step "snapshot" has run for 3.0-bad' in said
    assert 'patch "grow" sets spec.resources.requests.storage on PersistentVolumeClaim' in said

    kube.delete(DB, "orders")
    kube.wait_gone(DB, "orders")
    for claim in kube.list("PersistentVolumeClaim"):
        assert claim["spec"]["resources"]["requests"]["storage"] == "2Gi"
        assert "towline" not in str([claim["metadata"]["labels"], claim["metadata"]["annotations"]])


def test_the_database_is_written_in_under_200_lines():
    assert len((EXAMPLES / "12_clustered_database/clustered.py").read_text().splitlines()) < 200


def test_a_charts_objects_are_made_repaired_and_pruned(kube):
    apply(kube, "13_helm")
    made = resources(kube.ready(CACHE, "sessions"), "chart")
    assert sorted(each["kind"] for each in made) == ["ConfigMap", "Deployment", "Service"]

    kube.edit("Deployment", "sessions", replicas=5)
    kube.wait("Deployment", "sessions", lambda found: found["spec"]["replicas"] == 2)
    kube.edit(CACHE, "sessions", maxMemory=None)
    kube.wait_gone("ConfigMap", "sessions")
    kube.ready(CACHE, "sessions")


def test_a_secret_is_copied_and_revoked_whatever_other_namespaces_hold(admin, examples):
    team = secrets.token_hex(3)
    own, revoked, doomed, kept = names = [
        f"{each}-{team}" for each in ("own", "rev", "doomed", "kept")
    ]
    admin.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "platform"}})
    for name in names:
        admin.create("Namespace", name, metadata={"labels": {"team": team}})
    theirs = admin.create("Secret", "pull", own, stringData={"k": "theirs"})
    admin.create("ConfigMap", "slow", doomed, metadata={"finalizers": ["example.com/hold"]})
    admin.create("Secret", "plain", "platform", stringData={"k": "unannotated"})
    annotated = {"annotations": {TO: f"team={team}"}}
    admin.create("Secret", "pull", "platform", metadata=annotated, stringData={"k": "v"})
    for name in (revoked, doomed, kept):
        assert admin.wait("Secret", "pull", namespace=name)["data"] == {"k": "dg=="}

    admin.delete("Namespace", doomed)
    admin.patch("Namespace", revoked, {"metadata": {"labels": {"team": None}}})
    admin.wait_gone("Secret", "pull", revoked)
    admin.wait_gone("Secret", "pull", doomed)
    at_rest(examples)
    events = admin.events("pull", "platform")
    assert [each["message"] for each in events if each["type"] == "Warning"] == []
    assert sum(each["reason"] == "Skipped" and own in each["message"] for each in events) == 1

    admin.patch("Secret", "pull", {"metadata": {"annotations": {TO: None}}}, "platform")
    admin.wait_gone("Secret", "pull", kept)
    admin.wait("Secret", "pull", lambda found: "finalizers" not in found["metadata"], "platform")
    assert admin.get("Secret", "pull", own) == theirs
    assert "finalizers" not in admin.get("Secret", "plain", "platform")["metadata"]
