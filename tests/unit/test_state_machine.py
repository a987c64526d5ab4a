"""One parent's state machine: against a model of what it owes, and case by case."""

import math

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from towline.k8s.keys import ObjectKey
from towline.protocol.messages import Memo, Outcome, RelatedQuery, UncachedChild, Write
from towline_services.watcher import state_machine as machine
from towline_services.watcher.caching.predicates import PROGRESS_SECONDS
from towline_services.watcher.priority import Priority
from towline_services.watcher.states import (
    Backoff,
    Charged,
    Count,
    End,
    Finished,
    Idle,
    InFlight,
    Observed,
    Queued,
    Relist,
    Removed,
    Send,
    Settling,
    Started,
    Summary,
    Timer,
    Waiting,
    Wake,
    WatchRelated,
)

TIMING = machine.Timing(resync=math.inf, attempt=60)
RETRIED = (Outcome.FAILED, Outcome.BLOCKED, Outcome.STALE, Outcome.AGAIN)
QUERIES = [RelatedQuery("v1", "Secret", "ns", name) for name in "abc"]


def stray(name):
    return UncachedChild("slot", "v1", ObjectKey("", "ConfigMap", "ns", name))


class Parent:
    """Sends events, and keeps the books that the watcher's I/O would."""

    def __init__(self):
        self.now, self.attempts = 0.0, 0
        self.open, self.watched, self.counted = set(), [], None
        self.state, effects = machine.new("parent")
        self.book(effects)

    @property
    def phase(self):
        return self.state.phase

    def send(self, event):
        """It is called twice, so a step that changed what it was given would show."""
        result = machine.step(self.state, event, self.now, TIMING)
        assert machine.step(self.state, event, self.now, TIMING) == result
        self.state, effects = result
        self.book(effects)
        return effects

    def book(self, effects):
        for effect in effects:
            match effect:
                case Send():
                    assert not self.open, "it is in flight twice"
                    self.open.add(effect.attempt)
                case End():
                    self.open.remove(effect.attempt)
                case WatchRelated():
                    assert list(effect.before) == self.watched
                    self.watched = list(effect.after)
                case Count():
                    assert effect.before == self.counted
                    self.counted = effect.after

    def start(self):
        self.attempts += 1
        return self.send(Started(self.attempts))

    def wait_until_queued(self):
        while not isinstance(self.phase, Queued):
            assert self.phase.until < math.inf, f"nothing will ever end {self.phase}"
            self.now = max(self.now, self.phase.until)
            self.send(Timer())

    def reconcile(self, outcome=Outcome.SETTLED, **answer):
        self.wait_until_queued()
        self.start()
        return self.send(Finished(self.attempts, outcome, answer.pop("memo", Memo()), **answer))


