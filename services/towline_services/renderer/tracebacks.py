"""Logging what an operator's code raised."""

import logging
import time
import traceback

from towline.engine.errors import authors_traceback, describe

_REPEAT_SECONDS = 300


class TracebackLog:
    """A fault recurs with each retry and each request, so its traceback is not repeated."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._quiet_until: dict[object, float] = {}

    def raised(self, what: str, error: BaseException, controller: str = "") -> None:
        trace, now = authors_traceback(error), time.monotonic()
        places = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(trace))
        key = (controller, type(error), *places)
        if now < self._quiet_until.get(key, 0):
            self._log.error("%s raised %s", what, describe(error))
        else:
            self._quiet_until = {k: until for k, until in self._quiet_until.items() if now < until}
            self._quiet_until[key] = now + _REPEAT_SECONDS
            self._log.error("%s raised", what, exc_info=(type(error), error, trace))
