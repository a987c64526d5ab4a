"""Batches: what they hold back, and that they always let go."""

import asyncio

import pytest

from towline.service.backlog import CROWD, Batch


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
