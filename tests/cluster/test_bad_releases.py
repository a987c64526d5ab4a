"""Two bad releases, each with a fault in the middle. `make test-releases` has 200 parents."""

import os

import pytest

from tests.support.cluster import condition
from tests.support.releases import CONTROLLER, FAULTS, Stores
from tests.support.waiting import eventually

PARENTS = int(os.environ.get("RELEASE_PARENTS", "20"))
LARGE = PARENTS > 20
BATCH = PARENTS // 10
PACED = {"batch": "10%", "timeout": 10 if LARGE else 3}

pytestmark = pytest.mark.timeout(1800 if LARGE else 300)


@pytest.fixture(scope="module")
def stores(install_for_module, sandbox, admin, tmp_path_factory):
    directory = tmp_path_factory.mktemp("builds")
    made = Stores(install_for_module, sandbox, admin, directory, 600 if LARGE else 90)
    made.populate(PARENTS)
    return made


@pytest.mark.long
@pytest.mark.parametrize("fault", FAULTS if LARGE else ["watcher"])
def test_guarantee_16_a_slot_that_falls_through_deletes_no_claim_until_it_is_approved(
    stores, fault
):
    claims, kube = stores.claims(), stores.kube
    assert len(claims) == PARENTS
    stores.release(f"none-{fault}", falls_through=True)
    stores.strike(fault)
    stores.wait(lambda record: record["held"] == PARENTS)
    assert set(stores.states("Synced", "reason").values()) == {"DeleteHeld"}
    assert set(stores.states().values()) == {"False"}
    assert condition(stores.controller(), "Released")["reason"] == "DeletesHeld"
    assert ("Warning", "DeleteHeld") in [(e["type"], e["reason"]) for e in kube.events("s000")]
    eventually(lambda: stores.towline.metric("watcher", "towline_held", what="deletes") == PARENTS)
    code, found = stores.rollout("--wait")
    assert (code, found["state"], found["held"]) == (1, "Holding", PARENTS)
    assert stores.claims() == claims

    stores.release(f"back-{fault}")
    stores.all_ready()
    assert stores.rollout("--wait")[0] == 0
    assert stores.claims() == claims

    stores.release(falls_through=True)
    stores.wait(lambda record: record["held"] == PARENTS)
    assert f"{PARENTS} held deletes" in stores.towline.cli("approve", CONTROLLER).stdout
    stores.strike(fault)
    assert stores.rollout("--wait")[0] == 0
    assert stores.claims() == {}
    stores.release()
    eventually(lambda: len(stores.claims()) == PARENTS, stores.patience)
    stores.all_ready()


@pytest.mark.long
@pytest.mark.parametrize("fault", FAULTS if LARGE else ["status-patcher"])
def test_a_bad_image_halts_after_one_batch_and_a_rollback_heals_that_batch(stores, fault):
    before = stores.versions()

    def changed():
        return {
            name for (kind, name), now in stores.versions().items() if before[kind, name] != now
        }

    stores.release(f"bad-{fault}", image="store:bad", rollout=PACED)
    stores.wait(lambda record: record["batch"] == 1)
    stores.strike(fault)
    record = stores.wait(lambda record: record["phase"] == "Halted")
    reached = {name for name, image in stores.images().items() if image == "store:bad"}
    assert (len(reached), record["pending"], record["batch"]) == (BATCH, PARENTS - BATCH, 1)
    assert changed() == reached
    assert {name for name, ready in stores.states().items() if ready != "True"} == reached
    code, found = stores.rollout("--wait")
    assert (code, found["state"], found["reached"]) == (1, "Halted", BATCH)
    metric = stores.towline.metric
    eventually(lambda: metric("watcher", "towline_rollout_parents", state="reached") == BATCH)
    eventually(lambda: metric("watcher", "towline_release_phase", phase="Halted") == 2)

    stores.release(f"good-{fault}", rollout=PACED)
    stores.strike(fault)
    assert stores.rollout("--wait")[0] == 0
    stores.all_ready()
    assert set(stores.images().values()) == {"store:1"}
    assert changed() == reached
