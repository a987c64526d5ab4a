"""Which of the operator's functions is running, and for how long it may."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from towline.engine.errors import Explained
from towline.protocol.limits import RENDER_SECONDS


class Call(NamedTuple):
    function: str
    """Empty for the program's own code, before it has entered any function."""
    seconds: float
    began: float
    is_effect: bool = False
    """A step or a finalizer, which waits on the outside world."""


class Deadline:
    """The render's thread writes it, and the renderer's pool reads it.

    `overrun` names the functions that may not be called, with why: they have run out of time.
    """

    def __init__(self, overrun: Mapping[str, str] | None = None) -> None:
        self._overrun = overrun or {}
        self.call = Call("", RENDER_SECONDS, time.monotonic())

    def enter(self, function: str, seconds: float, is_effect: bool = False) -> None:
        if function in self._overrun:
            raise Explained(self._overrun[function])
        self.call = Call(function, seconds, time.monotonic(), is_effect)
