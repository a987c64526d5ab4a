"""What a service with cluster credentials is given."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from towline.kube.client import Client
from towline.kube.informer import Informers
from towline.kube.registry import Registry
from towline.kube.transport import Transport
from towline.protocol.settings import Settings


class Cluster(NamedTuple):
    client: Client
    informers: Informers
    registry: Registry


@contextlib.asynccontextmanager
async def connect(settings: Settings, agent: str = "towline") -> AsyncIterator[Client]:
    transport = Transport(settings.kubeconfig, agent, settings.api_rate, settings.context)
    async with transport:
        yield Client(transport)


@contextlib.contextmanager
def watching(client: Client, settings: Settings) -> Iterator[Cluster]:
    informers = Informers(client, settings.watch_seconds)
    try:
        yield Cluster(client, informers, Registry(informers, settings.namespace))
    finally:
        informers.close()
