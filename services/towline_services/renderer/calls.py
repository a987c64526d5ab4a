"""The threads in which one hook runs. They are its own, so no slot or other hook holds it up."""

import asyncio
import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from towline.engine.errors import Explained
from towline.engine.threads import Interrupt, interrupt

T = TypeVar("T")

MAX_CALLS = 64
"""Of one hook at once. More wait their turn, within their own deadline."""


@dataclass(eq=False)
class _Call:
    function: Callable[[], Any]
    answer: asyncio.Future[tuple[Any, BaseException | None]]
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    over: threading.Lock = field(default_factory=threading.Lock)
    """Taken by whichever comes first: the end of the call, or its deadline."""


class _Thread(threading.Thread):
    def __init__(self, name: str) -> None:
        super().__init__(name=name, daemon=True)
        self.inbox: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        self.start()

    def run(self) -> None:
        with contextlib.suppress(Interrupt, RuntimeError):  # the latter if the loop has closed
            while call := self.inbox.get():
                outcome: tuple[Any, BaseException | None]
                try:
                    outcome = (call.context.run(call.function), None)
                except BaseException as error:
                    outcome = (None, error)
                if not call.over.acquire(blocking=False):
                    return
                call.answer.get_loop().call_soon_threadsafe(resolve, call.answer, outcome)
                del call, outcome


class Calls:
    def __init__(self, name: str) -> None:
        self._name = name
        self._idle: list[_Thread] = []
        self._turns = asyncio.Semaphore(MAX_CALLS)

    async def call(
        self, function: Callable[[], T], seconds: float
    ) -> tuple[T | None, BaseException | None]:
        """What it returned, or what it raised. A thread that overruns is interrupted, and left."""
        try:
            async with asyncio.timeout(seconds), self._turns:
                thread = self._idle.pop() if self._idle else _Thread(self._name)
                call = _Call(function, asyncio.get_running_loop().create_future())
                thread.inbox.put(call)
                try:
                    return await call.answer
                finally:
                    if call.over.acquire(blocking=False):
                        interrupt(thread)
                    else:
                        self._idle.append(thread)
        except TimeoutError:
            return None, Explained(f"it did not finish in {seconds:g} s")

    def close(self) -> None:
        while self._idle:
            self._idle.pop().inbox.put(None)


def resolve(future: asyncio.Future[T], outcome: T) -> None:
    if not future.done():
        future.set_result(outcome)
