"""The last release's own images and manifests, and then the upgrade steps of CHANGELOG.md."""

import pytest

from tests.deployed.capture import capturing
from tests.deployed.site import HOME, VERSION, WEB_APP, assert_served, sample, wait
from tests.support.cluster import uid

RELEASE = "df18b90"
CHILDREN = ("ConfigMap", "Deployment", "Service", "HorizontalPodAutoscaler")


@pytest.mark.parametrize("kustomization", ["base", "overlays/ha"])
def test_an_upgrade_disturbs_no_app_and_seals_the_bus(site, kube, tmp_path, kustomization):
    def running():
        app = kube.list("Pod", labelSelector="app=storefront")
        return {uid(each) for each in (*app, *(kube.get(k, "storefront") for k in CHILDREN))}

    def in_clear():
        with capturing(site, kube) as count:
            return count(assert_served(kube)) != [0]

    site.clear()
    site.run("git", "archive", "--output", tmp_path / "release.tar", RELEASE)
    site.run("tar", "-xf", "release.tar", cwd=tmp_path)
    site.build("towline:0.1.0", tmp_path)
    file, folder = tmp_path / "deploy/operator.Dockerfile", tmp_path / "examples/01_web_app"
    shop = site.build(f"towline-test/01_web_app:{RELEASE}", "--file", file, folder)
    site.install(tmp_path / "deploy" / kustomization)
    passwords = site.run(tmp_path / "deploy/nats-passwords.sh")
    site.run("kubectl", "create", "-n", HOME, "--filename", "-", given=passwords)
    site.apply(site.run("docker", "run", "--rm", shop, "manifests", "web_app.py", "--image", shop))
    site.settle()
    sample(kube, "01_web_app")
    kube.ready(WEB_APP, "storefront")
    kube.wait("Deployment", "storefront", lambda found: found["status"]["readyReplicas"] == 2)
    before = running()
    assert in_clear()

    site.install(f"deploy/{kustomization}")
    site.add("01_web_app/web_app.py")
    site.home.delete("Secret", "towline-nats")

    assert not in_clear()
    assert running() == before
    wait(lambda: {v for each in site.status()["versions"].values() for v in each} == {VERSION})
