"""Guarantee 16: a loss that nobody asked for is held, whatever causes it."""

import json
import re

import pytest

from tests.support.cluster import condition, uid
from tests.support.hoards import SHARED, Hoards
from tests.support.releases import CLAIM
from tests.support.waiting import eventually
from towline.documents import read_documents


@pytest.fixture(scope="module")
def towline(install_for_module):
    return install_for_module(None, ())


@pytest.fixture
def hoards(towline, admin, tmp_path):
    made = Hoards(towline, admin, tmp_path)
    yield made
    made.end()


def test_a_release_that_drops_a_claim_through_another_child_is_held_as_diff_says(hoards):
    claims = hoards.begin("layout").live()
    diff = json.loads(hoards.cli("diff", hoards.build(most=1), "-o", "json", check=False).stdout)
    assert [each["name"] for each in diff["changes"] if each["held"]] == ["a-1"]

    hoards.release("2", most=1)
    hoards.held("a-1")
    hoards.again()
    assert hoards.kube.get("ConfigMap", "a-layout")["data"] == {"disks": "1"}
    assert hoards.live() == claims
    assert hoards.rollout().returncode == 1


@pytest.mark.long
def test_a_renderer_that_restarts_with_another_environment_deletes_nothing(hoards):
    claims = hoards.begin("disks").live()
    hoards.restart("renderer", MOST=0)
    hoards.held("a-0")
    hoards.again()
    assert hoards.live() == claims
    assert hoards.rollout().returncode == 1

    hoards.restart("renderer")
    hoards.all_ready()
    assert hoards.live() == claims


def test_a_selected_object_that_is_away_for_a_moment_deletes_nothing(hoards):
    kube, tenant = hoards.kube, {"labels": {"tenant": ""}}
    kube.create("ConfigMap", "tenant", metadata=tenant)
    claims = hoards.begin("tenants").live()
    kube.delete("ConfigMap", "tenant")
    hoards.held("a-0")
    kube.create("ConfigMap", "tenant", metadata=tenant)
    hoards.all_ready()
    assert hoards.live() == claims


@pytest.mark.long
def test_a_probe_that_gives_an_empty_answer_deletes_nothing(hoards):
    claims = hoards.begin("probe").live()
    (hoards.outside / "empty").touch()
    hoards.held("a-0")
    (hoards.outside / "empty").unlink()
    hoards.all_ready()
    assert hoards.live() == claims


@pytest.mark.long
def test_a_release_that_lowers_a_number_of_a_nested_parent_is_held_there(hoards):
    claims = hoards.begin("cellar").live()
    hoards.release("2", most=1)
    message = hoards.held("a-1", kind=hoards.cellar)
    hoards.again(hoards.cellar)
    assert hoards.live() == claims
    hoards.kube.ready(hoards.kind, "a", status="False")
    assert hoards.cli(
        "rollout", hoards.controller, "--wait", "--timeout", 2, check=False
    ).returncode

    hoards.obey(message)
    hoards.only("a-0")
    hoards.all_ready()


@pytest.mark.long
def test_a_release_that_drops_a_nested_parent_is_held(hoards):
    claims, cellars = hoards.begin("cellar").live(), hoards.live(hoards.cellar)
    hoards.release("2", most=0)
    hoards.held("Cellar")
    hoards.again()
    assert (hoards.live(), hoards.live(hoards.cellar)) == (claims, cellars)


@pytest.mark.long
def test_a_release_that_renames_the_key_of_a_password_can_be_rolled_back(hoards):
    data = hoards.begin("password").kube.get("Secret", "a")["data"]
    hoards.release("2", key="token")
    hoards.held("Secret")
    hoards.again()
    assert hoards.kube.get("Secret", "a")["data"].get("password") == data["password"]

    hoards.release("1")
    hoards.all_ready()
    assert hoards.kube.get("Secret", "a")["data"]["password"] == data["password"]


@pytest.mark.long
def test_a_release_that_scales_a_stateful_set_out_of_its_claims_is_held(hoards):
    claims = hoards.begin("set").live()
    assert len(claims) == 2
    hoards.release("2", most=1)
    message = hoards.held("StatefulSet")
    hoards.again()
    assert hoards.kube.get("StatefulSet", "a")["spec"]["replicas"] == 2
    assert hoards.live() == claims

    hoards.obey(message)
    hoards.only("disk-a-0")


@pytest.mark.long
def test_an_edit_that_recreates_a_stateful_set_leaves_its_claims(hoards):
    kube, claims, old = hoards.kube, hoards.begin("set").live(), hoards.live("StatefulSet")["a"]
    kube.wait(CLAIM, "disk-a-1", lambda found: found["metadata"]["ownerReferences"])
    kube.edit(hoards.kind, "a", size="2Gi")
    kube.wait("StatefulSet", "a", lambda found: uid(found) != old)
    hoards.all_ready()
    assert old not in json.dumps(kube.list(CLAIM)), "the garbage collector would take them"
    assert hoards.live() == claims


