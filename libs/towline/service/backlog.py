"""Working in batches while everything waits for the API server.

Each wake-up finds the processor's caches cold, and each write to NATS wakes two more processes.
Both cost more than the work that they carry. With no backlog, nothing here delays anything.
"""

import asyncio
import time

CROWD = 8
"""More work in hand than this is a backlog."""

_BATCH = 16
"""A quarter of a watcher's window. With half, the API server runs out of requests."""
_BATCH_SECONDS = 0.25
_PAUSE_SHARE = 1 / 20
_MAX_PAUSE_SECONDS = 0.04
_BACKLOG_SECONDS = 0.4
_IDLE_TURN_SECONDS = 100e-6
_MAX_IDLE_TURN_SECONDS = 900e-6
_IDLE_TURNS = 3


class Batch:
    """Holds back one worker's results, so that they cross the bus together."""

    def __init__(self) -> None:
        self._size = 0
        self._sent = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    async def join(self, held: int) -> None:
        """`held` is all the work that the worker has in hand, with the results that wait here."""
        self._size += 1
        if held <= CROWD or self._size >= min(_BATCH, held):
            self._send()
            return
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._send)
        await self._sent.wait()

    def _send(self) -> None:
        self._size = 0
        if self._timer is not None:
            self._timer.cancel()
            self._sent.set()
            self._sent, self._timer = asyncio.Event(), None


class Coalescer:
    """Lets events gather in the sockets: a loop that has run out of work pauses for a moment.

    It pauses only when idle, so a process with no CPU to spare loses none.
    """

    def __init__(self) -> None:
        self._until = 0.0
        self._pause = 0.0
        self._quickest = _MAX_IDLE_TURN_SECONDS / 3
        self._running = False

    def backlog(self, age: float) -> None:
        """Say that a reconcile which wrote has taken `age` seconds, and that many more wait."""
        self._pause = min(max(age, 0) * _PAUSE_SHARE, _MAX_PAUSE_SECONDS)
        self._until = time.monotonic() + _BACKLOG_SECONDS
        if not self._running:
            self._running = True
            asyncio.get_running_loop().call_soon(self._turn, 0, 0)

    def _turn(self, last: float, idle_turns: int) -> None:
        took = time.monotonic() - last
        self._quickest = min(self._quickest, took)  # where system calls are slow, so is every turn
        idle_turns = idle_turns + 1 if took < max(_IDLE_TURN_SECONDS, 3 * self._quickest) else 0
        if idle_turns == _IDLE_TURNS:
            time.sleep(self._pause)
            idle_turns = 0
        self._running = (now := time.monotonic()) < self._until
        if self._running:
            asyncio.get_running_loop().call_soon(self._turn, now, idle_turns)
