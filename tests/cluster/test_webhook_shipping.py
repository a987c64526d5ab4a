"""The example's hooks, from `towline manifests`, under `towline dev`, and in the test kit."""

import contextlib
import shutil
import subprocess

import pytest
import yaml

from tests.support.cluster import Kube, Refused, version
from tests.support.installation import ROOT, TOWLINE, clean_env, towline
from tests.support.waiting import eventually
from tests.support.workloads import Pods, http_get
from towline.sandbox import Sandbox, find_binary, free_port
from towline.testing import Cluster, InvalidObject

EXAMPLE = ROOT / "examples/11_webhooks/caches.py"
SAMPLE = EXAMPLE.with_name("sample.yaml")
OLD, NEW = "cache.example.com/v1alpha1/Cache", "cache.example.com/v1/Cache"
VALIDATING = "admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration"
CRD = "CustomResourceDefinition"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(kubelet=False) as running:
        yield running


def refusal(write):
    try:
        write()
    except Refused as error:
        return str(error)
    return ""


def test_the_test_kit_serves_hooks_and_leaves_none_behind(sandbox, admin):
    with Cluster(sandbox) as cluster:
        cluster.run(EXAMPLE)
        cluster.apply(SAMPLE)
        assert cluster.wait_ready("caches", "sessions")["spec"]["memory"]["megabytes"] == 256
        with pytest.raises(InvalidObject, match="can't go down"):
            cluster.apply(yaml.safe_load(f"{SAMPLE.read_text()}  version: 6"))
    assert admin.names(VALIDATING) == []
    admin.delete(CRD, "caches.cache.example.com")
    admin.wait_gone(CRD, "caches.cache.example.com")
    eventually(lambda: not admin.list("Controller", ""))  # they go with their namespace


@pytest.mark.long
def test_dev_serves_each_edits_hooks(sandbox, admin, tmp_path):
    target, log = tmp_path / "caches.py", tmp_path / "log"
    shutil.copy(EXAMPLE, target)
    command = [*TOWLINE, "dev", target, "--apply", SAMPLE, "--no-jaeger"]
    with log.open("w") as output:
        env = clean_env(KUBECONFIG=sandbox.kubeconfig)
        dev = subprocess.Popen(
            [*command, "--context=towline-sandbox"], env=env, stdout=output, stderr=output
        )
    try:
        eventually(lambda: "is running on" in log.read_text() or dev.poll() is not None, 120)
        assert "Cache sessions applied" in log.read_text()
        assert "can't go down" in refusal(lambda: admin.edit(NEW, "sessions", version=1))
        target.write_text(EXAMPLE.read_text().replace("can't go down", "must not fall"))
        eventually(lambda: "Reloaded" in log.read_text(), 120)
        assert "must not fall" in refusal(lambda: admin.edit(OLD, "sessions", version=1))
    finally:
        dev.terminate()
        dev.wait()
    assert admin.names(VALIDATING) == []
    admin.delete(CRD, "caches.cache.example.com")
    admin.wait_gone(CRD, "caches.cache.example.com")


@pytest.mark.long
def test_the_manifests_run_with_their_own_rights_and_survive_another_apply(
    sandbox, admin, kube, tmp_path
):
    """With no kubelet or proxy here, the Service is made to lead to a loopback port."""
    home, port = admin.within("hooks"), free_port()
    name = "caches.hooks.towline.dev"
    env = clean_env(KUBECONFIG=sandbox.kubeconfig, KUBECACHEDIR=tmp_path / "kubectl")

    def apply(target, *flags):
        text = towline("manifests", target, "--image=a:1", "--towline-namespace=hooks").stdout
        documents = list(yaml.safe_load_all(text.replace("port: 443", f"port: {port}")))
        for each in documents:
            if each["kind"] == "Service":
                each["spec"] |= {"type": "ExternalName", "externalName": "localhost"}
        command = [find_binary("kubectl"), "apply", "-f-", *flags]
        given = yaml.dump_all(documents)
        done = subprocess.run(command, input=given, env=env, text=True, capture_output=True)
        assert done.returncode == 0 and "PodSecurity" not in done.stderr, done.stderr

    def trusting():
        return [admin.get(VALIDATING, name), admin.get(CRD, "caches.cache.example.com")]

    apply(EXAMPLE, "--server-side")
    home.create("ConfigMap", "towline-settings", data={"NATS_URL": f"127.0.0.1:{free_port()}"})
    login = {"password": "unused", "ca.crt": sandbox.cluster.certificates.ca.read_text()}
    home.create("Secret", "towline-nats-renderer-caches", stringData=login)
    with Pods(home, tmp_path) as pods:
        pods.run("towline-issuer-caches")
        pods.wait_ready()
        places = {"*:9443": f"127.0.0.1:{port}"}
        pods.run("towline-renderer-caches", places=places, workdir=EXAMPLE.parent)
        pods.wait_ready()  # though there is no NATS

        eventually(lambda: not refusal(lambda: kube.create(OLD, "a", spec={"megabytes": 1})))
        before = list(map(version, trusting()))
        apply(EXAMPLE, "--server-side")
        assert list(map(version, trusting())) == before
        apply(EXAMPLE)
        assert "can't go down" in refusal(lambda: kube.edit(OLD, "a", version=1))

        theirs = {"webhooks": []}
        admin.create(VALIDATING, "anothers", **theirs)
        with contextlib.closing(
            Kube(sandbox.cluster, "hooks", pods.token("towline-issuer-caches"))
        ) as issuer:
            for write in (
                lambda: issuer.patch(VALIDATING, "anothers", theirs),
                lambda: issuer.patch(CRD, "controllers.towline.dev", {"spec": {}}),
                lambda: issuer.create("Secret", "other"),
                lambda: issuer.get("Secret", "towline-nats-renderer-caches"),
            ):
                assert refusal(write).startswith("403")

        # A release drops a hook and adds one. The earlier renderer serves on, even once stopped.
        renamed = tmp_path / "caches.py"
        renamed.write_text(EXAMPLE.read_text().replace("no_downgrade", "rising"))
        apply(renamed, "--server-side")
        eventually(lambda: "rising" in refusal(lambda: kube.edit(NEW, "a", version=1)))
        eventually(lambda: "go down" in refusal(lambda: kube.edit(NEW, "a", version=1)))
        assert len(admin.get(VALIDATING, name)["webhooks"]) == 1
        renderer, readiness = pods._probes[-1]
        renderer.terminate()
        eventually(lambda: http_get(readiness) is None)
        kube.edit(OLD, "a", version=9)
        assert renderer.wait(60) == 0
        assert '"warning","service":"issuer"' not in pods.log
