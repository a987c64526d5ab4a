"""Keeping a controller's queues in being, and noticing when work has vanished from them."""

import contextlib
import logging
import time
from collections import Counter

from towline.bus import locks, queues, replicas, subjects
from towline.bus.connection import BUS_ERRORS, Connection
from towline.bus.subjects import Hop
from towline.telemetry.logs import ThrottledLog

_log = logging.getLogger("towline.watcher")

_EMPTY_CHECKS = 3
"""The queues are read one after another, so once is no proof that work is in none of them."""
_REPLICA_SECONDS = 5
_STREAMS = [*(hop.stream for hop in Hop), locks.STREAM]


class QueueMonitor:
    def __init__(
        self, connection: Connection, controller: str, revision: str, *, probes: bool = False
    ) -> None:
        self._connection = connection
        self._queues = [subjects.queue(h, connection.namespace, controller, revision) for h in Hop]
        self._probes = [subjects.probes(connection.namespace, controller, revision)] * probes
        self._error_log = ThrottledLog(_log)
        self._replica_log = ThrottledLog(_log)
        self._replicas_due = 0.0
        self._alone: Counter[str] = Counter()
        self._configured = False
        self._empty = 0
        self._suspects: set[int] = set()
        self.sound = False
        self.depths: dict[str, int] = {}
        self.untaken: list[str] = []
        """The hops that have work waiting, and none in a worker's hands."""

    @property
    def problem(self) -> str:
        return self._error_log.text

    @property
    def warning(self) -> str:
        """What puts the queues at risk, though they work."""
        return self._replica_log.text

    async def check(self, attempts: set[int]) -> set[int]:
        """Of the attempts that have been sent and not answered, those that never will be."""
        try:
            found = [await queues.depth(self._connection, queue) for queue in self._queues]
            beside = [await queues.depth(self._connection, queue) for queue in self._probes]
            # An earlier release's may have other settings.
            if None in found or None in beside or not self._configured:
                self.sound = False
                await queues.ensure(self._connection, self._queues + self._probes)
                self._configured = True
        except BUS_ERRORS as error:
            said = str(error) or "no answer; is JetStream enabled?"
            self._error_log.set(f"cannot use the queues on NATS: {said}")
            return set()
        if self.problem:  # a pull that came during an election went to nobody
            await self._connection.publish(subjects.roll_call(self._connection.namespace))
        self._error_log.clear("the queues on NATS work again")
        self.sound = True
        await self._top_up_replicas()
        if None in found:
            return attempts
        self.depths = {
            q.hop: sum(depth or ()) for q, depth in zip(self._queues, found, strict=True)
        }
        hops = zip(self._queues, found, strict=True)
        self.untaken = [q.hop for q, depth in hops if depth and depth.waiting and not depth.in_hand]
        self._suspects &= attempts
        if any(self.depths.values()) or not self._suspects:
            self._empty, self._suspects = 0, set(attempts)
            return set()
        self._empty += 1
        return self._suspects if self._empty >= _EMPTY_CHECKS else set()

    async def discard(self) -> None:
        await queues.discard(self._connection, self._queues + self._probes)

    async def _top_up_replicas(self) -> None:
        if time.monotonic() < self._replicas_due:
            return
        self._replicas_due = time.monotonic() + _REPLICA_SECONDS
        with contextlib.suppress(*BUS_ERRORS):  # as during an election; there is a next time
            js = queues.jetstream(self._connection)
            if warning := await replicas.top_up(js, _STREAMS, self._alone):
                self._replica_log.set(warning)
            else:
                self._replica_log.clear(f"the queues on NATS have {replicas.WANTED} replicas")