def test_a_typo_in_a_selector_runs_no_finalizer(hoards):
    scope, databases = {"on_leave": "delete"}, [hoards.outside / name for name in "abc"]
    for database in databases:
        database.touch()
    hoards.begin("database", "abc", scope=scope, rollout={"batch": 1, "timeout": 60})
    hoards.release("2", scope=scope | {"selector": "typo"})
    assert hoards.rollout().returncode == 1
    assert all(database.exists() for database in databases)

    hoards.release("1")
    assert hoards.rollout().returncode == 0
    hoards.all_ready()
    hoards.kube.delete(hoards.kind, "a")
    hoards.kube.wait_gone(hoards.kind, "a")
    assert [database.exists() for database in databases] == [False, True, True]


@pytest.mark.long
def test_an_approval_is_spent_and_a_return_to_its_release_needs_another(hoards):
    hoards.begin("disks")
    hoards.release("2", most=1)
    hoards.held("a-1")
    hoards.released("DeletesHeld")
    assert "a-1" in hoards.cli("approve", hoards.controller).stdout
    hoards.only("a-0")
    hoards.release("3", most=1, uses="disks password")
    password = hoards.kube.wait("Secret", "a")
    hoards.all_ready()

    hoards.release("2", most=1)
    hoards.held("Secret")
    hoards.again()
    assert hoards.live("Secret") == {"a": uid(password)}


@pytest.mark.long
def test_approving_a_halted_rollout_lets_nothing_go_that_it_did_not_name(hoards):
    hoards.begin("disks", "abc", {"disks": 1}, rollout={"batch": 1, "timeout": 2})
    # Parents are reached in an order of Towline's choosing, which a first release shows.
    hoards.release("2", image="bad")
    hoards.released("RolloutHalted")
    later = [n for n in "abc" if hoards.kube.get("ConfigMap", n)["data"]["image"] == "good"]
    hoards.release("1")
    for name in later:
        hoards.kube.edit(hoards.kind, name, disks=2)
    hoards.all_ready()
    claims = hoards.live()

    hoards.release("3", image="bad", most=1)
    eventually(lambda: "has halted" in hoards.released("RolloutHalted", "DeletesHeld")["message"])
    assert str(hoards.kube.list("ConfigMap")).count("'bad'") == 1
    waiting = [n for n in "abc" if hoards.kube.get("ConfigMap", n)["data"]["image"] == "good"]
    for name in waiting:
        assert condition(hoards.kube.get(hoards.kind, name), "Ready")["status"] == "True"
    said = hoards.cli("approve", hoards.controller).stdout
    eventually(lambda: str(hoards.kube.list("ConfigMap")).count("'bad'") == 2)
    hoards.again()
    assert hoards.live() == claims or re.search(r"\bdisks\b|\w-1\b", said), said


@pytest.mark.long
def test_retire_approves_a_kind_only_once_no_slot_renders_it(hoards):
    claims = hoards.begin("disks retire").live()
    hoards.release("2", most=1)
    hoards.held("a-1")
    assert hoards.live() == claims
    hoards.release("3", uses="retire")
    hoards.only()


def test_a_child_that_moves_to_a_slot_that_waits_stays(hoards):
    kube, services = hoards.kube, hoards.begin("services").live("Service")
    kube.edit(hoards.kind, "a", note="moved")
    kube.ready(hoards.kind, "a", status="False", says="the gate is shut")
    hoards.again()
    assert hoards.live("Service") == services

    (hoards.outside / "open").touch()
    hoards.all_ready()
    assert kube.get("Service", "a")["spec"]["ports"][0]["port"] == 81
    assert hoards.live("Service") == services


@pytest.mark.long
def test_renamed_members_replace_the_old_ones_only_as_they_become_ready(hoards):
    def bring_up(prefix):
        for name in (f"{prefix}-{index}" for index in range(3)):
            kube.wait("ServiceAccount", name)
            kube.patch("ServiceAccount", name, {"metadata": {"labels": {"up": ""}}})
        hoards.all_ready()

    kube = hoards.begin("crew", spec={"note": "old"}, ready=False).kube
    bring_up("old")
    kube.edit(hoards.kind, "a", note="new")
    kube.ready(hoards.kind, "a", status="False")
    hoards.again()
    assert sum(name.startswith("old") for name in hoards.live("ServiceAccount")) >= 2

    bring_up("new")
    hoards.only("default", "new-0", "new-1", "new-2", kind="ServiceAccount")