class AnyHistory(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.parent = Parent()
        self.owed = self.render_owed = False
        self.versions = 0
        self.written, self.unheard = [], []
        self.lost = set()

    def in_flight(self):
        return isinstance(self.parent.phase, InFlight)

    def version(self):
        self.versions += 1
        return str(self.versions)

    @rule(priority=st.sampled_from(Priority), edited=st.booleans(), lost=st.booleans())
    def someone_else_changes_something(self, priority, edited, lost):
        name = self.version()
        self.parent.send(Observed((name, name), priority, edited, stray(name) if lost else None))
        self.owed = self.render_owed = True
        self.lost |= {stray(name)} if lost else set()

    @rule(priority=st.sampled_from(Priority))
    def wake(self, priority):
        self.parent.send(Wake(priority))
        self.owed = self.render_owed = True

    @rule(seconds=st.sampled_from([0, PROGRESS_SECONDS]))
    def a_childs_readiness_changes(self, seconds):
        self.parent.send(progress(self.version(), seconds))
        self.owed = True

    @rule()
    def start(self):
        queued = isinstance(self.parent.phase, Queued)
        effects = self.parent.start()
        assert bool(effects) == queued
        if queued:
            assert self.owed, "a reconcile with no cause"
            assert not (self.render_owed and effects[0].may_restate), "a render was skipped"
            self.render_owed = False
            assert self.lost <= set(effects[0].memo.strays)
            # An event that is later than the next snapshot is no longer expected.
            self.owed, self.lost, self.written, self.unheard = False, set(), [], []

    @precondition(in_flight)
    @rule(uid=st.sampled_from(["parent", "child"]), counts=st.booleans())
    def write(self, uid, counts):
        self.written.append(Write(uid, self.version(), counts))
        self.unheard.append(self.written[-1])

    @precondition(lambda self: self.unheard)
    @rule()
    def our_own_write_comes_back(self):
        write = self.unheard.pop(0)
        self.parent.send(Observed((write.uid, write.resource_version), Priority.CHILD))

    @precondition(in_flight)
    @rule(
        outcome=st.sampled_from(Outcome),
        needs=st.lists(st.sampled_from(QUERIES), unique=True),
        summary=st.sampled_from([None, Summary("Ready", {"Ready": 1}), Summary("Failed", {})]),
        requeue=st.none() | st.floats(0, 100),
        unread=st.sampled_from([(), ("web",)]),
    )
    def answer(self, outcome, needs, summary, requeue, unread):
        attempt, memo = self.parent.phase.attempt, Memo(needs=needs, unread=unread)
        is_plain, due = outcome is Outcome.SETTLED, self.parent.state.next_render
        answer = (memo, self.written, requeue, summary, 100, "", is_plain)
        self.parent.send(Finished(attempt, outcome, *answer))
        read = any(write.counts for write in self.written)
        self.owed |= outcome in RETRIED or requeue is not None or read
        self.owed |= due is not None and due.until < math.inf
        self.render_owed |= read or not is_plain

    @precondition(in_flight)
    @rule(size=st.integers(0, 100))
    def progress(self, size):
        self.parent.send(Charged(self.parent.phase.attempt, size))
        self.parent.send(Waiting(self.parent.phase.attempt))

    @rule()
    def a_late_answer_changes_nothing(self):
        before = self.parent.state
        assert self.parent.send(Finished(0, Outcome.SETTLED, Memo(needs=QUERIES))) == []
        assert self.parent.state is before

    @rule(seconds=st.floats(0, 70))
    def time_passes(self, seconds):
        flying = self.in_flight()
        self.parent.now += seconds
        self.parent.send(Timer())
        if flying and not self.in_flight():
            self.owed, self.render_owed, self.unheard = True, True, []

    @invariant()
    def no_flight_outlives_its_deadline(self):
        assert self.in_flight() == bool(self.parent.open)
        assert not self.in_flight() or self.parent.now < self.parent.phase.until

    @invariant()
    def it_rests_only_when_nothing_is_owed(self):
        phase = self.parent.phase
        if not self.in_flight():
            assert (isinstance(phase, Idle) and phase.until == math.inf) != self.owed

    @invariant()
    def what_is_watched_is_what_the_last_render_looked_up(self):
        assert self.parent.watched == self.parent.state.memo.needs

    def teardown(self):
        self.parent.send(Removed())
        assert (self.parent.open, self.parent.watched, self.parent.counted) == (set(), [], None)


TestAnyHistory = AnyHistory.TestCase
TestAnyHistory.settings = settings(max_examples=150, stateful_step_count=40)


@pytest.fixture
def parent():
    made = Parent()
    made.send(Wake(Priority.EDIT))
    return made


def test_guarantee_14_an_edit_ends_any_back_off(parent):
    for _ in range(10):
        parent.reconcile(Outcome.FAILED)
    assert isinstance(parent.phase, Backoff) and parent.phase.until - parent.now > 40

    parent.send(Observed(("parent", "2"), Priority.EDIT, edited=True))

    assert parent.phase == Queued(Priority.EDIT)
    parent.reconcile(Outcome.FAILED)
    assert parent.phase.until - parent.now <= 0.5


def test_a_cache_that_the_cluster_keeps_contradicting_is_listed_again(parent):
    relists = [Relist() in parent.reconcile(Outcome.STALE) for _ in range(machine.RELIST_AFTER)]

    assert relists == [False] * (machine.RELIST_AFTER - 1) + [True]


def test_a_cache_that_is_only_late_is_not(parent):
    for version in range(2 * machine.RELIST_AFTER):
        assert Relist() not in parent.reconcile(Outcome.STALE)
        parent.send(Observed(("parent", str(version)), Priority.EDIT))


def test_a_status_that_changes_each_time_that_it_is_read_is_slowed(parent):
    pauses = []
    for version in map(str, range(8)):
        parent.reconcile(writes=[Write("parent", version, True)])
        parent.send(Observed(("parent", version), Priority.EDIT))
        pauses.append(0 if isinstance(parent.phase, Queued) else parent.phase.until - parent.now)

    assert pauses == [0, 0, 0, 0, 0.5, 1, 2, 4]


def test_lookups_follow_each_other_at_once_but_not_for_ever(parent):
    phases = []
    for _ in range(machine.FREE_REPEATS + 1):
        parent.reconcile(Outcome.AGAIN)
        phases.append(type(parent.phase))

    assert phases == [Queued] * machine.FREE_REPEATS + [Backoff]


def test_the_events_of_many_children_are_gathered_but_an_edit_does_not_wait(parent):
    parent.reconcile(children=1000)

    parent.send(Observed(("child", "1"), Priority.CHILD))
    assert parent.phase == Settling(2, Priority.CHILD)
    parent.send(Observed(("parent", "2"), Priority.EDIT))
    assert parent.phase == Queued(Priority.EDIT)


def test_a_child_that_we_deleted_is_not_looked_for(parent):
    parent.start()
    for name in ("pruned", "unlabelled"):
        parent.send(Observed((name, ""), Priority.CHILD, uncached=stray(name)))
    parent.send(Finished(1, Outcome.SETTLED, Memo(), [Write("pruned", "", False)]))

    assert parent.start() == [Send(2, Memo(strays=[stray("unlabelled")]))]


def test_the_retry_of_one_that_waited_in_a_step_goes_last(parent):
    parent.start()
    parent.send(Waiting(1))
    parent.send(Finished(1, Outcome.FAILED, Memo()))

    assert parent.phase.priority is Priority.RESYNC


@pytest.mark.parametrize("during", [False, True])
@pytest.mark.parametrize(("unread", "owed"), [(("web",), False), (("other",), True), ((), True)])
def test_a_childs_status_alone_is_owed_a_reconcile_only_if_the_render_read_it(during, unread, owed):
    parent, event = Parent(), Observed(("child", "2"), Priority.CHILD, status_of="web")
    parent.send(Wake(Priority.EDIT))
    parent.reconcile(memo=Memo(unread=("web",)))
    parent.send(Wake(Priority.EDIT))
    parent.start()

    events = [event, Finished(parent.attempts, Outcome.SETTLED, Memo(unread=unread))]
    for each in events if during else reversed(events):
        parent.send(each)

    assert isinstance(parent.phase, Queued if owed else Idle)


def progress(version, seconds=PROGRESS_SECONDS):
    return Observed(("child", version), Priority.CHILD, status_of="web", restate_in=seconds)


def progressing(during, unread):
    """A parent whose child made progress during its reconcile, or just after."""
    parent = Parent()
    parent.send(Wake(Priority.EDIT))
    parent.start()
    events = [progress("2"), Finished(parent.attempts, Outcome.SETTLED, Memo(unread=unread))]
    for each in events if during else reversed(events):
        parent.send(each)
    return parent


@pytest.mark.parametrize("during", [False, True])
def test_a_childs_progress_is_gathered_into_one_reconcile_that_more_does_not_put_off(during):
    parent = progressing(during, unread=("web",))
    parent.now += PROGRESS_SECONDS / 2
    parent.send(progress("3"))
    assert parent.phase == Idle(PROGRESS_SECONDS, Priority.CHILD)

    parent.now = PROGRESS_SECONDS
    parent.send(Timer())
    assert parent.phase == Queued(Priority.CHILD)

    parent.reconcile(memo=Memo(unread=("web",)))
    assert parent.phase.until == math.inf


@pytest.mark.parametrize("during", [False, True])
def test_progress_that_the_render_read_does_not_wait(during):
    assert progressing(during, unread=()).phase == Queued(Priority.CHILD)


def test_a_change_of_readiness_does_not_wait_for_gathered_progress():
    parent = progressing(during=False, unread=("web",))

    parent.send(progress("3", 0))

    assert parent.phase == Queued(Priority.CHILD)


def plain(parent, **answer):
    """Ends a reconcile with a plain report. Returns whether it was allowed the short way."""
    parent.wait_until_queued()
    [send] = parent.start()
    answer = {"is_plain": True} | answer
    parent.send(Finished(parent.attempts, Outcome.SETTLED, Memo(unread=("web",)), **answer))
    return send.may_restate


def test_readiness_alone_goes_the_short_way_only_after_a_plain_report(parent):
    taken = []
    for version, is_plain in enumerate((True, True, False, True, True)):
        taken.append(plain(parent, is_plain=is_plain))
        parent.send(progress(str(version), 0))

    assert taken == [False, True, True, False, True]


def test_the_short_way_never_puts_off_a_render_that_is_due(parent):
    plain(parent, requeue_after=10)
    for parent.now in (4, 8):
        parent.send(progress(str(parent.now), 0))
        assert plain(parent)

    assert not plain(parent)
    assert parent.now == 10


def test_the_short_way_waits_for_no_cache_that_is_behind(parent):
    plain(parent, writes=[Write("parent", "2", False)])
    parent.send(progress("3", 0))

    assert not plain(parent)
