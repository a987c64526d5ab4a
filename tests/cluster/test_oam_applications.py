"""OAM applications on a real cluster."""

import pytest
import yaml

from tests.support.cluster import condition, uid, version
from tests.support.installation import ROOT

DATA = ROOT.parent / "shared/data/oam"
OAM = "core.oam.dev/v1alpha2"
CONFIGURATION, COMPONENT = f"{OAM}/ApplicationConfiguration", f"{OAM}/Component"
HEALTH = f"{OAM}/HealthScope"
FOO, ROUTE, ZONE = "example.com/v1/Foo", "oam.example.com/v1/Route", "oam.example.com/v1/Zone"

OPERATOR = """
from towline.oam import oam_operator

operator = oam_operator(
    kinds=[
        ("v1", "ConfigMap"),
        ("policy/v1", "PodDisruptionBudget"),
        ("example.com/v1", "Foo"),
        ("oam.example.com/v1", "Route"),
    ],
    scopes=[("oam.example.com/v1", "Zone")],
)
"""

published = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")


@pytest.fixture(scope="module", autouse=True)
def oam(install_for_module, admin, tmp_path_factory):
    admin.define(FOO, "foo", status=False)
    admin.define(ROUTE, "routes", status=False)
    admin.define(ZONE, "zones")
    target = tmp_path_factory.mktemp("oam") / "more_kinds.py"
    target.write_text(OPERATOR)
    installation = install_for_module(str(target), ("run",))
    trait, scope = {"workloadRefPath": "spec.target"}, {"workloadRefsPath": "spec.members"}
    admin.create(f"{OAM}/TraitDefinition", "routes.oam.example.com", spec=trait)
    admin.create(f"{OAM}/ScopeDefinition", "zones.oam.example.com", spec=scope)
    return installation


def apply(kube, *files):
    for file in files:
        for document in yaml.safe_load_all(file.read_text()):
            if document["kind"] != "ClusterRole":
                kube.apply(document)


def component(kube, name, **data):
    workload = {"apiVersion": "v1", "kind": "ConfigMap", "data": data}
    parameters = [{"name": "name", "fieldPaths": ["metadata.name"]}]
    spec = {"workload": workload, "parameters": parameters}
    kube.apply({"apiVersion": OAM, "kind": "Component", "metadata": {"name": name}, "spec": spec})


def route(**spec):
    metadata = {"name": "front"}
    body = {"apiVersion": "oam.example.com/v1", "kind": "Route", "metadata": metadata, "spec": spec}
    return {"trait": body}


def unsatisfied(kube, says):
    found = kube.wait_condition(CONFIGURATION, "example-appconfig", "Ready", "False", says)
    assert kube.get(FOO, "sink") is None
    return found["status"]["dependency"]["unsatisfied"]


def test_the_example_runs_scales_and_reports_its_health(kube, oam):
    apply(kube, ROOT / "examples/09_oam/application.yaml")

    configuration = kube.ready(CONFIGURATION, "shop")
    assert [w["componentRevisionName"] for w in configuration["status"]["workloads"]] == [
        "settings-v1",
        "storefront-v1",
    ]
    deployment = kube.wait("Deployment", "storefront", lambda d: d["status"]["readyReplicas"] == 2)
    pod = deployment["spec"]["template"]["spec"]
    assert pod["containers"][0]["image"] == "nginx:1.28"
    files = kube.get("ConfigMap", pod["volumes"][0]["configMap"]["name"])["data"]
    assert files == {pod["containers"][0]["volumeMounts"][0]["subPath"]: "hello"}
    summary = {"healthStatus": "HEALTHY", "total": 1, "healthyWorkloads": 1}
    kube.wait(
        HEALTH, "shop", lambda s: summary.items() <= s["status"]["scopeHealthCondition"].items()
    )
    kube.ready(CONFIGURATION, "shop")
    assert oam.cli("diff", oam.target, check=False).returncode == 0

    kube.patch(CONFIGURATION, "shop", [{"op": "remove", "path": "/spec/components/1/traits/0"}])
    kube.wait("Deployment", "storefront", lambda d: d["spec"]["replicas"] == 1)

    kube.delete(CONFIGURATION, "shop")
    kube.wait_gone("Deployment", "storefront")
    kube.wait(HEALTH, "shop", lambda s: s["status"]["scopeHealthCondition"]["total"] == 0)


def test_a_field_removed_from_a_trait_leaves_it_and_a_removed_trait_is_deleted(kube):
    component(kube, "web")
    use = {"componentName": "web", "traits": [route(host="a", tls=True)]}
    kube.create(CONFIGURATION, "app", spec={"components": [use]})
    target = {"apiVersion": "v1", "kind": "ConfigMap", "name": "web"}
    first = kube.wait(ROUTE, "front")
    assert first["spec"] == {"host": "a", "tls": True, "target": target}

    kube.edit(ROUTE, "front", byHand=1)
    kube.edit(CONFIGURATION, "app", components=[use | {"traits": [route(host="a")]}])
    second = kube.wait(ROUTE, "front", lambda r: r["spec"] == {"host": "a", "target": target})
    assert uid(second) == uid(first)

    kube.edit(CONFIGURATION, "app", components=[use | {"traits": []}])
    kube.wait_gone(ROUTE, "front")
    assert kube.get("ConfigMap", "web")


