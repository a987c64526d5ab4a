"""What the applier decides for one child, from the desired and the observed alone."""

import json

import pytest

from tests.support.applier import KEY, OURS, desired, entry, found, observed, owner, slot, whole
from towline.k8s.keys import ObjectKey
from towline.protocol import marks
from towline.protocol.holds import Evidence
from towline_services.applier.child import adoption, autoscaler, drift, recreate, takeover
from towline_services.applier.child.managed import Managed
from towline_services.applier.gates import preconditions, prune

ELSEWHERE, UNSCOPED = KEY._replace(namespace="other"), KEY._replace(namespace="")
OFFER = {marks.ADOPT: "App/shop"}


@pytest.mark.parametrize(
    ("home", "child", "keep", "lacks"),
    [
        ("home", KEY, False, False),
        ("home", ELSEWHERE, False, True),
        ("home", UNSCOPED, False, True),
        ("home", ELSEWHERE, True, False),
        ("", ELSEWHERE, False, False),
    ],
)
def test_a_child_gets_an_owner_reference_or_else_an_anchor_unless_kept(home, child, keep, lacks):
    marked = owner(home).mark(slot(keep=keep), desired(child))["metadata"]
    needs = preconditions.of_create(owner(home), slot(keep=keep), child, may_have_existed=False)

    assert owner(home).lacks_owner_reference(child, keep=keep) is lacks
    assert ("ownerReferences" in marked) == (not lacks and not keep)
    assert needs == (lacks or keep, lacks)


def test_only_the_replace_strategy_is_noted_on_a_child():
    def noted(strategy):
        notes = owner().mark(slot(strategy=strategy), desired())["metadata"]["annotations"]
        return notes.get(marks.STRATEGY)

    assert [noted(each) for each in ("apply", "recreate", "replace")] == [None, None, "replace"]


@pytest.mark.parametrize(
    ("metadata", "reread"),
    [
        ({"annotations": {marks.WRITTEN: "3.9"}}, False),
        pytest.param({"annotations": {marks.WRITTEN: "4.1"}}, True, id="a newer plan wrote it"),
        pytest.param({"annotations": {marks.WRITTEN: "x.1"}}, False, id="a spoilt stamp"),
        pytest.param({"ownerReferences": []}, True, id="it may have been orphaned"),
    ],
)
def test_the_parent_is_read_again_before_a_doubtful_update(metadata, reread):
    needs = preconditions.of_update(owner(), slot(), observed(metadata=metadata), 3)

    assert needs == (reread, False)


def test_guarantee_7_an_apply_can_only_create_or_only_update_what_was_seen():
    manifest = owner().mark(slot(), desired())
    live = observed(metadata={"annotations": {marks.WRITTEN: "2.5"}})

    update = preconditions.stamped(manifest, live, 3)["metadata"]
    create = preconditions.stamped(manifest, None, 3)["metadata"]

    assert (update["uid"], update["resourceVersion"]) == ("child", "7")
    assert (create.get("uid"), create["resourceVersion"]) == (None, "1")
    assert [each["annotations"][marks.WRITTEN] for each in (update, create)] == ["3.6", "3.1"]


@pytest.mark.parametrize(
    ("change", "retried"),
    [
        ({"resourceVersion": "8", "labels": {"a": "b"}}, True),
        ({"uid": "another"}, False),
        ({"ownerReferences": []}, False),
        ({"annotations": {marks.WRITTEN: "1.2"}}, False),
        ({"deletionTimestamp": "2030-01-01T00:00:00Z"}, False),
    ],
)
def test_guarantee_7_a_conflict_is_retried_only_after_the_writes_of_others(change, retried):
    assert preconditions.may_retry(observed(), observed(metadata=change)) is retried


@pytest.mark.parametrize(
    "references",
    [[], [OURS | {"uid": "earlier"}], [OURS | {"uid": "other", "name": "other"}]],
    ids=["nobody's", "an earlier parent's", "another parent's"],
)
def test_guarantee_5_what_is_not_ours_is_refused_by_name(references):
    theirs = found(metadata={"ownerReferences": references})

    decision = adoption.adopt_or_refuse(owner(), "web", theirs)

    assert isinstance(decision, adoption.Refuse) and "Deployment home/web" in decision.why


