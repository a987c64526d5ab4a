"""What a host needs from a service."""

import secrets
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from towline.bus.connection import Connection
from towline.bus.presence import BEAT_SECONDS, Presence
from towline.protocol.beats import Beat
from towline.protocol.settings import Settings
from towline.telemetry.tracing import Tracing


class Dependencies(NamedTuple):
    """Shared by the services of one process."""

    settings: Settings
    connection: Connection
    presence: Presence


class Service(ABC):
    name: ClassVar[str]
    beat_seconds: ClassVar[float] = BEAT_SECONDS

    def __init__(self, dependencies: Dependencies) -> None:
        self.settings, self.connection, self.presence = dependencies
        self.replica = secrets.token_hex(6)
        self.tracing = Tracing(self.name, authors=self.name == "renderer")

    @abstractmethod
    async def run(self) -> None:
        """Serve until cancelled."""

    @abstractmethod
    async def drain(self) -> None:
        """Take no new work, finish what is in hand, and hand over the rest."""

    def unready(self) -> str:
        """Why this service can't work yet, or "" if it can."""
        return self.connection.problem

    def unhealthy(self) -> str:
        """What is wrong that a restart would cure, or "" if nothing is."""
        return ""

    def beat(self) -> Beat | None:
        """What to tell the others, or None while it is better that they don't count on us."""
        return Beat(service=self.name, replica=self.replica)

    async def tick(self) -> None:  # noqa: B027
        """Called with each beat."""

    async def nudge(self) -> None:  # noqa: B027
        """The bus has come back, or its queues have been made anew."""
