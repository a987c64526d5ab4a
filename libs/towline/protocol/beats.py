"""What the replicas say of themselves, apart from any reconcile."""

from msgspec import Struct, field

from towline.protocol.messages import PROTOCOL, Message
from towline.protocol.rollout import RolloutSummary


class ShardHealth(Struct, omit_defaults=True, gc=False):
    controller: str
    generation: int
    shard: int
    synced: bool
    problems: list[str] = []
    drained: list[str] = []
    """The kinds no longer rendered that have no children left."""
    unpatched: list[str] = []
    """The kinds no longer patched that have no patch left."""
    parents: dict[str, int] = {}
    queued: int = 0
    in_flight: int = 0
    stalled: str = ""
    """Why reconciles do not end, if they don't."""
    vacated: list[str] = []
    """The namespaces no longer served in which no parent can or need be finalized any more."""
    warning: str = ""
    """What puts its work at risk, though nothing has failed."""
    release: RolloutSummary | None = None


class Beat(Message, kw_only=True):
    """Every replica says this each second."""

    service: str
    replica: str
    version: str = ""
    """Of Towline."""
    renders: dict[str, str] = {}
    """A renderer's controllers, with their revisions."""
    builds: dict[str, str] = {}
    """The same, with digests of their code."""
    shards: list[ShardHealth] = []
    leaving: bool = False
    problems: dict[str, str] = {}
    """For each controller that this replica can't serve, why. The key "" stands for all."""
    waiting: dict[str, list[int]] = {}
    """A renderer's attempts that are waiting in the operator's code, by their watcher."""
    busy: dict[str, list[str]] = {}
    """By controller, the uids of the parents for which it runs what must not run twice at once."""

    def problem(self, controller: str) -> str:
        return self.problems.get(controller) or self.problems.get("", "")


class Stranger(Struct, frozen=True, gc=False):
    """What is read of the beat of a replica of another protocol. These names never change."""

    service: str
    replica: str
    protocol: int = field(name="v")
    renders: dict[str, str] = {}
    leaving: bool = False

    @property
    def remedy(self) -> str:
        if self.protocol > PROTOCOL:
            return f"the {self.service} is newer than the other services; upgrade them to match"
        return f"the {self.service} is older than the other services; upgrade the {self.service}"


class Tick(Message, kw_only=True):
    """Every watcher says this each second, on a subject that every service may hear."""

    watcher: str
    time: float
    status_patchers: int
    """How many are alive and can reach the cluster."""
    builds: dict[str, str] = {}
    """By controller, the build that renders where several run. The others stand by."""
    outdated: str = ""
    """What to upgrade, if a status-patcher of another protocol is running."""
