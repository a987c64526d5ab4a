"""docs/compose.md's "Your own cluster", with the cluster of these tests."""

from tests.deployed.site import EXAMPLES, WEB_APP, assert_served, sample

FILES = ("-f", "docker-compose.yml", "-f", "deploy/compose.own-cluster.yml")


def test_the_services_run_in_compose_and_the_app_in_the_cluster(site, kube, tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.touch(0o600)
    kubeconfig.write_text(site.run("kubectl", "config", "view", "--minify", "--flatten"))

    def compose(*arguments):
        command = ("docker-compose", "--project-name", "towline-test", *FILES, *arguments)
        return site.run(*command, CLUSTER_KUBECONFIG=str(kubeconfig))

    site.applied.append(site.run("kubectl", "kustomize", "deploy/base"))
    site.applied.append(site.run("towline", "crds", EXAMPLES / "01_web_app/web_app.py"))
    try:
        compose("up", "--wait", "--scale", "applier=2")
        sample(kube, "01_web_app")
        kube.ready(WEB_APP, "storefront")
        compose("restart", "nats")
        assert_served(kube)
    finally:
        print(compose("logs", "--tail", "30"))
        compose("down", "--volumes")