def test_editing_a_component_updates_every_configuration_but_the_pinned_one(kube):
    component(kube, "web", colour="red", old="x")
    uses = {"a": "web", "b": "web", "pinned": "web-v1"}
    for name, used in uses.items():
        use = {"componentName" if used == "web" else "revisionName": used}
        use["parameterValues"] = [{"name": "name", "value": name}]
        kube.create(CONFIGURATION, name, spec={"components": [use]})
    pinned, first = kube.wait("ConfigMap", "pinned"), kube.get("ControllerRevision", "web-v1")
    kube.wait("ConfigMap", "a")

    component(kube, "web", colour="blue")
    for name in ("a", "b"):
        live = kube.wait("ConfigMap", name, lambda each: each["data"] == {"colour": "blue"})
        assert live["metadata"]["labels"]["app.oam.dev/revision"] == "web-v2"
    assert version(kube.get("ConfigMap", "pinned")) == version(pinned)
    assert pinned["data"] == {"colour": "red", "old": "x"}
    assert kube.names("ControllerRevision") == ["web-v1", "web-v2"]
    assert version(kube.get("ControllerRevision", "web-v1")) == version(first)


def test_a_component_that_fails_or_goes_costs_nothing_and_holds_up_no_other(kube):
    component(kube, "web")
    component(kube, "db")
    web = {"componentName": "web", "traits": [route()]}
    kube.create(CONFIGURATION, "app", spec={"components": [web]})
    kube.ready(CONFIGURATION, "app")

    wrong = web | {"parameterValues": [{"name": "nmae", "value": 1}]}
    kube.edit(CONFIGURATION, "app", components=[wrong, {"componentName": "db"}])
    kube.synced(CONFIGURATION, "app", status="False", says='has no parameter "nmae"')
    assert kube.get("ConfigMap", "db")

    kube.delete(COMPONENT, "web")
    kube.wait_condition(CONFIGURATION, "app", "Ready", "False", '"web" does not exist')
    assert kube.get("ConfigMap", "web") and kube.get(ROUTE, "front")


def test_workloads_join_and_leave_a_scope_beside_those_listed_by_hand(kube):
    by_hand = {"apiVersion": "v1", "kind": "ConfigMap", "name": "other"}
    component(kube, "web")
    zone = {"scopeRef": {"apiVersion": "oam.example.com/v1", "kind": "Zone", "name": "eu"}}
    kube.create(
        CONFIGURATION, "app", spec={"components": [{"componentName": "web", "scopes": [zone]}]}
    )
    kube.create(ZONE, "eu", spec={"members": [by_hand]})
    kube.wait(ZONE, "eu", lambda z: z["spec"]["members"] == [by_hand, by_hand | {"name": "web"}])

    kube.edit(CONFIGURATION, "app", components=[{"componentName": "web"}])
    kube.wait(ZONE, "eu", lambda z: z["spec"]["members"] == [by_hand])


def test_a_health_scope_names_the_workload_that_is_not_well(kube):
    absent = {"apiVersion": "v1", "kind": "ConfigMap", "name": "late"}
    kube.create(HEALTH, "all", spec={"workloadRefs": [absent]})
    scope = kube.wait_condition(HEALTH, "all", "Ready", "False", "late: it does not exist")
    assert scope["status"]["scopeHealthCondition"]["healthStatus"] == "UNHEALTHY"

    kube.create("ConfigMap", "late")
    assert kube.ready(HEALTH, "all")["status"]["healthConditions"][0]["healthStatus"] == "HEALTHY"


@published
def test_the_published_containerized_workload(kube):
    apply(kube, *sorted((DATA / "containerized-workload").iterdir()))

    deployment = kube.wait("Deployment", "example-component", lambda d: d["spec"]["replicas"] == 3)
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert container["image"] == "wordpress:php7.2"
    config, secret = container["volumeMounts"]
    assert (secret["mountPath"], secret["subPath"]) == ("/test/secretconfig", "password")
    assert config["mountPath"] == "/test/configfile/config"
    assert pod["volumes"][1]["secret"]["secretName"] == "mysecret"
    files = kube.wait("ConfigMap", pod["volumes"][0]["configMap"]["name"])["data"]
    assert files == {config["subPath"]: "test"}
    assert kube.wait("Service", "example-component")["spec"]["ports"][0]["port"] == 80
    kube.ready(CONFIGURATION, "example-appconfig")


@published
def test_the_published_sink_waits_for_the_sources_key(kube):
    apply(kube, DATA / "dependency/demo.yaml")
    foo = {"apiVersion": "example.com/v1", "kind": "Foo"}
    assert unsatisfied(kube, "source has no status.key") == [
        {
            "reason": "source has no status.key yet",
            "from": foo | {"name": "source", "fieldPath": "status.key"},
            "to": foo | {"name": "sink", "fieldPaths": ["spec.key"]},
        }
    ]

    kube.edit(COMPONENT, "source", workload={"status": {"key": [{"name": "a"}]}})
    assert [each["name"] for each in kube.wait(FOO, "sink")["spec"]["key"]] == ["exist", "a"]
    found = kube.ready(CONFIGURATION, "example-appconfig")
    assert "dependency" not in found["status"] and not condition(found, "Stable")


@published
@pytest.mark.parametrize("file", ["demo-with-conditions.yaml", "demo-with-valuefrom.yaml"])
def test_the_published_sink_waits_for_its_conditions(kube, file):
    apply(kube, DATA / "dependency" / file)
    unsatisfied(kube, 'status.state of source is not "running"')

    kube.patch(FOO, "source", {"status": {"state": "running"}})
    assert kube.wait(FOO, "sink")["spec"] == {"key": "test-value"}
