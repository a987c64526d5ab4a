"""The messages of one reconcile. Data flows one way: Change, Plan, Report, Done.

Each carries the protocol's number. A field may be added with a default. Where a service that drops
it could then give a wrong result, raise the number: services of different numbers share no work.
"""

import enum
from typing import Any

from msgspec import Struct

from towline.k8s.keys import ObjectKey, group_of
from towline.k8s.readiness import Readiness, ReadinessFacts, State
from towline.protocol.holds import Evidence, Hold
from towline.protocol.limits import MANY
from towline.protocol.objects import ObservedChild, Parent
from towline.protocol.rollout import Release
from towline.protocol.slots import DEFAULTS, SlotOptions

PROTOCOL = 3
MIXED = ("v1", "List")
"""The apiVersion and kind of a slot of several kinds."""


class Ticket(Struct, array_like=True, gc=False):
    """Names one attempt at one parent. Its times are by the watcher's clock."""

    controller: str
    generation: int
    """The Controller's, as the watcher knew it."""
    revision: str
    watcher: str
    attempt: int
    issued: float
    deadline: float


class RelatedQuery(Struct, frozen=True, array_like=True, gc=False):
    """A lookup of related objects: one by name or, with no name, those that `selector` picks."""

    api_version: str
    kind: str
    namespace: str
    name: str = ""
    selector: str = ""
    metadata_only: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name or self.selector}"


class RelatedResult(Struct, array_like=True, gc=False):
    need: RelatedQuery
    bodies: list[bytes] = []
    error: str = ""
    in_doubt: bool = False
    """The watch that keeps it current has been interrupted."""


class Streak(Struct, array_like=True, gc=False):
    """The writes in a row that were made for one slot or object, from the same inputs."""

    inputs: str
    writes: int
    last: float
    why: str = ""
    gap: float = 0
    """The seconds between its last two writes."""
    recurs: bool = False
    render: str = ""


class UncachedChild(Struct, frozen=True, array_like=True, gc=False):
    """A child that may exist though the snapshot lacks it."""

    slot: str
    api_version: str
    identity: ObjectKey


class Event(Struct, frozen=True, array_like=True, gc=False):
    reason: str
    message: str
    warning: bool = False
    counts: bool = False
    """It has just happened. Any other may come with every reconcile, and is posted once."""


class StepRecord(Struct, frozen=True, gc=False):
    """One item of `status.completedSteps`."""

    step: str
    key: str
    result: str
    """As JSON."""


