"""The parents, holds and approvals that earlier releases stored keep their meaning."""

import json

import pytest

from tests.support.cluster import condition
from tests.support.hoards import Hoards
from tests.support.installation import SERVICES
from tests.support.released import install_release
from tests.support.releases import CLAIM
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

CRD = "CustomResourceDefinition"
FIRST, WITH_HOLDS = "d50a9d6", "df18b90"


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    return {c: install_release(tmp_path_factory.mktemp(c), c) for c in (FIRST, WITH_HOLDS)}


@pytest.fixture
def under(install, admin, tmp_path, releases):
    """An earlier release refuses a CRD that an earlier test has upgraded, while that is in use."""
    for each in admin.list("Controller", "") if admin.get(CRD, "controllers.towline.dev") else ():
        admin.delete("Controller", each["metadata"]["name"], each["metadata"]["namespace"])
    return lambda commit: Hoards(install(None, ()), admin, tmp_path, **releases[commit])


def upgrade(hoards):
    hoards.stop(*SERVICES)
    hoards.variables = {}
    hoards.install()
    hoards.restart(*SERVICES)
    hoards.again()


def children(hoards):
    listed = (each for kind in (CLAIM, "ConfigMap", "Secret") for each in hoards.kube.list(kind))
    return {
        each["metadata"]["uid"]: json.dumps([each.get("spec"), each.get("data")]) for each in listed
    }


@pytest.mark.parametrize("commit", [FIRST, WITH_HOLDS])
def test_a_stored_parent_keeps_its_children_and_its_next_edit_needs_no_approval(under, commit):
    hoards = under(commit).begin("layout password", "ab")
    before = children(hoards)
    upgrade(hoards)
    hoards.all_ready()
    assert hoards.rollout().returncode == 0
    assert children(hoards) == before

    hoards.kube.edit(hoards.kind, "a", disks=1)
    hoards.only("a-0", "b-0", "b-1")
    assert hoards.never_held()
    hoards.release("2", most=1)
    hoards.held("b-1", "b")


def test_a_stored_hold_lasts_until_it_is_approved(under):
    hoards = under(WITH_HOLDS).begin("disks", "ab")
    claims = hoards.live()
    hoards.release("2", most=1)
    hoards.released("DeletesHeld")
    upgrade(hoards)
    hoards.kube.edit(hoards.kind, "b", note="later")
    for name in "ab":
        hoards.held(f"{name}-1", name)
    assert hoards.rollout().returncode == 1
    assert hoards.live() == claims

    hoards.cli("approve", hoards.controller)
    hoards.only("a-0", "b-0")


def test_a_stored_approval_that_has_yet_to_be_acted_on_goes_ahead(under):
    hoards = under(WITH_HOLDS).begin("disks")
    hoards.release("2", most=1)
    hoards.released("DeletesHeld")
    hoards.stop("applier")
    hoards.cli("approve", hoards.controller)
    assert len(hoards.live()) == 2
    upgrade(hoards)
    hoards.only("a-0")
    hoards.all_ready()


def test_a_stored_approval_that_was_acted_on_is_spent(under):
    hoards = under(WITH_HOLDS).begin("disks")
    hoards.release("2", most=1)
    hoards.released("DeletesHeld")
    hoards.cli("approve", hoards.controller)
    hoards.only("a-0")
    assert hoards.rollout().returncode == 0
    upgrade(hoards)
    hoards.restart("renderer", MOST=0)
    hoards.held("a-0")
    assert list(hoards.live()) == ["a-0"]


def test_a_stored_star_still_turns_holds_off(under):
    hoards = under(WITH_HOLDS).begin("disks")
    star = {"metadata": {"annotations": {"towline.dev/approve": "*"}}}
    hoards.kube.patch("Controller", hoards.controller, star, hoards.towline.namespace)
    upgrade(hoards)
    hoards.release("2", most=1)
    hoards.only("a-0")


@pytest.mark.parametrize("older", SERVICES)
def test_an_older_service_changes_no_child_and_the_controller_names_it(
    install, admin, tmp_path, releases, older
):
    def names_it():
        found = admin.get("Controller", hoards.controller, hoards.towline.namespace)
        ready = condition(found, "Ready")
        assert ready["status"] == "False" and older in ready["message"], ready
        return "upgrade" in ready["message"].lower()

    hoards = Hoards(install(None, ()), admin, tmp_path).begin("disks")
    before = children(hoards)
    hoards.restart(older, **releases[WITH_HOLDS])
    hoards.kube.edit(hoards.kind, "a", note="meanwhile", disks=1)
    eventually(names_it)
    assert children(hoards) == before

    hoards.restart(older)
    hoards.all_ready()
    assert hoards.kube.get("ConfigMap", "a")["data"]["note"] == "meanwhile"
    hoards.only("a-0")
