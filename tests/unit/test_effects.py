"""The loop on which steps run stays usable until it is stopped, whatever a lifespan hook does."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from towline.engine.errors import Explained
from towline.operators.calls.effects import Effects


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


@pytest.fixture
def effects():
    entered = []

    async def client():
        entered.append(len(entered) + 1)
        yield entered[-1]

    running = Effects("test", {"client": client})
    yield running
    running.stop()


@pytest.fixture
def release(effects):
    event = threading.Event()
    yield event
    event.set()


def in_background(effects, effect, timeout=60, parent="culprit"):
    """The call's future, once the effect has begun."""
    begun = threading.Event()

    async def begin(shared):
        begun.set()
        return await effect(shared)

    future = ThreadPoolExecutor(1).submit(effects.run, begin, timeout, "step", parent, "inputs")
    assert begun.wait(30)
    return future


def test_guarantee_14_others_are_served_while_one_blocks_and_it_may_still_succeed(
    effects, release, caplog
):
    async def blocks(shared):
        release.wait()
        return shared["client"]

    culprit = in_background(effects, blocks)

    assert effects.run(client_of, 30, "other") == 2
    assert "step blocks the event loop at test_effects.py, line" in caplog.text
    release.set()
    assert culprit.result(30) == 1


def test_guarantee_14_many_that_block_in_one_function_leave_its_other_calls_served(
    effects, release
):
    async def blocks(_):
        release.wait()

    culprits = [in_background(effects, blocks, parent=f"p{index}") for index in range(40)]

    assert effects.run(client_of, 30, "step", "healthy")
    assert not any(each.done() for each in culprits)


def test_one_that_is_still_stuck_is_not_called_again_until_its_inputs_change(effects, release):
    calls = []

    async def blocks(_):
        calls.append(1)
        release.wait()

    for _ in range(2):
        with pytest.raises(Explained, match=r"blocks the event loop at test_effects.py.*to_thread"):
            effects.run(blocks, 1.5, "step", "parent", "before")

    assert len(calls) == 1
    assert effects.run(client_of, 30, "step", "parent", "after")


def test_a_step_that_spins_is_ended_once_and_that_can_cut_its_cleanup_short(effects):
    """The hazard that `interrupt` documents. The hooks are still left properly."""
    seen = []

    async def spins(_):
        try:
            try:
                pass
            finally:
                while "done" not in seen:
                    pass
                seen.append("the rest of the inner cleanup")
        finally:
            seen.append("the outer cleanup")

    thread = effects.start().thread
    with pytest.raises(Explained, match="blocks the event loop"):
        effects.run(spins, 1.5, "step")

    thread.join(30)
    assert seen == ["the outer cleanup"] and not thread.is_alive()


async def stops_the_loop(_):
    asyncio.get_running_loop().stop()
    await asyncio.sleep(60)


async def cancels_everything(_):
    for task in asyncio.all_tasks():
        task.cancel()
    await asyncio.sleep(60)


async def starts_a_task_that_exits(_):
    async def leave():
        sys.exit(1)

    await asyncio.gather(asyncio.sleep(60), leave())


async def raises_keyboard_interrupt(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    "harm",
    [stops_the_loop, cancels_everything, starts_a_task_that_exits, raises_keyboard_interrupt],
)
def test_guarantee_14_a_step_that_ends_the_loop_fails_alone(effects, release, harm):
    async def waits(_):
        await asyncio.to_thread(release.wait)
        return "served"

    bystander = in_background(effects, waits, parent="bystander")

    with pytest.raises((Explained, RuntimeError)) as raised:
        effects.run(harm, 30, "harm")

    release.set()
    assert "did not finish" not in str(raised.value)
    assert bystander.result(30) == "served"
    assert effects.run(client_of, 30, "later")


def test_guarantee_14_a_task_that_a_finished_step_left_behind_stalls_nobody(effects, release):
    tasks = []

    async def leaves_a_task(_):
        async def blocks():
            release.wait()

        tasks.append(asyncio.create_task(blocks()))

    effects.run(leaves_a_task, 30, "step")

    assert effects.run(client_of, 30, "other") == 2


def test_guarantee_14_blocked_threads_do_not_use_up_the_executor(effects, release):
    async def waits(_):
        await asyncio.to_thread(release.wait)

    for index in range(40):
        in_background(effects, waits, parent=f"p{index}")

    assert effects.run(lambda _: asyncio.to_thread(str, "served"), 30) == "served"
