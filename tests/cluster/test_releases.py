"""What a release may and may not do, a case at a time."""

import json

import pytest

from tests.support.cluster import condition, uid
from tests.support.releases import CLAIM, CONTROLLER, Stores
from tests.support.waiting import eventually
from towline.documents import read_documents

PARENTS = 6


@pytest.fixture
def stores(install, sandbox, admin, tmp_path):
    made = Stores(install, sandbox, admin, tmp_path)
    made.populate(PARENTS)
    made.settled()
    return made


def restart_watcher(stores):
    stores.towline.one("watcher").stop()
    stores.start("watcher").wait_ready()


def test_a_release_that_changes_no_render_writes_no_child_and_holds_no_later_edit(stores, audit):
    mark, kube = audit.mark(), stores.kube
    stores.release(comment="the same")
    stores.settled()
    ours = [each for each in audit.writes(mark) if "towline" in each.user_agent]
    assert {each.resource for each in ours} == {"controllers"}

    restart_watcher(stores)
    kube.edit(stores.kind, "s000", storage=False)
    kube.create("ConfigMap", "s001-lease")
    kube.wait_gone(CLAIM, "s000")
    kube.wait_condition(stores.kind, "s001", "Synced", "False", "towline approve")


@pytest.mark.long
def test_guarantee_16_an_edit_during_a_release_frees_only_what_the_edit_deletes(stores):
    kube, claims = stores.kube, stores.claims()
    stores.towline.one("renderer").stop()
    kube.edit(stores.kind, "s000", storage=False)
    stores.release("harmless", comment="harmless")
    kube.wait_gone(CLAIM, "s000")

    stores.towline.one("renderer").stop()
    kube.edit(stores.kind, "s001", note="edited meanwhile")
    stores.release(falls_through=True)
    stores.wait(lambda record: record["held"] == PARENTS - 1)
    kube.wait("ConfigMap", "s001", lambda found: found["data"]["note"] == "edited meanwhile")

    restart_watcher(stores)
    kube.edit(stores.kind, "s002", note="edited later")
    kube.wait_condition(stores.kind, "s002", "Synced", "False", "towline approve")
    assert kube.get("ConfigMap", "s002")["data"]["note"] == "edited later"
    assert stores.claims() == {name: each for name, each in claims.items() if name != "s000"}


@pytest.mark.long
def test_guarantee_16_a_recreate_is_marked_by_diff_held_and_approved_by_an_annotation(stores):
    claims, target = stores.claims(), stores.build(access="ReadWriteMany")
    diff = json.loads(stores.towline.cli("diff", target, "-o", "json", check=False).stdout)
    held = [(each["verb"], each["kind"]) for each in diff["changes"] if each["held"]]
    assert held == [("recreate", CLAIM)] * PARENTS

    stores.release("shared", access="ReadWriteMany")
    stores.wait(lambda record: record["held"] == PARENTS)
    assert stores.claims() == claims
    assert f"{CLAIM} {stores.group}/s000" in stores.towline.cli("rollout", "store").stdout

    def approve(value):
        notes = {"metadata": {"annotations": {"towline.dev/approve": value}}}
        stores.kube.patch("Controller", CONTROLLER, notes, stores.towline.namespace)

    def modes():
        return [each["spec"]["accessModes"] for each in stores.kube.list(CLAIM)]

    approve("shared")
    eventually(lambda: modes() == [["ReadWriteMany"]] * PARENTS)
    approve("*")
    stores.release()
    eventually(lambda: modes() == [["ReadWriteOnce"]] * PARENTS)


