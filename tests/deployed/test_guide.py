"""docs/deploying.md, followed to its end: two of each service, and three NATS servers."""

import base64
import re
import secrets
import shlex
import shutil
import time

import pytest

from tests.deployed.capture import capturing
from tests.deployed.site import (
    HOME,
    VERSION,
    WEB_APP,
    ask,
    assert_served,
    execute,
    is_up,
    sample,
    wait,
)
from tests.support.cluster import uid
from tests.support.installation import ROOT
from tests.support.pages import blocks
from towline.webhooks.certificates import advance

_PRELUDE = """set -euo pipefail
docker() { if [ "$1" = push ]; then $LOAD "$2"; else command docker "$@"; fi; }
"""


@pytest.fixture(scope="module")
def follow(site, tmp_path_factory):
    """Runs the blocks under a heading, in a copy of the checkout. A push loads the image."""
    folder = tmp_path_factory.mktemp("guide")
    checkout = folder / "checkout"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".venv", ".git", ".*_cache"))

    def follow(heading):
        sections = re.split(r"^##+ ", (ROOT / "docs/deploying.md").read_text(), flags=re.MULTILINE)
        (folder / "section").write_text(next(s for s in sections if s.startswith(f"{heading}\n")))
        assert blocks(folder / "section")
        for block in blocks(folder / "section"):
            if block.file:
                (checkout / block.file).parent.mkdir(exist_ok=True)
                (checkout / block.file).write_text(block.code)
            else:
                site.run("bash", "-c", _PRELUDE + block.code, cwd=checkout)

    site.applied.append(site.run("kubectl", "kustomize", "deploy/base"))
    site.applied.append(site.manifests("01_web_app/web_app.py", image="any"))
    follow("Install Towline")
    follow("Add an operator")
    site.settle()
    return follow


@pytest.fixture
def storefront(follow, kube):
    sample(kube, "01_web_app")
    return kube.ready(WEB_APP, "storefront")


def test_the_web_app_answers_over_its_service(site, kube, storefront):
    assert " 200 OK" in ask(site, kube, "storefront", 80, "GET / HTTP/1.0\r\n\r\n")


def test_status_shows_each_replicas_version(site, follow):
    both = dict.fromkeys(("watcher", "applier", "status-patcher"), [VERSION] * 2)
    wait(lambda: site.status()["versions"] == both | {"renderer": [VERSION]})


def test_the_nodes_traffic_holds_no_value_of_a_parent_or_a_secret(site, kube, storefront):
    site.apply("{apiVersion: v1, kind: Namespace, metadata: {name: platform}}")
    site.add("14_replicator/replicator.py")
    to = {"replicator.example.com/to": f"kubernetes.io/metadata.name={kube.namespace}"}
    secret, control = secrets.token_hex(12), secrets.token_hex(12)
    encoded = base64.b64encode(secret.encode()).decode()

    with capturing(site, kube) as count:
        setting = assert_served(kube)
        site.admin.create("Secret", "key", "platform", {"annotations": to}, data={"k": encoded})
        assert kube.wait("Secret", "key")["data"] == {"k": encoded}
        ask(site, kube, "storefront", 80, f"GET /{control} HTTP/1.0\r\n\r\n")
        time.sleep(6)  # spans leave in a batch every 5 s
        *leaked, in_clear, bus, routes, spans = count(
            setting, secret, encoded, control, 4222, 6222, 4318
        )
    assert leaked == [0, 0, 0]
    assert min(in_clear, bus, routes, spans) > 0, "the capture misses what it should see"


def test_the_certificate_of_nats_is_renewed_with_no_restart(site, kube, storefront):
    """The Secret is made to say that a renewal has begun, and then that its day has passed."""

    def containers():
        return {c["containerID"] for p in pods(site) for c in p["status"]["containerStatuses"]}

    before, stored = containers(), site.home.get("Secret", "towline-nats-tls")["data"]
    files = {key: base64.b64decode(value) for key, value in stored.items()}
    files = advance(files, "towline-nats", time.time(), 365 * 86400, trusted_for=0)
    texts = {key: value.decode() for key, value in files.items()}
    site.home.patch("Secret", "towline-nats-tls", {"stringData": texts})
    upcoming = texts["next.crt"].strip()
    for name in (each["metadata"]["name"] for each in pods(site)):
        if "nats" not in name:
            wait(lambda n=name: upcoming in execute(site, HOME, n, "cat /etc/towline/nats/ca.crt"))

    site.home.patch("Secret", "towline-nats-tls", {"stringData": {"changed": "1"}})
    for server in (p["status"]["podIP"] for p in pods(site) if "nats" in p["metadata"]["name"]):
        code = (
            f"import socket, ssl; s = socket.create_connection(({server!r}, 4222)); s.recv(9999); "
            "s = ssl._create_unverified_context().wrap_socket(s); "
            "print(ssl.DER_cert_to_PEM_cert(s.getpeercert(True)))"
        )
        script = shlex.join(["python", "-c", code])
        wait(lambda s=script: execute(site, HOME, "deploy/towline-watcher", s) == upcoming)
    assert_served(kube)
    assert containers() == before


def test_each_pod_can_be_deleted(site, kube, storefront):
    """NATS goes first, so that services which began with an earlier certificate meet the new."""
    children = [uid(kube.get(kind, "storefront")) for kind in ("Deployment", "Service")]
    for name in sorted((p["metadata"]["name"] for p in pods(site)), key=lambda n: "nats" not in n):
        site.run("kubectl", "delete", "pod", "-n", HOME, name)
        assert_served(kube)
        wait(lambda: all(map(is_up, pods(site))))
    site.settle()
    assert [uid(kube.get(kind, "storefront")) for kind in ("Deployment", "Service")] == children


def test_removal_leaves_the_app_running(site, kube, follow, storefront):
    def left():
        kinds = "all,secrets,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings"
        names = site.run("kubectl", "get", "-n", HOME, f"{kinds},controllers", "-o", "name")
        return [each for each in names.split() if "shop" in each]

    assert left()
    site.run("towline", "uninstall", "examples/14_replicator/replicator.py")
    follow("Upgrade or remove it")
    wait(lambda: not left())
    follow("Remove Towline")
    assert site.admin.get("Namespace", HOME) is None
    assert not [n for n in site.admin.names("CustomResourceDefinition") if "towline" in n]
    assert uid(kube.get(WEB_APP, "storefront")) == uid(storefront)
    assert " 200 OK" in ask(site, kube, "storefront", 80, "GET / HTTP/1.0\r\n\r\n")


def pods(site):
    selector = "app.kubernetes.io/part-of=towline,app.kubernetes.io/name!=towline-jaeger"
    return site.home.list("Pod", labelSelector=selector)
