"""Guarantee 6, for any slots and any children."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from towline.protocol.keys import ObjectKey
from towline.protocol.messages import Deletes, DesiredChild, SlotResult, Verdict
from towline.protocol.objects import ObservedChild
from towline_services.applier import recreate
from towline_services.applier.prune import gate, gate_related

NAMES = ["a", "b", "c"]
identities = st.builds(
    ObjectKey,
    st.just(""),
    st.sampled_from(["Secret", "Pod"]),
    st.just("n"),
    st.sampled_from("wxyz"),
)


def child(identity, slot, owner="parent", keep=False, terminating=False):
    return ObservedChild(
        "v1", identity, "u", "1", owner, True, slot, "", "", keep, terminating, False, b"", b""
    )


def slot(name, verdict, wanted=()):
    rendered = wanted if verdict is Verdict.RENDERED else ()
    return SlotResult(
        name, verdict, "v1", "X", wanted=[DesiredChild("v1", i, b"", "") for i in rendered]
    )


mostly = st.sampled_from([False, False, False, True])
children = st.lists(
    st.builds(
        child,
        identities,
        st.sampled_from([*NAMES, "gone", ""]),
        st.sampled_from(["parent", "parent", "parent", "other", ""]),
        mostly,
        mostly,
    ),
    unique_by=lambda each: each.identity,
)
verdicts = st.sampled_from([Verdict.RENDERED] * 4 + list(Verdict))
slots = st.lists(
    st.builds(slot, st.sampled_from(NAMES), verdicts, st.lists(identities, max_size=2)),
    unique_by=lambda each: each.name,
)


@settings(max_examples=400)
@given(children, slots, st.sets(st.sampled_from(NAMES), max_size=1), st.sets(st.just("Pod")))
def test_a_child_is_deleted_if_and_only_if_every_condition_holds(live, results, refused, unsynced):
    applied = {each.name for each in results} - refused

    deleted = gate("parent", live, results, applied, unsynced, {}).delete

    for each in live:
        own = [result for result in results if result.name == each.slot]
        safe = (
            each.owner == "parent"
            and not (each.keep or each.terminating)
            and all(w.identity != each.identity for result in results for w in result.wanted)
            and each.identity.kind not in unsynced
            and all(r.verdict is Verdict.RENDERED and r.name in applied for r in own or results)
        )
        assert (each in deleted) == safe


@given(children, slots, st.data())
def test_a_further_failure_never_deletes_more(live, results, data):
    applied = {each.name for each in results}
    failed = data.draw(st.sampled_from(NAMES))

    before = gate("parent", live, results, applied, (), {}).delete
    after = gate("parent", live, results, applied - {failed}, (), {}).delete

    assert all(each in before for each in after)


def test_what_comes_after_goes_first():
    job = child(ObjectKey("", "Pod", "n", "job"), "a")
    app = child(ObjectKey("", "Pod", "n", "app"), "b")
    results = [slot(name, Verdict.RENDERED) for name in "ab"]

    def deleted(*live):
        return gate("parent", live, results, {"a", "b"}, (), {"b": ["a"]}).delete

    assert deleted(job, app) == [app]
    app.terminating = True
    assert deleted(job, app) == []
    assert deleted(job) == [job]


@given(children, st.booleans())
def test_guarantee_16_no_gate_passes_what_is_protected(live, is_protected):
    protected = ["u"] if is_protected else []
    wanted = Deletes("sweep", live, [])

    for decided in (gate("parent", live, protected=protected), gate_related(wanted, [], protected)):
        assert not (decided.delete if is_protected else decided.held)
        assert not any(each.terminating for each in (*decided.delete, *decided.held))


def test_a_related_object_goes_only_once_the_slots_that_were_read_are_applied():
    pod = child(ObjectKey("", "Pod", "n", "w"), "stale")
    wanted = Deletes("stale", [pod], ["a", "b"])

    assert gate_related(wanted, ["a"]).deferred == [(pod, "it goes once b is applied")]
    assert gate_related(wanted, ["a", "b"]).delete == [pod]


def test_guarantee_16_a_protected_child_is_not_recreated():
    claim, recreating = child(ObjectKey("", "Secret", "n", "w"), "a"), slot("a", Verdict.RENDERED)
    recreating.strategy = "recreate"

    assert recreate.deletion("parent", recreating, claim).child == claim
    with pytest.raises(recreate.Held):
        recreate.deletion("parent", recreating, claim, ["u"])
