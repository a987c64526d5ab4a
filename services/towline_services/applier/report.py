"""Gathering what happened to a plan into its Report."""

import math
from typing import NamedTuple

import msgspec

from towline.protocol.keys import ObjectKey
from towline.protocol.limits import MAX_EVENTS, shorten
from towline.protocol.messages import (
    NEWEST_SCHEMA,
    Entry,
    Event,
    Mode,
    Outcome,
    Problem,
    Readiness,
    Report,
    Verdict,
)
from towline.protocol.release import Standing
from towline.protocol.secrets import Scrubber
from towline.status import resumed
from towline.status.entries import bound_messages, title
from towline_services.applier.attempt import Attempt

_SEVERITY = [
    Outcome.SETTLED,
    Outcome.WAITING,
    Outcome.REJECTED,
    Outcome.FAILED,
    Outcome.BLOCKED,
    Outcome.STALE,
    Outcome.AGAIN,
    Outcome.GONE,
]
"""Of all that happened in one reconcile, the last in this list decides when the next one is."""

_OF_VERDICT = {
    Verdict.RENDERED: Outcome.SETTLED,
    Verdict.WAITING: Outcome.WAITING,
    Verdict.REJECTED: Outcome.REJECTED,
    Verdict.FAILED: Outcome.FAILED,
}
_EVENT_REASONS = {"delete": "Deleted", "recreate": "Recreated", "adopt": "Adopted"}
_EVENTS_OF_A_KIND = MAX_EVENTS // (len(_EVENT_REASONS) + 1)


class Failure(NamedTuple):
    what: str
    why: str
    slot: str = ""
    """The slot or step that failed, if it was one."""

    def __str__(self) -> str:
        return f"{self.what}: {self.why}"


class ReportBuilder:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self.scrub = Scrubber(attempt.plan.secrets)
        self.outcome = Outcome.SETTLED
        self.problem = attempt.plan.problem
        self.entries: list[Entry] = []
        self._failures: dict[str, Failure] = {}
        self.waits = list(attempt.plan.status.unmet)
        self.unstable: list[str] = []
        self.outdated: list[str] = []
        self.blocked = attempt.plan.memo.blocked
        self.refused = attempt.plan.memo.refused
        self.events: list[Event] = []
        self.standing: list[Event] = []
        """Events that come with every reconcile, and are posted once as the author's are."""
        self.intact = attempt.plan.memo.intact
        self.silent = self.left = self.pending = False
        self.held: list[str] = []
        self.dropped: list[str] = []
        self.erasable: list[str] = []
        self.streaks = attempt.plan.memo.streaks
        self.strays = attempt.plan.memo.strays
        self._requeue_after = attempt.plan.requeue_after
        if self.waits:
            self.worsen(Outcome.WAITING)
        for slot in attempt.plan.slots:
            self.worsen(_OF_VERDICT[slot.verdict])
            if slot.verdict in (Verdict.FAILED, Verdict.REJECTED):
                self._failures[title(slot)] = Failure(title(slot), slot.message, slot.name)
            elif slot.verdict is Verdict.WAITING and not slot.kind:
                self.waits.append(f"{slot.name}: {slot.message}")

    def worsen(self, outcome: Outcome) -> None:
        if outcome is not self.outcome:
            self.outcome = max(self.outcome, outcome, key=_SEVERITY.index)

    @property
    def failures(self) -> list[Failure]:
        """The first of each slot, masked."""
        return [
            each._replace(why=self._clean(each.why)) for each in sorted(self._failures.values())
        ]

    def fail(self, what: str, why: str, outcome: Outcome = Outcome.FAILED, slot: str = "") -> None:
        self._failures.setdefault(what, Failure(what, why, slot))
        self.worsen(outcome)

    def hold(self, target: ObjectKey, deed: str = "delete it") -> Readiness:
        self.held.append(str(target))
        self.worsen(Outcome.WAITING)
        remedy = f"roll back, or run `towline approve {self._attempt.plan.ticket.controller}`"
        return Readiness("Waiting", f"held: this release would {deed}; {remedy}")

    def stand_still(self, listed: list[Entry], failed: list[Entry], outcome: Outcome) -> None:
        """The rollout has not reached the parent, so the new code's slots are not in force."""
        plan = self._attempt.plan
        slots = {slot.name for slot in plan.slots if slot.kind}
        self._failures = {k: each for k, each in self._failures.items() if each.slot not in slots}
        self.pending, self.problem, self.entries = True, None, listed
        self.waits = list(plan.status.unmet)
        self.outcome = Outcome.FAILED if self._failures else outcome
        if self.waits:
            self.worsen(Outcome.WAITING)
        for each in failed:
            self.fail(f'slot "{each.slot}"', each.message, Outcome.REJECTED, each.slot)

    def give_up(self, reason: str, why: str) -> None:
        self.problem = Problem(reason, self._clean(why))
        self.worsen(Outcome.FAILED)

    def requeue(self, after: float) -> None:
        if after < (math.inf if self._requeue_after is None else self._requeue_after):
            self._requeue_after = after

    def build(self) -> Report:
        attempt, plan = self._attempt, self._attempt.plan
        bound_messages(self.entries, self._clean)
        silent = self.silent or (
            self.problem is None
            and resumed.may_stay(
                plan, self.entries, waits=len(self.waits), has_failed=bool(self._failures)
            )
        )
        standing = [
            Event(e.reason, self._clean(e.message), e.warning)
            for e in sorted(self.standing, key=lambda e: e.message)[:_EVENTS_OF_A_KIND]
        ]
        return Report(
            # An older status-patcher would not keep silent.
            schema=NEWEST_SCHEMA if self.erasable else plan.schema,
            silent=silent,
            left=self.left,
            ticket=plan.ticket,
            parent=attempt.parent,
            memo=msgspec.structs.replace(
                plan.memo,
                streaks=self.streaks,
                blocked=self.blocked,
                refused=self.refused,
                strays=self.strays,
                intact=self.intact,
                release=self._standing(),
                dropped=self.dropped,
                erasable=self.erasable,
            ),
            mode=Mode.BROKEN if self.problem else Mode.APPLY if self.pending else plan.mode,
            outcome=self.outcome,
            status=plan.status,
            entries=self.entries,
            failures=[str(each) for each in self.failures],
            waits=self.waits,
            unstable=self.unstable,
            outdated=sorted(self.outdated),
            problem=self.problem,
            events=plan.events + standing,
            applier_events=self._applier_events(),
            writes=attempt.writes,
            requeue_after=self._requeue_after,
        )

    def _standing(self) -> Standing | None:
        plan = self._attempt.plan
        standing = plan.memo.release
        if standing is None and self.held and plan.release:
            standing = Standing(plan.release.stamp)
        if standing is None or plan.release is None:
            return None
        pending = self.pending or (standing.pending and self.silent)
        return msgspec.structs.replace(standing, pending=pending, held=sorted(self.held))

    def _applier_events(self) -> list[Event]:
        applier_events = [
            Event(each.reason, self._clean(each.message), each.warning)
            for each in self.events[:_EVENTS_OF_A_KIND]
        ]
        for verb, reason in _EVENT_REASONS.items():
            done = [str(act.identity) for act in self._attempt.acts if act.verb == verb]
            if len(done) > _EVENTS_OF_A_KIND:
                noun = "objects" if self._attempt.plan.deletes else "children"
                done = [f"{len(done)} {noun}: {', '.join(sorted(done))}"]
            applier_events += [Event(reason, shorten(f"{reason} {what}")) for what in done]
        return applier_events

    def _clean(self, message: str) -> str:
        return shorten(self.scrub(message))