def test_an_offer_is_taken_up_by_marks_alone_and_the_old_controller_goes():
    old, bystander = {"uid": "old", "controller": True}, {"uid": "bystander"}
    offered = found(metadata={"annotations": OFFER, "ownerReferences": [old, bystander]})

    verb, patch = adoption.adopt_or_refuse(owner(), "web", offered)

    assert (verb, list(patch)) == ("adopt", ["metadata"])
    assert patch["metadata"]["ownerReferences"] == [bystander]
    assert (patch["metadata"]["uid"], patch["metadata"]["resourceVersion"]) == ("child", "7")


def test_an_offer_from_another_namespace_must_name_the_parents():
    def verdict(offer):
        offered = found(metadata={"namespace": "other", "annotations": {marks.ADOPT: offer}})
        return type(adoption.adopt_or_refuse(owner(), "web", offered))

    assert (verdict("App/shop"), verdict("App/home/shop")) == (adoption.Refuse, adoption.Mark)


def test_our_own_child_is_labelled_again_or_else_waited_for():
    ours = {"ownerReferences": [OURS]}
    labelled = ours | {"labels": {marks.CONTROLLER: "shop-app"}}

    assert adoption.adopt_or_refuse(owner(), "web", found(metadata=ours)).verb == "relabel"
    assert adoption.adopt_or_refuse(owner(), "web", found(metadata=labelled)) is None


def holders(strategy, annotations, *entries):
    """Each manager's fields after the takeover, or None if there is none."""
    metadata = {"annotations": annotations, "managedFields": entries}
    live, adopt = Managed.decode(whole(metadata=metadata)), annotations == OFFER
    taken = takeover.take_over(live, "parent", adopt=adopt, replace=strategy == "replace")
    if taken is live:
        return None
    stored = takeover.patch(taken, adopt=adopt)["metadata"]
    assert stored["annotations"] == {marks.HASH: None} | ({marks.ADOPT: None} if adopt else {})
    return {e["manager"]: e["fieldsV1"] for e in stored["managedFields"]}


def test_adoption_takes_what_tools_wrote_but_not_what_protects_the_object():
    references = {'k:{"uid":"parent"}': {}, 'k:{"uid":"other"}': {}}
    metadata = {"f:labels": {".": {}, "f:a": {}}, "f:finalizers": {}}
    helm = {"f:spec": {"f:a": {}}, "f:metadata": metadata | {"f:ownerReferences": references}}

    assert holders(
        "apply",
        OFFER,
        entry("helm", helm),
        entry("kubectl", {"f:spec": {"f:b": {}}}),
        entry("kube-controller-manager", {"f:spec": {"f:volumeName": {}}}),
        entry("scaler", {"f:spec": {"f:replicas": {}}}, subresource="scale"),
    ) == {
        "towline": {
            "f:spec": {"f:a": {}, "f:b": {}},
            "f:metadata": {
                "f:labels": {"f:a": {}},
                "f:ownerReferences": {'k:{"uid":"parent"}': {}},
            },
        },
        "helm": {
            "f:metadata": {"f:finalizers": {}, "f:ownerReferences": {'k:{"uid":"other"}': {}}}
        },
        "kube-controller-manager": {"f:spec": {"f:volumeName": {}}},
        "scaler": {"f:spec": {"f:replicas": {}}},
    }


def test_replace_takes_everything_outside_metadata_and_status():
    labels = {"f:metadata": {"f:labels": {"f:a": {}}}}

    assert holders(
        "replace",
        {},
        entry("towline", {"f:spec": {"f:a": {}}}),
        entry("kubectl", {"f:spec": {"f:b": {}}} | labels),
        entry("reporter", {"f:status": {}}, subresource="status"),
    ) == {
        "towline": {"f:spec": {"f:a": {}, "f:b": {}}},
        "kubectl": labels,
        "reporter": {"f:status": {}},
    }


def test_nothing_is_taken_that_was_not_asked_for():
    theirs, ours = entry("kubectl", {"f:spec": {"f:b": {}}}), entry("towline", {"f:spec": {}})

    assert not takeover.may_apply(slot(), observed(metadata={"managedFields": [ours]}))
    assert holders("apply", {marks.ADOPT: "App/another"}, ours, theirs) is None
    assert holders("replace", {marks.STRATEGY: "replace"}, ours) is None


