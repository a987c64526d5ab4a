"""What every part of the sandbox shares: it runs alone, or in the workspace of a larger part."""

import http.client
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Self

from towline.sandbox.workspace import Workspace


class Part(ABC):
    """A context manager: entering starts it and waits until it serves, leaving removes it."""

    _workspace: Workspace

    @property
    def directory(self) -> Path:
        """The temporary directory that holds its data and logs."""
        return self._workspace.directory

    def __enter__(self) -> Self:
        self._workspace = Workspace()
        try:
            self._start()
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stop()

    @abstractmethod
    def _start(self) -> None: ...

    def _stop(self) -> None:
        self._workspace.close()

    def _start_parts(self, *parts: "Part") -> None:
        for part in parts:
            part._workspace = self._workspace
        concurrently(*(part._start for part in parts))


def concurrently(*calls: Callable[[], None]) -> None:
    """Wait for all the calls, or for the first to fail.

    The rest are not waited for, nor are they after Ctrl-C: closing the workspace ends them.
    """
    outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def run(call: Callable[[], None]) -> None:
        try:
            call()
        except BaseException as error:
            outcomes.put(error)
        else:
            outcomes.put(None)

    for call in calls:
        threading.Thread(target=run, args=[call], name="sandbox-start", daemon=True).start()
    for _ in calls:
        if error := outcomes.get():
            raise error


def answers(connection: http.client.HTTPConnection, path: str, **headers: str) -> bool:
    """Whether a GET gives 200. Unlike urllib, http.client ignores the user's proxy settings."""
    with closing(connection):
        try:
            connection.request("GET", path, headers=headers)
            with connection.getresponse() as response:
                response.read()
                return response.status == 200
        except (OSError, http.client.HTTPException):
            return False
