"""A service that takes one hop's work for every Controller that is running."""

import asyncio
from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Generic

from towline.bus import subjects
from towline.bus.subjects import Hop
from towline.bus.worker import W, Worker
from towline.kube.client import Client
from towline.kube.cluster import Cluster
from towline.protocol.beats import Beat
from towline.protocol.messages import Ticket
from towline.service.backlog import CROWD, Batch
from towline.service.base import Dependencies, Service

_CAPACITY = 64


class ConsumerService(Service, Generic[W]):
    hop: ClassVar[Hop]
    takes: type[W]

    def __init__(self, dependencies: Dependencies, cluster: Cluster) -> None:
        super().__init__(dependencies)
        self.cluster = cluster
        self.clients: dict[str, Client] = {}
        self._workers: dict[str, Worker[W]] = {}
        self._batches: dict[str, Batch] = {}
        self._draining = False

    @abstractmethod
    async def handle(self, work: W, headers: Mapping[str, str]) -> None: ...

    async def join_batch(self, ticket: Ticket) -> None:
        """For a result that cost writes: under a backlog, wait for others to go with it."""
        if worker := self._workers.get(ticket.controller):
            if worker.in_hand > CROWD:
                self.cluster.client.transport.batch_answers(self.presence.clocks.age(ticket))
            await self._batches[ticket.controller].join(worker.in_hand)

    def unready(self) -> str:
        return self.connection.problem or self.cluster.registry.problem

    def beat(self) -> Beat:
        problems = {"": problem} if (problem := self.cluster.registry.problem) else {}
        return Beat(service=self.name, replica=self.replica, problems=problems)

    async def run(self) -> None:
        changed = asyncio.Event()
        self.cluster.registry.on_change(changed.set)
        while True:
            await changed.wait()
            changed.clear()
            running = set() if self._draining else set(self.cluster.registry.running)
            for name in running - self._workers.keys():
                self.clients[name] = self.cluster.client.for_controller(name)
                self._batches[name] = Batch()
                queue = subjects.queue(self.hop, self.settings.namespace, name, "")
                self._workers[name] = Worker(
                    self.connection,
                    self.presence.clocks,
                    queue,
                    name,
                    self.takes,
                    self.handle,
                    _CAPACITY,
                )
            for name in () if self._draining else self._workers.keys() - running:
                await self._workers.pop(name).stop()
                del self.clients[name], self._batches[name]

    async def nudge(self) -> None:
        for worker in list(self._workers.values()):
            await worker.nudge()

    async def drain(self) -> None:
        self._draining = True
        seconds = self.settings.drain_seconds
        await asyncio.gather(*(worker.stop(seconds) for worker in self._workers.values()))
