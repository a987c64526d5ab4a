"""What the services tell each other about a release. docs/releasing.md says what it is for.

A precious object is *in doubt* from the start of a release until that release is seen to want it.
While it is in doubt its delete is the release's doing, and is held. Afterwards only an edit can
have made it unwanted. So whatever is forgotten can hold a delete, but can never let one go.
"""

from msgspec import Struct

from towline.protocol.names import digest

PRECIOUS_KINDS = frozenset(
    {
        "CustomResourceDefinition.apiextensions.k8s.io",
        "Namespace",
        "PersistentVolume",
        "PersistentVolumeClaim",
        "Secret",
        "StatefulSet.apps",
    }
)
HELD = "DeleteHeld"
PENDING = "RolloutPending"
"""The reasons of a parent's Synced condition."""


def short(uid: str) -> str:
    """How the Controller's status names an object."""
    return digest(uid)[:12]


class Release(Struct, frozen=True, omit_defaults=True, gc=False):
    """In a snapshot: the release that is to render it, and how far that is with this parent."""

    stamp: str
    """Marks the children that it writes. A rollback has a new one."""
    build: str
    tracked: bool = False
    """The watcher wants a Standing. If not, nothing is in doubt, and nothing is paced."""
    doubts: list[str] | None = []
    """None if it has not looked at this parent yet, so that everything is."""
    approved: bool = False
    paced: bool = False
    """Its rollout has not reached this parent."""
    earlier: bytes = b""
    """The parent as it was last reconciled, if it has changed since."""


class Ruling(Struct, frozen=True, omit_defaults=True, gc=False):
    """In a plan: what the release may not do."""

    stamp: str
    protected: list[str] = []
    """The uids of the objects that may not be deleted."""
    approved: bool = False
    pending: bool = False
    """The children stay as they are, unless one needs repair."""


class Standing(Struct, frozen=True, omit_defaults=True, gc=False):
    """In the memo: how a parent stands with a release."""

    stamp: str
    doubts: list[str] = []
    pending: bool = False
    seen: tuple[str, str, str] | None = None
    """While it is pending, digests of its render, its related objects and its children's fields."""
    held: list[str] = []
    """The objects whose deletes were held, by name."""


class Candidate(Struct, frozen=True, array_like=True, order=True, gc=False):
    """A parent that a rollout has yet to reach. The least goes first."""

    rank: int
    key: str
    ready: bool


class Survey(Struct, omit_defaults=True, gc=False):
    """In a beat: how one shard's parents stand with a release."""

    stamp: str
    known: bool = False
    """The rest has been filled in."""
    doubts: list[str] = []
    """Each is "parent.object", or "parent" for all of its objects."""
    held: int = 0
    held_names: list[str] = []
    erasable: int = 0
    """Parents that are left alone, since a write would erase `erasable_fields`."""
    erasable_fields: list[str] = []
    parents: int = 0
    unexamined: int = 0
    pending: int = 0
    candidates: list[Candidate] = []
    batch: int = 0
    """The batch that the next two are about."""
    unreached: int = 0
    unready: list[str] = []
