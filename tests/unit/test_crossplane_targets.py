"""Files and folders as targets: the example's, broken copies of them, and published ones."""

import copy
import shutil

import pytest
import yaml

from tests.support.installation import ROOT, towline
from towline import targets
from towline.crossplane.loader import load_documents
from towline.documents import Document, read_documents
from towline.generate.install import controllers, operator_crds
from towline.protocol.errors import TowlineError
from towline.testing import render

PLATFORM = ROOT / "examples/08_crossplane/platform"
DATA = ROOT.parent / "shared/data/crossplane"

published = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")


def installed(target):
    operators = targets.load(str(target))
    return operator_crds(operators), controllers(operators, "towline-system", "dev")


def test_a_mounted_config_map_is_the_same_target_as_the_folder(tmp_path):
    (tmp_path / "..2030_01_01").mkdir()
    (tmp_path / "..data").symlink_to("..2030_01_01")
    for name, file in zip(("z.yaml", "a.yaml"), targets.data_files(str(PLATFORM)), strict=True):
        shutil.copy(file, tmp_path / "..data" / name)
        (tmp_path / name).symlink_to(f"..data/{name}")
    assert installed(tmp_path) == installed(PLATFORM)


def test_a_target_with_nothing_to_serve_says_so(tmp_path):
    with pytest.raises(TowlineError, match="holds no CompositeResourceDefinition or Composition"):
        targets.load(str(tmp_path))
    with pytest.raises(TowlineError, match="there is no file"):
        targets.load(str(tmp_path / "absent.yaml"))
    assert targets.data_files("towline.oam") == []


def places(value, path=()):
    inside = value.items() if isinstance(value, dict) else ()
    for key, item in enumerate(value) if isinstance(value, list) else inside:
        yield (*path, key)
        yield from places(item, (*path, key))


@pytest.mark.parametrize("wrong", [None, 7, "x", [7], {"x": 7}], ids=repr)
def test_any_value_of_the_wrong_shape_loads_or_is_named_as_a_mistake(wrong):
    files = [each.data for path in sorted(PLATFORM.iterdir()) for each in read_documents(path)]
    for *above, last in (path for path in places(files) if len(path) > 1):
        holder = broken = copy.deepcopy(files)
        for key in above:
            holder = holder[key]
        holder[last] = wrong
        try:
            load_documents([Document(each, "file.yaml") for each in broken], lambda _: None)
        except TowlineError as error:
            assert str(error).startswith("file.yaml: ")


@published
def test_the_function_example_renders_with_no_xrd():
    folder = DATA / "function-example"
    output = towline("render", folder / "composition.yaml", folder / "xr.yaml").stdout
    composite, bucket = yaml.safe_load_all(output)
    assert (bucket["kind"], bucket["spec"]) == ("Bucket", {"forProvider": {"region": "us-east-2"}})
    assert "namespace" not in composite["metadata"] | bucket["metadata"]
    assert composite["spec"]["resourceRefs"][0]["name"] == bucket["metadata"]["name"]


IRSA = {"awsAccountID": "1", "eksOIDC": "oidc", "serviceAccountName": "app"}
ARNS = {"queueArn": "q", "queueUrl": "u", "topicArn": "t"}


@published
@pytest.mark.parametrize(
    ("kind", "name", "spec", "status", "children"),
    [
        ("XIRSA", "irsa-role-only", IRSA, {}, 1),
        ("XIRSA", "irsa-exact", IRSA, {"roleArn": "arn"}, 4),
        ("XObjectStorage", "s3bucket", {}, {}, 1),
        ("XObjectStorage", "s3bucket-multi-tenant", {}, {}, 1),
        ("XFanout", "xfanout", {"encryptionKey": "key"}, ARNS, 4),
    ],
)
def test_each_composition_for_eks_renders_in_full(kind, name, spec, status, children):
    tags = {"a": "b"} if kind == "XFanout" else [{"key": "a", "value": "b"}]
    spec = spec | {
        "compositionRef": {"name": f"{name}.awsblueprints.io"},
        "resourceConfig": {"providerConfigName": "aws", "region": "eu-west-1", "tags": tags},
    }
    metadata = {"name": "app", "labels": {"crossplane.io/claim-namespace": "team"}}
    composite = {"apiVersion": "awsblueprints.io/v1alpha1", "kind": kind, "metadata": metadata}
    done = render(DATA / "on-eks", composite | {"spec": spec, "status": status})
    assert (done.failed, done.waiting, len(done.children)) == ({}, {}, children)
    assert "%!" not in str(done.children)