def scaled(fields):
    return observed(metadata={"managedFields": [entry("towline", fields)]}, spec={"replicas": 5})


def test_replicas_are_handed_over_only_when_the_render_drops_its_own():
    ours = scaled({"f:spec": {"f:replicas": {}}})

    assert autoscaler.drops_replicas({"spec": {}}, ours)
    assert not autoscaler.drops_replicas({"spec": {"replicas": 2}}, ours)
    assert not autoscaler.drops_replicas({}, scaled({"f:spec": {"f:x": {"f:replicas": {}}}}))
    assert autoscaler.handover(ours)["spec"] == {"replicas": 5}


def test_an_autoscaler_counts_if_it_targets_the_child_or_can_not_be_ruled_out():
    def rendered(name, namespace):
        identity = ObjectKey("autoscaling", "HorizontalPodAutoscaler", namespace, "h")
        child = desired(identity, spec={"scaleTargetRef": {"kind": "Deployment", "name": name}})
        return autoscaler.rendered([slot(desired(), child)], "home")

    assert autoscaler.is_target(observed(), rendered("web", "home"))
    assert not autoscaler.is_target(observed(), rendered("db", "home"))
    assert not autoscaler.is_target(observed(), rendered("web", "other"))
    assert autoscaler.is_target(observed(), None)


@pytest.mark.parametrize(
    ("notes", "fields", "reason"),
    [
        ({marks.HASH: "h"}, {"f:a": {}}, None),
        ({marks.HASH: "older"}, {"f:a": {}}, drift.CHANGED.why),
        ({marks.HASH: "h"}, {"f:b": {}}, "something else keeps changing spec.a"),
        ({marks.HASH: "h"} | OFFER, {"f:a": {}}, "another manager keeps adding fields to it"),
    ],
)
def test_guarantee_9_a_child_is_written_only_for_a_reason(notes, fields, reason):
    child, managed = desired(spec={"a": 1}), [entry("towline", {"f:spec": fields})]
    live = observed(metadata={"annotations": notes, "managedFields": managed})

    drifted = drift.find(json.loads(child.manifest), child, live)

    assert (drifted and drifted.why) == reason


@pytest.mark.parametrize("cause", prune.Cause)
@pytest.mark.parametrize(
    ("metadata", "deleted"),
    [
        ({}, True),
        ({"annotations": {marks.KEEP: "true"}}, False),
        ({"ownerReferences": [OURS | {"uid": "other"}]}, False),
        ({"deletionTimestamp": "2030-01-01T00:00:00Z"}, False),
    ],
)
def test_guarantee_6_whatever_the_cause_only_our_own_child_is_deleted(cause, metadata, deleted):
    gate = prune.gate("parent", [observed(metadata=metadata)], Evidence(), cause=cause)

    assert bool(gate.delete) is deleted


@pytest.mark.parametrize("strategy", ["apply", "replace", "recreate"])
def test_only_the_recreate_strategy_deletes_a_child_that_can_not_be_updated(strategy):
    gate = recreate.gate("parent", slot(strategy=strategy), observed(), Evidence())

    assert bool(gate.deletions) == (strategy == "recreate")


def test_a_finalizer_deletes_in_the_foreground_what_others_wait_for():
    app, db = (observed(metadata={"name": n, "annotations": {marks.SLOT: n}}) for n in ("a", "d"))

    gate = prune.gate(
        "parent", [app, db], Evidence(), after={"a": ["d"]}, cause=prune.Cause.FINALIZE
    )

    assert gate.deletions == [(app, prune.Cause.FINALIZE, "Foreground", True)]
    assert gate.deferred == [(db, "it goes once a has gone")]


def test_adoption_leaves_a_secrets_keys_with_those_who_set_them():
    fields = {"f:data": {"f:theirs": {}}, "f:type": {}}
    live = Managed.decode(whole("v1/Secret", {"managedFields": [entry("kubectl", fields)]}))

    taken = takeover.take_over(live, "parent", adopt=True, replace=False)

    assert (taken.ours, taken.others) == ({"f:type": {}}, {"f:data": {"f:theirs": {}}})
