"""Free loopback ports.

Ports come from below the range that the kernel hands to outgoing connections, so that a server
can be down for a while and still get its port back. A port is only known to have been free, so
a start that loses the race is tried again.
"""

import random
import socket
from collections.abc import Callable

from towline.sandbox.errors import PortTakenError, SandboxError

HOST = "127.0.0.1"
ATTEMPTS = 5

_CANDIDATES = range(15000, 32768)
_random = random.SystemRandom()  # not the global generator, which parallel tests may seed alike


def free_port() -> int:
    for port in _random.sample(_CANDIDATES, 200):
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port
    raise SandboxError(f"found no free port on {HOST}")


def on_free_ports(start: Callable[[], None]) -> None:
    """Call `start`, which picks its own ports, until it gets to keep them."""
    for _ in range(ATTEMPTS - 1):
        try:
            return start()
        except PortTakenError:
            continue
    return start()
