"""A script that cleans up after a workspace: `janitor.py OWNER_PID DIRECTORY`.

Its standard input lists the servers, a line `+PID` when one starts and `-PID` when it has been
reaped. At a line `0`, or when the owner is gone, however it died, the janitor kills the servers
still listed and removes the directory. It imports only the standard library.
"""

import os
import select
import shutil
import signal
import sys
import time
from contextlib import suppress


def servers_left_by(owner: int) -> set[int]:
    servers: set[int] = set()
    pending = b""
    while True:
        if not select.select([0], [], [], 0.5)[0]:
            # A fork of the owner can hold the pipe open after the owner has died.
            if os.getppid() != owner:
                return servers
            continue
        if not (chunk := os.read(0, 4096)):
            return servers
        *lines, pending = (pending + chunk).split(b"\n")
        for pid in map(int, lines):
            if pid > 0:
                servers.add(pid)
            elif pid < 0:
                servers.discard(-pid)
            else:
                return servers


def main(owner: int, directory: str) -> None:
    for pid in servers_left_by(owner):
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
    for _ in range(20):  # a dying server may still be creating files
        shutil.rmtree(directory, ignore_errors=True)
        if not os.path.lexists(directory):
            return
        time.sleep(0.1)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    main(int(sys.argv[1]), sys.argv[2])
