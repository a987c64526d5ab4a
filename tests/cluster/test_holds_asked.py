"""Guarantee 16 stays out of the way: what someone asked for goes, with no approval."""

import pytest

from tests.support.hoards import SHARED, Hoards
from tests.support.waiting import eventually

PLATFORM = """
apiVersion: apiextensions.crossplane.io/v1
kind: CompositeResourceDefinition
metadata: {name: xbarns.barns.example.com}
spec:
  group: barns.example.com
  names: {kind: XBarn, plural: xbarns}
  claimNames: {kind: Barn, plural: barns}
  versions:
    - name: v1
      served: true
      referenceable: true
      schema:
        openAPIV3Schema:
          type: object
          properties: {spec: {type: object, properties: {bales: {type: integer}}}}
---
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata: {name: barn, annotations: {towline.dev/kinds: bales.example.com/v1/Bale}}
spec:
  compositeTypeRef: {apiVersion: barns.example.com/v1, kind: XBarn}
  mode: Pipeline
  pipeline:
    - step: bales
      functionRef: {name: function-go-templating}
      input:
        apiVersion: gotemplating.fn.crossplane.io/v1beta1
        kind: GoTemplate
        source: Inline
        inline:
          template: |
            {{- range $index := until (int .observed.composite.resource.spec.bales) }}
            ---
            apiVersion: bales.example.com/v1
            kind: Bale
            metadata:
              annotations:
                gotemplating.fn.crossplane.io/composition-resource-name: bale-{{ $index }}
                gotemplating.fn.crossplane.io/ready: "True"
            spec: {forProvider: {size: 1}}
            {{- end }}
"""
BARN, BALE = "barns.example.com/v1/Barn", "bales.example.com/v1/Bale"


@pytest.fixture(scope="module")
def towline(install_for_module):
    return install_for_module(None, ())


@pytest.fixture
def hoards(towline, admin, tmp_path):
    made = Hoards(towline, admin, tmp_path)
    yield made
    made.end()


@pytest.mark.parametrize(
    "uses",
    [
        "layout",
        *(pytest.param(each, marks=pytest.mark.long) for each in ("disks", "cellar", "set")),
    ],
)
def test_an_edit_drops_a_claim_directly_or_through_other_objects(hoards, uses):
    first, _ = sorted(hoards.begin(uses).live())
    hoards.kube.edit(hoards.kind, "a", disks=1)
    hoards.only(first)
    hoards.all_ready()
    assert hoards.never_held()


@pytest.mark.long
def test_an_edit_that_was_made_while_towline_was_down_counts(hoards):
    hoards.begin("layout").stop(*SHARED)
    hoards.kube.edit(hoards.kind, "a", disks=1)
    hoards.restart("renderer", *SHARED)
    hoards.only("a-0")
    hoards.all_ready()


@pytest.mark.long
def test_an_edit_of_a_claim_drops_a_composed_resource(install, kube, tmp_path):
    (tmp_path / "barns.yaml").write_text(PLATFORM)
    kube.define(BALE, "bales", "Cluster")
    install(tmp_path / "barns.yaml", ("run",))
    kube.create(BARN, "a", spec={"bales": 2})
    kube.ready(BARN, "a")
    assert len(kube.names(BALE)) == 2

    kube.edit(BARN, "a", bales=1)
    eventually(lambda: len(kube.names(BALE)) == 1)
    kube.ready(BARN, "a")
    events = (each for each in kube.list("Event", "") if "Barn" in each["involvedObject"]["kind"])
    assert "DeleteHeld" not in [each["reason"] for each in events]


def test_a_copy_of_a_secret_is_rotated_and_revoked_at_once_unless_someone_added_a_key(hoards):
    kube = hoards.kube
    for name in ("one", "two"):
        kube.create("Secret", name, metadata={"labels": {"shared": ""}}, data={"old": "MQ=="})
    hoards.begin("copies")
    kube.patch("Secret", "one", {"data": {"old": None, "new": "Mg=="}})
    kube.wait("Secret", "one-copy", lambda found: found["data"] == {"new": "Mg=="})
    kube.delete("Secret", "one")
    kube.wait_gone("Secret", "one-copy")
    hoards.all_ready()
    assert hoards.never_held()

    kube.patch("Secret", "two-copy", {"data": {"mine": "Mw=="}})
    kube.delete("Secret", "two")
    hoards.held("two-copy")
    assert "mine" in kube.get("Secret", "two-copy")["data"]


@pytest.mark.long
def test_precious_false_opts_out(hoards):
    hoards.begin("disks", precious=False).release("2", most=1)
    hoards.only("a-0")
    assert hoards.rollout().returncode == 0
    assert hoards.never_held()


@pytest.mark.long
def test_an_edit_that_makes_a_parent_leave_runs_its_finalizer(hoards):
    database = hoards.outside / "a"
    database.touch()
    hoards.begin("disks database", scope={"on_leave": "delete", "selector": "!retired"})
    hoards.kube.patch(hoards.kind, "a", {"metadata": {"labels": {"retired": "yes"}}})
    hoards.only()
    assert not database.exists()
    assert hoards.never_held()
