"""A limit on requests a second, shared fairly: lanes that wait take turns."""

import asyncio
import time
from collections import deque


class FairLimiter:
    """A token bucket that holds one second's worth. A rate of 0 is no limit."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._tokens = self._burst = max(rate, 1)
        self._filled = time.monotonic()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def acquire(self, controller: str) -> None:
        if not self._rate or (not self._waiting and self._take()):
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(controller, deque()).append(turn)
        if self._timer is None:
            self._serve()
        await turn

    def _take(self) -> bool:
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._filled) * self._rate)
        self._filled = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

    def _serve(self) -> None:
        self._timer = None
        while self._waiting and self._take():
            controller = next(iter(self._waiting))
            queue = self._waiting.pop(controller)
            if (turn := queue.popleft()).cancelled():
                self._tokens += 1
            else:
                turn.set_result(None)
            if queue:
                self._waiting[controller] = queue  # to the back
        if self._waiting:
            delay = (1 - self._tokens) / self._rate
            self._timer = asyncio.get_running_loop().call_later(delay, self._serve)
