"""Guarantee 16, one decision at a time. tests/generated crosses them with each other."""

import base64
import json

import pytest
from msgspec.structs import replace

from tests.support.applier import desired, entry, found, observed, slot
from towline.features.holds import decide, evidence, history, stand_ins, updates
from towline.features.holds.history import History
from towline.features.rendering import Rendering
from towline.k8s.keys import ObjectKey
from towline.protocol import marks
from towline.protocol.controller import ControllerSpec, KindRef
from towline.protocol.holds import Action, Approval, Evidence
from towline.protocol.messages import Change, Memo, StatusInput, Ticket
from towline.protocol.objects import TRIMMED, as_parent

TICKET = Ticket("a-app", 1, "1", "watcher", "attempt", 0, 60)
CLAIM = observed("v1/PersistentVolumeClaim", {"annotations": {marks.SLOT: "data"}})


def secret(data, ours=None, **notes):
    fields = {"f:data": {f"f:{key}": {} for key in (data if ours is None else ours)}}
    metadata = {"managedFields": [entry(marks.MANAGER, fields)], "annotations": notes}
    return observed("v1/Secret", metadata, data=data)


@pytest.mark.parametrize(
    ("kind", "precious"),
    [
        *((kind, True) for kind in ("v1/Namespace", "v1/PersistentVolume", "apps/v1/StatefulSet")),
        *((kind, True) for kind in ("v1/Secret", "example.com/v1/Bucket")),
        *((kind, False) for kind in ("v1/ConfigMap", "batch/v1/Job", "keda.sh/v1/X")),
    ],
)
def test_what_is_precious_by_its_kind_unless_it_says_otherwise(kind, precious):
    assert observed(kind).precious is precious
    for said in (True, False):
        notes = {marks.PRECIOUS: str(said).lower()}
        assert observed(kind, {"annotations": notes}).precious is said


def test_a_secret_is_not_precious_only_if_it_is_derived_and_has_nobody_elses_key():
    derived = {marks.DERIVED: "true"}

    assert not secret({"a": ""}, **derived).precious
    assert secret({"a": "", "theirs": ""}, ours=["a"], **derived).precious
    assert secret({"a": ""}).precious and secret({"a": ""}).may_be_derived


def test_with_no_evidence_a_precious_object_is_held():
    hold = decide.hold(Action.DELETE, CLAIM, Evidence())

    assert (str(hold), hold.approved) == ("delete PersistentVolumeClaim home/web", False)
    assert decide.hold(Action.DELETE, observed(), Evidence()) is None
    assert decide.hold(Action.DELETE, replace(CLAIM, terminating=True), Evidence()) is None
    assert decide.hold(Action.DELETE, CLAIM, Evidence(precious={CLAIM.uid: False})) is None


def test_an_edit_asks_for_one_action_on_one_object():
    evidence = Evidence({(Action.DELETE, CLAIM.identity)})
    other = replace(CLAIM, identity=CLAIM.identity._replace(name="other"))

    assert decide.hold(Action.DELETE, CLAIM, evidence) is None
    assert decide.hold(Action.RECREATE, CLAIM, evidence) and decide.hold(
        Action.DELETE, other, evidence
    )


def test_an_approval_covers_one_object_as_it_is_or_a_slot():
    def approved(target, **approval):
        return decide.hold(Action.DELETE, target, Evidence(approval=Approval(**approval))).approved

    holds = [decide.hold(Action.DELETE, CLAIM, Evidence()).id]
    assert approved(CLAIM, holds=holds) and approved(CLAIM, slots=["data"])
    assert approved(CLAIM, slots=["*"]) and not approved(CLAIM, slots=["logs"])
    assert not approved(replace(CLAIM, uid="new"), holds=holds)
    assert not approved(replace(CLAIM, written="2.2"), holds=holds)


def test_an_update_is_held_only_if_the_renderer_found_it_harmful():
    live = secret({"a": ""})

    assert decide.of_update(live, Evidence()) is None
    assert decide.of_update(live, Evidence(updates=[(Action.REKEY, live.identity)]))


def stateful(replicas, **policy):
    return {
        "replicas": replicas,
        "volumeClaimTemplates": [{}],
        "persistentVolumeClaimRetentionPolicy": policy,
    }


