"""Batches and pauses: what they hold back, and that they always let go."""

import asyncio

import pytest

from towline.service import backlog
from towline.service.backlog import CROWD, Batch, Coalescer


async def gone_at_once(results, held):
    batch = Batch()
    joining = [asyncio.create_task(batch.join(held)) for _ in range(results)]
    for _ in range(3):
        await asyncio.sleep(0)
    gone = sum(each.done() for each in joining)
    await asyncio.gather(*joining)
    return gone


@pytest.mark.parametrize(
    ("results", "held", "gone"),
    [
        pytest.param(1, 1, 1, id="alone"),
        pytest.param(1, CROWD, 1, id="no backlog"),
        pytest.param(15, 64, 0, id="a batch is gathering"),
        pytest.param(16, 64, 16, id="it is full"),
        pytest.param(20, 64, 16, id="the next has begun"),
        pytest.param(12, 12, 12, id="nothing more can come"),
    ],
)
def test_a_result_waits_only_under_a_backlog_and_never_for_good(results, held, gone):
    assert asyncio.run(gone_at_once(results, held)) == gone


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(backlog.time, "sleep", taken.append)
    return taken


@pytest.mark.parametrize(("age", "pause"), [(0.2, 0.01), (3600, 0.04), (-90, 0)])
def test_an_idle_loop_pauses_in_proportion_until_the_backlog_is_over(pauses, age, pause):
    async def main():
        coalescer = Coalescer()
        while not pauses:
            coalescer.backlog(age)
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.5)  # a backlog that is not mentioned again is over by then
        await asyncio.sleep(0)
        taken = len(pauses)
        await asyncio.sleep(0.05)
        return taken

    assert asyncio.run(main()) == len(pauses)
    assert pauses[0] == pytest.approx(pause)


def test_a_loop_that_has_work_never_pauses(pauses):
    async def main():
        Coalescer().backlog(1)
        for _ in range(50):
            until = backlog.time.monotonic() + 0.001
            while backlog.time.monotonic() < until:
                pass
            await asyncio.sleep(0)
        return len(pauses)

    assert asyncio.run(main()) == 0
