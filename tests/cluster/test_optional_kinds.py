"""A kind that no parent wants need not exist."""

from tests.support.cluster import resources

SITE, MONITOR = "optional.example.com/v1/Site", "watching.example.com/v1/ServiceMonitor"

OPERATOR = """
from towline import Manifest, Model, Operator, Resource, resource


class SiteSpec(Model):
    monitored: bool = False


@resource("optional.example.com/v1")
class Site(Resource):
    spec: SiteSpec


operator = Operator("optional")
sites = operator.controller(Site, name="sites")


@sites.child("v1", "ConfigMap")
def page(site: Site) -> Manifest:
    return {}


@sites.child("watching.example.com/v1", "ServiceMonitor")
def monitor(site: Site) -> Manifest | None:
    return {} if site.spec.monitored else None
"""


def test_only_a_parent_that_renders_an_absent_kind_says_so(kube, admin, install, tmp_path):
    (tmp_path / "sites.py").write_text(OPERATOR)
    towline = install(str(tmp_path / "sites.py"), ("run",))
    (controller,) = kube.names("Controller", towline.namespace)
    kube.create(SITE, "plain", spec={})
    kube.ready(SITE, "plain")
    towline.cli("rollout", controller, "--wait")

    kube.create(SITE, "watched", spec={"monitored": True})
    site = kube.synced(SITE, "watched", status="False")
    assert "install its CRD" in resources(site, "monitor")[0]["message"]
    kube.ready("Controller", controller, namespace=towline.namespace)

    admin.define(MONITOR, "servicemonitors", status=False)
    kube.ready(SITE, "watched")
