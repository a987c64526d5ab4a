"""Compositions on a real cluster: the example's story, and what it does not reach."""

import base64
import json
import re
import shutil

import pytest
import yaml

from tests.support.cluster import condition, resources, uid, version
from tests.support.installation import ROOT
from tests.support.waiting import eventually

EXAMPLE = ROOT / "examples/08_crossplane"
CLAIM = "platform.example.com/v1/SharedBucket"
COMPOSITE = "platform.example.com/v1/XSharedBucket"
BUCKET, POLICY = "cloud.example.com/v1/Bucket", "cloud.example.com/v1/BucketPolicy"
SITE, PAGE = "web.example.com/v1/Site", "web.example.com/v1/Page"
STORE = "web.example.com/v1/Store"
READY = [{"type": "Ready", "status": "True"}]

MORE = """
apiVersion: apiextensions.crossplane.io/v2
kind: CompositeResourceDefinition
metadata: {name: sites.web.example.com}
spec:
  group: web.example.com
  names: {kind: Site, plural: sites}
  versions:
    - name: v1
      served: true
      referenceable: true
      schema:
        openAPIV3Schema:
          properties:
            spec: {properties: {title: {type: string}, tier: {type: string}}}
            status: {properties: {file: {type: string}}}
---
apiVersion: apiextensions.crossplane.io/v2
kind: CompositeResourceDefinition
metadata: {name: pages.web.example.com}
spec:
  group: web.example.com
  names: {kind: Page, plural: pages}
  versions:
    - name: v1
      served: true
      referenceable: true
      schema:
        openAPIV3Schema:
          properties:
            spec: {properties: {title: {type: string}}}
            status: {properties: {file: {type: string}}}
---
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata: {name: page}
spec:
  compositeTypeRef: {apiVersion: web.example.com/v1, kind: Page}
  resources:
    - base: {apiVersion: v1, kind: ConfigMap}
      readinessChecks: [{type: None}]
      patches:
        - {fromFieldPath: spec.title, toFieldPath: data.title}
        - {type: ToCompositeFieldPath, fromFieldPath: metadata.name, toFieldPath: status.file}
        - {type: ToCompositeFieldPath, fromFieldPath: metadata.name, toFieldPath: status.unknown}
        - {type: ToCompositeFieldPath, fromFieldPath: metadata.name, toFieldPath: spec.unknown}
---
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata: {name: site}
spec:
  compositeTypeRef: {apiVersion: web.example.com/v1, kind: Site}
  environment:
    environmentConfigs:
      - type: Selector
        selector:
          matchLabels: [{key: tier, valueFromFieldPath: spec.tier, fromFieldPathPolicy: Optional}]
  resources:
    - name: home
      base: {apiVersion: web.example.com/v1, kind: Page, spec: {}}
      patches:
        - {fromFieldPath: spec.title}
        - {type: ToCompositeFieldPath, fromFieldPath: status.file}
    - name: limits
      base: {apiVersion: v1, kind: ConfigMap, metadata: {name: limits}}
      readinessChecks: [{type: None}]
      patches:
        - {type: FromEnvironmentFieldPath, fromFieldPath: quota, toFieldPath: data.quota}
        - fromFieldPath: spec.title
          toFieldPath: data.initial
          transforms: [{type: string, string: {type: Regexp, regexp: {match: "^[A-Z]"}}}]
---
apiVersion: apiextensions.crossplane.io/v1
kind: CompositeResourceDefinition
metadata: {name: xstores.web.example.com}
spec:
  group: web.example.com
  names: {kind: XStore, plural: xstores}
  claimNames: {kind: Store, plural: stores}
  connectionSecretKeys: [password]
  versions: [{name: v1, served: true, referenceable: true}]
---
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata: {name: store}
spec:
  compositeTypeRef: {apiVersion: web.example.com/v1, kind: XStore}
  resources:
    - name: bucket
      base:
        apiVersion: cloud.example.com/v1
        kind: Bucket
        metadata: {name: store, finalizers: [cloud.example.com/deleting]}
        spec: {writeConnectionSecretToRef: {name: from-provider}}
      readinessChecks: [{type: None}]
      patches:
        - fromFieldPath: spec.claimRef.namespace
          toFieldPath: spec.writeConnectionSecretToRef.namespace
      connectionDetails:
        - {fromConnectionSecretKey: password}
        - {fromConnectionSecretKey: rootPassword}
"""


