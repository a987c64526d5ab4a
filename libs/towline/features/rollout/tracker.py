"""How one shard's parents stand with the release that renders them. It has no I/O and no clock.

The Controller's status holds what must outlast this process: the batch and the approvals. The rest
is learnt again by reconciling each parent once.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Protocol, TypeVar

import msgspec

from towline.features.finished import once
from towline.features.holds import history
from towline.features.rollout import approvals
from towline.features.rollout.record import acts_on, pacing, record_of, scope
from towline.k8s.keys import ObjectKey
from towline.k8s.readiness import condition
from towline.protocol import marks
from towline.protocol.controller import ControllerResource
from towline.protocol.holds import ANY_SLOT, Approval, Hold
from towline.protocol.messages import Done, Outcome
from towline.protocol.objects import ObservedChild
from towline.protocol.rollout import (
    MAX_LISTED,
    Candidate,
    HeldLoss,
    Release,
    ReleaseStatus,
    RolloutSummary,
    short,
)
from towline.protocol.snapshot import ObservedParent

T = TypeVar("T")

_PATIENCE_SECONDS = 10
"""A summary waits for every parent to be examined, unless none has been for this long."""
_RECOUNT_SECONDS_PER_PARENT = 0.0005
_MAX_ROUNDS = 8
"""A parent whose writes keep calling for another render counts as examined after this many."""


class Family(Protocol):
    observed: ObservedParent | None
    children: dict[ObjectKey, ObservedChild]


class Tracker:
    def __init__(self, controller: ControllerResource, families: Mapping[str, Family]) -> None:
        self.controller = controller
        self.record: ReleaseStatus | None = None
        self.last_summary = RolloutSummary("")
        self._families = families
        self._build: str | None = None
        self._reconciled: dict[str, ObservedParent] = {}
        """Each parent as it was last reconciled, or else as it was first seen."""
        self._inherited: dict[str, ObservedParent] = {}
        self._not_ready: dict[str, bool] = {}
        """The parents that were not Ready in their last reconcile, and whether they had failed."""
        self._unexamined: dict[str, int] = {}
        self._pending: set[str] = set()
        self._was_ready: dict[str, bool] = {}
        self._holds: dict[str, list[Hold]] = {}
        self._erasable: dict[str, list[str]] = {}
        self._approved: Mapping[str, list[str]] = {}
        self._members: set[str] = set()
        self._release = Release()
        self._paced = False
        self._progress: tuple[int, float] | None = None
        self._recount_at = 0.0

    def follow(self, controller: ControllerResource, build: str | None) -> list[str]:
        """Returns the parents that must be reconciled for it. With no build, none renders now."""
        build = build or self._build
        if controller is self.controller and build == self._build:
            return []
        before, allowed = self.record, self.controller.metadata.annotations
        self.controller, self._build = controller, build
        if build is None:
            return []
        record = self.record = record_of(controller, build)
        self._paced = pacing(controller) is not None and record.phase != "Complete"
        self._members, self._approved = set(record.members), _by_parent(record.approved)
        everything = Approval(slots=[ANY_SLOT] * approvals.approves_everything(controller))
        same_scope = record.scope == scope(controller.spec)
        self._release = Release(record.stamp, record.build, everything, same_scope=same_scope)
        if before is None or before.stamp != record.stamp:
            self._unexamined, self._progress = dict.fromkeys(self._reconciled, 0), None
            self._pending, self._holds = set(), {}
            # What a release that never became Complete has broken is for this one to mend.
            self._was_ready = {uid: True for uid, was in self._was_ready.items() if was}
            return list(self._unexamined)
        if record.phase == "Complete":
            self._was_ready = {}
        note = marks.ALLOW_DATA_LOSS
        allows_more = allowed.get(note) != controller.metadata.annotations.get(note)
        waiting = filter(self.may_go_on, self._pending | self._holds.keys())
        return [*waiting, *(self._erasable if allows_more else ())]

    def may_go_on(self, uid: str) -> bool:
        """Whether what kept a parent waiting in its last reconcile has gone."""
        if uid in self._pending:
            return not self._is_paced(uid)
        if not (held := [each for each in self._holds.get(uid, ()) if not each.approved]):
            return False
        approved = self._approved.get(short(uid), ())
        return bool(self._release.approval.slots) or any(each.id in approved for each in held)

    def inherit(self, other: "Tracker") -> None:
        """A release restarts its shards. An edit that was waiting by then is still an edit."""
        self._not_ready, self._was_ready = dict(other._not_ready), dict(other._was_ready)
        for uid, before in other._reconciled.items():
            if (family := other._families.get(uid)) and before is not family.observed:
                self._inherited[uid] = before

    def parent_changed(self, uid: str, *, is_first_list: bool) -> None:
        now = self._families[uid].observed
        assert now is not None
        before = self._inherited.pop(uid, None) or self._reconciled.get(uid, now)
        self._reconciled[uid] = now if now.parent.asks_the_same(before.parent) else before
        if is_first_list:
            self._unexamined.setdefault(uid, 0)

    def parent_removed(self, uid: str) -> None:
        self._reconciled.pop(uid, None)
        self.parent_finalized(uid)

    def parent_finalized(self, uid: str) -> None:
        """Nothing more will be done for it."""
        self._pending.discard(uid)
        for each in (self._not_ready, self._unexamined, self._was_ready, self._holds):
            each.pop(uid, None)
        self._erasable.pop(uid, None)

    def release_for(self, uid: str) -> Release:
        """For a reconcile that starts now."""
        record, release = self.record, self._release
        if record is None:
            return release
        unreached = uid in self._pending or uid in self._unexamined
        if unreached and record.phase != "Complete" and uid not in self._was_ready:
            self._was_ready[uid] = self._was_ready_before(uid, record)
        if not (self._paced or record.approved or record.approved_slots or uid in self._holds):
            return release
        waits = self._is_paced(uid) and (uid in self._pending or self._unexamined.get(uid) == 0)
        ids = [each.id for each in self._holds.get(uid, ()) if each.approved]
        approval = Approval(
            [*ids, *self._approved.get(short(uid), ())],
            release.approval.slots or (record.approved_slots if self._is_unreached(uid) else []),
        )
        paced = waits and not self._was_edited(uid)
        return msgspec.structs.replace(release, approval=approval, paced=paced)

    def answered(self, done: Done) -> None:
        uid = done.parent.uid
        if done.outcome is Outcome.GONE:
            self.parent_finalized(uid)
        if done.outcome.says_nothing or done.stamp != self._release.stamp:
            return
        now, before = self._families[uid].observed, self._reconciled.get(uid)
        unedited = before is not None and done.parent.asks_the_same(before.parent)
        if now is not None and not (unedited or done.parent.paused):
            self._reconciled[uid] = now
        _keep_if(self._erasable, uid, done.erasable)
        _keep_if(self._holds, uid, done.holds)
        if done.ready:
            self._not_ready.pop(uid, None)
        elif not (done.pending and done.outcome is Outcome.BLOCKED):  # a request failed
            self._not_ready[uid] = done.outcome.is_failure or bool(done.states.get("Failed"))
        rounds = self._unexamined.pop(uid, 0 if uid in self._pending else _MAX_ROUNDS)
        self._pending.discard(uid)
        if done.pending:
            self._pending.add(uid)
            # Its probes and readiness checks are the release's already, so they can't excuse it.
            self._was_ready[uid] = self._was_ready.get(uid) or uid not in self._not_ready
        elif not done.is_final and rounds < _MAX_ROUNDS:
            self._unexamined[uid] = rounds + 1

    def summary(self, now: float, *, synced: bool) -> RolloutSummary:
        last, record = self.last_summary, self.record
        if record is None or not synced:
            self.last_summary = RolloutSummary(record.stamp if record else "")
            return self.last_summary
        basis = acts_on(self.controller, record)
        if (last.stamp, last.acts_on) != (record.stamp, basis) or now >= self._recount_at:
            self.last_summary = RolloutSummary(record.stamp, acts_on=basis)
            self.last_summary.known = last.known and last.stamp == record.stamp
            self._count(self.last_summary, record, now)
            size = len(self._pending) + len(self._holds) + len(self._was_ready)
            self._recount_at = now + min(size * _RECOUNT_SECONDS_PER_PARENT, 2)
        return self.last_summary

    def _count(self, summary: RolloutSummary, record: ReleaseStatus, now: float) -> None:
        summary.parents, summary.unexamined = len(self._reconciled), len(self._unexamined)
        if self._progress is None or summary.unexamined < self._progress[0]:
            self._progress = (summary.unexamined, now)
        stuck = now - self._progress[1] >= _PATIENCE_SECONDS
        summary.known |= stuck or not summary.unexamined
        if not summary.known:
            return
        holds = [(uid, each) for uid, found in self._holds.items() for each in found]
        held = [(uid, each) for uid, each in holds if not each.approved]
        first = heapq.nsmallest(MAX_LISTED, held, key=lambda pair: str(pair[1].target))
        summary.held, summary.holds = len(held), [self._listed(*pair) for pair in first]
        approved = (f"{short(uid)}.{each.id}" for uid, each in holds if each.approved)
        summary.approved = list(itertools.islice(approved, 2 * MAX_LISTED))
        summary.leaving = sum(self._reconciled[uid].parent.deleting for uid in self._holds)
        summary.erasable = len(self._erasable)
        summary.erasable_fields = sorted({f for each in self._erasable.values() for f in each})
        if record.phase == "Complete":
            return
        summary.pending = len(self._pending)
        unready = list(itertools.islice(self._unready(record), MAX_LISTED))
        summary.unready = {short(uid): str(self._reconciled[uid].parent) for uid in unready}
        summary.failed = sum(self._not_ready[uid] for uid in unready)
        if spec := pacing(self.controller):
            waiting = {uid: short(uid) for uid in (*self._pending, *self._unexamined)}
            summary.unreached = sum(key in self._members for key in waiting.values())
            candidates = (Candidate(self._rank(uid), waiting[uid]) for uid in self._pending)
            # Another shard may have more parents than this one, which makes a share larger.
            most = spec.size(2 * summary.parents * self.controller.spec.shards + 100)
            summary.candidates = heapq.nsmallest(most, candidates)

    def _unready(self, record: ReleaseStatus) -> Iterator[str]:
        excused = set(record.excused)
        for uid in self._not_ready.keys() & self._reconciled.keys():
            parent = self._reconciled[uid].parent if self._was_ready.get(uid) else None
            is_served = parent is not None and not (parent.deleting or parent.paused)
            if is_served and uid not in self._pending and short(uid) not in excused:
                yield uid

    def _listed(self, uid: str, hold: Hold) -> HeldLoss:
        return HeldLoss(
            id=f"{short(uid)}.{hold.id}",
            parent=str(self._reconciled[uid].parent),
            slot=hold.slot,
            object=str(hold.target),
            loss=str(hold),
        )

    def _is_paced(self, uid: str) -> bool:
        return self._paced and short(uid) not in self._members

    def _is_unreached(self, uid: str) -> bool:
        """After a restart every parent is unexamined, so its children's marks must agree."""
        if self._is_paced(uid) and self._release.stamp in self._stamps(uid):
            return False
        return uid in self._pending or uid in self._unexamined

    def _was_edited(self, uid: str) -> bool:
        pair = (self._reconciled.get(uid), self._families[uid].observed)
        if pair[0] is pair[1] or pair[0] is None or pair[1] is None:
            return False
        bodies = (msgspec.json.decode(once.split(each.body)[0]) for each in (pair[0], pair[1]))
        return history.was_edited(*map(history.intent, bodies))

    def _was_ready_before(self, uid: str, record: ReleaseStatus) -> bool:
        """By its status, which may be the work of this release, or of one before that failed."""
        observed = self._families[uid].observed
        if observed is None or not self.controller.spec.status:
            return record.number > 1 and uid not in self._not_ready
        parent = msgspec.json.decode(observed.body)
        ready = condition(parent.get("status") or {}, "Ready")
        if ready.get("status") != "False":
            return bool(ready)
        since = _seconds(ready.get("lastTransitionTime"))
        created = _seconds(parent["metadata"].get("creationTimestamp"))
        return record.number > 1 and created < record.started_at <= since

    def _rank(self, uid: str) -> int:
        """First those that the release before has changed, and of those the ones that it broke."""
        assert self.record is not None
        changed = self.record.previous and self.record.previous in self._stamps(uid)
        return int(uid not in self._not_ready) if changed else 2

    def _stamps(self, uid: str) -> Iterator[str]:
        return (child.release for child in self._families[uid].children.values())


def _keep_if(found: dict[str, list[T]], uid: str, values: list[T]) -> None:
    if values:
        found[uid] = values
    else:
        found.pop(uid, None)


def _seconds(timestamp: object) -> float:
    try:
        return datetime.fromisoformat(str(timestamp)).timestamp()
    except ValueError:
        return 0


def _by_parent(ids: list[str]) -> Mapping[str, list[str]]:
    found = defaultdict(list)
    for parent, _, hold in (each.partition(".") for each in ids):
        found[parent].append(hold)
    return dict(found)
