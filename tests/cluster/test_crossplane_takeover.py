"""Taking over what Crossplane has composed."""

import contextlib
import json
import time

import pytest

from tests.support.cluster import condition, uid, version
from tests.support.crossplane import ARN, CRD, EXTERNAL_NAME, XRD, Crossplane, managers, owner
from tests.support.waiting import eventually

COMPOSITE, BUCKET, POLICY = (f"reports-x7k2p{suffix}" for suffix in ("", "-9fj4d", "-m3c8z"))


@pytest.fixture
def old(kube, tmp_path):
    with contextlib.closing(Crossplane(kube, tmp_path)) as made:
        yield made


@pytest.fixture
def towline(install, old):
    return install(str(old.target), ())


def take_over(towline, check=True):
    return towline.cli("install", towline.target, "--take-over-crds", check=check)


def diff(towline):
    return json.loads(towline.cli("diff", towline.target, "-o", "json", check=False).stdout)


def each_of(old, read):
    return {key: read(found) for key, found in old.everything().items()}


def test_guarantee_5_a_takeover_creates_and_deletes_nothing(kube, old, towline, sandbox):
    uids, versions = each_of(old, uid), each_of(old, version)

    found = diff(towline)
    assert found["failures"] == [] and each_of(old, version) == versions
    changed = {}
    for change in found["changes"]:
        fields = changed.setdefault((change["verb"], change["kind"], change["name"]), {})
        fields.update({each["path"]: each.get("after") for each in change["fields"]})
    assert {key[1:] for key in changed if key[0] == "adopt"} == uids.keys()
    assert {key[:2] for key in changed if key[0] not in ("adopt", "update")} == {
        ("create", "Controller")
    }
    assert "towline.dev/" in changed["adopt", "SharedBucket", "reports"]["metadata.finalizers"]
    assert "metadata.ownerReferences" in str(changed["adopt", CRD, old.crds[0]])
    removed = [path for path, after in changed["update", "Bucket", BUCKET].items() if not after]
    assert removed == []

    assert f"xrd {' '.join(old.xrds)}`" in take_over(towline).stdout
    for name in old.xrds:
        kube.delete(XRD, name)
    towline.up(("run",))
    sandbox.cluster.restart_controller_manager()
    claim = kube.ready(old.claim, "reports")
    for parent in ((old.composite, COMPOSITE), (old.site, "shop"), (old.page, "shop-bbbbb")):
        assert not condition(kube.synced(*parent), "Responsive")

    assert each_of(old, uid) == uids
    assert claim["status"]["bucketArn"] == ARN
    for found in old.everything().values():
        assert "crossplane" not in str([managers(found), found["metadata"].get("finalizers")])
    assert not any(kube.get(CRD, name)["metadata"].get("ownerReferences") for name in old.crds)
    bucket = kube.get(old.bucket, BUCKET)
    assert bucket["metadata"]["annotations"][EXTERNAL_NAME] == "the-real-one"
    assert bucket["spec"]["forProvider"] == {"region": "us-east-2", "acl": "private"}
    assert kube.get("ConfigMap", "shop-aaaaa")["data"] == {"a": "b", "leftOver": "kept"}

    assert "taken over" not in take_over(towline).stdout
    kube.edit(old.claim, "reports", location="EU")
    kube.wait(old.bucket, BUCKET, lambda b: b["spec"]["forProvider"]["region"] == "eu-north-1")
    kube.edit(old.site, "shop", title="Store")
    kube.wait("ConfigMap", "shop-ccccc", lambda each: each["data"] == {"title": "Store"})
    assert each_of(old, uid) == uids

    kube.delete(old.claim, "reports")
    kube.delete(old.site, "shop")
    eventually(lambda: {kind for kind, _ in old.everything()} == {CRD})


