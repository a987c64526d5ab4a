"""An operator's releases and certificates, while the API server keeps calling its webhooks."""

import base64
import contextlib
import threading

import pytest

from tests.deployed.site import HOME, WEB_APP, assert_served, execute, sample, wait
from tests.support.cluster import Refused, uid

CACHES, OLD_CACHE = "11_webhooks/caches.py", "cache.example.com/v1alpha1/Cache"
SHOP = "01_web_app/web_app.py"


@pytest.fixture(scope="module", autouse=True)
def installed(site):
    site.install("deploy/base")
    site.add(CACHES, "--replicas", "2")


@contextlib.contextmanager
def webhook_traffic(kube):
    """Each request is converted, and must then be denied by the operator's own rule."""
    sample(kube, "11_webhooks")
    answers, stop = [], threading.Event()

    def call():
        while not stop.wait(0.1):
            try:
                answers.append(f"allowed: {kube.edit(OLD_CACHE, 'sessions', version=1)}")
            except (Refused, OSError) as error:
                answers.append(str(error))

    thread = threading.Thread(target=call)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert len(answers) > 10
    assert [each for each in answers if "version can't go down from 7" not in each] == []


def renderers(site, operator):
    selector = f"app.kubernetes.io/name=towline-renderer,towline.dev/operator={operator}"
    return site.home.list("Pod", labelSelector=selector)


def test_no_call_fails_in_a_rolling_upgrade(site, kube):
    image = site.operator_image("11_webhooks", "next")
    with webhook_traffic(kube):
        site.add(CACHES, "--replicas", "2", image=image)
        kube.edit(OLD_CACHE, "sessions", megabytes=512)
        kube.wait("ConfigMap", "sessions", lambda found: found["data"]["maxmemory"] == "512mb")
    assert [p["spec"]["containers"][0]["image"] for p in renderers(site, "caches")] == [image] * 2


def test_no_call_fails_while_a_renewed_certificate_comes_through_the_mounted_secret(site, kube):
    def stored():
        found = site.home.get("Secret", "towline-webhook-caches")["data"]["tls.crt"]
        return base64.b64decode(found).decode().strip()

    def served(pod):
        code = "import ssl; print(ssl.get_server_certificate(('127.0.0.1', 9443)))"
        return execute(site, HOME, pod["metadata"]["name"], f'python -c "{code}"')

    pods, first = renderers(site, "caches"), stored()
    assert list(map(served, pods)) == [first] * 2
    with webhook_traffic(kube):
        # What is left of the first is under half of this lifetime, so its renewal is due.
        longer = f"TOWLINE_WEBHOOK_CERT_SECONDS={365 * 86400}"
        site.run("kubectl", "set", "env", "-n", HOME, "deploy/towline-issuer-caches", longer)
        wait(lambda: stored() != first)
        wait(lambda: list(map(served, pods)) == [stored()] * 2)
    assert [p["status"]["containerStatuses"] for p in renderers(site, "caches")] == [
        p["status"]["containerStatuses"] for p in pods
    ]


@pytest.mark.parametrize("fault", ["is missing", "crashes"])
def test_the_earlier_release_serves_on_if_the_new_image(site, kube, fault):
    good, bad = site.operator_image("01_web_app"), "registry.invalid/shop:mistyped"
    if fault == "crashes":
        lines = ("USER 0", "RUN echo 'import no_such_module' > web_app.py", "USER 65532")
        bad = site.derive("towline-test/01_web_app:crashing", good, *lines)
    site.add(SHOP)
    sample(kube, "01_web_app")
    kube.ready(WEB_APP, "storefront")
    (earlier,) = map(uid, renderers(site, "shop"))

    site.apply(site.manifests(SHOP, image=bad))
    states = ("ErrImagePull", "ImagePullBackOff", "CrashLoopBackOff")
    wait(lambda: any(each in str(renderers(site, "shop")) for each in states))
    site.home.wait_condition("Controller", "shop-webapp", "Released", "False")
    assert_served(kube)
    kube.delete("Service", "storefront")
    kube.wait("Service", "storefront")

    # Nothing but the cluster need remember which release that is.
    others = "app.kubernetes.io/name in (towline-nats, towline-watcher)"
    site.run("kubectl", "delete", "pods", "-n", HOME, "--selector", others)
    assert_served(kube)

    site.add(SHOP)
    assert_served(kube)
    assert list(map(uid, renderers(site, "shop"))) == [earlier]
