import json

import pytest

from towline.protocol.objects import as_child, read_object
from towline_services.watcher.compact import compact, expand
from towline_services.watcher.predicates import only_status_changed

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


@pytest.mark.parametrize(
    ("change", "is_quiet"),
    [
        ({"status": READY | {"collisionCount": 1}}, True),
        ({"status": READY | {"availableReplicas": 0}}, False),
        ({"spec": {"replicas": 1, "paused": False}}, False),
        ({"labels": {"a": "b"}}, False),
        ({"fields": {"f:spec": {}}}, False),
        ({"deletionTimestamp": "2030-01-01T00:00:00Z"}, False),
    ],
)
def test_an_event_is_quiet_only_if_status_alone_changed_and_readiness_did_not(change, is_quiet):
    assert only_status_changed(child(), child(version="2", **change)) is is_quiet
