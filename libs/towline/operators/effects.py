"""Where a controller's steps and finalizers run: an event loop in a thread of its own.

One that blocks the loop therefore holds up no other controller. The operator's lifespan hooks are
entered on this loop, since a client belongs to the loop that made it.
"""

import asyncio
import concurrent.futures
import contextlib
import logging
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from towline.engine.errors import Explained, describe
from towline.operators.nodes import Function

_log = logging.getLogger("towline.renderer")

_STOP_SECONDS = 10


class Effects:
    def __init__(self, name: str, lifespans: Mapping[str, Function]) -> None:
        self._name = name
        self._lifespans = lifespans
        self._lock = threading.Lock()
        self._running: _Loop | None = None

    def start(self) -> "_Loop":
        with self._lock:
            if self._running is None:
                self._running = _Loop(self._name, self._lifespans)
            return self._running

    def run(self, call: Callable[[Mapping[str, Any]], Awaitable[Any]], timeout: float) -> Any:
        """Await `call(what the hooks yielded)`, and block this thread for its result."""
        running = self.start()
        future = asyncio.run_coroutine_threadsafe(running.call(call), running.loop)
        if not concurrent.futures.wait([future], timeout).done:
            future.cancel()
            raise Explained(f"it did not finish in {timeout:g} s")
        return future.result()

    def stop(self) -> None:
        with self._lock:
            running, self._running = self._running, None
        if running is not None:
            running.stop()


class _Loop:
    def __init__(self, name: str, lifespans: Mapping[str, Function]) -> None:
        self.loop = asyncio.new_event_loop()
        self._lifespans = lifespans
        self._shared: dict[str, Any] = {}
        self._stopping = asyncio.Event()
        self._wanted = asyncio.Event()
        self._entered: asyncio.Future[str] = self.loop.create_future()
        self._thread = threading.Thread(target=self._serve, name=f"{name}-steps", daemon=True)
        self._thread.start()

    async def call(self, call: Callable[[Mapping[str, Any]], Awaitable[Any]]) -> Any:
        self._wanted.set()
        if failure := await asyncio.shield(self._entered):
            raise Explained(failure)
        try:
            return await call(self._shared)
        except SystemExit as error:
            raise RuntimeError("it called sys.exit") from error

    def stop(self) -> None:
        def wake() -> None:
            self._stopping.set()
            self._wanted.set()

        # In one call: the loop may have closed before a second.
        self.loop.call_soon_threadsafe(wake)
        self._thread.join(_STOP_SECONDS)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._live())

    async def _live(self) -> None:
        """One task enters and leaves every hook, as their task groups and context need."""
        while not self._stopping.is_set():
            try:
                async with contextlib.AsyncExitStack() as stack:
                    while failure := await self._enter(stack):
                        await self._rest(failure)
                        if self._stopping.is_set():
                            return
                    self._entered.set_result("")
                    await self._stopping.wait()
            except (Exception, SystemExit) as error:
                # At shutdown, or when a task of a hook's dies. Every hook has been left.
                self._shared = {}
                await self._rest(f"a lifespan hook ended with {describe(error)}")

    async def _rest(self, failure: str) -> None:
        """Fail the calls that wait for the hooks, and wait for another to want them."""
        _log.error(failure)
        if not self._entered.done():
            self._entered.set_result(failure)
        self._entered = self.loop.create_future()
        self._wanted.clear()
        if not self._stopping.is_set():
            await self._wanted.wait()

    async def _enter(self, stack: contextlib.AsyncExitStack) -> str:
        for name, hook in self._lifespans.items():
            if name not in self._shared:
                try:
                    manager = contextlib.asynccontextmanager(hook)()
                    self._shared[name] = await stack.enter_async_context(manager)
                except (Exception, SystemExit) as error:
                    return f'lifespan "{name}" failed to start: {describe(error)}'
        return ""
