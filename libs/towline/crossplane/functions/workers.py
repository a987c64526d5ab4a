"""The processes in which a Composition's own templates and programs run.

A thread would not do. KCL is native code, which can't be interrupted and ends its process when it
recurses too far, and one call in a Go template can ask for all the memory there is. A worker has
limits on both, and none of the renderer's environment.
"""

import atexit
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from typing import Any

import msgspec

from towline.authoring.signals import Fail
from towline.crossplane.functions import worker
from towline.crossplane.functions.worker import Answer, Job
from towline.engine.errors import Explained

_KEPT = 2
_MOST = 8
_STALLED_SECONDS = 1.0
_ENDINGS = {
    -signal.SIGPROF: f"it used more than {worker.CPU_SECONDS} s of CPU time",
    -signal.SIGABRT: worker.OUT_OF_MEMORY,
    -signal.SIGSEGV: f"it recursed too deeply, or {worker.OUT_OF_MEMORY.removeprefix('it ')}",
}


class _Worker:
    def __init__(self) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        env = {key: os.environ[key] for key in ("LD_LIBRARY_PATH",) if key in os.environ}
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=env | {"TZ": "UTC"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # a panic may quote a Secret
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def run(self, job: Job, deadline: float) -> Answer | None:
        """None if it is late."""
        try:
            # Under Crossplane a function sees each map with its keys sorted.
            self._connection.send_bytes(msgspec.json.encode(job, order="deterministic"))
            if not self._connection.poll(max(0, deadline - time.monotonic())):
                return None
            return msgspec.json.decode(self._connection.recv_bytes(), type=Answer)
        except (EOFError, OSError):
            status = self._process.wait()
        if status in _ENDINGS:
            raise Fail(_ENDINGS[status])
        raise Explained(f"the process that ran it ended with status {status}")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()


class _Pool:
    """A few workers serve all renders. More are started only while those are all standing still."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._idle: list[_Worker] = []
        self._busy = 0
        self._progress = 0.0

    def run(self, job: Job, seconds: float) -> Answer:
        deadline = time.monotonic() + seconds
        taken, answer = self._take(deadline), None
        try:
            taken = taken or _Worker()
            answer = taken.run(job, deadline)
        finally:
            self._give_back(taken, reusable=answer is not None and not answer.spent)
        if answer is None:
            raise Explained(f"it did not finish in {seconds:.0f} s")
        return answer

    def close(self) -> None:
        with self._changed:
            while self._idle:
                self._idle.pop().close()

    def _take(self, deadline: float) -> _Worker | None:
        """None means that the caller may start one."""
        with self._changed:
            while not self._idle and self._busy >= _KEPT:
                now = time.monotonic()
                if self._busy < _MOST and now - self._progress >= _STALLED_SECONDS:
                    break
                if now >= deadline:
                    raise Explained("it could not start, since other renders are slow")
                self._changed.wait(min(_STALLED_SECONDS / 4, deadline - now))
            self._busy += 1
            self._progress = time.monotonic()
            while self._idle:
                if (taken := self._idle.pop()).alive:
                    return taken
                taken.close()
            return None

    def _give_back(self, taken: _Worker | None, *, reusable: bool) -> None:
        with self._changed:
            self._busy -= 1
            if taken is not None and reusable and len(self._idle) < _KEPT:
                self._idle.append(taken)
            elif taken is not None:
                taken.close()
            self._changed.notify()


_pool = _Pool()
atexit.register(_pool.close)


def run(job: Job, seconds: float) -> Any:
    answer = _pool.run(job, seconds)
    if answer.error:
        raise Fail(answer.error)
    return answer.value
