"""What is stored and sent about a release: a new revision or build of an operator."""

import math
from typing import Annotated, Literal

import msgspec

from towline.authoring.model import Model
from towline.authoring.rollout import Rollout
from towline.protocol.holds import Approval
from towline.protocol.names import digest
from towline.protocol.settings import DEFAULT_REVISION

EVERY_RELEASE = "*"
PENDING = "RolloutPending"
"""The reason of a parent's Synced condition until a paced rollout reaches it."""
MAX_LISTED = 2000
"""Parents in a batch, and held losses, that a Controller's status lists."""
MAX_NAMED = 20


def short(uid: str) -> str:
    """How the Controller's status refers to a parent."""
    return digest(uid)[:12]


class RolloutSpec(Model):
    """How fast the changes that a release causes reach the parents."""

    batch: Annotated[str, msgspec.Meta(pattern=r"^([1-9][0-9]{0,8}|([1-9][0-9]?|100)%)$")]
    """How many parents at a time: a count, or a share such as "10%"."""
    timeout_seconds: Annotated[float, msgspec.Meta(gt=0)]
    """How long a batch has to be Ready again."""

    @classmethod
    def of(cls, rollout: Rollout) -> "RolloutSpec":
        return cls(batch=str(rollout.batch), timeout_seconds=rollout.timeout)

    def size(self, parents: int) -> int:
        number = int(self.batch.removesuffix("%"))
        count = math.ceil(parents * number / 100) if self.batch.endswith("%") else number
        return min(max(count, 1), MAX_LISTED)


class HeldLoss(Model):
    """A loss that waits for approval."""

    id: str
    """A digest of its parent, a dot, and a digest of the loss."""
    parent: str
    slot: str
    object: str
    loss: str
    """What Towline would do."""


class ReleaseStatus(Model):
    """The code that renders now, and how far it has got."""

    revision: str
    build: str
    """A digest of the operator's code."""
    number: int
    """Counts the releases, rollbacks too."""
    previous: str = ""
    """How the release before marked the children that it wrote."""
    started_at: int = 0
    """When it took effect, or else the first of the releases before it that never became Complete.

    In seconds since 1970. A parent that was Ready then must be Ready again.
    """
    examined: bool = False
    """Whether it has rendered every parent."""
    scope: str = ""
    """A digest of the last selectors that were seen to leave out no parent that was served."""
    held: int = 0
    """How many losses wait for approval."""
    held_objects: list[str] = []
    """The objects of the first few."""
    holds: list[HeldLoss] = []
    """The first 2,000."""
    approved: list[str] = []
    """The ids of the losses that are approved, and have yet to happen."""
    approved_slots: list[str] = []
    """The slots whose losses are approved in the parents that it has yet to reach."""
    spent: list[str] | None = None
    """Digests of the approvals that have been acted on, by this release or an earlier one."""
    erasable: int = 0
    """How many parents are left alone, since a write would erase `erasableFields`."""
    erasable_fields: list[str] = []
    phase: Literal["Progressing", "Halted", "Complete"] = "Progressing"
    parents: int = 0
    """While it is not Complete."""
    pending: int = 0
    """How many parents it would change, and has not reached."""
    batch: int = 0
    """Counts the batches."""
    members: list[str] = []
    """Digests of the parents in this batch."""
    unready: list[str] = []
    """The first few parents that were Ready before it, and are not now."""
    excused: list[str] = []
    """Digests of the parents that an approval has told it not to wait for."""
    reached_at: int = 0
    """Since when it has waited for those that are not Ready, in seconds since 1970."""

    @property
    def name(self) -> str:
        return f"{self.revision}/{self.build}"

    @property
    def stamp(self) -> str:
        return f"{digest(self.name)[:8]}.{self.number}"

    @property
    def losses(self) -> list[str]:
        """What Towline would do to the first few. Format 2 stored only their names."""
        return [each.loss for each in self.holds[:MAX_NAMED]] or self.held_objects

    def follows(self, stamp: str) -> bool:
        return self.number > int(stamp.rpartition(".")[2] or 0)

    def is_named_by(self, annotation: str) -> bool:
        """Whatever follows an "@" only tells one approval from the next."""
        named = annotation.rpartition("@")[0] or annotation
        return named in (self.name, EVERY_RELEASE) or named == self.revision != DEFAULT_REVISION


class Release(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """In a snapshot: the release that is to render it, and how far that is with this parent."""

    stamp: str = ""
    """Marks the children that it writes. A rollback has a new one."""
    build: str = ""
    approval: Approval = Approval()
    paced: bool = False
    """Its rollout has not reached this parent, and nobody has edited the parent meanwhile."""
    same_scope: bool = False
    """The Controller selects the parents that it did before, so only an edit makes one leave."""


class Candidate(msgspec.Struct, frozen=True, array_like=True, order=True, gc=False):
    """A parent that a rollout has yet to reach. The least goes first."""

    rank: int
    key: str


class RolloutSummary(msgspec.Struct, omit_defaults=True, gc=False):
    """In a beat: how one shard's parents stand with a release."""

    stamp: str
    known: bool = False
    """The rest has been filled in."""
    acts_on: str = ""
    """A digest of the batch and the approvals that the watcher had heard of."""
    held: int = 0
    holds: list[HeldLoss] = []
    approved: list[str] = []
    erasable: int = 0
    erasable_fields: list[str] = []
    parents: int = 0
    unexamined: int = 0
    """Parents on which the release has yet to have its whole effect, its turn aside."""
    leaving: int = 0
    pending: int = 0
    candidates: list[Candidate] = []
    unreached: int = 0
    """Members of the batch that are still pending."""
    unready: dict[str, str] = {}
    """The names of the parents that were Ready and are not now, by their digests."""
    failed: int = 0
    """How many of those have failed."""