def test_a_takeover_is_refused_while_crossplane_runs_or_if_it_would_do_harm(kube, old, towline):
    def refusal():
        before = each_of(old, version)
        done = take_over(towline, check=False)
        assert done.returncode == 2 and each_of(old, version) == before
        return done.stderr

    pod = {
        "metadata": {"labels": {"a": "b"}},
        "spec": {"containers": [{"name": "a", "image": "a"}]},
    }
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": pod}
    kube.create("Deployment", "core", metadata={"labels": {"app": "crossplane"}}, spec=spec)
    try:
        assert f"Deployment {kube.namespace}/core has replicas" in refusal()
    finally:
        kube.delete("Deployment", "core")
    lease, now = "crossplane-leader-election-core", time.gmtime()
    held = {"holderIdentity": "a", "renewTime": time.strftime("%Y-%m-%dT%H:%M:%S.000000Z", now)}
    kube.create("Lease", lease, spec=held | {"leaseDurationSeconds": 600})
    try:
        assert "Crossplane still serves the XRD" in refusal()
    finally:
        kube.edit("Lease", lease, renewTime="2020-01-01T00:00:00.000000Z")

    files = old.target.read_text()
    kube.patch(old.policy, POLICY, {"spec": {"forProvider": {"document": None}}})
    old.target.write_text(
        files.replace("toFieldPath: spec.forProvider.r", "toFieldPath: metadata.labels.r")
    )
    said = refusal()
    assert "would change spec.forProvider" in said and 'of the Bucket of slot "bucket"' in said
    assert 'of the BucketPolicy of slot "policy"' in said

    named = f"kind: Bucket\n              metadata: {{annotations: {{{EXTERNAL_NAME}: other}}}}\n"
    old.target.write_text(
        files.replace("- name: policy", "- name: rules").replace("kind: Bucket\n", named)
    )
    kube.edit(old.page, "shop-bbbbb", title="Another")
    kube.patch("ConfigMap", "shop-aaaaa", {"metadata": {"ownerReferences": None}})
    twin = kube.get("ConfigMap", "shop-ccccc")["metadata"]
    kube.create(
        "ConfigMap", "twin", metadata={k: twin[k] for k in ("ownerReferences", "annotations")}
    )
    kube.delete(old.claim, "reports")
    said = refusal()
    for words in (
        'would create the BucketPolicy of slot "rules"',
        'would delete the BucketPolicy of slot "policy"',
        'would change the external name of the Bucket of slot "bucket"',
        'would change spec.title of the Page of slot "resource-1"',
        "/shop-aaaaa, but is not its controller",
        '/twin are its "file"',
        "/reports: it is being deleted",
    ):
        assert words in said


@pytest.mark.long
def test_a_failing_claim_that_crossplane_never_served_does_not_stop_a_takeover(kube, old, towline):
    bound = kube.get(old.claim, "reports")["spec"]
    kube.create(old.claim, "thief", spec=bound)
    (failure,) = diff(towline)["failures"]
    assert failure["parent"].endswith("/thief")

    assert "taken over from Crossplane" in take_over(towline).stdout

    assert "finalizers" not in kube.get(old.claim, "thief")["metadata"]
    assert kube.get(old.composite, COMPOSITE)["spec"]["claimRef"]["name"] == "reports"


@pytest.mark.long
def test_a_claim_that_is_deleted_before_towline_starts_takes_its_composite(kube, old, towline):
    take_over(towline)
    kube.delete(old.claim, "reports")
    assert kube.get(old.composite, COMPOSITE)

    towline.up(("run",), wait=False)
    kube.wait_gone(old.claim, "reports")
    assert kube.get(old.composite, COMPOSITE) is None


@pytest.mark.long
def test_towline_waits_for_a_takeover_and_one_that_was_cut_short_is_finished(kube, old, towline):
    """As when `towline manifests` was applied first. The site has lost a child, and is paused."""
    kube.delete("ConfigMap", "shop-aaaaa")
    kube.patch(old.site, "shop", {"metadata": {"annotations": {"crossplane.io/paused": "true"}}})
    # Anyone may name another's composite in a claim.
    bound = kube.get(old.claim, "reports")["spec"]
    del bound["writeConnectionSecretToRef"]
    kube.create(old.claim, "thief", spec=bound)
    ours = {"metadata": {"labels": {"app.kubernetes.io/managed-by": "towline"}}}
    for name in old.crds:
        kube.patch(CRD, name, ours)
    uids = each_of(old, uid)

    towline.up(("run",))
    kube.synced(old.composite, COMPOSITE, status="False", says="--take-over-crds")
    kube.ready(old.claim, "reports", status="False", says="--take-over-crds")
    assert each_of(old, uid) == uids

    take_over(towline)
    kube.ready(old.claim, "reports")
    held = {"metadata": {"finalizers": ["composite.apiextensions.crossplane.io", "a.example/b"]}}
    kube.patch(old.composite, COMPOSITE, held)
    kube.ready(old.claim, "reports", status="False")
    assert "1 parent and 0 of their children" in take_over(towline).stdout
    kube.ready(old.claim, "reports")

    assert each_of(old, uid) == uids
    composite = kube.get(old.composite, COMPOSITE)
    assert composite["metadata"]["finalizers"] == ["a.example/b"]
    assert composite["spec"]["claimRef"]["name"] == "reports"
    assert kube.get(old.policy, POLICY)["metadata"]["ownerReferences"] == owner(composite)
    kube.synced(old.claim, "thief", status="False", says="already exists")
