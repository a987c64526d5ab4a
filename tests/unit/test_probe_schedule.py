"""When probes run, on a clock that the test turns."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from towline.protocol.controller import ProbeSpec
from towline.protocol.messages import ProbeResult
from towline_services.watcher.probe_schedule import ProbeSchedule

GREEN, RED = ProbeResult("green", b'"green"'), ProbeResult("red", b'"red"')


def schedule(*uids):
    made = ProbeSchedule(
        [ProbeSpec(name="p", every_seconds=10, timeout_seconds=5)], itertools.count(1)
    )
    for uid in uids:
        made.add(uid, 0, resumed=False)
    return made


def test_a_thousand_unchanging_probes_keep_their_rate_spread_out_and_change_nothing():
    probes, runs = schedule(*map(str, range(1000))), [0] * 100
    for tick in range(1000):
        while probe := probes.take(tick / 10):
            runs[tick // 10] += 1
            probes.finish(probe.attempt, tick / 10, GREEN)
        assert len(probes.changed) == (1000 if tick == 0 else 0)
        probes.changed.clear()
    assert 9500 < sum(runs) < 10_800 and max(runs[1:]) < 250


def test_only_an_edit_or_a_missing_input_brings_a_run_forward():
    probes = schedule("a")
    probes.finish(probes.take(0).attempt, 0, None, lacks_input=True)
    probes.reconciled("a", "first", 1)
    probes.finish(probes.take(1).attempt, 1, GREEN)
    probes.reconciled("a", "first", 2)
    assert probes.take(2) is None
    probes.reconciled("a", "edited", 3)
    assert probes.take(3) is not None


def test_a_result_does_not_outlast_a_probe_that_no_longer_answers():
    probes = schedule("a")
    probes.finish(probes.take(0).attempt, 0, GREEN)
    values = [probes.take(now) and probes.results("a")["p"].value for now in (20, 50, 80)]
    assert values == [GREEN.value, GREEN.value, b""]


STEPS = st.tuples(
    st.sampled_from(["add", "remove", "take", "finish", "edit"]), st.sampled_from("ab")
)


@given(st.lists(st.tuples(STEPS, st.floats(0, 15)), max_size=60))
def test_no_probe_is_in_flight_twice_or_is_ever_forgotten(script):
    probes, now = schedule(), 0.0
    for (step, uid), pause in script:
        now += pause
        if step == "add":
            probes.add(uid, now, resumed=False)
        elif step == "remove":
            probes.remove(uid)
        elif step == "take":
            probes.take(now)
        elif step == "edit":
            probes.reconciled(uid, int(now), now)
        elif probes.flights:
            probes.finish(min(probes.flights), now, GREEN if uid == "a" else RED)
        flying = [each.uid for each in probes.flights.values()]
        assert len(flying) == len(set(flying)) and set(flying) <= probes.parents.keys()
    later = iter(lambda: probes.take(now + 100), None)
    assert sorted(each.uid for each in later) == sorted(probes.parents)
