"""The decisions behind guarantee 13."""

import time

import pytest

from towline.authoring.resource import decode_resource
from towline.bus.clocks import Clocks
from towline.protocol.beats import Beat, ShardHealth, Stranger, Tick
from towline.protocol.controller import ControllerResource
from towline.protocol.messages import Ticket
from towline.status.conditions import by_type, timestamp
from towline.status.controller import Replicas, assess
from towline_services.watcher.progress import Progress

CONTROLLER = decode_resource(
    b"""{"metadata": {"name": "c", "generation": 1},
    "spec": {"operator": "o", "parent": {"apiVersion": "a.b/v1", "kind": "K"}}}""",
    ControllerResource,
)


def beat(**fields):
    return Beat(service="", replica="", **fields)


def watcher(**fields):
    return beat(shards=[ShardHealth("c", 1, 0, **{"synced": True} | fields)])


def renderer(**fields):
    return beat(renders={"c": "dev"}, builds={"c": "b"}, **fields)


@pytest.mark.parametrize(
    ("differs", "reason"),
    [
        ({}, "Ready"),
        ({"watchers": []}, "NoWatcher"),
        ({"watchers": [watcher(synced=False)]}, "Listing"),
        ({"watchers": [watcher(problems=["no CRD"])]}, "CannotWatch"),
        ({"watchers": [watcher(stalled="nothing takes work")]}, "Stalled"),
        ({"renderers": [beat(renders={"c": "other"})]}, "NoRenderer"),
        ({"renderers": [renderer(problems={"c": "a hook fails"})]}, "CannotRender"),
        ({"renderers": [renderer(problems={"c": "a hook fails"}), renderer()]}, "Ready"),
        ({"appliers": []}, "NoApplier"),
        ({"strangers": [Stranger("applier", "old", 1)]}, "UpgradeNeeded"),
        ({"strangers": [Stranger("renderer", "old", 1, {"other": "dev"})]}, "Ready"),
        ({"appliers": [beat(problems={"": "no cluster"})]}, "CannotApply"),
    ],
)
def test_guarantee_13_a_controller_is_ready_only_if_every_stage_can_work(differs, reason):
    replicas = Replicas([watcher()], [renderer()], [beat()])._replace(**differs)

    ready = by_type(assess(CONTROLLER, "", replicas, timestamp())["conditions"])["Ready"]

    assert (ready["reason"], ready["status"]) == (reason, str(reason == "Ready"))


def test_guarantee_13_reconciles_that_get_nowhere_are_a_stall_until_one_ends_well():
    progress = Progress()
    for now in range(0, 15, 2):
        assert not progress.stalled(now)
        progress.ended("a/b: no answer", now)

    assert "a/b: no answer" in progress.stalled(15)
    assert not progress.stalled(60), "that parent must have gone"
    progress.ended("", 15)
    assert not progress.stalled(15)


@pytest.mark.parametrize("skew", [-3600, -90, 0, 90])
def test_a_tickets_age_is_by_its_watchers_clock_and_a_late_tick_does_not_move_it(skew):
    clocks, now, theirs = Clocks(), time.monotonic(), time.time() + skew
    for sent, heard in ((-20, -20), (-10, -1)):
        tick = Tick(watcher="w", time=theirs + sent, status_patchers=1)
        clocks.hear(tick, now + heard)

    assert not clocks.expired(Ticket("c", 1, "dev", "w", 1, theirs - 5, theirs + 55))
    assert clocks.expired(Ticket("c", 1, "dev", "w", 1, theirs - 61, theirs - 1))