@pytest.mark.long
def test_guarantee_16_a_delete_function_is_held_unless_an_edit_causes_it(stores):
    kube = stores.kube
    for name in ("s000", "s001"):
        kube.create("Secret", f"{name}-backup", metadata={"labels": {"backup-of": name}})
    stores.release("sweeps", sweeps=False)
    stores.settled()
    kube.edit(stores.kind, "s000", note="sweep")
    kube.wait_gone("Secret", "s000-backup")

    stores.release(sweeps=True)
    stores.wait(lambda record: record["heldObjects"] == [f"Secret {stores.group}/s001-backup"])
    restart_watcher(stores)
    kube.edit(stores.kind, "s001", note="later")
    kube.wait_condition(stores.kind, "s001", "Synced", "False", "s001-backup")
    assert kube.get("Secret", "s001-backup")
    stores.towline.cli("approve", CONTROLLER)
    kube.wait_gone("Secret", "s001-backup")


@pytest.mark.long
def test_a_halted_rollout_lets_edits_and_repairs_ahead_and_approval_resumes_one_batch(stores):
    kube, paced = stores.kube, {"batch": 1, "timeout": 2}

    def reached():
        return {name for name, image in stores.images().items() if image == "store:bad"}

    stores.release("bad", image="store:bad", rollout=paced)
    stores.wait(lambda record: record["phase"] == "Halted")
    (first,) = reached()
    edited, broken, sick, *_ = (name for name in stores.names if name != first)
    assert stores.states("Synced", "reason")[edited] == "RolloutPending"

    (pod,) = kube.names("Pod", labelSelector=f"app={sick}")
    for value, ready in (("true", "False"), (None, "True")):
        kube.patch("Pod", pod, {"metadata": {"annotations": {"sandbox.towline.dev/fail": value}}})
        kube.wait_condition(stores.kind, sick, "Ready", ready)
    kube.edit(stores.kind, edited, note="ahead")
    kube.delete("ConfigMap", broken)
    eventually(lambda: reached() == {first, edited, broken})

    assert "resume" in stores.towline.cli("approve", CONTROLLER).stdout
    stores.wait(lambda record: (record["phase"], record["batch"]) == ("Halted", 2))
    assert len(reached()) == 4

    stores.release("mended", image="store:2", rollout={"batch": 4, "timeout": 90})
    assert stores.rollout("--wait")[0] == 0
    assert set(stores.images().values()) == {"store:2"}
    assert stores.record()["batch"] == 2


@pytest.mark.long
def test_a_release_that_changes_only_a_patch_is_paced_too(stores):
    kube = stores.kube
    kube.create("ConfigMap", "board", metadata={"labels": {"board": ""}})
    stores.release("signed", signs="good")
    kube.wait("ConfigMap", "board", lambda found: len(found["data"]) == PARENTS)
    stores.all_ready()
    stores.settled()

    stores.release("refused", signs=["refused"], rollout={"batch": 2, "timeout": 2})
    assert stores.wait(lambda record: record["phase"] == "Halted")["pending"] == PARENTS - 2
    assert sorted(stores.states().values()) == ["False"] * 2 + ["True"] * (PARENTS - 2)

    stores.release("unsigned", signs=None)
    kube.wait("ConfigMap", "board", lambda found: "data" not in found)


def test_guarantee_10_a_second_build_of_a_revision_stands_by_until_the_first_stops(stores):
    towline, kube, first = stores.towline, stores.kube, stores.towline.one("renderer")
    eventually(lambda: set(stores.images().values()) == {"store:1"})
    towline.start("renderer", stores.build(image="store:3"), TOWLINE_REVISION=stores.revision)
    eventually(lambda: condition(stores.controller(), "BuildConflict")["status"] == "True")
    assert "2 different builds" in condition(stores.controller(), "Ready")["message"]
    for round_ in range(3):
        for name in stores.names:
            kube.edit(stores.kind, name, note=f"round {round_}")
        for name in stores.names:
            kube.synced(stores.kind, name)
        assert set(stores.images().values()) == {"store:1"}
    first.stop()
    eventually(lambda: set(stores.images().values()) == {"store:3"})
    eventually(lambda: not condition(stores.controller(), "BuildConflict"))


