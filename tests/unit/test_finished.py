"""Guarantee 15: children that are made only once, and those that are made again and again."""

import json

import pytest

from tests.support.applier import desired, observed, slot
from towline.features.finished import once
from towline.features.finished.children import judge
from towline.k8s.keys import ObjectKey
from towline.k8s.readiness import Readiness, of_child
from towline.protocol import marks
from towline.protocol.messages import Once, SlotResult, Verdict
from towline_services.applier.child import expiry

JOB = ObjectKey("batch", "Job", "home", "web")
DELETED = {"deletionTimestamp": "2030-01-01T00:00:00Z"}


def job(end="", metadata=None, **spec):
    conditions = [{"type": end, "status": "True", "message": "why"}] if end else []
    return observed("batch/v1/Job", metadata, spec=spec, status={"conditions": conditions})


def wanted(state, **spec):
    child = desired(JOB, spec=spec)
    child.once = state
    return child


@pytest.mark.parametrize(
    ("live", "record", "is_current", "ended", "state"),
    [
        (None, None, False, False, None),
        (None, "", False, True, "Ready"),
        (None, "why", False, True, "Failed"),
        (job(), None, True, False, "Progressing"),
        (job("Complete"), None, True, True, "Ready"),
        (job("Failed"), None, True, True, "Failed"),
        pytest.param(job("Complete"), None, False, False, "Ready", id="an earlier render's"),
        pytest.param(job("Complete", DELETED), None, True, True, "Ready", id="expiring"),
        pytest.param(job("Failed", DELETED), None, True, False, "Waiting", id="deleted to retry"),
        (observed("v1/Pod", status={"phase": "Succeeded"}), None, True, True, "Ready"),
        (observed("v1/Pod", DELETED, status={"phase": "Succeeded"}), None, True, False, "Waiting"),
    ],
)
def test_a_child_has_finished_by_its_live_object_or_else_its_record(
    live, record, is_current, ended, state
):
    def read():
        return json.loads(live.body)

    before = live and of_child(live.identity.kind_key, read, (), terminating=live.terminating)

    found, after = judge("r", record, live, before, is_current=is_current, read=read)

    assert (found.failure is not None, after and after.state) == (ended, state)


@pytest.mark.parametrize(
    ("stored", "records"), [('{"a":{"r":""}}', {"a": {"r": ""}}), ("spoilt", {}), ("[]", {})]
)
def test_a_render_never_sees_the_records(stored, records):
    parent = json.dumps({"metadata": {"annotations": {marks.FINISHED: stored}}}).encode()

    assert once.split(parent) == (b'{"metadata":{}}', records)
    assert once.split(b"{}") == (b"{}", {})


def test_a_record_stays_until_its_successor_is_applied():
    records = {"web": {"old": ""}}
    running, done = ([slot(wanted(Once("new", end)), desired())] for end in (None, ""))
    waiting = [SlotResult("web", Verdict.WAITING)]

    assert once.next_records(records, waiting, [], {}) == records
    assert once.next_records(records, running, [], {}) == records
    assert once.next_records(records, running, ["web"], {}) == {}
    assert once.next_records(records, done, ["web"], {}) == {"web": {"new": ""}}
    assert once.next_records(records, done, ["web"], {JOB: None}) == {}
    # A slot that is no more keeps its records for a rollback, unless they have a new slot.
    former = {"dropped": {"other": ""}, "renamed": {"new": ""}}
    assert once.next_records(former, done, ["web"], {}).keys() == {"dropped", "web"}
    assert once.patch({}) == {"metadata": {"annotations": {marks.FINISHED: None}}}
    assert once.failure_of(Readiness("Failed")) == "it failed"


@pytest.mark.parametrize(
    ("state", "sent"), [(None, True), (Once("r", ""), False), (Once("r", "", recorded=True), True)]
)
def test_a_job_gets_its_ttl_once_its_end_is_on_record(state, sent):
    manifest = {"spec": {once.TTL: 0}}

    expiry.withhold(manifest, wanted(state))

    assert (once.TTL in manifest["spec"]) is sent


def test_a_job_in_the_way_of_the_next_gets_its_ttl_once_it_has_ended():
    child = wanted(Once("r"), **{once.TTL: 5})

    assert expiry.ttl_patch(child, job("Complete"))["spec"] == {once.TTL: 5}
    assert expiry.ttl_patch(child, job()) is None
    assert expiry.ttl_patch(wanted(Once("r")), job("Complete")) is None