@pytest.mark.parametrize(
    ("wanted", "loses"),
    [
        (stateful(2, whenScaled="Delete"), True),
        (stateful(3, whenScaled="Delete") | {"ordinals": {"start": 1}}, True),
        ({"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}, True),
        (stateful(4, whenScaled="Delete"), False),
        (stateful(2, whenScaled="Retain"), False),
    ],
)
def test_which_update_of_a_stateful_set_deletes_claims(wanted, loses):
    ours = {"managedFields": [entry(marks.MANAGER, {"f:spec": {"f:replicas": {}}})]}
    live = observed("apps/v1/StatefulSet", ours, spec=stateful(3, whenScaled="Delete"))

    assert updates.deletes_claims(live, desired(spec=wanted)) is loses
    assert updates.deletes_claims(replace(live, body=TRIMMED), desired(spec=wanted)) >= loses


def test_only_a_stateful_set_that_owns_its_claims_takes_them_along():
    def takes(**policy):
        return updates.takes_claims_along(
            observed("apps/v1/StatefulSet", spec=stateful(1, **policy))
        )

    assert takes(whenDeleted="Delete") and not takes(whenScaled="Delete")


def test_which_update_of_a_secret_removes_or_replaces_a_key():
    live = secret({"a": "MQ==", "theirs": "Mg=="}, ours=["a"])
    renamed, added = desired(data={"b": "MQ=="}), desired(data={"a": "MQ==", "b": ""})

    assert updates.removes_key(live, renamed, "apply") and not updates.replaces_key(live, renamed)
    assert updates.removes_key(live, added, "replace")
    assert not updates.removes_key(live, added, "apply")
    assert updates.removes_key(replace(live, body=TRIMMED), added, "apply")
    assert updates.replaces_key(live, desired(data={"a": "Mw=="}))
    repair = desired(hash_=live.hash, data={"b": ""})
    assert not (updates.removes_key(live, repair, "apply") or updates.replaces_key(live, repair))


def test_a_stand_in_is_shown_in_its_childs_place_only_while_that_is_away():
    live = secret({"password": "MQ=="})
    made = stand_ins.of(desired(live.identity, data={"password": "MQ=="}), live)
    manifest = json.loads(made.manifest)
    copy = observed("v1/Secret", manifest["metadata"], data=manifest["data"])

    assert not copy.precious and stand_ins.as_seen(copy, {live.identity: live}) is None
    seen = json.loads(stand_ins.as_seen(copy, {}).body)
    assert (seen["metadata"]["name"], seen["data"]) == ("web", {"password": "MQ=="})
    assert stand_ins.as_seen(live, {}) is live and stand_ins.of(desired(), observed()) is None


def parent(generation, size, **notes):
    metadata = {"generation": generation, "annotations": notes, "resourceVersion": "9"}
    body = {"apiVersion": "a.test/v1", "metadata": metadata, "spec": {"size": size}, "status": {}}
    return history.intent(body)


@pytest.mark.parametrize(
    ("now", "edits"),
    [
        (parent(3, 1), 1),
        (parent(2, 2, note="new"), 1),
        (parent(2, 2), 0),
        (parent(2, 1), 0),  # a CRD's new default
        (parent(1, 1), 0),  # a restore
        (parent(3, 1, **{marks.UNASKED: "1"}), 0),
    ],
)
def test_only_a_persons_change_of_the_parent_is_an_edit(now, edits):
    after = history.observe(History(parent(2, 2)), now, ["data"], 0)

    assert (after.parent, len(after.edits)) == (now, edits)


def test_an_edit_is_open_until_its_slots_are_carried_out_and_is_stored_only_when_it_changes():
    edited = history.observe(History(parent(1, 2)), parent(2, 1), ["data", "logs"], 0)
    edited = replace(edited, edits=[replace(edited.edits[0], spreading=False)])
    memo, status, seen = history.NOTE.write(Memo(), history.encode(edited)), StatusInput(), []

    for unfinished in (None, None, ["data"], []):
        memo = history.settle(memo, status, unfinished)
        edits = history.recall(Memo(), status.history).edits
        seen.append((status.history_changed, [each.slots for each in edits]))

    both = [["data", "logs"]]
    assert seen == [(True, both), (False, both), (True, [["data"]]), (True, [])]
    assert history.recall(memo, history.encode(edited)).edits == []


@pytest.mark.parametrize("text", ["", "!", base64.b64encode(b"plain").decode()])
def test_a_history_that_towline_did_not_write_is_none(text):
    assert history.recall(Memo(), text) is None


@pytest.mark.parametrize(
    ("kind", "is_kept"), [("PersistentVolumeClaim", True), ("Secret", False), ("ConfigMap", False)]
)
def test_history_begins_with_the_render_that_makes_something_precious(kind, is_kept):
    """Else an edit that came before the second reconcile would be held."""
    parent = found("a.test/v1/App", spec={})
    change = Change(ticket=TICKET, parent=as_parent(parent.meta), memo=Memo(), body=parent.body)
    spec = ControllerSpec(operator="a", parent=KindRef(api_version="a.test/v1", kind="App"))
    child = desired(ObjectKey("", kind, "home", "a"))
    now = Rendering(
        {"web": replace(slot(child), derived=True)},
        *({child.identity: child}, [], b"", StatusInput(), (), False, []),
    )
    case = evidence.Case(change, spec, evidence.Policy({}, ()), {}, "")
    memo = evidence.gather(case, now, None, list, bool).memo
    assert (history.recall(memo, "") is not None) == is_kept