@pytest.fixture(scope="module", autouse=True)
def platform(install_for_module, admin, tmp_path_factory):
    documented = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/crossplane.md").read_text(), re.S)
    (environment_configs,) = (each for each in documented if "CustomResourceDefinition" in each)
    kinds = (EXAMPLE / "cloud-kinds.yaml").read_text() + "---\n" + environment_configs
    for definition in yaml.safe_load_all(kinds):
        admin.apply(definition)
    target = shutil.copytree(EXAMPLE / "platform", tmp_path_factory.mktemp("x") / "platform")
    (target / "more.yaml").write_text(MORE)
    return install_for_module(str(target), ("run",))


def decoded(secret):
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


def test_a_claims_policy_waits_for_its_buckets_arn_and_all_goes_with_the_claim(kube, platform):
    claim = yaml.safe_load((EXAMPLE / "claim.yaml").read_text())
    claim["metadata"] |= {
        "labels": {"team": "data"},
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}", "note": "kept"},
    }
    kube.apply(claim)

    name = kube.wait(CLAIM, "reports", lambda c: c["spec"]["resourceRef"])["spec"]["resourceRef"]
    name = name["name"]
    composite = kube.wait_condition(COMPOSITE, name, "Ready", "False", "has no status.bucketArn")
    policy_ref, bucket_ref = composite["spec"]["resourceRefs"]
    assert policy_ref == {"apiVersion": "cloud.example.com/v1", "kind": "BucketPolicy"}
    bucket = kube.wait(BUCKET, bucket_ref["name"])
    assert kube.names(POLICY) == []
    assert condition(composite, "Synced")["status"] == "True"
    assert bucket["spec"] == {"forProvider": {"region": "us-east-2"}}
    assert bucket["metadata"]["labels"]["crossplane.io/claim-namespace"] == kube.namespace
    assert composite["metadata"]["labels"]["team"] == "data"
    assert [k for k in composite["metadata"]["annotations"] if "towline" not in k] == ["note"]

    kube.set_status(BUCKET, bucket_ref["name"], atProvider={"arn": "arn:1"}, conditions=READY)
    composite = kube.wait(COMPOSITE, name, lambda x: x["spec"]["resourceRefs"][0]["name"])
    policy_ref, still_the_bucket = composite["spec"]["resourceRefs"]
    assert (policy_ref["kind"], still_the_bucket) == ("BucketPolicy", bucket_ref)
    document = kube.wait(POLICY, policy_ref["name"])["spec"]["forProvider"]["document"]
    assert json.loads(document) == {
        "Effect": "Allow",
        "Principal": "analytics",
        "Resource": "arn:1/*",
    }
    assert condition(kube.get(CLAIM, "reports"), "Ready")["status"] == "False"

    kube.set_status(POLICY, policy_ref["name"], conditions=READY)
    kube.wait(CLAIM, "reports", lambda c: c["spec"]["compositionRef"] == {"name": "shared-bucket"})
    assert kube.ready(CLAIM, "reports")["status"]["bucketArn"] == "arn:1"
    wanted = {"arn": "arn:1", "region": "us-east-2"}
    kube.wait("Secret", "reports-bucket", lambda secret: decoded(secret) == wanted)
    assert (
        policy_ref["name"]
        in platform.cli("explain", "sharedbucket/reports", "-n", kube.namespace).stdout
    )
    assert platform.cli("diff", platform.target, check=False).returncode == 0

    # With the ARN gone the policy can't be rendered, and is neither changed nor lost.
    before = kube.get(POLICY, policy_ref["name"])
    kube.set_status(BUCKET, bucket_ref["name"], atProvider=None)
    composite = kube.wait(
        COMPOSITE, name, lambda x: resources(x, "policy")[0]["state"] == "Waiting"
    )
    assert composite["spec"]["resourceRefs"] == [policy_ref, bucket_ref]
    assert version(kube.get(POLICY, policy_ref["name"])) == version(before)

    kube.delete(CLAIM, "reports")
    kube.wait_gone(CLAIM, "reports")
    kube.wait_gone(COMPOSITE, name)
    kube.wait_gone(BUCKET, bucket_ref["name"])
    kube.wait_gone(POLICY, policy_ref["name"])
    kube.wait_gone("Secret", "reports-bucket")
    kube.wait_gone("Secret", uid(composite), "default")


