"""Guarantee 6, for any slots and any children."""

from hypothesis import given, settings
from hypothesis import strategies as st

from towline.k8s.keys import ObjectKey
from towline.protocol.holds import Action, Approval, Evidence
from towline.protocol.messages import Deletes, DesiredChild, SlotResult, Verdict
from towline.protocol.objects import ObservedChild
from towline.protocol.slots import SlotOptions
from towline_services.applier.child import recreate
from towline_services.applier.gates.prune import gate, gate_related

NAMES = ["a", "b", "c"]
NONE, PRECIOUS = Evidence(), Evidence(precious={"u": True})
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


def slot(name, verdict, wanted=(), kind="X"):
    rendered = wanted if verdict is Verdict.RENDERED else ()
    return SlotResult(
        name, verdict, "v1", kind, wanted=[DesiredChild("v1", i, b"", "") for i in rendered]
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

    deleted = gate("parent", live, NONE, results, applied, unsynced, {}).delete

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

    before = gate("parent", live, NONE, results, applied, (), {}).delete
    after = gate("parent", live, NONE, results, applied - {failed}, (), {}).delete

    assert all(each in before for each in after)


def test_what_comes_after_goes_first():
    job = child(ObjectKey("", "Pod", "n", "job"), "a")
    app = child(ObjectKey("", "Pod", "n", "app"), "b")
    results = [slot(name, Verdict.RENDERED) for name in "ab"]

    def deleted(*live):
        return gate("parent", live, NONE, results, {"a", "b"}, (), {"b": ["a"]}).delete

    assert deleted(job, app) == [app]
    app.terminating = True
    assert deleted(job, app) == []
    assert deleted(job) == [job]


def test_a_revoked_secret_waits_for_what_is_on_its_way_but_not_for_what_is_held():
    secret = child(ObjectKey("", "Secret", "n", "copy"), "a")
    config = child(ObjectKey("", "ConfigMap", "n", "config"), "b")
    claim = child(ObjectKey("", "PersistentVolumeClaim", "n", "data"), "c")
    results = [slot(name, Verdict.RENDERED) for name in "abc"]

    def deleted():
        after = {"b": ["a"], "c": ["a", "b"]}
        return gate("parent", [secret, config, claim], NONE, results, set("abc"), (), after).delete

    assert deleted() == [claim]
    claim.precious = True
    assert deleted() == [secret]
    claim.terminating = True
    assert deleted() == []


@given(children, st.sampled_from([NONE, PRECIOUS]))
def test_guarantee_16_no_gate_passes_what_is_precious_without_evidence(live, evidence):
    wanted = Deletes("sweep", live, [])

    for decided in (gate("parent", live, evidence), gate_related(wanted, evidence, [])):
        assert not (decided.delete if evidence is PRECIOUS else decided.holds)
        assert not any(
            each.terminating for each in (*decided.delete, *(c for c, _ in decided.holds))
        )


def test_a_child_that_a_waiting_slot_could_want_stays_unless_it_is_a_revoked_secret():
    pod, secret = (child(ObjectKey("", kind, "n", "w"), "a") for kind in ("Pod", "Secret"))

    def deleted(live, kind, evidence=NONE):
        results = [slot("a", Verdict.RENDERED), slot("b", Verdict.WAITING, kind=kind)]
        return gate("parent", [live], evidence, results, {"a"}).delete

    asked = Evidence({(Action.DELETE, secret.identity)}, precious={"u": True})
    assert deleted(pod, "Pod") == deleted(pod, "List") == deleted(secret, "Secret", asked) == []
    assert (deleted(pod, "Secret"), deleted(secret, "Secret")) == ([pod], [secret])


def test_a_slot_that_has_its_one_child_is_no_heir_of_what_a_render_can_give_back():
    own, other = (child(ObjectKey("", "Pod", "n", name), name) for name in "ba")
    results = [slot("a", Verdict.RENDERED), slot("b", Verdict.FAILED, kind="Pod")]
    asked = Evidence({(Action.DELETE, other.identity)}, precious={"u": True})

    assert gate("parent", [own, other], NONE, results, {"a"}).delete == [other]
    assert gate("parent", [own, other], asked, results, {"a"}).delete == []
    results[1].several = True
    assert gate("parent", [own, other], NONE, results, {"a"}).delete == []


def test_old_members_stay_while_too_few_new_ones_are_ready_and_those_that_are_down_go_first():
    old = [child(ObjectKey("", "Pod", "n", name), "renamed") for name in "wxy"]
    members = slot("a", Verdict.RENDERED, kind="Pod")
    members.lacking = 2

    decided = gate("parent", old, NONE, [members], {"a"}, is_ready=lambda each: each != old[0])

    assert decided.delete == old[:1]
    assert {why for _, why in decided.deferred} == {"it goes once more of a is Ready"}


def test_a_related_object_goes_only_once_the_slots_that_were_read_are_applied():
    pod = child(ObjectKey("", "Pod", "n", "w"), "stale")
    wanted = Deletes("stale", [pod], ["a", "b"])

    assert gate_related(wanted, NONE, ["a"]).deferred == [(pod, "it goes once b is applied")]
    assert gate_related(wanted, NONE, ["a", "b"]).delete == [pod]


def test_guarantee_16_a_precious_child_is_not_recreated():
    claim, recreating = child(ObjectKey("", "Secret", "n", "w"), "a"), slot("a", Verdict.RENDERED)
    recreating.options = SlotOptions("recreate")

    approved = Evidence(approval=Approval(slots=["a"]), precious={"u": True})

    assert recreate.gate("parent", recreating, claim, NONE).delete == [claim]
    assert recreate.gate("parent", recreating, claim, PRECIOUS).delete == []
    assert recreate.gate("parent", recreating, claim, approved).delete == [claim]
