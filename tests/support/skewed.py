"""The `towline` command on a node whose clock is SKEW seconds ahead."""

import os
import sys
import time

COMMAND = (sys.executable, "-m", "tests.support.skewed")

if __name__ == "__main__":
    skew, now, now_ns, gmtime = int(os.environ["SKEW"]), time.time, time.time_ns, time.gmtime
    time.time = lambda: now() + skew
    time.time_ns = lambda: now_ns() + skew * 10**9
    time.gmtime = lambda seconds=None: gmtime(time.time() if seconds is None else seconds)

    from towline_services.cli import main

    main()
