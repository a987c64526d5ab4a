"""Waiting on conditions."""

import time


def eventually(check, timeout=60):
    """Call `check` until it returns something true, and return that.

    It may fail an assertion or miss a key meanwhile. The last such failure is the one reported.
    """
    __tracebackhide__ = True
    give_up = time.monotonic() + timeout
    pause = 0.02
    while True:
        try:
            if result := check():
                return result
            failure = AssertionError(f"still {result!r} after {timeout} s")
        except (AssertionError, LookupError, TypeError) as error:
            failure = error
        if time.monotonic() > give_up:
            raise failure
        time.sleep(pause)
        pause = min(pause * 1.3, 0.25)
