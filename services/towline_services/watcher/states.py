"""A parent's state, the events that its state machine takes, and the effects that it has."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from msgspec import Struct

from towline.k8s.readiness import State
from towline.protocol.messages import Memo, Outcome, RelatedQuery, UncachedChild, Write
from towline_services.watcher.expectations import Expectations, Version
from towline_services.watcher.priority import Priority


class _Value(Struct, frozen=True, gc=False):
    pass


class Idle(_Value, frozen=True):
    """Nothing is owed before a resync, or a requeue that the operator asked for."""

    until: float
    priority: Priority


class Backoff(_Value, frozen=True):
    """The last reconcile failed, and is tried again at `until`. A change cuts that short."""

    until: float
    priority: Priority


class Settling(_Value, frozen=True):
    """A reconcile is owed, but waits for the cache, or gathers more of the children's events."""

    until: float
    priority: Priority


class Queued(_Value, frozen=True):
    priority: Priority


class InFlight(_Value, frozen=True):
    attempt: int
    until: float
    """The attempt's deadline."""
    follow_up: Priority | None = None
    size: int = 0
    waiting: bool = False
    """It is waiting in the operator's code, and has given up its place in the window."""
    restate_at: float = math.inf
    """When the status is due to follow a change in readiness that came since the snapshot."""


Phase: TypeAlias = Idle | Backoff | Settling | Queued | InFlight


class Summary(_Value, frozen=True):
    """How a parent and its children stood after its last reconcile."""

    parent: str
    children: Mapping[State, int]


class ParentState(_Value, frozen=True):
    """All that the watcher knows of one parent, besides the cached objects."""

    uid: str
    phase: Phase
    memo: Memo = Memo()
    summary: Summary | None = None
    expectations: Expectations | None = None
    uncached: Mapping[str, UncachedChild] | None = None
    """By uid, the children that left the watch, or turned up outside it, since the snapshot."""
    settle_until: float = 0
    """No reconcile starts before this, unless the cache has seen the last one's writes."""
    gather_until: float = 0
    """No reconcile but an edit's starts before this."""
    retries: int = 0
    stale: int = 0
    """Snapshots in a row that the cluster contradicted, though no event came."""
    rereads: int = 0
    """Reconciles in a row whose only cause was the last one's write to the parent."""
    next_render: Idle | None = None
    """Set while the last render stands: it was plain, and only readiness has changed since."""


class Observed(_Value, frozen=True):
    """A watch event about the parent or a child."""

    version: Version
    priority: Priority
    edited: bool = False
    """The parent asks for something else, so its earlier failures say nothing of the next try."""
    uncached: UncachedChild | None = None
    status_of: str | None = None
    """The child's slot, if nothing changed but its status."""
    restate_in: float = math.inf
    """With `status_of`: how soon the parent's status must follow, if the readiness is another."""


class Wake(_Value, frozen=True):
    """Any other cause for a reconcile: a related object, a new renderer."""

    priority: Priority


class Started(_Value, frozen=True):
    attempt: int


class Charged(_Value, frozen=True):
    """The snapshot has grown by this many bytes."""

    attempt: int
    size: int


class Waiting(_Value, frozen=True):
    attempt: int


class Finished(_Value, frozen=True):
    """An attempt is over. With no `memo`, it had no answer."""

    attempt: int
    outcome: Outcome
    memo: Memo | None = None
    writes: Sequence[Write] = ()
    requeue_after: float | None = None
    summary: Summary | None = None
    children: int = 0
    error: str = ""
    is_plain: bool = False


class Timer(_Value, frozen=True):
    """The phase's `until` may have come."""


class Removed(_Value, frozen=True):
    """The parent is gone, or is no longer this shard's."""


Event: TypeAlias = Observed | Wake | Started | Charged | Waiting | Finished | Timer | Removed


class Send(_Value, frozen=True):
    """Publish a snapshot."""

    attempt: int
    memo: Memo
    may_restate: bool = False
    """The last render stands, so it may go straight to the status-patcher."""


class End(_Value, frozen=True):
    """Stop waiting for an attempt."""

    attempt: int
    outcome: Outcome
    error: str = ""
    """Why it got nowhere, if the parent and the operator are not to blame."""


class WatchRelated(_Value, frozen=True):
    before: Sequence[RelatedQuery]
    after: Sequence[RelatedQuery]


class Count(_Value, frozen=True):
    before: Summary | None
    after: Summary | None


class Relist(_Value, frozen=True):
    """The cache is wrong, and no watch is going to say so."""


Effect: TypeAlias = Send | End | WatchRelated | Count | Relist