def test_a_composite_inside_a_composite_passes_values_both_ways(kube):
    kube.create(SITE, "docs", spec={"title": "Manual"})

    site = kube.wait(SITE, "docs", lambda site: site["status"]["file"])
    site = kube.ready(SITE, "docs")
    assert site["spec"]["crossplane"]["compositionRef"] == {"name": "site"}
    page = kube.get(PAGE, site["spec"]["crossplane"]["resourceRefs"][0]["name"])
    assert "unknown" not in page["status"] | page["spec"]
    file = kube.get("ConfigMap", site["status"]["file"])
    assert file["data"] == {"title": "Manual"}
    assert file["metadata"]["labels"]["crossplane.io/composite"] == "docs"

    # Crossplane writes this form by a merge patch, so a field outlasts its source.
    kube.edit(SITE, "docs", title=None)
    kube.synced(SITE, "docs", status="True")
    assert kube.get(PAGE, page["metadata"]["name"])["spec"]["title"] == "Manual"


def test_a_failed_patch_leaves_its_child_as_it_is_while_the_neighbour_moves_on(kube):
    kube.create(SITE, "docs", spec={"title": "Manual"})
    file = kube.wait(SITE, "docs", lambda site: site["status"]["file"])["status"]["file"]
    before = kube.wait("ConfigMap", "limits")

    kube.edit(SITE, "docs", title="lower")
    kube.synced(SITE, "docs", status="False", says='slot "limits": patch 2: transform 1 (string)')
    kube.wait("ConfigMap", file, lambda each: each["data"] == {"title": "lower"})
    assert version(kube.get("ConfigMap", "limits")) == version(before)


def test_only_the_child_that_reads_the_environment_waits_for_it_and_follows_it(kube):
    config = "apiextensions.crossplane.io/v1beta1/EnvironmentConfig"
    kube.create(SITE, "docs", spec={"tier": "gold"})
    site = kube.wait(SITE, "docs", lambda site: resources(site, "home")[0]["state"] == "Ready")
    assert '0 EnvironmentConfigs match "tier=gold"' in resources(site, "limits")[0]["message"]

    kube.create(config, "gold", metadata={"labels": {"tier": "gold"}}, data={"quota": "10"})
    kube.wait("ConfigMap", "limits", lambda each: each["data"] == {"quota": "10"})
    kube.patch(config, "gold", {"data": {"quota": "20"}})
    kube.wait("ConfigMap", "limits", lambda each: each["data"] == {"quota": "20"})


def test_a_providers_secret_reaches_the_claim_and_a_foreground_delete_waits(kube, platform):
    spec = {"writeConnectionSecretToRef": {"name": "login"}, "compositeDeletePolicy": "Foreground"}
    kube.create(STORE, "shop", spec=spec)
    kube.wait(BUCKET, "store")
    kube.create("Secret", "from-provider", stringData={"password": "hunter2", "rootPassword": "x"})
    kube.wait("Secret", "login", lambda secret: decoded(secret) == {"password": "hunter2"})

    kube.patch("Secret", "from-provider", {"stringData": {"password": "hunter3"}})
    kube.wait("Secret", "login", lambda secret: decoded(secret) == {"password": "hunter3"})
    assert "hunter" not in platform.log + json.dumps(kube.ready(STORE, "shop"))

    kube.delete(STORE, "shop")
    kube.wait(BUCKET, "store", lambda bucket: bucket["metadata"]["deletionTimestamp"])
    eventually(lambda: condition(kube.get(STORE, "shop"), "Ready")["reason"] == "Deleting")
    kube.patch(BUCKET, "store", {"metadata": {"finalizers": None}})
    kube.wait_gone(STORE, "shop")
