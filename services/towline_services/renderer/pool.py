"""One controller's render threads, and the deadline on each function that they run.

Python can't kill a thread. One that overruns is interrupted if it is running Python, and abandoned
either way; the render starts again with that function marked as failed. While the thread lives,
the function is not called for that parent again, so retries can't pile up threads.

Renders mostly compute, and more threads would only fight the event loop for the interpreter. So a
thread is added only when those that exist are all standing still.
"""

import asyncio
import contextlib
import contextvars
import ctypes
import queue
import threading
import time
from dataclasses import dataclass, field

from towline.engine.deadline import Deadline
from towline.engine.errors import describe
from towline.engine.program import Program, evaluate
from towline.engine.render import Render
from towline.protocol.messages import Change, Lookup, Plan
from towline.telemetry import scope

_TICK_SECONDS = 0.05
_IDLE_SECONDS = 30
_MAX_ABANDONED = 100
"""Threads stuck in one function, after which it is not called for any parent."""


class _Interrupt(BaseException):
    pass


@dataclass(eq=False)
class _Job:
    render: Render
    answer: asyncio.Future[Plan | Lookup | None]
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    thread: threading.Thread | None = None
    over: threading.Lock = field(default_factory=threading.Lock)
    """Taken by whichever comes first: the end of the render, or its deadline."""


class Pool:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._blocks = program.blocks
        self.capacity = 64 if self._blocks else 16
        self._queue: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._jobs: set[_Job] = set()
        self._threads: set[threading.Thread] = set()
        self._abandoned: dict[threading.Thread, tuple[str, str, str]] = {}
        self._progress = 0.0
        self._ticker: asyncio.TimerHandle | None = None

    async def render(self, change: Change) -> tuple[Render, Plan | Lookup]:
        loop, stuck = asyncio.get_running_loop(), self._still_stuck(change.parent.uid)
        while True:
            render = Render(change, self._program.spec, deadline=Deadline(stuck))
            scope.narrow(scrub=render.scrub)
            if "" in stuck:
                render.give_up("RenderFailed", stuck[""])
                return render, render.finish()
            job = _Job(render, loop.create_future())
            self._jobs.add(job)
            job.answer.add_done_callback(lambda _, job=job: self._jobs.discard(job))  # type: ignore[misc]
            self._queue.put(job)
            if not self._threads or (self._blocks and len(self._threads) < len(self._jobs)):
                self._add_thread()
            if self._ticker is None:
                self._ticker = loop.call_later(_TICK_SECONDS, self._tick)
            if (answer := await job.answer) is not None:
                return render, answer
            name, seconds, _, _ = render.deadline.call
            stuck = {**stuck, name: f"it did not finish in {seconds:g} s"}
            assert job.thread is not None
            self._abandoned[job.thread] = (change.parent.uid, name, stuck[name])

    def _still_stuck(self, uid: str) -> dict[str, str]:
        if not self._abandoned:
            return {}
        self._abandoned = {t: what for t, what in self._abandoned.items() if t.is_alive()}
        names = [name for _, name, _ in self._abandoned.values()]
        return {
            name: why
            for parent, name, why in self._abandoned.values()
            if parent == uid or names.count(name) >= _MAX_ABANDONED
        }

    def _tick(self) -> None:
        now = time.monotonic()
        for job in list(self._jobs):
            _, seconds, began, _ = job.render.deadline.call
            if job.thread and now - began > seconds and job.over.acquire(blocking=False):
                self._threads.discard(job.thread)
                ident, interrupt = ctypes.c_ulong(job.thread.ident or 0), _Interrupt
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(interrupt))
                _resolve(job.answer, None)
        if not self._queue.empty() and now - self._progress > _TICK_SECONDS:
            for _ in range(min(max(len(self._threads), 1), len(self._jobs) - len(self._threads))):
                self._add_thread()
        loop = asyncio.get_running_loop()
        self._ticker = loop.call_later(_TICK_SECONDS, self._tick) if self._jobs else None

    def _add_thread(self) -> None:
        thread = threading.Thread(target=self._serve, name=self._program.name, daemon=True)
        self._threads.add(thread)
        thread.start()

    def _serve(self) -> None:
        me = threading.current_thread()
        with contextlib.suppress(_Interrupt, queue.Empty):
            while True:
                job = self._queue.get(timeout=_IDLE_SECONDS)
                self._progress = time.monotonic()
                job.render.deadline.call = job.render.deadline.call._replace(began=self._progress)
                job.thread = me
                answer = job.context.run(self._evaluate, job.render)
                if not job.over.acquire(blocking=False):
                    break
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    job.answer.get_loop().call_soon_threadsafe(_resolve, job.answer, answer)
                del job, answer
        self._threads.discard(me)

    def _evaluate(self, render: Render) -> Plan | Lookup:
        try:
            return evaluate(self._program, render)
        except _Interrupt:
            raise
        except BaseException as error:
            broken = Render(render.change, render.spec)
            broken.give_up("RenderFailed", render.scrub(describe(error)))
            render.errors.append(("", error))
            return broken.finish()


def _resolve(future: asyncio.Future[Plan | Lookup | None], answer: Plan | Lookup | None) -> None:
    if not future.done():
        future.set_result(answer)
