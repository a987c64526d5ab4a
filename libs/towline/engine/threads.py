"""Threads that the operator's code has not given back. Python can't kill one."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

MAX_THREADS = 4096
"""In one renderer. Past this, most are stuck for good, and only a restart frees them."""

_RETRY_SECONDS = 300


class Interrupt(BaseException):
    """Raised in a thread whose time is up. `except Exception` does not catch it."""


def interrupt(thread: threading.Thread) -> None:
    """Raise Interrupt at the thread's next line of Python.

    Nothing else ends a loop that spins, and one left to spin slows every other thread for good. The
    price is that it may land in a `finally` block or an `__exit__`, and cut that short. So it is
    sent once, and only after the function's deadline. A process for each render would avoid it, but
    could not share what a lifespan hook opens.
    """
    ident = ctypes.c_ulong(thread.ident or 0)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(Interrupt))


def positions() -> dict[int | None, tuple[object, int]]:
    """The instruction that each thread is at, by its `ident`."""
    return {ident: (f.f_code, f.f_lasti) for ident, f in sys._current_frames().items()}


class _Overrun(NamedTuple):
    thread: threading.Thread
    why: str
    same_inputs: Callable[[object], bool]
    until: float


class Overruns:
    """The calls that ran out of time, and whose threads are still stuck.

    Such a function is not called again for that parent with the same inputs, for a while. So
    retries don't pile up threads, and yet an edit is always tried.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_parent: dict[str, dict[str, _Overrun]] = {}

    def add(
        self,
        parent: str,
        function: str,
        thread: threading.Thread,
        why: str,
        same_inputs: Callable[[object], bool],
    ) -> None:
        now = time.monotonic()
        with self._lock:
            self._by_parent = {
                uid: calls
                for uid, calls in self._by_parent.items()
                if any(now < each.until for each in calls.values())
            }
            overrun = _Overrun(thread, why, same_inputs, now + _RETRY_SECONDS)
            self._by_parent[parent] = self._by_parent.get(parent, {}) | {function: overrun}

    def of(self, parent: str, inputs: object) -> dict[str, str]:
        """The functions that may not be called, with why."""
        return {
            function: each.why
            for function, each in self._by_parent.get(parent, {}).items()
            if each.thread.is_alive() and time.monotonic() < each.until and each.same_inputs(inputs)
        }
