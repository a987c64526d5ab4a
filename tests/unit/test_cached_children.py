import json
import math
import random

import pytest

from towline.protocol.messages import Memo, Streak
from towline.protocol.objects import as_child, read_object
from towline_services.watcher.caching.compact import compact, compact_memo, expand
from towline_services.watcher.caching.predicates import (
    PROGRESS_SECONDS,
    is_status_only,
    restate_in,
)

READY = {"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}


def child(owner="parent", version="1", spec=None, status=READY, fields=(), **metadata):
    owned = {"f:metadata": {"f:ownerReferences": {f'k:{{"uid":"{owner}"}}': {}}}} | dict(fields)
    metadata |= {"name": "a", "uid": "a", "generation": 1, "resourceVersion": version}
    metadata["ownerReferences"] = [{"uid": owner, "controller": True}]
    metadata["managedFields"] = [{"manager": "towline", "operation": "Apply", "fieldsV1": owned}]
    body = {"metadata": metadata, "spec": spec or {"replicas": 1}, "status": status}
    return as_child(read_object(json.dumps(body).encode(), "apps/v1", "Deployment"))


def test_children_of_two_parents_share_a_field_set_and_each_gets_its_own_back():
    one, other = child("uid-1"), child("uid-2")

    assert compact(one).applied is compact(other).applied
    assert [expand(compact(each)) for each in (one, other)] == [one, other]


@pytest.mark.parametrize("size", [0, 100, 2500, 2900, 100_000])
def test_a_body_comes_back_whole_whatever_its_size(size):
    compact(child())
    one = child(spec={"text": random.Random(size).randbytes(size // 2).hex()})

    assert expand(compact(one)) == one


def test_a_body_like_one_seen_before_takes_a_fraction_of_its_size():
    compact(child("uid-1"))
    other = child("uid-2")

    assert len(compact(other).body) < len(other.body) / 3


def test_a_secret_is_never_kept_as_a_sample():
    body = json.dumps({"metadata": {"name": "a", "uid": "a"}, "data": {"key": "c2VjcmV0"}})
    secret = as_child(read_object(body.encode(), "v1", "Secret"))

    assert compact(secret).body is secret.body


def test_a_compact_memo_is_equal_and_shares_what_is_empty():
    memo = Memo(lookups=2, unread=("a",), posted=["b"], streaks={"a": Streak("in", 1, 2.0, "why")})

    assert compact_memo(memo) == memo
    assert compact_memo(memo).needs is compact_memo(Memo()).needs


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"status": READY | {"collisionCount": 1}}, True),
        ({"status": READY | {"availableReplicas": 0}}, True),
        ({"annotations": {"deployment.kubernetes.io/revision": "2"}}, True),
        ({"annotations": {"a": "b"}}, False),
        ({"spec": {"replicas": 1, "paused": False}}, False),
        ({"labels": {"a": "b"}}, False),
        ({"fields": {"f:spec": {}}}, False),
        ({"deletionTimestamp": "2030-01-01T00:00:00Z"}, False),
    ],
)
def test_an_event_is_of_the_status_only_if_nothing_else_has_changed(change, expected):
    assert is_status_only(child(), child(version="2", **change)) is expected


STARTING = READY | {"updatedReplicas": 0, "availableReplicas": 0}
OVERDUE = {"conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]}


@pytest.mark.parametrize(
    ("status", "seconds"),
    [
        (STARTING | {"collisionCount": 1}, math.inf),
        (STARTING | {"updatedReplicas": 1}, PROGRESS_SECONDS),
        (READY, 0),
        (STARTING | OVERDUE, 0),
    ],
)
def test_only_the_progress_of_a_workload_that_is_still_progressing_may_wait(status, seconds):
    assert restate_in(child(status=STARTING), child(version="2", status=status)) == seconds


def test_a_custom_kinds_first_status_is_never_progress_since_it_may_have_been_ready():
    def widget(**members):
        body = {"apiVersion": "a.io/v1", "kind": "Widget", "metadata": {"name": "a", "uid": "a"}}
        return as_child(read_object(json.dumps(body | members).encode(), "a.io/v1", "Widget"))

    unready = widget(status={"conditions": [{"type": "Ready", "status": "False"}]})

    assert restate_in(widget(), unready) == 0
