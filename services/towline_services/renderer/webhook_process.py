"""The renderer's hold on the process that serves its hooks.

A thread would not do. Slots that compute take the interpreter from every other thread, and a write
to the cluster must not wait for them. The process loads the target again, and ends with the
renderer. It has no port for probes or metrics: the renderer asks it.
"""

import asyncio
import itertools
import multiprocessing
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from typing import Literal, NamedTuple

import prometheus_client
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from towline.protocol.errors import TowlineError
from towline.protocol.settings import Settings
from towline.telemetry import metrics

Question = Literal["health", "metrics", "leave", "close"]

ITS_METRICS = (metrics.WEBHOOKS, metrics.WEBHOOK_REFUSALS)

_LOAD_SECONDS = 120
_SILENT_SECONDS = 30


class Orders(NamedTuple):
    target: str
    settings: Settings
    log_level: str
    log_format: Literal["json", "text"] | None


class Health(NamedTuple):
    not_serving: str = ""
    not_trusted: str = ""
    """Why the API server will refuse what it serves."""
    needs_restart: str = ""


class WebhookProcess(Collector):
    def __init__(self, orders: Orders) -> None:
        if not orders.settings.webhook_certs:
            raise TowlineError(
                "this target has webhooks, so its renderer needs TOWLINE_WEBHOOK_CERTS: a folder "
                "that `towline install` or `towline issuer` fills. `towline run` needs none"
            )
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            module = "towline_services.renderer.webhook_main"
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
            )
        self._connection.send(orders)
        self._drain_seconds = orders.settings.drain_seconds
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._patience = _LOAD_SECONDS
        self._health = Health("the webhooks are not served yet")
        for each in ITS_METRICS:
            prometheus_client.REGISTRY.unregister(each)
        prometheus_client.REGISTRY.register(self)

    @property
    def health(self) -> Health:
        return self._health

    async def start(self) -> None:
        """Returns once it serves. Raises TowlineError if it can't."""
        await self._check()
        if why := self._health.not_serving or self._health.needs_restart:
            raise TowlineError(why)

    async def run(self) -> None:
        while True:
            await self._check()
            await asyncio.sleep(0.1 if self._health.not_serving else 1)

    async def leave(self) -> None:
        await asyncio.to_thread(self._ask, "leave", 1)

    async def close(self) -> None:
        await asyncio.to_thread(self._ask, "close", self._drain_seconds + 5)
        self._process.kill()
        await asyncio.to_thread(self._process.wait)

    def describe(self) -> Iterable[Metric]:
        return ()

    def collect(self) -> Iterable[Metric]:
        found = self._ask("metrics", 1)
        return found if isinstance(found, list) else ()

    async def _check(self) -> None:
        give_up = time.monotonic() + self._patience
        # In short waits, since a thread that is waiting would hold up this process's exit.
        while not isinstance(answer := await asyncio.to_thread(self._ask, "health", 2), Health):
            if (status := self._process.poll()) is not None:
                raise TowlineError(
                    f"the process that serves the webhooks ended with status {status}"
                )
            if time.monotonic() > give_up:
                why = f"a hook has held its interpreter for {self._patience} s"
                self._health = Health(why, needs_restart=why)
                return
            await asyncio.sleep(0.05)
        self._health, self._patience = answer, _SILENT_SECONDS

    def _ask(self, question: Question, seconds: float) -> object:
        """None if there is no answer in time."""
        give_up, number = time.monotonic() + seconds, next(self._numbers)
        if not self._lock.acquire(timeout=seconds):
            return None
        try:
            self._connection.send((number, question))
            while self._connection.poll(max(0, give_up - time.monotonic())):
                answered, answer = self._connection.recv()
                if answered == number or (question == "health" and isinstance(answer, Health)):
                    return answer
        except (EOFError, OSError):
            pass
        finally:
            self._lock.release()
        return None
