"""Which work counts as finished work run again, and what is remembered of it."""

from hypothesis import given
from hypothesis import strategies as st

from towline.features.finished import work
from towline.features.finished.work import Ended, Work
from towline.features.holds import repeats
from towline.features.rendering import Rendering
from towline.k8s.keys import ObjectKey
from towline.protocol.messages import Memo, SlotResult, StatusInput, StepRecord, Verdict
from towline_services.watcher.handover import Handover

JOB = ObjectKey("batch", "Job", "n", "j")


def due(slot, id_):
    return Work(slot, id_, is_due=True, target=JOB)


def rendering(*found, waiting=()):
    slots = {name: SlotResult(name, Verdict.WAITING) for name in waiting}
    return Rendering(slots, {}, [], b"", StatusInput(), (), False, found)


def settle(ended, now, held=(), asked=False):
    return repeats.settle(ended, now, held, lambda _: asked, lets_go=False)


def test_new_work_is_a_repeat_only_in_the_place_of_finished_work():
    ended, done = [Ended("a", "1")], Work("a", "1", "", target=JOB)
    assert repeats.find(ended, rendering(due("a", "2"))) == [due("a", "2")]
    assert repeats.find(ended, rendering(due("renamed", "2"))) == [due("renamed", "2")]
    assert repeats.find(ended, rendering(done, due("a", "2"), due("b", "3"))) == []


def test_a_step_whose_result_went_with_a_release_is_a_repeat():
    step = work.of_step("s", "k", has_finished=False)
    assert repeats.find([Ended(step.slot, step.id, is_shelved=True)], rendering(step)) == [step]
    assert repeats.find([Ended(step.slot, step.id)], rendering(step)) == []  # someone removed it


def test_work_that_an_edit_drops_is_forgotten_and_any_other_is_shelved():
    ended = [Ended("a", "1")]
    assert settle(ended, rendering(), asked=True) == ([], True)
    assert settle(ended, rendering()) == ([Ended("a", "1", is_shelved=True)], True)
    assert settle(ended, rendering(due("a", "2")), held={"a"}) == (ended, False)
    assert settle(ended, rendering(waiting=["a"])) == (ended, False)
    assert settle(ended, rendering(waiting=["heir"])) == (ended, False)


def test_an_edit_asks_for_work_that_the_earlier_parent_would_not_start():
    assert repeats.is_spared(due("a", "2"), rendering(due("a", "1"))) is True
    assert repeats.is_spared(due("a", "2"), rendering(due("a", "2"))) is False
    assert repeats.is_spared(due("a", "2"), rendering(waiting=["a"])) is None


@given(st.lists(st.integers(0, 40), max_size=60))
def test_the_latest_keys_are_remembered_and_no_more(keys):
    ended = []
    for key in keys:
        ended, _ = settle(ended, rendering(Work("a", str(key), "", is_keyed=True)), asked=True)
    latest = list(dict.fromkeys(map(str, reversed(keys))))[:17]
    assert [each.id for each in reversed(ended)] == latest


def test_what_a_parent_says_has_finished_stands_in_for_a_history():
    status = b'{"completedSteps": [{"step": "s", "key": "k", "result": "1"}]}'
    assert [e.slot for e in work.on_record({"a": {"1": ""}}, status)] == ["a", 'step "s"']
    assert work.on_record({}, b'{"completedSteps": 3}') == []


def test_a_new_shard_waits_for_a_running_step_and_is_given_its_result():
    old, new, result = Handover(), Handover(), StepRecord("s", "k", "1")
    old.hear(["a", "b"], 0)
    new.inherit(old, {"a": Memo()})
    assert (new.is_busy("a", 1), new.is_busy("a", 9), new.is_busy("c", 1)) == (True, False, False)
    new.answered_late("a", Memo(unstored=[result]))
    assert (new.is_busy("a", 1), new.amend("a", Memo()).unstored) == (False, [result])
