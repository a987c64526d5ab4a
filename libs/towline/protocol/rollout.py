"""The parts of a Controller that are about releases."""

import math
from typing import Annotated, Literal

import msgspec

from towline.authoring.model import Model
from towline.authoring.rollout import Rollout
from towline.protocol.names import digest
from towline.protocol.settings import DEFAULT_REVISION

EVERY_RELEASE = "*"
MAX_BATCH = 2000
"""A batch is listed in the Controller's status."""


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
        return min(max(count, 1), MAX_BATCH)


class ReleaseStatus(Model):
    """The code that renders now, and how far it has got."""

    revision: str
    build: str
    """A digest of the operator's code. Empty if the renderer is too old to have one."""
    number: int
    """Counts the releases, rollbacks too."""
    previous: str = ""
    """How the release before marked the children that it wrote."""
    surveyed: bool = False
    """Whether `doubts` has been worked out."""
    doubts: list[str] = []
    """Digests of the precious objects that this release has not been seen to want."""
    held: int = 0
    """How many deletes wait for approval."""
    held_objects: list[str] = []
    """The first few of them."""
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
    awaited: list[str] = []
    """Those of them that were Ready."""
    unready: list[str] = []
    """The first few of those that are not Ready again, by name."""
    reached_at: int = 0
    """When the last of the batch was changed, in seconds since 1970."""
    approval: str = ""
    """The approval that was last acted on."""

    @property
    def name(self) -> str:
        return f"{self.revision}/{self.build}"

    @property
    def stamp(self) -> str:
        return f"{digest(self.name)[:8]}.{self.number}" if self.build else ""

    def follows(self, stamp: str) -> bool:
        return self.number > int(stamp.rpartition(".")[2])

    def is_named_by(self, annotation: str) -> bool:
        """Whatever follows an "@" only tells one approval from the next."""
        named = annotation.rpartition("@")[0] or annotation
        return named in (self.name, EVERY_RELEASE) or named == self.revision != DEFAULT_REVISION


def release_of(recorded: ReleaseStatus | None, revision: str, build: str) -> ReleaseStatus:
    """The record that there is, or that there will be once this build is on record."""
    if recorded is None:
        return ReleaseStatus(revision=revision, build=build, number=1)
    if (recorded.revision, recorded.build) == (revision, build):
        return recorded
    return ReleaseStatus(
        revision=revision, build=build, number=recorded.number + 1, previous=recorded.stamp
    )
