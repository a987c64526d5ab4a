"""What a step or a finalizer can do besides return."""

import logging
from typing import Protocol


class Recorder(Protocol):
    def event(self, reason: str, message: str, warning: bool, *, counts: bool) -> None: ...

    def requeue(self, after: float) -> None: ...


class Context:
    """Given to a parameter annotated `Context`.

    `log` is a standard logger. Its lines carry the parent and the trace id, and the values of the
    Secrets in this reconcile are masked in them.
    """

    def __init__(self, recorder: Recorder, log: logging.Logger) -> None:
        self._recorder = recorder
        self.log = log

    def event(self, reason: str, message: str, warning: bool = False) -> None:
        """Post an Event on the parent. A repeat adds to that Event's count."""
        self._recorder.event(reason, message, warning, counts=True)

    def requeue(self, after: float) -> None:
        """Reconcile this parent again in `after` seconds, even if nothing changes."""
        self._recorder.requeue(after)
