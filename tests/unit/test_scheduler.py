"""The scheduler, on a clock that moves only when told to."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from towline.protocol.messages import Memo, Outcome, Streak, Write
from towline_services.watcher import states
from towline_services.watcher.expectations import Expectations
from towline_services.watcher.placement import Quota, shard_of
from towline_services.watcher.priority import Priority
from towline_services.watcher.scheduler import MAX_WAITING, WINDOW, Scheduler
from towline_services.watcher.state_machine import SETTLE_SECONDS

KEYS = st.sampled_from("abcdef")


class Driven(Scheduler):
    """A scheduler, with a verb for each event that these tests send it."""

    def wake(self, key, priority, now):
        self.add(key)
        self.handle(key, states.Wake(priority), now)

    def attempt(self, key):
        return self.states[key].phase.attempt

    def charge(self, key, size):
        self.handle(key, states.Charged(self.attempt(key), size), 0)

    def finish(self, key, outcome, now, settling=False, **more):
        writes = [Write("child", "1", False)] * settling
        self.handle(key, states.Finished(self.attempt(key), outcome, writes=writes, **more), now)

    def settled(self, key, now):
        self.handle(key, states.Observed(("child", "1"), Priority.CHILD), now)

    def forget(self, key):
        self.handle(key, states.Removed(), 0)


def scheduler(resync=600, **options):
    return Driven(resync, **options)


def drain(queue, now):
    return list(iter(lambda: queue.take(now), None))


class AnyHistory(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.queue = scheduler(resync=0, window=3, window_bytes=100)
        self.now = 0.0
        self.flying = {}
        self.owed = set()
        self.known = set()

    @rule(key=KEYS, priority=st.sampled_from(Priority))
    def wake(self, key, priority):
        self.queue.wake(key, priority, self.now)
        self.owed.add(key)
        self.known.add(key)

    @rule(size=st.integers(0, 80))
    def take(self, size):
        had_room = len(self.flying) < 3 and sum(self.flying.values()) < 100
        if (key := self.queue.take(self.now)) is not None:
            assert had_room and key in self.known and key not in self.flying
            self.queue.charge(key, size)
            self.flying[key] = size
            self.owed.discard(key)

    @precondition(lambda self: self.flying)
    @rule(data=st.data(), outcome=st.sampled_from(Outcome), settling=st.booleans())
    def finish(self, data, outcome, settling):
        key = data.draw(st.sampled_from(sorted(self.flying)))
        del self.flying[key]
        self.queue.finish(key, outcome, self.now, settling=settling, children=500)
        if outcome in (Outcome.FAILED, Outcome.BLOCKED, Outcome.STALE, Outcome.AGAIN):
            self.owed.add(key)

    @rule(key=KEYS)
    def forget(self, key):
        self.queue.forget(key)
        self.flying.pop(key, None)
        self.owed.discard(key)
        self.known.discard(key)

    @rule(seconds=st.floats(0, 20))
    def wait(self, seconds):
        self.now += seconds

    @invariant()
    def the_window_counts_what_is_in_flight(self):
        assert self.queue.in_flight == len(self.flying)
        assert self.queue.bytes_in_flight == sum(self.flying.values())

    def teardown(self):
        """Whatever was owed is served, once, and nothing else is."""
        for key in self.flying:
            self.queue.finish(key, Outcome.SETTLED, self.now)
        self.now += 61
        served = []
        while (key := self.queue.take(self.now)) is not None:
            served.append(key)
            self.queue.finish(key, Outcome.SETTLED, self.now)
        assert sorted(served) == sorted(self.owed)


TestAnyHistory = AnyHistory.TestCase
TestAnyHistory.settings = settings(max_examples=150, stateful_step_count=40)


def test_an_edit_goes_ahead_of_a_resync_however_old():
    queue = scheduler()
    for index in range(1000):
        queue.wake(f"old-{index}", Priority.RESYNC, 0)
    queue.wake("edited", Priority.EDIT, 500)

    assert "edited" in [queue.take(500), queue.take(500)]


def test_a_resync_that_has_aged_is_served_under_endless_edits():
    queue = scheduler()
    queue.wake("old", Priority.RESYNC, 0)
    for index in range(100):
        queue.wake(f"edit-{index}", Priority.EDIT, 1)

    assert "old" not in [queue.take(2) for _ in range(10)]
    assert "old" in [queue.take(11), queue.take(11)]


def test_back_off_doubles_with_jitter_up_to_a_minute_and_holds_no_place():
    queue, now, delays = scheduler(window=1), 0, []
    queue.wake("a", Priority.EDIT, now)
    for _ in range(12):
        assert queue.take(now) == "a"
        queue.finish("a", Outcome.FAILED, now)
        assert queue.in_flight == 0 and queue.take(now) is None
        delays.append(queue.next_alarm() - now)
        now = queue.next_alarm()

    ceilings = [min(0.5 * 2**tries, 60) for tries in range(12)]
    assert all(0.7 * top <= delay <= top for delay, top in zip(delays, ceilings, strict=True))
    assert len(set(delays[-4:])) == 4


def test_a_follow_up_waits_for_the_cache_but_not_for_ever():
    queue = scheduler()
    for key in "ab":
        queue.wake(key, Priority.EDIT, 0)
    for key in drain(queue, 0):
        queue.wake(key, Priority.EDIT, 0)
        queue.finish(key, Outcome.SETTLED, 0, settling=True)

    assert drain(queue, 1) == []
    queue.settled("a", 1)
    assert drain(queue, 1) == ["a"]
    assert drain(queue, SETTLE_SECONDS) == ["b"]


def start_and_wait(queue, now):
    """Start all that may start, each of which then waits in a step."""
    started = []
    while batch := drain(queue, now):
        started += batch
        queue.mark_waiting(map(queue.attempt, batch), now)
    return started


def test_guarantee_14_parents_that_wait_in_a_step_give_up_their_places():
    queue = scheduler()
    for index in range(140):
        queue.wake(f"slow-{index}", Priority.EDIT, 0)
    queue.wake("healthy", Priority.EDIT, 0)

    assert start_and_wait(queue, 0)[-1] == "healthy"
    assert (queue.in_flight, queue.waiting) == (0, 141)


def test_guarantee_14_any_number_of_waiting_retries_leaves_room_for_a_repair_and_an_edit():
    queue = scheduler()
    for index in range(3 * MAX_WAITING):
        queue.wake(f"slow-{index}", Priority.RESYNC, 0)
    assert len(start_and_wait(queue, 100)) < MAX_WAITING / 2 + WINDOW

    queue.wake("drifted", Priority.CHILD, 100)
    queue.wake("edited", Priority.EDIT, 100)

    assert drain(queue, 100) == ["edited", "drifted"]


def test_what_waits_outside_the_window_is_bounded_too():
    queue = scheduler()
    for index in range(3 * MAX_WAITING):
        queue.wake(f"slow-{index}", Priority.EDIT, 0)

    assert len(start_and_wait(queue, 0)) == MAX_WAITING + WINDOW


def test_a_parent_that_was_just_written_is_looked_at_once_more():
    queue = scheduler()
    queue.wake("a", Priority.EDIT, 0)
    memo = Memo(streaks={"slot": Streak("inputs", 1, 0)})
    queue.finish(queue.take(0), Outcome.SETTLED, 0, settling=True, memo=memo)
    queue.settled("a", 0)

    assert (queue.take(1), queue.oldest(1), queue.queued) == (None, 0, 0)
    assert queue.take(1.2) == "a"


def test_timers_do_not_pile_up():
    queue = scheduler()
    for now in range(5000):
        queue.wake("a", Priority.EDIT, now / 100)
        queue.finish(queue.take(now / 100), Outcome.SETTLED, now / 100)

    assert len(queue._alarms) < 100


def test_an_echo_is_dropped_whether_it_comes_before_or_after_done():
    echoes = Expectations()
    assert not echoes.hear(("early", "1"), Priority.CHILD)

    assert echoes.done([Write("early", "1", False), Write("late", "2", False)]) is None
    assert echoes.behind
    assert echoes.hear(("late", "3"), Priority.CHILD)
    assert not echoes.hear(("late", "2"), Priority.CHILD)
    assert echoes.over


def test_news_during_a_flight_and_a_write_that_was_read_both_follow_up():
    news, read = Expectations(), Expectations()
    news.hear(("parent", "9"), Priority.EDIT)

    assert news.done([Write("parent", "8", False)]) is Priority.EDIT
    assert read.done([Write("child", "1", True)]) is Priority.CHILD


def test_watchers_within_their_quotas_cover_everything_and_spread_a_divided_controller():
    for watchers in range(1, 6):
        quota = Quota({"a": 1, "b": 1, "c": 1, "big": 4}, watchers)
        free, shares = list(quota.keys), []
        for _ in range(watchers):
            shares.append([])
            for key in list(free):
                if quota.allows(key, shares[-1]):
                    shares[-1].append(key)
                    free.remove(key)
        assert free == []
        assert max(sum(key[0] == "big" for key in share) for share in shares) == -(-4 // watchers)


def test_the_shard_of_a_parent_never_changes():
    assert [shard_of("6f1c8e0a-0000-4000-8000-00000000000" + last, 7) for last in "012"] == [
        0,
        3,
        4,
    ]
