"""An event loop in a thread of its own, with the operator's lifespan hooks entered on it.

They are entered there because a client belongs to the loop that made it.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import logging
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, TypeVarTuple

from towline.engine.errors import Explained, authors_line, describe
from towline.engine.threads import MAX_THREADS, Interrupt
from towline.operators.nodes import Function

_log = logging.getLogger("towline.renderer")

_RETRY_SECONDS = 10

T = TypeVar("T")
Args = TypeVarTuple("Args")

Effect = Callable[[Mapping[str, Any]], Awaitable[Any]]
"""It is given what the hooks yielded."""


@dataclass(eq=False)
class Call:
    """One run of a step or a finalizer. It may be moved from one loop to another."""

    function: str
    effect: Effect
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    result: concurrent.futures.Future[Any] = field(default_factory=concurrent.futures.Future)
    loop: "EventLoop | None" = None
    moves: int = 0
    blocked_at: str = ""
    """Where it was last seen to block its loop."""


_origin: contextvars.ContextVar[Call | None] = contextvars.ContextVar("origin", default=None)


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__()
        # The usual handful of threads would let a few parents' blocked calls starve the others'.
        self.threads = concurrent.futures.ThreadPoolExecutor(MAX_THREADS)

    def run_in_executor(
        self, executor: Any, func: Callable[[*Args], T], *args: *Args
    ) -> asyncio.Future[T]:
        """A thread keeps the caller's context, so that its log lines mask the same Secrets."""
        executor = executor or self.threads
        if isinstance(executor, concurrent.futures.ThreadPoolExecutor):
            context = contextvars.copy_context()
            return super().run_in_executor(executor, lambda: context.run(func, *args))
        return super().run_in_executor(executor, func, *args)

    def close(self) -> None:
        self.threads.shutdown(wait=False)
        super().close()


class EventLoop:
    def __init__(self, name: str, lifespans: Mapping[str, Function]) -> None:
        self.loop = _Loop()
        self.loop.set_task_factory(self._make_task)
        self.calls: dict[Call, concurrent.futures.Future[Any]] = {}
        self.missed_pings = 0
        self.failure = ""
        """Why the hooks could not be entered."""
        self.entering: tuple[str, float] | None = None
        """The hook that is starting, and since when."""
        self._lifespans = lifespans
        self._shared: dict[str, Any] = {}
        self._origins: weakref.WeakKeyDictionary[object, Call | None] = weakref.WeakKeyDictionary()
        self._stopping = asyncio.Event()
        self._wanted = asyncio.Event()
        self._entered: asyncio.Future[str] = self.loop.create_future()
        self._main: asyncio.Task[Any] | None = None
        self.serving = True
        self.thread = threading.Thread(target=self._serve, name=f"{name}-steps", daemon=True)
        self.thread.start()

    def submit(self, call: Call) -> None:
        call.loop, run = self, self._run(call)
        try:
            self.calls[call] = call.context.copy().run(
                asyncio.run_coroutine_threadsafe, run, self.loop
            )
        except RuntimeError:  # it has just died, which the watchdog is about to notice
            run.close()
            self.calls[call] = concurrent.futures.Future()

    def withdraw(self, call: Call) -> None:
        call.loop = None
        with contextlib.suppress(RuntimeError):
            self.calls.pop(call).cancel()

    def ping(self) -> None:
        self.missed_pings += 1
        if self.missed_pings == 1:
            self._soon(lambda: setattr(self, "missed_pings", 0))

    def culprit(self) -> tuple[Call | None, str]:
        """The call whose task, or whose task's offspring, is running now; and at which line."""
        task = asyncio.current_task(self.loop)
        frame = sys._current_frames().get(self.thread.ident or 0)
        line = authors_line(traceback.walk_stack(frame)) if frame else ""
        return None if task is None else self._origins.get(task), line or "an unknown line"

    def stop(self) -> None:
        def wake() -> None:
            self._stopping.set()
            self._wanted.set()

        self._soon(wake)  # in one call: the loop may have closed before a second

    def _soon(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):
            self.loop.call_soon_threadsafe(callback)

    def _make_task(self, loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        task = asyncio.Task(coroutine, loop=loop, **options)
        self._origins[task] = _origin.get()
        return task

    async def _run(self, call: Call) -> None:
        _origin.set(call)
        self._origins[asyncio.current_task()] = call
        self._wanted.set()
        try:
            if failure := await asyncio.shield(self._entered):
                raise Explained(failure)
            if call.loop is self:
                self._settle(call, call.result.set_result, await call.effect(self._shared))
        except asyncio.CancelledError:
            # If the loop itself is ending, the call goes to another.
            if self.serving and not (self._main and self._main.cancelling()):
                self._settle(call, call.result.set_exception, Explained("it was cancelled"))
        except Exception as error:
            self._settle(call, call.result.set_exception, error)
        except BaseException as error:
            said = "it called sys.exit" if isinstance(error, SystemExit) else describe(error)
            self._settle(call, call.result.set_exception, RuntimeError(said))

    def _settle(self, call: Call, settle: Callable[[Any], None], outcome: object) -> None:
        if call.loop is self:
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                settle(outcome)

    def _serve(self) -> None:
        # An Interrupt may land anywhere, even in the loop's own shutdown.
        with (
            contextlib.suppress(Interrupt),
            asyncio.Runner(loop_factory=lambda: self.loop) as runner,
        ):
            try:
                runner.run(self._live())
            except BaseException as error:
                _log.error("the steps' event loop has died: %s", describe(error))
            finally:
                self.serving = False

    async def _live(self) -> None:
        """One task enters and leaves every hook, as their task groups and context need."""
        self._main = asyncio.current_task()
        while not self._stopping.is_set():
            try:
                async with contextlib.AsyncExitStack() as stack:
                    while failure := await self._enter(stack):
                        self.failure = failure
                        await self._rest(failure, _RETRY_SECONDS)
                        if self._stopping.is_set():
                            return
                    self.failure = ""
                    self._entered.set_result("")
                    await self._stopping.wait()
            except (Exception, SystemExit) as error:
                # At shutdown, or when a task of a hook's dies. Every hook has been left.
                self._shared = {}
                await self._rest(f"a lifespan hook ended with {describe(error)}", None)

    async def _rest(self, failure: str, seconds: float | None) -> None:
        """Fail the calls that wait for the hooks, and wait for another to want them."""
        _log.error(failure)
        if not self._entered.done():
            self._entered.set_result(failure)
        self._entered = self.loop.create_future()
        self._wanted.clear()
        if not self._stopping.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), seconds)

    async def _enter(self, stack: contextlib.AsyncExitStack) -> str:
        for name, hook in self._lifespans.items():
            if name not in self._shared:
                self.entering = (name, time.monotonic())
                try:
                    manager = contextlib.asynccontextmanager(hook)()
                    self._shared[name] = await stack.enter_async_context(manager)
                except (Exception, SystemExit) as error:
                    return f'lifespan "{name}" failed to start: {describe(error)}'
                finally:
                    self.entering = None
        return ""
