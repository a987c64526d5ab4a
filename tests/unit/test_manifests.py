"""`towline manifests`, with no cluster."""

import subprocess
import sys

import pytest
import yaml

from tests.support.installation import ROOT, clean_env, towline
from towline import Manifest, Operator, targets
from towline.generate.manifests import manifests
from towline.generate.renderer import Source, source
from towline.protocol.errors import TowlineError

SHOP = "examples/01_web_app/web_app.py"
CODE = Source("app.py", {})


def operator_of(api_version, kind):
    operator = Operator("zoo")

    @operator.controller(("v1", "Namespace")).child(api_version, kind)
    def child(parent) -> Manifest:
        return {}

    return [operator]


MICE = operator_of("example.org/v1", "Mouse")


def only(documents, kind):
    (found,) = (each for each in documents if each["kind"] == kind)
    return found


def container(documents):
    return only(documents, "Deployment")["spec"]["template"]["spec"]["containers"][0]


def revision(documents):
    stamped = {each["name"]: each.get("value") for each in container(documents)["env"]}
    assert stamped["TOWLINE_REVISION"] == only(documents, "Controller")["spec"]["revision"]
    return stamped["TOWLINE_REVISION"]


def test_guarantee_12_manifests_are_the_same_bytes_whatever_the_hash_seed(tmp_path):
    def printed(seed, target):
        env = clean_env(PYTHONHASHSEED=seed)
        return towline("manifests", target, "--image=storage:1", env=env).stdout

    storage = "examples/02_storage/storage.py"
    assert len({printed(0, storage), printed(1, storage), printed(2, ROOT / storage)}) == 1


def test_the_flags_reach_the_documents():
    flags = "--image=shop:1 --revision=r7 --replicas=3 --towline-namespace=ops --retired=Secret"
    done = towline("manifests", SHOP, *flags.split(), "--target-in-image=shop.app")
    documents = list(yaml.safe_load_all(done.stdout))

    assert done.stderr == ""
    assert revision(documents) == "r7"
    assert only(documents, "Deployment")["spec"]["replicas"] == 3
    assert container(documents)["args"] == ["renderer", "shop.app"]
    assert "towline-system" not in done.stdout
    assert "- secrets\n" in done.stdout


def test_no_rule_has_a_wildcard_and_the_renderer_has_no_role():
    documents = manifests(targets.load(str(ROOT / SHOP)), CODE, "shop:1").documents

    assert "*" not in repr([each.get("rules") for each in documents])
    assert "renderer" not in repr([each.get("subjects") for each in documents])


def test_the_revision_follows_the_image_and_the_data():
    def of(image, code=CODE):
        return revision(manifests(MICE, code, image).documents)

    assert of("shop:1.4").startswith("1.4-")
    images = ["shop:1.4", "other:1.4", "shop", "localhost:5000/a/shop:1", f"shop@sha256:{'a' * 64}"]
    data = [Source("a.yaml", {"a.yaml": text}) for text in ("one", "two")]
    assert len({*map(of, images), *(of("shop", each) for each in data)}) == 7


def test_a_guess_is_reported_until_the_kind_is_declared():
    guessed = manifests(MICE, CODE, "zoo:1")
    declared = manifests(MICE, CODE, "zoo:1", declared=["Mouse.example.org=mice:Cluster"])

    assert "--kind Mouse.example.org=mouses:Namespaced" in guessed.notes[0]
    assert declared.notes == []
    assert "'mice'" in repr(declared.documents)
    assert "mouses" not in repr(declared.documents)


def test_withheld_escalation_is_reported():
    binder = operator_of("rbac.authorization.k8s.io/v1", "RoleBinding")
    assert "--allow-escalation" in manifests(binder, CODE, "zoo:1").notes[0]
    assert manifests(binder, CODE, "zoo:1", escalate=True).notes == []


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"image": ""}, "is not an image"),
        ({"image": "shop:1 "}, "is not an image"),
        ({"image": "Shop"}, "is not an image"),
        ({"revision": "$(HOME)"}, "can't be a revision"),
        ({"declared": ["Mouse.example.org=mice"]}, "cannot read --kind"),
        ({"declared": ["Mouse.example.org=*:Cluster"]}, "cannot read --kind"),
        ({"declared": ["Moose.example.org=moose:Cluster"]}, "--kind Moose.example.org is not"),
        ({"retired": ["deployments"]}, "is not a kind"),
    ],
)
def test_bad_input_is_named(options, says):
    with pytest.raises(TowlineError, match=says):
        manifests(MICE, CODE, **{"image": "zoo:1"} | options)


def test_code_is_expected_in_the_image():
    assert source("some/where/app.py") == Source("app.py", {})
    assert source("towline.oam") == Source("towline.oam", {})


def test_data_is_mounted_file_by_file(tmp_path):
    files = [tmp_path / "a b.yaml", tmp_path / "sub/a b.yaml"]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text(str(file))
    documents = manifests(MICE, source(str(tmp_path), files), "towline:0.1.0").documents

    data = only(documents, "ConfigMap")["data"]
    mounts = [each for each in container(documents)["volumeMounts"] if "subPath" in each]
    assert container(documents)["args"] == ["renderer", "/etc/towline/target"]
    assert {each["mountPath"]: data[each["subPath"]] for each in mounts} == {
        "/etc/towline/target/a b.yaml": str(files[0]),
        "/etc/towline/target/sub/a b.yaml": str(files[1]),
    }
    assert source(str(files[1]), files[1:]).target == "/etc/towline/target/a b.yaml"

    files[0].write_text("#" * 2**20)
    with pytest.raises(TowlineError, match="copy it into an image"):
        source(str(tmp_path), files)


@pytest.mark.parametrize(
    "text",
    [
        "kind: Composition\n---\nkind: Secret\nstringData: {key: hunter2}",
        "kind: List\nitems: [{kind: Secret, stringData: {key: hunter2}}]",
        '{\n\t"kind": "Secret", "stringData": {"key": "hunter2"}}',
    ],
)
def test_guarantee_11_a_secret_beside_the_data_is_not_shipped_in_a_config_map(tmp_path, text):
    (tmp_path / "all.yaml").write_text(text)
    with pytest.raises(TowlineError, match="holds a Secret") as refusal:
        source(str(tmp_path), [tmp_path / "all.yaml"])
    assert "hunter2" not in str(refusal.value)


def test_deploy_has_the_current_crds_and_the_same_namespace():
    printed = subprocess.check_output([sys.executable, "-m", "towline.generate"], text=True)
    assert (ROOT / "deploy/base/crds.yaml").read_text() == printed, "run `make crds`"

    namespace = yaml.safe_load((ROOT / "deploy/base/namespace.yaml").read_text())
    assert only(manifests(MICE, CODE, "zoo:1").documents, "Namespace") == namespace
