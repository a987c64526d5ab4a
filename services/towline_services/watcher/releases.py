"""How one shard's parents stand with the release that renders them. It has no I/O and no clock.

The Controller's status holds what must outlast this process: what is in doubt, and the batch. The
rest is learnt again by reconciling each parent once.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from towline.bus.presence import Presence
from towline.protocol import marks
from towline.protocol.controller import ControllerResource
from towline.protocol.messages import SCHEMA, Done, Memo, Outcome
from towline.protocol.release import Candidate, Release, Standing, Survey, short
from towline.protocol.rollout import ReleaseStatus, release_of
from towline.protocol.snapshot import ObservedParent
from towline.status.release import MAX_DOUBTS, NAMED, builds, choose, pacing
from towline_services.watcher.cache import CacheEntry
from towline_services.watcher.gauges import summarize

_PATIENCE_SECONDS = 10
"""A survey waits for every parent to be examined, unless none has been for this long."""
_RECOUNT_SECONDS_PER_PARENT = 0.002
"""A count costs in proportion to the parents, so while it only shows progress it is that seldom."""
_MAX_EARLIER = 256 * 1024
_SAYS_NOTHING = (Outcome.STALE, Outcome.AGAIN, Outcome.GONE)


def find_builds(controller: ControllerResource, presence: Presence) -> tuple[set[str], str | None]:
    """Those that run, and the one that is to render.

    Another takes the place of the one on record only when a status-patcher has recorded that, so
    that every shard changes over together. An older status-patcher never would.
    """
    running = builds(controller, presence.alive("renderer"))
    recorded = all(beat.reads > SCHEMA for beat in presence.alive("status-patcher"))
    return running, choose(controller, running, wait=recorded)


class _Seen(NamedTuple):
    standing: Standing
    ready: bool


class Releases:
    def __init__(self, controller: ControllerResource, entries: Mapping[str, CacheEntry]) -> None:
        self._entries = entries
        self.reconciled: dict[str, ObservedParent] = {}
        """Each parent as it last was reconciled, or else as it was first seen."""
        self.last_survey = Survey("")
        self._seen: dict[str, _Seen] = {}
        self._erasable: dict[str, list[str]] = {}
        self._record: ReleaseStatus | None = None
        self.controller = controller
        self._build: str | None = None
        self._doubts: dict[str, list[str] | None] = {}
        self._members: set[str] = set()
        self._approvals: tuple[bool, bool] = (False, False)
        self._paced = self._at_rest = False
        self._progress: tuple[int, float] | None = None
        self._recount_at = 0.0

    @property
    def record(self) -> ReleaseStatus | None:
        return self._record

    def follow(self, controller: ControllerResource, build: str | None) -> list[str]:
        """Returns the parents that must be reconciled for it. With no build, none renders now."""
        build = self._build if build is None else build
        if controller is self.controller and build == self._build:
            return []
        before, approvals, was_at_rest = self._record, self._approvals, self._at_rest
        self.controller, self._build = controller, build
        if not build:
            self._record = None
            self._seen.clear()
            return list(self._entries) if before else []
        record = self._record = release_of(controller.release, controller.spec.revision, build)
        note = controller.metadata.annotations.get
        self._approvals = (
            record.is_named_by(note(marks.APPROVE, "")),
            record.is_named_by(note(marks.ALLOW_DATA_LOSS, "")),
        )
        self._paced = pacing(controller) is not None and record.phase != "Complete"
        self._at_rest = record.surveyed and not (record.doubts or self._paced)
        self._members = set(record.members)
        self._doubts = _by_parent(record.doubts)
        if before is None or before.stamp != record.stamp or was_at_rest > self._at_rest:
            self._seen.clear()
            self._progress = None
            return list(self._entries)
        woken = list(filter(self.may_go_on, self._seen))
        if self._at_rest:
            self._seen = {uid: seen for uid, seen in self._seen.items() if seen.standing.held}
        return woken + (list(self._erasable) if approvals != self._approvals else [])

    def may_go_on(self, uid: str) -> bool:
        """Whether what kept a parent waiting in its last reconcile has gone."""
        if (seen := self._seen.get(uid)) is None:
            return False
        approved = bool(seen.standing.held) and self._approvals[0]
        return approved or (seen.standing.pending and not self._is_paced(uid))

    def inherit(self, other: "Releases") -> None:
        """A release restarts its shards. An edit that was waiting by then is still an edit."""
        for uid, before in other.reconciled.items():
            if (entry := other._entries.get(uid)) and before is not entry.observed:
                self.reconciled[uid] = before

    def parent_changed(self, uid: str) -> None:
        now, before = self._entries[uid].observed, self.reconciled.get(uid)
        if now is not None and (before is None or now.parent.asks_the_same(before.parent)):
            self.reconciled[uid] = now

    def parent_removed(self, uid: str) -> None:
        for each in (self.reconciled, self._seen, self._erasable):
            each.pop(uid, None)

    def release_for(self, uid: str, memo: Memo) -> Release | None:
        if (record := self._record) is None:
            return None
        approved = self._approvals[0]
        if self._at_rest:
            return Release(record.stamp, record.build, approved=approved)
        seen = self._seen.get(uid)
        # A plan that came to nothing has still shown what the release wants.
        known = memo.release if memo.release and memo.release.stamp == record.stamp else None
        doubts = known.doubts if known else self._recorded_doubts(uid)
        paced = self._is_paced(uid) and (seen is None or seen.standing.pending)
        before, now = self.reconciled.get(uid), self._entries[uid].observed
        changed = before is not None and before is not now and (paced or doubts != [])
        earlier = before.body if before and changed and len(before.body) < _MAX_EARLIER else b""
        return Release(record.stamp, record.build, True, doubts, approved, paced, earlier)

    def answered(self, done: Done) -> None:
        uid, standing = done.parent.uid, done.memo.release
        if done.outcome in _SAYS_NOTHING or (now := self._entries[uid].observed) is None:
            return
        if done.memo.erasable:
            self._erasable[uid] = done.memo.erasable
        elif self._erasable:
            self._erasable.pop(uid, None)
        before = self.reconciled.get(uid)
        unedited = before is not None and done.parent.asks_the_same(before.parent)
        if not (unedited or done.parent.paused):
            self.reconciled[uid] = now
        if standing is None and (self._at_rest or self._record is None):
            self._seen.pop(uid, None)
        elif standing is None:  # the render came to nothing, or an older service dropped the word
            earlier, doubts = self._seen.get(uid), self._recorded_doubts(uid)
            pending = self._is_paced(uid) and (earlier is None or earlier.standing.pending)
            self._seen[uid] = _Seen(
                Standing("", [""] if doubts is None else doubts, pending), False
            )
        elif self._record is not None and standing.stamp == self._record.stamp:
            summary = summarize(done)
            ready = summary is not None and summary.parent == "Ready"
            # A request that failed must not excuse a parent from being Ready after its batch.
            interrupted = standing.pending and done.outcome is Outcome.BLOCKED and done.ready
            self._seen[uid] = _Seen(standing, ready or interrupted)

    def survey(self, now: float, *, synced: bool) -> Survey:
        last, record = self.last_survey, self._record
        same = record is not None and (last.stamp, last.batch) == (record.stamp, record.batch)
        examining = not last.known and len(self._seen) < last.parents
        if same and synced and examining and now < self._recount_at:
            return last
        self.last_survey = self._survey(now, synced)
        self._recount_at = now + min(len(self._entries) * _RECOUNT_SECONDS_PER_PARENT, 5)
        return self.last_survey

    def _survey(self, now: float, synced: bool) -> Survey:
        if (record := self._record) is None:
            return Survey("")
        survey = Survey(record.stamp, batch=record.batch)
        if not synced:
            return survey
        held = [name for each in self._seen.values() for name in each.standing.held]
        survey.held, survey.held_names = len(held), heapq.nsmallest(NAMED, held)
        survey.erasable = len(self._erasable)
        survey.erasable_fields = sorted({f for each in self._erasable.values() for f in each})
        if self._at_rest:
            survey.known = True
            return survey
        served = {
            uid: entry.observed.parent
            for uid, entry in self._entries.items()
            if entry.observed and not entry.observed.parent.deleting
        }
        survey.parents, survey.unexamined = len(served), len(served.keys() - self._seen.keys())
        if self._progress is None or survey.unexamined < self._progress[0]:
            self._progress = (survey.unexamined, now)
        if self._progress[0] and now - self._progress[1] < _PATIENCE_SECONDS:
            return survey
        survey.known, survey.doubts = True, self._all_doubts()[: MAX_DOUBTS + 1]
        if self._paced and (spec := pacing(self.controller)):
            awaited, candidates = set(record.awaited), []
            for uid, parent in served.items():
                key, seen = short(uid), self._seen.get(uid)
                pending = seen is not None and seen.standing.pending
                survey.pending += pending
                if key in self._members and (pending or seen is None):
                    survey.unreached += 1
                elif seen and key in awaited and not seen.ready:
                    survey.unready.append(str(parent))
                elif seen and pending:
                    candidates.append(Candidate(self._rank(uid, seen.ready), key, seen.ready))
            # Another shard may have more parents than this one, which makes a share larger.
            most = spec.size(2 * len(served) * self.controller.spec.shards + 100)
            survey.candidates = heapq.nsmallest(most, candidates)
            survey.unready = heapq.nsmallest(NAMED, survey.unready)
        return survey

    def _is_paced(self, uid: str) -> bool:
        return self._paced and short(uid) not in self._members

    def _rank(self, uid: str, ready: bool) -> int:
        """First those that the release before has changed, and of those the ones that it broke."""
        assert self._record is not None
        stamps = (child.release for child in self._entries[uid].children.values())
        return int(ready) if self._record.previous and self._record.previous in stamps else 2

    def _recorded_doubts(self, uid: str) -> list[str] | None:
        return self._doubts.get(short(uid), []) if self._record and self._record.surveyed else None

    def _all_doubts(self) -> list[str]:
        """Also of the children of a parent that is not served now, since it may come back."""
        assert self._record is not None
        listed, stamp = [], self._record.stamp
        for uid, entry in self._entries.items():
            seen = self._seen.get(uid)
            doubts = seen.standing.doubts if seen else self._recorded_doubts(uid)
            if doubts:
                listed += [f"{short(uid)}.{each}" for each in doubts]
            elif doubts is None:
                older = [child for child in entry.children.values() if child.release != stamp]
                if entry.observed or any(child.precious for child in older):
                    listed.append(short(uid))
        return listed


def _by_parent(listed: list[str]) -> dict[str, list[str] | None]:
    named = defaultdict(list)
    for parent, _, child in (each.partition(".") for each in listed):
        named[parent].append(child)
    return {parent: children if all(children) else None for parent, children in named.items()}
