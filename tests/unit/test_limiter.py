"""Guarantee 9: a write that is needed again and again is slowed, and named."""

import math

from towline_services.applier.gates.limiter import Limiter, Repeat


class Reconciles:
    """One slot with one child, over time."""

    def __init__(self):
        self.streaks, self.inputs, self.intent = {}, "same", "first"

    def at(self, now, act=""):
        limiter = Limiter(self.streaks, self.intent)
        writes = [Repeat("web", self.inputs, "it writes on every reconcile")] if act else []
        if act in ("create", "recreate"):
            writes.append(limiter.recurrence("child", "it is made again and again"))
        self.was_unstable = any(map(limiter.is_unstable, writes))
        wrote = bool(act) and not [each for each in writes if not limiter.admit(each, now)]
        for each in writes[: 1 if act == "recreate" else 2] if wrote else ():
            limiter.count(each, now)
        if act == "recreate":
            limiter.forget("child")
        self.streaks, self.unstable, self.recheck_after = limiter.summary(now, {"web": self.inputs})
        return wrote

    def vanish(self, times, act="create"):
        """The slot rests after each creation."""
        for now in times:
            self.at(now - 2)
            assert self.at(now, act)


def test_a_slot_that_keeps_writing_waits_twice_as_long_each_time():
    run, now, waits = Reconciles(), 100, []
    for _ in range(14):
        assert run.at(now, "update")
        waits.append(round(run.recheck_after, 6) if run.recheck_after < math.inf else None)
        now += waits[-1] or 0

    assert waits == [None, 1.1, 1.1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300, 300]


def test_other_inputs_or_a_quiet_second_end_a_streak():
    run = Reconciles()
    for now in (1, 2, 3, 4):
        run.at(now, "update")
    run.at(4.5)
    assert run.unstable
    run.at(5)
    assert run.streaks == {}

    for now in (11, 12, 13, 14):
        run.at(now, "update")
    run.inputs = "edited"
    assert run.at(14, "update") and run.streaks["web"].writes == 1


def test_a_slot_that_is_slowed_keeps_its_streak():
    run = Reconciles()

    assert [run.at(now, "update") for now in (1, 2, 3, 4, 5, 6)] == [True] * 4 + [False, True]
    assert run.unstable == ["it writes on every reconcile"]


def test_a_child_that_keeps_vanishing_is_named_and_slowed_until_it_lasts():
    run = Reconciles()
    run.vanish([10, 20, 30])
    assert run.unstable == []

    run.vanish([40])
    assert "again and again" in run.unstable[0]
    assert (run.at(41, "create"), run.recheck_after, run.was_unstable) == (False, 1, True)
    assert run.at(42, "create")

    run.at(50)
    assert run.unstable
    run.at(50 + run.recheck_after)
    assert run.unstable == []


def test_neither_an_edit_nor_a_recreate_counts_as_vanishing():
    edited, recreated = Reconciles(), Reconciles()
    edited.vanish([10, 20, 30])
    edited.intent = "second"

    edited.vanish([40])
    recreated.vanish([10, 20, 30, 40], "recreate")

    assert edited.unstable == recreated.unstable == []


def test_working_through_one_render_is_progress_unless_a_child_is_written_again_and_again():
    def unstable_after(children):
        streaks = {}
        for now, child in enumerate(children):
            limiter = Limiter(streaks, "intent")
            whole, member = Repeat("web", "same", "why", render="r"), Repeat(child, "hash", "why")
            for each in limiter.of_member(whole, member):
                limiter.count(each, now)
            streaks, unstable, _ = limiter.summary(now, {})
        return unstable

    assert unstable_after("aabbccdd") == []
    assert unstable_after("aaaaa") == ["why"]