@pytest.mark.long
@pytest.mark.parametrize("restarted", [(), SHARED], ids=["running", "restarted"])
def test_a_recreate_that_is_interrupted_keeps_a_generated_password(hoards, restarted):
    kube = hoards.begin("password").kube
    old = kube.patch("Secret", "a", {"metadata": {"finalizers": ["example.com/backup"]}})
    kube.edit(hoards.kind, "a", type="example.com/login")
    kube.synced(hoards.kind, "a", status="False")
    hoards.stop(*restarted)
    kube.patch("Secret", "a", {"metadata": {"finalizers": None}})
    hoards.restart(*restarted)
    new = kube.wait("Secret", "a", lambda found: found["type"] == "example.com/login")
    assert new["data"] == old["data"]
    hoards.all_ready()


@pytest.mark.parametrize(
    "dropped",
    ["role", pytest.param("motto", marks=pytest.mark.long)],
    ids=["in a list", "edited while down"],
)
def test_a_field_that_a_crd_from_kubectl_hides_is_not_erased(hoards, dropped):
    def apply_crd(**build):
        path = hoards.outside / "crd.yaml"
        path.write_text(hoards.cli("crds", hoards.build(**build)).stdout)
        kube.apply(next(iter(read_documents(path))).data, "towline-install")

    def spec():
        return kube.get(hoards.kind, "a")["spec"]

    guests = [{"name": "ann", "role": "admin"}]
    kube = hoards.begin("", spec={"guests": guests}, group=hoards.home).kube
    hoards.stop("renderer", *SHARED * (dropped == "motto"))
    if dropped == "motto":
        kube.edit(hoards.kind, "a", motto="keep it")
    before = spec()
    apply_crd(dropped=dropped)
    eventually(lambda: spec() != before)
    hoards.release(dropped=dropped, image="next")
    hoards.restart(*SHARED * (dropped == "motto"))
    assert dropped in hoards.released("WouldEraseFields")["message"]

    apply_crd()
    eventually(lambda: spec() == before, 20)
    hoards.release()
    hoards.all_ready()
    assert spec() == before


@pytest.mark.long
@pytest.mark.parametrize("restored", [True, False], ids=["restored", "made by hand"])
def test_adopt_keeps_the_keys_that_a_person_added_to_a_secret(hoards, restored):
    kube = hoards.begin("password").kube
    old = kube.patch("Secret", "a", {"data": {"licence": "bWluZQ=="}})
    kube.delete(hoards.kind, "a", cascade="Orphan")
    kube.delete("Secret", "a")
    kube.delete("ConfigMap", "a")
    kube.wait_gone(hoards.kind, "a")
    marks = {key: old["metadata"][key] for key in ("labels", "annotations") if restored}
    kube.create("Secret", "a", metadata=marks, data=old["data"])
    parent = kube.create(hoards.kind, "a", spec={})
    kube.synced(hoards.kind, "a", status="False", says="adopt")

    hoards.cli("adopt", "-n", hoards.home, "--unmarked", "--yes")
    kube.wait("Secret", "a", lambda found: uid(parent) in str(found["metadata"]["ownerReferences"]))
    hoards.again()
    assert kube.get("Secret", "a")["data"] == old["data"]


def test_a_hold_explains_itself_lasts_and_ends_in_each_of_three_ways(hoards):
    kube, claims = hoards.kube, hoards.begin("disks", "abc").live()
    hoards.release("2", most=1)
    for name in "abc":
        message = hoards.held(f"{CLAIM} {hoards.home}/{name}-1", name)
        assert re.search("asked|edit", message), "it should say why"
    assert "a-1" in hoards.cli("explain", "hoard/a", "-n", hoards.home, check=False).stdout
    assert "DeleteHeld" in [each["reason"] for each in kube.events("a")]

    hoards.stop(*SHARED)
    kube.edit(hoards.kind, "a", note="while it was down")
    hoards.restart("renderer", *SHARED)
    kube.edit(hoards.kind, "b", note="later")
    kube.edit(hoards.kind, "c", disks=3)
    messages = {name: hoards.held(f"{name}-1", name) for name in "abc"}
    assert kube.get("ConfigMap", "b")["data"]["note"] == "later"
    assert hoards.live() == claims

    said = hoards.cli("approve", "hoard/a", "-n", hoards.home).stdout
    assert "a-1" in said and "b-1" not in said, said
    kube.delete(CLAIM, "b-1")
    for name in "ab":
        kube.ready(hoards.kind, name)
    assert hoards.held("c-1", "c") == messages["c"]
    hoards.only("a-0", "b-0", "c-0", "c-1")

    hoards.release("1")
    hoards.all_ready()
    assert hoards.live()["c-1"] == claims["c-1"]
    assert hoards.rollout().returncode == 0
