"""A worker's own side: it does one job at a time, and ends when its connection does."""

import contextlib
import importlib
import resource
import signal
import sys
from multiprocessing.connection import Connection
from typing import Any, Literal

import msgspec

from towline.authoring.signals import Fail

CPU_SECONDS = 5
MEMORY_BYTES = 256 * 2**20
MAX_OUTPUT_BYTES = 8 * 2**20
OUT_OF_MEMORY = f"it needed more than {MEMORY_BYTES >> 20} MiB of memory"
TOO_LARGE = f"its output is larger than {MAX_OUTPUT_BYTES >> 20} MiB"

_SPENT_BYTES = 128 * 2**20


class Job(msgspec.Struct):
    language: Literal["go", "kcl", "python"]
    action: Literal["check", "run", "locate"]
    source: str
    options: dict[str, Any]
    data: Any = None


class Answer(msgspec.Struct):
    value: Any = None
    error: str = ""
    spent: bool = False
    """The process has grown, and should be replaced."""


def _do(job: Job) -> Answer:
    language = importlib.import_module(f"towline.crossplane.functions.languages.{job.language}")
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # its signal ends the process
    try:
        answer = Answer(getattr(language, job.action)(job))
    except Fail as failure:
        answer = Answer(error=str(failure))
    except RecursionError:
        answer = Answer(error="it recursed too deeply")
    except MemoryError:
        answer = Answer(error=OUT_OF_MEMORY, spent=True)
    signal.setitimer(signal.ITIMER_PROF, 0)
    return answer


def _peak() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _serve(connection: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core would hold credentials
    with contextlib.suppress(ValueError):  # macOS refuses it, and so does a lower hard limit
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    sys.setrecursionlimit(5000)  # so that a template's own limit on depth comes first
    # Linux starts the count at the peak of the process that started this one.
    spent_at = max(_SPENT_BYTES, _peak())
    with contextlib.suppress(EOFError, OSError):
        while True:
            answer = _do(msgspec.json.decode(connection.recv_bytes(), type=Job))
            answer.spent |= _peak() > spent_at
            connection.send_bytes(msgspec.json.encode(answer))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
