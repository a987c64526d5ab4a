"""The loop on which steps run stays usable until it is stopped, whatever a lifespan hook does."""

import asyncio
import sys
import threading

import pytest

from towline.engine.errors import Explained
from towline.operators.effects import Effects


async def client_of(shared):
    return shared["client"]


def test_stopping_is_clean_though_the_loop_ends_before_the_caller_goes_on(monkeypatch):
    left = []

    async def client():
        yield 1
        left.append(True)

    effects = Effects("slow-caller", {"client": client})
    assert effects.run(client_of, 10) == 1
    loop = effects.start().loop
    (thread,) = (each for each in threading.enumerate() if each.name == "slow-caller-steps")
    schedule = loop.call_soon_threadsafe

    def schedule_and_stall(*arguments):
        schedule(*arguments)
        thread.join(10)

    monkeypatch.setattr(loop, "call_soon_threadsafe", schedule_and_stall)
    effects.stop()

    assert left == [True]
    assert loop.is_closed()


def test_a_hook_whose_background_task_dies_is_entered_again_for_the_next_step(caplog):
    fuses, left = [], threading.Event()

    async def explode(fuse):
        await fuse.wait()
        raise ConnectionError("the pool is gone")

    async def client():
        fuses.append(asyncio.Event())
        try:
            async with asyncio.TaskGroup() as group:
                task = group.create_task(explode(fuses[-1]))
                yield len(fuses)
                task.cancel()
        finally:
            left.set()

    effects = Effects("test", {"client": client})
    assert effects.run(client_of, 10) == 1
    effects.start().loop.call_soon_threadsafe(fuses[0].set)
    assert left.wait(10)

    assert effects.run(client_of, 10) == 2
    effects.stop()
    assert "the pool is gone" in caplog.text


def test_a_hook_that_exits_fails_the_step_and_names_itself():
    async def client():
        yield sys.exit("no credentials")

    effects = Effects("test", {"client": client})
    with pytest.raises(Explained, match=r'lifespan "client" failed to start: .*no credentials'):
        effects.run(client_of, 10)
    effects.stop()
