"""Files that other projects published, unchanged, on a real cluster."""

import shutil

import pytest
import yaml

from tests.support.cluster import condition, resources
from tests.support.installation import ROOT

DATA = ROOT.parent / "shared/data/crossplane"
NOP = "nop.crossplane.io/v1alpha1/NopResource"
READY = [{"type": "Ready", "status": "True"}]

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")


@pytest.fixture(scope="module", autouse=True)
def published(install_for_module, admin, tmp_path_factory):
    """Most of the AWS kinds stay missing, which must hold up no other controller."""
    admin.define(NOP, "nopresources", "Cluster")
    admin.define("iam.aws.crossplane.io/v1beta1/Role", "roles", "Cluster")
    admin.define("kubernetes.crossplane.io/v1alpha1/Object", "objects", "Cluster")
    target = tmp_path_factory.mktemp("x") / "published"
    shutil.copytree(DATA, target, ignore=shutil.ignore_patterns("functions", "pythonic"))
    return install_for_module(str(target), ("run",), wait=False)


def apply(kube, file):
    document = yaml.safe_load((DATA / file).read_text())
    document["metadata"].pop("namespace", None)
    kube.apply(document)
    return f"{document['apiVersion']}/{document['kind']}", document["metadata"]["name"]


def test_get_started_gives_two_nginx_replicas_and_the_services_address(kube):
    app = kube.ready(*apply(kube, "get-started/app.yaml"))

    (deployment,), (service,) = kube.list("Deployment"), kube.list("Service")
    assert deployment["spec"]["replicas"] == 2
    assert deployment["spec"]["template"]["spec"]["containers"][0]["image"] == "nginx"
    assert app["status"]["address"] == service["spec"]["clusterIP"]


def test_patch_and_transform_ends_with_a_cooler_field_on_the_claim(kube):
    claim = apply(kube, "patch-and-transform/claim.yaml")

    kube.wait(*claim, lambda each: each["status"]["coolerField"] == "I'M COOL!")
    (nop,) = kube.names(NOP, labelSelector=f"crossplane.io/claim-namespace={kube.namespace}")
    kube.set_status(NOP, nop, conditions=READY)
    kube.ready(*claim)
    kube.delete(*claim)
    kube.wait_gone(*claim)
    assert kube.get(NOP, nop) is None


def test_invalid_composed_is_refused_and_its_neighbour_still_patches_the_parent(kube):
    parent = apply(kube, "invalid-composed/xr.yaml")

    kube.wait(*parent, lambda each: each["metadata"]["annotations"]["exampleVal"] == "foo")
    found = kube.synced(*parent, status="False", says="spec.someField")
    assert resources(found, "child")[0]["state"] == "Failed"
    assert kube.names("example.org/v1alpha1/XChild") == []


def test_an_irsa_claim_gets_its_service_account_once_its_role_has_an_arn(kube):
    claim, role = "awsblueprints.io/v1alpha1/IRSA", "iam.aws.crossplane.io/v1beta1/Role"
    spec = {
        "compositionRef": {"name": "irsa-exact.awsblueprints.io"},
        "awsAccountID": "123",
        "eksOIDC": "oidc",
        "serviceAccountName": "app",
        "resourceConfig": {"providerConfigName": "aws", "region": "eu-west-1", "tags": []},
    }
    name = kube.create(claim, "app", spec=spec)["metadata"]["name"]
    name = kube.wait(claim, name, lambda c: c["spec"]["resourceRef"])["spec"]["resourceRef"]["name"]
    composite = "awsblueprints.io/v1alpha1/XIRSA"
    found = kube.synced(composite, name, status="False", says="RolePolicyAttachment")
    role_name = found["spec"]["resourceRefs"][0]["name"]
    trust = kube.wait(role, role_name)["spec"]["forProvider"]["assumeRolePolicyDocument"]
    assert f"system:serviceaccount:{kube.namespace}:app" in trust

    kube.set_status(role, role_name, atProvider={"arn": "arn:aws:iam::123:role/app"})
    found = kube.wait(composite, name, lambda x: x["spec"]["resourceRefs"][3]["name"])
    account = kube.wait(
        "kubernetes.crossplane.io/v1alpha1/Object", found["spec"]["resourceRefs"][3]["name"]
    )
    notes = account["spec"]["forProvider"]["manifest"]["metadata"]["annotations"]
    assert notes == {"eks.amazonaws.com/role-arn": "arn:aws:iam::123:role/app"}
    found = kube.wait(claim, "app", lambda each: each["status"]["roleArn"])
    assert condition(found, "Ready")["status"] == "False"
