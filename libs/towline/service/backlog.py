"""Working in batches while everything waits for the API server.

Each wake-up finds the processor's caches cold, and each write to NATS wakes two more processes.
Both cost more than the work that they carry. With no backlog, nothing here delays anything.
"""

import asyncio

CROWD = 8
"""More work in hand than this is a backlog."""

_BATCH = 16
"""A quarter of a watcher's window. With half, the API server runs out of requests."""
_BATCH_SECONDS = 0.25


class Batch:
    """Holds back one worker's results, so that they cross the bus together."""

    def __init__(self) -> None:
        self._size = 0
        self._sent = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    async def join(self, in_hand: int) -> None:
        """`in_hand` is all the work that the worker has, with the results that wait here."""
        self._size += 1
        if in_hand <= CROWD or self._size >= min(_BATCH, in_hand):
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
