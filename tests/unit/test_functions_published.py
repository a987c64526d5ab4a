"""Compositions that other projects published, against what their own renderers printed."""

import pytest
import yaml

from tests.support.functions import Pythonic
from tests.support.installation import ROOT, towline
from towline import targets
from towline.testing import render

DATA = ROOT.parent / "shared/data/crossplane"
NAME = "crossplane.io/composition-resource-name"

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")


def by_resource_name(children):
    """Without owner references."""
    found = {}
    for child in children:
        metadata = dict(child["metadata"])
        metadata.pop("ownerReferences", None)
        found[metadata["annotations"][NAME]] = child | {"metadata": metadata}
    return found


def assert_same_children(ours, theirs):
    ours, theirs = by_resource_name(ours), by_resource_name(theirs)
    assert ours.keys() == theirs.keys()
    for name, child in theirs.items():
        if prefix := child["metadata"].pop("generateName", None):
            assert ours[name]["metadata"]["name"].startswith(prefix)
            child["metadata"]["name"] = ours[name]["metadata"]["name"]
        assert ours[name] == child


def own_fields(status):
    towlines = ("conditions", "observedGeneration", "resources")
    return {key: value for key, value in status.items() if key not in towlines}


def states(status):
    return {each["type"]: each["status"] for each in status["conditions"]}


GOLDEN = sorted(DATA.glob("functions/*/golden/*.yaml"))


def test_there_are_25_renders():
    assert len(GOLDEN) == 25


@pytest.mark.parametrize("golden", GOLDEN, ids=lambda path: f"{path.parts[-3]}/{path.stem}")
def test_a_render_is_what_crossplane_render_printed(golden):
    examples = golden.parents[1] / "examples"
    configs = sorted(examples.glob("environment*.yaml"))
    composite, *children = yaml.safe_load_all(golden.read_text())

    done = render(golden.parents[1] / "apis", examples / golden.name, configs)

    assert (done.failed, done.waiting) == ({}, {})
    assert_same_children(done.children, children)
    assert own_fields(done.status) == own_fields(composite["status"])
    assert states(done.status).items() <= states(composite["status"]).items()


def test_the_command_prints_the_same_and_needs_no_list_of_kinds():
    folder = DATA / "functions/volume-claim"
    done = towline("render", folder / "apis", folder / "examples/xr.yaml")

    golden = list(yaml.safe_load_all((folder / "golden/xr.yaml").read_text()))
    assert_same_children(list(yaml.safe_load_all(done.stdout))[1:], golden[1:])
    assert "towline.dev/kinds" not in done.stderr


@pytest.mark.parametrize(
    "folder", sorted({path.parents[1] for path in GOLDEN}), ids=lambda f: f.name
)
def test_the_kinds_that_are_worked_out_cover_each_render(folder):
    spec = targets.programs(targets.load(str(folder / "apis")))[0].spec
    files = (yaml.safe_load_all(path.read_text()) for path in folder.glob("golden/*"))
    made = {(each["apiVersion"], each["kind"]) for file in files for each in list(file)[1:]}
    assert made <= {(each.api_version, each.kind) for each in spec.children}


@pytest.fixture(scope="module")
def pythonic():
    with Pythonic() as running:
        yield running


@pytest.mark.parametrize(
    "name", ["get-started-app", "usages-extra", "connection-details-composition"]
)
def test_a_pythonic_example_through_grpc(name, pythonic, monkeypatch):
    monkeypatch.setenv("TOWLINE_FUNCTIONS", f"function-pythonic={pythonic.address}")
    folder = DATA / "pythonic" / name
    expected = yaml.safe_load((folder / "expected.yaml").read_text())
    observed = [path for path in folder.iterdir() if path.stem in ("observed", "resources")]

    done = render(folder, folder / "xr.yaml", observed)

    assert (done.failed, done.waiting) == ({}, {})
    ready = {
        each["metadata"]["annotations"][NAME] for each in expected["resources"] if each.pop("ready")
    }
    assert_same_children(done.children, expected["resources"])
    assert {each["slot"] for each in done.status["resources"] if each["state"] == "Ready"} == ready
    status = expected["composite"]["status"]
    assert own_fields(done.status) == own_fields(status)
    assert states(done.status) == states(status) | {"Synced": "True"}
