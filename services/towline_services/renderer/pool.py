"""One controller's render threads, and the deadline on each function that they run.

A thread that overruns is interrupted and abandoned, and the render starts again with that function
marked as failed.

Renders mostly compute, and more threads would only fight the event loop for the interpreter. So a
thread is added only when those that exist are all standing still.
"""

import asyncio
import contextlib
import contextvars
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field

from towline.engine.deadline import Deadline
from towline.engine.errors import describe
from towline.engine.program import Program, evaluate
from towline.engine.render import Render
from towline.engine.threads import Interrupt, Overruns, interrupt, positions
from towline.protocol.messages import Change, Lookup, Plan, Ticket
from towline.protocol.names import digest
from towline.telemetry import scope
from towline_services.renderer.calls import resolve

_CAPACITY = 64
"""A watcher's window, so that a batch crosses this hop whole."""
_TICK_SECONDS = 0.05
_IDLE_SECONDS = 30
_WAITING_TICKS = 10


@dataclass(eq=False)
class _Job:
    render: Render
    answer: asyncio.Future[Plan | Lookup | None]
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    thread: threading.Thread | None = None
    over: threading.Lock = field(default_factory=threading.Lock)
    """Taken by whichever comes first: the end of the render, or its deadline."""
    position: object = None
    still_ticks: int = 0


class Pool:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._blocks = program.blocks
        self._queue: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._jobs: set[_Job] = set()
        self._threads: set[threading.Thread] = set()
        self._overruns = Overruns()
        self._progress = 0.0
        self._busy = asyncio.Event()
        self.waiting: list[Ticket] = []
        """The renders that wait in the operator's code. They use no CPU, so they take no place."""

    @property
    def capacity(self) -> int:
        return _CAPACITY + len(self.waiting)

    @property
    def busy(self) -> list[str]:
        """The uids of the parents for which it runs what must not run twice at once."""
        return [job.render.change.parent.uid for job in self._jobs if job.render.is_exclusive]

    async def render(self, change: Change) -> tuple[Render, Plan | Lookup]:
        uid = change.parent.uid
        overrun = self._overruns.of(uid, change)
        while True:
            render = Render(change, self.program.spec, deadline=Deadline(overrun))
            render.build = self.program.build
            scope.narrow(scrub=render.scrub)
            scope.recent.remember(render.scrub.values)
            if "" in overrun:
                render.give_up("RenderFailed", overrun[""])
                return render, render.finish()
            job = _Job(render, asyncio.get_running_loop().create_future())
            self._jobs.add(job)
            self._queue.put(job)
            self._busy.set()
            try:
                if not self._threads or (self._blocks and len(self._threads) < len(self._jobs)):
                    self._add_thread()
                if (answer := await job.answer) is not None:
                    return render, answer
            finally:
                self._jobs.remove(job)
            assert job.thread is not None
            function, seconds, _, _ = render.deadline.call
            why = f"it did not finish in {seconds:g} s"
            overrun = overrun | {function: why}
            self._overruns.add(uid, function, job.thread, why, _matcher(change, set(render.read)))

    async def supervise(self, waiting_changed: Callable[[], Awaitable[None]]) -> None:
        while True:
            await self._busy.wait()
            used = time.process_time()
            await asyncio.sleep(_TICK_SECONDS)
            self._enforce_deadlines()
            waiting = self._find_waiting(idle=time.process_time() - used < _TICK_SECONDS / 2)
            if waiting != self.waiting:
                self.waiting = waiting
                await waiting_changed()
            if not (self._jobs or self.waiting):
                self._busy.clear()

    def _enforce_deadlines(self) -> None:
        now = time.monotonic()
        for job in self._jobs:
            _, seconds, began, _ = job.render.deadline.call
            if job.thread and now - began > seconds and job.over.acquire(blocking=False):
                self._threads.discard(job.thread)
                interrupt(job.thread)
                resolve(job.answer, None)
        if not self._queue.empty() and now - self._progress > _TICK_SECONDS:
            for _ in range(min(max(len(self._threads), 1), len(self._jobs) - len(self._threads))):
                self._add_thread()

    def _find_waiting(self, *, idle: bool) -> list[Ticket]:
        """A step waits by its nature. Another function does if it stays put in an idle process."""
        unsure = [job for job in self._jobs if job.thread and job.still_ticks < _WAITING_TICKS]
        where = positions() if idle and unsure else {}
        for job in unsure:
            before, job.position = job.position, job.thread and where.get(job.thread.ident)
            if job.render.deadline.call.is_effect or (job.position and job.position == before):
                job.still_ticks += 1
        return [job.render.change.ticket for job in self._jobs if job.still_ticks >= _WAITING_TICKS]

    def _add_thread(self) -> None:
        thread = threading.Thread(target=self._serve, name=self.program.name, daemon=True)
        thread.start()
        self._threads.add(thread)

    def _serve(self) -> None:
        me = threading.current_thread()
        with contextlib.suppress(Interrupt, queue.Empty):
            while True:
                job = self._queue.get(timeout=_IDLE_SECONDS)
                self._progress = time.monotonic()
                deadline = job.render.deadline
                deadline.call = deadline.call._replace(began=self._progress)
                job.thread = me
                answer = job.context.run(self._evaluate, job.render)
                if not job.over.acquire(blocking=False):
                    break
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    job.answer.get_loop().call_soon_threadsafe(resolve, job.answer, answer)
                del job, answer
        self._threads.discard(me)

    def _evaluate(self, render: Render) -> Plan | Lookup:
        try:
            return evaluate(self.program, render)
        except Interrupt:
            raise
        except BaseException as error:
            broken = Render(render.change, render.spec)
            broken.give_up("RenderFailed", render.scrub(describe(error)))
            render.errors.append(("", error))
            return broken.finish()


def _matcher(change: Change, read: Collection[str]) -> Callable[[object], bool]:
    """Whether a later snapshot gives the same to a function that had read those slots."""

    def inputs(each: Change) -> str:
        children = sorted(child.resource_version for child in each.children if child.slot in read)
        parent = each.parent
        return digest(parent.intent, parent.content, parent.deleting, each.related, children)

    before = inputs(change)
    return lambda later: isinstance(later, Change) and inputs(later) == before
