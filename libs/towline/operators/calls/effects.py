"""Where a controller's steps and finalizers run, and what happens when one blocks.

They share one event loop, and a watchdog pings it. If it stops answering while others wait, the
call that blocks it keeps that loop to itself, until it returns or its time is up. The others start
again on a new one. For a while, each call of the blocking function then gets a private loop, so
that many parents with the same mistake don't stall the shared loop one after another.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import logging
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from towline.engine.errors import Explained, describe
from towline.engine.threads import Interrupt, Overruns, interrupt
from towline.operators.calls.event_loop import Call, Effect, EventLoop
from towline.operators.nodes import Function

_log = logging.getLogger("towline.renderer")

_PING_SECONDS = 0.1
_STALLED_PINGS = 10
"""Counted in pings, not seconds, so that a process that was frozen or starved blames nobody."""
_MAX_MOVES = 3
_ISOLATION_SECONDS = 600
_SPARE_SECONDS = 30
_SLOW_HOOK_SECONDS = 15
_STUCK_HOOK_SECONDS = 600
_STOP_SECONDS = 10
_REMEDY = "await it, or run it with asyncio.to_thread"


class Effects:
    def __init__(self, name: str, lifespans: Mapping[str, Function]) -> None:
        self._name = name
        self._lifespans = lifespans
        self._lock = threading.RLock()
        self._shared: EventLoop | None = None
        self._private: dict[EventLoop, float] = {}
        """Each with when it last had a call."""
        self._retired: set[EventLoop] = set()
        """They take no new calls, and end with their last."""
        self._isolated: dict[str, float] = {}
        """The functions that get private loops, with until when."""
        self._overruns = Overruns()
        self._watchdog: threading.Thread | None = None
        self._abandoned: list[threading.Thread] = []

    @property
    def problem(self) -> str:
        """Why no step can run, if a lifespan hook is the cause."""
        shared = self._shared
        return "" if shared is None else shared.failure or _slow_hook(shared, _SLOW_HOOK_SECONDS)

    @property
    def needs_restart(self) -> str:
        """A hook may fail because its run on a blocked loop still holds a lock or a port."""
        if self.problem and any(thread.is_alive() for thread in self._abandoned):
            return f"{self.problem}, and a blocked step keeps its earlier run from ending"
        return "" if self._shared is None else _slow_hook(self._shared, _STUCK_HOOK_SECONDS)

    def start(self) -> EventLoop:
        with self._lock:
            if self._shared is None:
                self._shared = EventLoop(self._name, self._lifespans)
            return self._shared

    def run(
        self, effect: Effect, timeout: float, function: str = "", parent: str = "", inputs: str = ""
    ) -> Any:
        """Await `effect(what the hooks yielded)`, and block this thread for its result."""
        if why := self._overruns.of(parent, inputs).get(function):
            raise Explained(why)
        call = Call(function, effect)
        with self._lock:
            self._place(call)
        finished = concurrent.futures.wait([call.result], timeout).done
        with self._lock:
            if (loop := call.loop) is not None:
                loop.withdraw(call)
            if finished or loop is None:
                return call.result.result(0)
            why = f"it did not finish in {timeout:g} s"
            if hook := _slow_hook(loop, 0):
                why += f": {hook}"
            elif loop.missed_pings > 1 and (blocker := loop.culprit())[0] is call:
                why += f": it blocks the event loop at {blocker[1]}; {_REMEDY}"
                self._overruns.add(parent, function, loop.thread, why, lambda now: now == inputs)
                self._isolate(call)
                self._retire(loop)
        raise Explained(why)

    def run_in_thread(
        self,
        effect: Callable[[Mapping[str, Any]], Any],
        timeout: float,
        function: str = "",
        parent: str = "",
        inputs: str = "",
    ) -> Any:
        """As `run`, for a plain function. It has a thread of its own, and blocks nothing else."""
        outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()
        outcome.set_running_or_notify_cancel()
        threads: list[threading.Thread] = []

        async def start(shared: Mapping[str, Any]) -> Any:
            if not threads:  # it is called again if it is moved to another loop
                work = (_settle, outcome, lambda: effect(shared))
                run = contextvars.copy_context().run
                threads.append(threading.Thread(target=run, args=work, name=function, daemon=True))
                threads[0].start()
            result = await asyncio.wrap_future(outcome)
            return await result if inspect.isawaitable(result) else result

        try:
            return self.run(start, timeout, function, parent, inputs)
        except Explained as error:
            if threads and not outcome.done():
                interrupt(threads[0])
                self._overruns.add(parent, function, threads[0], str(error), inputs.__eq__)
            raise

    def stop(self) -> None:
        with self._lock:
            loops = self._loops()
            self._shared, self._private, self._retired = None, {}, set()
        give_up = time.monotonic() + _STOP_SECONDS
        for loop in loops:
            loop.stop()
        for loop in loops:
            loop.thread.join(max(0, give_up - time.monotonic()))

    def _loops(self) -> list[EventLoop]:
        return [*filter(None, [self._shared]), *self._private, *self._retired]

    def _place(self, call: Call) -> None:
        now = time.monotonic()
        if now < self._isolated.get(call.function, 0):
            loop = next((each for each in self._private if not each.calls), None)
            loop = loop or EventLoop(self._name, self._lifespans)
            self._private[loop] = now
        else:
            loop = self.start()
        loop.submit(call)
        if self._watchdog is None:
            self._watchdog = threading.Thread(target=self._watch, name="watchdog", daemon=True)
            self._watchdog.start()

    def _watch(self) -> None:
        while True:
            time.sleep(_PING_SECONDS)
            with self._lock:
                for loop in self._loops():
                    self._inspect(loop)
                if not (self._private or self._retired or (self._shared and self._shared.calls)):
                    self._watchdog = None
                    return

    def _inspect(self, loop: EventLoop) -> None:
        if not loop.serving:
            self._died(loop)
        elif loop.calls:
            if loop in self._private:
                self._private[loop] = time.monotonic()
            if loop.entering is None:  # a hook may take its time to start
                loop.ping()
            if loop.missed_pings >= _STALLED_PINGS and loop.entering is None:
                self._stalled(loop)
        elif loop in self._retired:
            self._retired.remove(loop)
            if loop.missed_pings:
                interrupt(loop.thread)
            loop.stop()
        elif loop in self._private and time.monotonic() - self._private[loop] > _SPARE_SECONDS:
            del self._private[loop]
            loop.stop()

    def _stalled(self, loop: EventLoop) -> None:
        if all(call.blocked_at for call in loop.calls) and len(loop.calls) == 1:
            return
        culprit, line = loop.culprit()
        if culprit is not None and not culprit.blocked_at:
            culprit.blocked_at = line
            said = ("%s blocks the event loop at %s; %s", culprit.function, line, _REMEDY)
            culprit.context.copy().run(_log.warning, *said)
        elif culprit is None:
            _log.warning("%s: a task or a callback blocks the event loop at %s", self._name, line)
        others = [call for call in loop.calls if call is not culprit]
        if culprit is not None and (others or loop is not self._shared):
            self._isolate(culprit)
        if others:
            self._retire(loop)
            self._move(others, f"something keeps blocking the event loop, at {line}")

    def _died(self, loop: EventLoop) -> None:
        """Any of its calls may be the cause, so each is tried by itself."""
        calls = list(loop.calls)
        self._retire(loop)
        self._retired.remove(loop)
        for call in calls:
            self._isolate(call)
        self._move(
            calls, "it keeps ending the event loop, by loop.stop, sys.exit or cancelling all"
        )

    def _move(self, calls: list[Call], why_not: str) -> None:
        for call in calls:
            assert call.loop is not None
            call.loop.withdraw(call)
            call.moves += 1
            try:
                if call.moves > _MAX_MOVES:
                    raise Explained(why_not)
                if not call.result.done():
                    self._place(call)
            except Exception as error:  # also when the process has no thread or file to spare
                with contextlib.suppress(concurrent.futures.InvalidStateError):
                    call.result.set_exception(error)

    def _isolate(self, call: Call) -> None:
        self._isolated[call.function] = time.monotonic() + _ISOLATION_SECONDS

    def _retire(self, loop: EventLoop) -> None:
        if loop is self._shared:
            self._shared = None
        self._private.pop(loop, None)
        self._retired.add(loop)
        self._abandoned = [each for each in (*self._abandoned, loop.thread) if each.is_alive()]


def _settle(outcome: concurrent.futures.Future[Any], work: Callable[[], Any]) -> None:
    with contextlib.suppress(Interrupt):
        try:
            outcome.set_result(work())
        except Interrupt:
            raise
        except BaseException as error:
            ordinary = isinstance(error, Exception) and not isinstance(error, StopIteration)
            outcome.set_exception(error if ordinary else RuntimeError(describe(error)))


def _slow_hook(loop: EventLoop, seconds: float) -> str:
    entering = loop.entering
    if entering is None or time.monotonic() - entering[1] < seconds:
        return ""
    return f'lifespan "{entering[0]}" is still starting'