class ProbeInput(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a render found for one of a probe's parameters. The probe renders nothing itself."""

    suspended: str = ""
    children: list[ObjectKey] = []
    lookups: list[RelatedQuery] = []
    value: bytes = b"null"


class ProbeResult(Struct, frozen=True, omit_defaults=True, gc=False):
    digest: str
    """Another digest reconciles the parent. An empty one says as much as no result."""
    value: bytes = b""
    """As JSON. Empty if there is none, and then `why` says why."""
    why: str = ""
    epoch: str = ""
    """The state of the parent and its children that the probe began after."""
    events: list[Event] = []


class Memo(Struct, frozen=True, omit_defaults=True, gc=False):
    """What one reconcile tells the next, kept by the watcher. Safety never rests on it.

    Each service passes on a copy in which it has replaced only its own fields.
    """

    notes: dict[str, bytes] = {}
    """Each feature's own. See `Note`."""

    # The renderer's.
    needs: list[RelatedQuery] = []
    lookups: int = 0
    """Renders in a row that ended in a Lookup."""
    rejected: dict[str, tuple[str, str]] = {}
    """For each function that raised Fail: its inputs, and why."""
    finalized: list[str] = []
    """The finalizer functions that have returned."""
    lacked: list[str] = []
    """The slots and lookups that the render read, and a trimmed snapshot had left out."""
    unread: tuple[str, ...] = ()
    """The slots of whose children's status the render used nothing but the built-in readiness."""
    unstored: list[StepRecord] = []
    """Steps that have succeeded, though the status does not say so yet."""

    # The applier's. The watcher adds to `strays` when it builds a snapshot.
    streaks: dict[str, Streak] = {}
    blocked: list[ObjectKey] = []
    """Names last found to be someone else's."""
    refused: list[ObjectKey] = []
    """Children whose last write the API server refused. The next is tried as a dry run first."""
    strays: list[UncachedChild] = []
    """Children outside the watch, which says the same of a delete and of a lost label."""

    # The status-patcher's.
    posted: list[str] = []
    """Digests of the Events that need not be posted again."""


class Message(Struct, omit_defaults=True, kw_only=True, gc=False, tag_field="v", tag=PROTOCOL):
    pass


class Work(Message, kw_only=True):
    ticket: Ticket
    parent: Parent
    memo: Memo


class Change(Work, kw_only=True):
    """A whole snapshot of one parent."""

    body: bytes
    status_applied: bytes = b""
    children: list[ObservedChild] = []
    related: list[RelatedResult] = []
    cluster_scoped: list[str] = []
    """The keys of the controller's kinds that have no namespace."""
    unavailable: dict[str, str] = {}
    """For each child kind whose cache has not synced, why."""
    nested: list[str] = []
    """The keys of the child kinds that are parents too."""
    facts: ReadinessFacts = ReadinessFacts()
    once_patched: list[tuple[str, str]] = []
    """The apiVersion and kind of each kind that only an earlier revision patched."""
    records: str = ""
    """The namespace of the parent's records, if the controller keeps any."""
    too_large: str = ""
    """Why the snapshot had to be trimmed. It is also the error of each lookup that was left out."""
    parent_trimmed: bool = False
    """The parent's own content was left out."""
    probed: dict[str, ProbeResult] = {}
    resumed: list[str] = []
    """The probes that have no result here, but may have had one before the watcher took over."""
    probe: str = ""
    """On the queue of probes: the one to run, instead of a render."""
    release: Release = Release()

    @property
    def holds_many(self) -> bool:
        """Whether it may be compressed. What is large for any other cause would not shrink."""
        objects = len(self.children) + sum(len(each.bodies) for each in self.related)
        return objects > MANY


class Once(Struct, frozen=True, array_like=True, gc=False):
    """Where a child that is made only once stands."""

    render: str
    """A digest of its manifest."""
    failure: str | None = None
    """None until it has finished. Then why it failed, or "" if it completed."""
    recorded: bool = False
    """Its end is stored on the parent."""


class Handling(enum.IntEnum):
    """How one child is treated, where a chart asks for something other than its slot's way."""

    AS_ITS_SLOT = 0
    KEPT = 1
    """As if its slot had `keep`."""
    SHARED = 2
    """It is created if it is absent, and then is nobody's."""
    UNTOUCHED = 3
    """The live object is neither written nor pruned."""
    REMOVED = 4
    """The live object is deleted, and then made again unless it has finished."""


class DesiredChild(Struct, array_like=True, gc=False):
    """A child as rendered."""

    api_version: str
    identity: ObjectKey
    manifest: bytes
    hash: str
    readiness: Readiness | None = None
    """Of the live child, if there is one, or of one that has finished and gone."""
    once: Once | None = None
    deferred: str = ""
    """Why it may not be written yet."""
    handling: Handling = Handling.AS_ITS_SLOT
    copied: str = ""
    """For the annotation of that name."""

    @property
    def has_finished(self) -> bool:
        return self.once is not None and self.once.failure is not None

    @property
    def is_member(self) -> bool:
        """Whether it is to be found among the parent's children."""
        is_spent = self.handling is Handling.REMOVED and self.has_finished
        return not (is_spent or self.handling is Handling.SHARED)


class Verdict(enum.Enum):
    RENDERED = "rendered"
    WAITING = "waiting"
    FAILED = "failed"
    REJECTED = "rejected"
    """Failed, and not worth trying again with the same inputs."""


class SlotResult(Struct, omit_defaults=True, gc=False):
    """What became of one slot. One with no kind, such as a step, shows only in the conditions."""

    name: str
    verdict: Verdict
    api_version: str = ""
    kind: str = ""
    message: str = ""
    wanted: list[DesiredChild] = []
    options: SlotOptions = DEFAULTS
    own_readiness: bool = False
    """Only the operator's code can tell whether these children are ready."""
    inputs: str = ""
    several: bool = False
    """It returns a list."""
    derived: bool = False
    """It is rendered from the parent and related objects alone."""
    lacking: int = 0
    """How many of its old members must stay, for it to keep within `max_unavailable`."""


class Patch(Struct, array_like=True, gc=False):
    """Fields for an object that is not a child. Of the object, only its metadata is given."""

    function: str
    target: ObservedChild
    fields: bytes
    """As JSON. Empty to give up those that were set before."""
    inputs: str = ""


class Deletes(Struct, array_like=True, gc=False):
    """The related objects that one function wants gone. Each has that function as its `slot`."""

    function: str
    targets: list[ObservedChild] | None
    """None if the function could not run."""
    slots: list[str]
    """Those that it read. It acts only if they are in the cluster as it saw them."""


class Problem(Struct, frozen=True, array_like=True, gc=False):
    """Why a whole parent could not be reconciled."""

    reason: str
    message: str


class Mode(enum.Enum):
    APPLY = "apply"
    ADD_FINALIZER = "add finalizer"
    """Store the finalizer and come back: no step may run before."""
    PREPARE = "prepare"
    """The parent is being deleted, and the slots that come before that have yet to be ready."""
    FINALIZE = "finalize"
    PAUSED = "paused"
    BROKEN = "broken"


class StatusInput(Struct, omit_defaults=True, gc=False):
    """What the status-patcher needs from the snapshot and from the operator's code."""

    current: bytes = b"{}"
    applied: bytes = b""
    fields: bytes | None = None
    """The author's fields as JSON. None keeps the earlier ones."""
    conditions: list[dict[str, Any]] | None = None
    reread: bool = False
    """The render reads the parent's status, so a change to it needs another."""
    ran_step: bool = False
    """So the next reconcile needs a render too: a step is promised a call in each."""
    steps: list[StepRecord] | None = None
    """None keeps the earlier ones, if `fields` does."""
    unmet: list[str] = []
    """Why the conditions that `ready_when` names do not hold."""
    undecided: list[str] | None = None
    """After a restart, what is suspended only until a probe has run. None if nothing is."""
    history: str = ""
    history_changed: bool = False


class Plan(Work, kw_only=True):
    mode: Mode
    status: StatusInput
    slots: list[SlotResult] = []
    live: list[ObservedChild] = []
    read: list[str] = []
    """The slots whose live children the render looked at."""
    after: dict[str, list[str]] = {}
    kept: list[str] = []
    """The slots with `keep=True`. That covers the children that they wrote without it too."""
    unavailable: dict[str, str] = {}
    nested: list[str] = []
    facts: ReadinessFacts = ReadinessFacts()
    parent_patch: bytes = b""
    problem: Problem | None = None
    events: list[Event] = []
    requeue_after: float | None = None
    secrets: list[str] = []
    finished: dict[str, dict[str, str]] = {}
    """The parent's records of children that are made only once."""
    patches: list[Patch] = []
    deletes: list[Deletes] = []
    gone: list[tuple[str, str]] = []
    """The uid and the `written` of each record whose external is known not to exist."""
    stamp: str = ""
    """The release's."""
    evidence: Evidence = Evidence()
    pending: bool = False
    """The parent waits for its turn in a paced rollout."""


class Outcome(enum.Enum):
    SETTLED = "settled"
    WAITING = "waiting"
    REJECTED = "rejected"
    FAILED = "failed"
    BLOCKED = "blocked"
    """Failed on something that no watch will report the end of."""
    STALE = "stale"
    """The snapshot was out of date. Nothing is wrong, and no status says so."""
    AGAIN = "again"
    GONE = "gone"

    @property
    def says_nothing(self) -> bool:
        """Of how the parent stands."""
        return self in (Outcome.STALE, Outcome.AGAIN, Outcome.GONE)

    @property
    def is_failure(self) -> bool:
        return self in (Outcome.REJECTED, Outcome.FAILED, Outcome.BLOCKED)


class Entry(Struct, omit_defaults=True, rename="camel", gc=False):
    """One item of `status.resources`."""

    slot: str
    state: State
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    message: str = ""

    @property
    def child(self) -> UncachedChild:
        key = ObjectKey(group_of(self.api_version), self.kind, self.namespace, self.name)
        return UncachedChild(self.slot, self.api_version, key)


class Write(Struct, array_like=True, gc=False):
    """A write whose echo the watcher will see. A delete has no resourceVersion."""

    uid: str
    resource_version: str
    counts: bool


class Report(Work, kw_only=True):
    mode: Mode
    outcome: Outcome
    status: StatusInput
    stamp: str = ""
    synced: bool = False
    """Each child, patch and delete has a result that says it matches."""
    entries: list[Entry] = []
    failures: list[str] = []
    waits: list[str] = []
    """What is awaited besides the entries."""
    unstable: list[str] = []
    withheld: list[Problem] = []
    """Why it is not synced, besides the failures."""
    unseen: list[Problem] = []
    """What was written, and has yet to be seen by a function that reads it."""
    holds: list[Hold] = []
    """The losses that no edit asked for, and that have yet to happen."""
    pending: bool = False
    dropped: list[str] = []
    """Fields that were set on the parent, and that its CRD no longer has."""
    erasable: list[str] = []
    """Those of them for whose sake it is left alone."""
    problem: Problem | None = None
    events: list[Event] = []
    """The author's. The same one may come with every reconcile."""
    applier_events: list[Event] = []
    """What the applier did that deserves an Event."""
    silent: bool = False
    """The status stays as it is."""
    left: bool = False
    """The parent has stopped matching, and is finalized for that."""
    writes: list[Write] = []
    requeue_after: float | None = None


class Done(Work, kw_only=True):
    outcome: Outcome
    writes: list[Write] = []
    requeue_after: float | None = None
    states: dict[State, int] = {}
    ready: bool = False
    stamp: str = ""
    holds: list[Hold] = []
    pending: bool = False
    erasable: list[str] = []
    is_final: bool = False
    """It has not left anything for the next reconcile to find out."""
    is_plain: bool = False
    """Only the children's readiness decided its conditions. See `status.restate`."""
    error: str = ""
    """Why the status could not be written, if the parent is not to blame."""


class Lookup(Work, kw_only=True):
    """The renderer's answer when `memo.needs` names something that the snapshot lacks."""


class Probed(Work, kw_only=True):
    """The renderer's answer to a Change that names a probe."""

    result: ProbeResult | None
    """None if no reconcile has worked out its inputs yet."""
    lacks_input: bool = False
    """It was not called, so it is worth trying after each reconcile."""
    retry_after: float | None = None
