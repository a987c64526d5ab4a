"""When a status may follow the children's readiness with no render, and what it then says."""

import json

import pytest
from msgspec.structs import replace

from towline.features.holds import history
from towline.protocol.controller import ControllerSpec, KindRef, ProbeSpec
from towline.protocol.messages import Entry, Event, Memo, Mode, Outcome, Problem, Report, Write
from towline.protocol.objects import as_child, read_object
from towline.protocol.snapshot import KindFacts, build_snapshot, local_ticket, observe_parent
from towline.status import conditions
from towline.status.restate import is_plain, restate

SPEC = ControllerSpec(operator="lab", parent=KindRef(api_version="a.io/v1", kind="Kit"))
UP = {"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}
REFUSED = {"conditions": [{"type": "ReplicaFailure", "status": "True", "message": "hunter2"}]}
WEB = {"slot": "web", "apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
OTHER = {"slot": "db", "apiVersion": "apps/v1", "kind": "Deployment", "name": "db"}


def snapshot(status, *more, message="0 of 1 Pods are updated", unavailable=None):
    def child(name):
        notes = {"towline.dev/slot": name}
        body = {"metadata": {"name": name, "generation": 1, "annotations": notes}, "status": status}
        return as_child(read_object(json.dumps(body).encode(), "apps/v1", "Deployment"))

    listed = [each | {"state": "Progressing", "message": message} for each in (WEB, *more)]
    parent = {"metadata": {"name": "kit"}, "status": {"resources": listed, "towlineHistory": "h"}}
    return build_snapshot(
        local_ticket("lab-kit", "dev"),
        observe_parent(read_object(json.dumps(parent).encode(), "a.io/v1", "Kit")),
        [child("web"), child("db")],
        KindFacts([], unavailable or {}, []),
        Memo(unread=("web",)),
    )


def test_the_parent_is_ready_once_its_child_is_and_keeps_its_history():
    report = restate(snapshot(UP))

    assert report.entries == [Entry("web", "Ready", "apps/v1", "Deployment", name="web")]
    assert conditions.is_ready(report)
    assert (report.status.history, report.status.fields) == ("h", None)


def test_a_child_that_the_render_read_keeps_the_state_that_the_render_gave_it():
    report = restate(snapshot(UP, OTHER))

    assert [each.state for each in report.entries] == ["Ready", "Progressing"]
    assert not conditions.is_ready(report)


def test_a_count_of_pods_needs_no_render():
    report = restate(snapshot(UP | {"availableReplicas": 0}))

    assert report.entries[0].message == "0 of 1 Pods are available"


def test_a_childs_own_words_need_a_render_to_mask_them_unless_the_status_has_them_already():
    assert restate(snapshot(UP | REFUSED)) is None
    assert restate(snapshot(UP | REFUSED, message="hunter2")).entries[0].message == "hunter2"


def test_an_abridged_status_or_a_kind_that_is_not_watched_needs_a_render():
    assert restate(snapshot(UP, OTHER | {"name": ""})) is None
    assert restate(snapshot(UP, unavailable={"Deployment.apps": "forbidden"})) is None


def test_what_has_happened_once_leaves_a_report_plain():
    report = restate(snapshot(UP))
    once = {"writes": [Write("a", "2", False)], "applier_events": [Event("Deleted", "it")]}

    assert is_plain(replace(report, requeue_after=60, **once), SPEC)


UNUSUAL = {bool: True, str: "x", list: ["x"], type(None): Problem("x", "x")}
PASSING = {"ticket", "parent", "memo", "status", "stamp", "entries"}
PASSING |= {"writes", "applier_events", "requeue_after"}


@pytest.mark.parametrize("field", sorted({*Report.__struct_fields__} - PASSING))
def test_any_other_field_of_a_report_makes_it_not_plain(field):
    report = restate(snapshot(UP))
    known = {"mode": Mode.PAUSED, "outcome": Outcome.WAITING, "synced": False}
    value = known[field] if field in known else UNUSUAL[type(getattr(report, field))]

    assert not is_plain(replace(report, **{field: value}), SPEC)


def test_what_follows_readiness_in_a_render_makes_a_report_not_plain():
    report = restate(snapshot(UP))
    parent = {"apiVersion": "a.io/v1", "metadata": {}}
    spreading = history.encode(history.History(parent, [history.Edit(parent, 0)]))
    probe = ProbeSpec(name="alive", every_seconds=1, timeout_seconds=1)

    for status in ({"history": spreading}, {"reread": True}, {"ran_step": True}):
        assert not is_plain(replace(report, status=replace(report.status, **status)), SPEC)
    for spec in ({"probes": [probe]}, {"status": False}):
        assert not is_plain(report, replace(SPEC, **spec))
