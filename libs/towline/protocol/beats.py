"""What the replicas say of themselves, apart from any reconcile."""

from msgspec import Struct

from towline.protocol.messages import SCHEMA, Message
from towline.protocol.release import Survey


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
    released: list[str] = []
    """The namespaces no longer served in which no parent can or need be finalized any more."""
    warning: str = ""
    """What puts its work at risk, though nothing has failed."""
    release: Survey | None = None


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
    reads: int = SCHEMA
    """The newest schema that it can read."""

    def problem(self, controller: str) -> str:
        return self.problems.get(controller) or self.problems.get("", "")


class Tick(Message, kw_only=True):
    """Every watcher says this each second, on a subject that every service may hear."""

    watcher: str
    time: float
    status_patchers: int
    """How many are alive and can reach the cluster."""
    builds: dict[str, str] = {}
    """By controller, the build that renders where several run. The others stand by."""
