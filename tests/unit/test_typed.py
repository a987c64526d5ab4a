"""Other libraries' models as children and as fields, and built-in kinds checked with no cluster."""

import pydantic
import pytest
from kubernetes_asyncio import client
from lightkube.models import core_v1, meta_v1
from lightkube.resources.core_v1 import Service

from towline import Manifest, Model, Operator, Resource, resource
from towline.generate.crd import crds
from towline.testing import render
from towline.testing.builtin import why_refused

NAMESPACE = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "n"}}
SERVICE = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": {"name": "web", "namespace": "n"},
    "spec": {"clusterIP": "None", "ports": [{"port": 80, "targetPort": "http"}]},
}


def rendered(api_version, kind, returned):
    operator = Operator("typed")

    @operator.controller(("v1", "Namespace")).child(api_version, kind)
    def slot(parent) -> Manifest:
        return returned

    return render(operator, NAMESPACE)


class Port(pydantic.BaseModel):
    port: int
    target_port: str = pydantic.Field(alias="targetPort")
    name: str | None = None


class Whole(pydantic.BaseModel):
    metadata: dict[str, str]
    spec: dict[str, str | list[Port]]


PYDANTIC = {"clusterIP": "None", "ports": [Port(port=80, targetPort="http")]}
OFFICIAL = client.V1ServiceSpec(
    cluster_ip="None", ports=[client.V1ServicePort(port=80, target_port="http")]
)
LIGHTKUBE = core_v1.ServiceSpec(
    clusterIP="None", ports=[core_v1.ServicePort(port=80, targetPort="http")]
)


@pytest.mark.parametrize(
    "returned",
    [
        Whole(metadata={"name": "web"}, spec=PYDANTIC),
        client.V1Service(metadata=client.V1ObjectMeta(name="web"), spec=OFFICIAL),
        Service(metadata=meta_v1.ObjectMeta(name="web"), spec=LIGHTKUBE),
        *({"metadata": {"name": "web"}, "spec": spec} for spec in (PYDANTIC, OFFICIAL, LIGHTKUBE)),
    ],
)
def test_a_model_of_any_library_gives_the_same_child_whole_or_inside_a_dict(returned):
    assert rendered("v1", "Service", returned)["slot"] == SERVICE


def test_a_pydantic_secret_is_written_as_its_value_and_not_as_asterisks():
    class Login(pydantic.BaseModel):
        password: pydantic.SecretStr

    secret = rendered("v1", "Secret", {"stringData": Login(password="abc")})["slot"]
    assert secret["data"] == {"password": "YWJj"}


class PlacedSpec(Model):
    tolerations: list[core_v1.Toleration] = []


@resource("example.com/v1")
class Placed(Resource):
    spec: PlacedSpec


def test_a_lightkube_model_in_a_crd_has_plain_descriptions_on_its_fields():
    schema = crds([Placed])[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    item = schema["properties"]["spec"]["properties"]["tolerations"]["items"]
    assert item["description"].startswith("The pod this Toleration is attached to tolerates any")
    assert item["properties"]["key"]["description"].startswith("Key is the taint key")
    for each in (item, *item["properties"].values()):
        assert not any(mark in each["description"] for mark in ("**", "``", "\n"))


def pod(**container):
    return {"spec": {"template": {"spec": {"containers": [{"name": "a", **container}]}}}}


@pytest.mark.parametrize(
    ("manifest", "says"),
    [
        ({"spec": {"replica": "three"}}, 'spec.replica is not a known field; did you mean "repl'),
        ({"spec": {"replicas": "three"}}, "spec.replicas must be an integer, not a string"),
        ({"metadata": {"labels": {"v": 1}}}, "metadata.labels.v must be a string"),
        (pod(env=[{"name": "A", "value": 1}]), "containers[0].env[0].value must be a string"),
        (pod(ports={"containerPort": 1}), "containers[0].ports must be a list"),
    ],
)
def test_a_mistake_in_a_built_in_kind_fails_its_slot_and_names_the_path(manifest, says):
    result = rendered("apps/v1", "Deployment", manifest)
    assert result.failed["slot"].startswith("Deployment n/n: ") and says in result.failed["slot"]


@pytest.mark.parametrize(
    ("api_version", "kind", "manifest"),
    [
        ("apps/v1", "Deployment", pod(resources={"limits": {"cpu": 0.5, "memory": "1Gi"}})),
        ("v1", "ResourceQuota", {"spec": {"hard": {"pods": 10}}}),
        ("v1", "LimitRange", {"spec": {"limits": [{"type": "Pod", "max": {"cpu": 2}}]}}),
        ("policy/v1", "PodDisruptionBudget", {"spec": {"maxUnavailable": 1, "selector": {}}}),
        ("events.k8s.io/v1", "Event", {"note": "its name is the core group's too"}),
        ("v1", "Event", {"message": "and the other way round"}),
        ("serving.knative.dev/v1", "Service", {"spec": {"template": {}}}),
        ("networking.k8s.io/v1", "NetworkPolicy", {"spec": {"ingress": [{"from": []}]}}),
    ],
)
def test_what_the_api_server_takes_is_not_refused(api_version, kind, manifest):
    assert why_refused({"apiVersion": api_version, "kind": kind, **manifest}) == ""


def test_a_crd_with_kubernetes_own_extensions_is_not_refused():
    assert why_refused(crds([Placed])[0]) == ""