@pytest.mark.long
def test_guarantee_16_a_renamed_field_is_refused_and_is_never_erased_unasked(stores, tmp_path):
    towline, kube, claims = stores.towline, stores.kube, stores.claims()
    renamed, said = stores.build(renamed=True), f"drop spec.storage, which {PARENTS} Store objects"
    for command in ("install", "run"):
        done = towline.cli(command, renamed, check=False)
        assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert said in towline.cli("diff", renamed, check=False).stdout

    def apply_crd(target):
        (tmp_path / "crd.yaml").write_text(towline.cli("crds", target).stdout)
        kube.apply(next(iter(read_documents(tmp_path / "crd.yaml"))).data, "towline-install")

    apply_crd(renamed)
    stores.release(renamed=True)
    stores.wait(lambda r: (r["erasable"], r["erasableFields"]) == (PARENTS, ["spec.storage"]))
    assert condition(stores.controller(), "Released")["reason"] == "WouldEraseFields"
    assert "WouldEraseFields" in [each["reason"] for each in kube.events("s000")]
    apply_crd(stores.build())
    stores.release()
    stores.wait(lambda record: record["examined"] and not record["erasable"])
    assert [each["spec"]["storage"] for each in kube.list(stores.kind)] == [True] * PARENTS

    stores.towline.cli("install", renamed, "--allow-data-loss", TOWLINE_REVISION=stores.revision)
    stores.release(renamed=True)
    stores.wait(lambda record: record["held"] == PARENTS)
    assert condition(kube.get(stores.kind, "s000"), "FieldsDropped")["message"] == "spec.storage"
    assert stores.claims() == claims
    stores.towline.cli("install", stores.build(), TOWLINE_REVISION=stores.revision)
    for name in stores.names:
        kube.edit(stores.kind, name, storage=True)
    stores.release()
    stores.all_ready()
    assert uid(kube.get(CLAIM, "s000")) == claims["s000"]


@pytest.mark.long
def test_a_field_that_was_applied_as_null_is_not_taken_for_a_dropped_one(stores):
    version, _, kind = stores.kind.rpartition("/")
    document = {"apiVersion": version, "kind": kind, "metadata": {"name": "s005"}}
    stores.kube.apply(document | {"spec": {"note": None}})
    stores.kube.ready(stores.kind, "s005")
    before = uid(stores.kube.get("ConfigMap", "s005"))
    stores.kube.delete("ConfigMap", "s005")
    stores.kube.wait("ConfigMap", "s005", lambda found: uid(found) != before)


@pytest.mark.long
def test_guarantee_16_narrowing_a_controller_is_held_and_an_edit_that_leaves_is_not(stores):
    kube, claims = stores.kube, stores.claims()
    wide = {"on_leave": "delete", "selector": "!retired"}
    stores.release("wide", scope=wide)
    stores.settled()
    kube.wait(stores.kind, "s000", lambda store: store["metadata"]["finalizers"])
    stores.towline.one("watcher").stop()
    kube.patch(stores.kind, "s000", {"metadata": {"labels": {"retired": "yes"}}})
    stores.start("watcher")
    kube.wait_gone(CLAIM, "s000")
    del claims["s000"]

    narrow = wide | {"selector": "typo"}
    target = stores.build(scope=narrow)
    diff = json.loads(stores.towline.cli("diff", target, "-o", "json", check=False).stdout)
    assert sum(each.get("held", False) for each in diff["changes"]) == len(claims)
    stores.towline.install(target, TOWLINE_REVISION="wide")  # while the build before still renders
    stores.wait(lambda record: record["held"] == len(claims))
    stores.release(scope=narrow)
    restart_watcher(stores)
    stores.wait(lambda record: record["examined"] and record["held"] == len(claims))
    kube.wait_condition(stores.kind, "s001", "Synced", "False", "towline approve")
    assert stores.claims() == claims

    stores.towline.cli("approve", CONTROLLER)
    eventually(lambda: not stores.claims())
