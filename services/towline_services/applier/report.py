"""Gathering a plan's results, and working its Report out from them."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from towline.features.holds import history
from towline.k8s.keys import ObjectKey
from towline.k8s.readiness import Readiness
from towline.k8s.secrets import Scrubber
from towline.kube.errors import ApiError
from towline.protocol import records
from towline.protocol.holds import HELD, Hold
from towline.protocol.limits import MAX_EVENTS, shorten
from towline.protocol.messages import Entry, Event, Mode, Outcome, Problem, Report, Verdict
from towline.status import conditions, resumed
from towline.status.entries import bound_messages, title
from towline_services.applier.executor import Executor, StaleSnapshot
from towline_services.applier.gates.limiter import Limiter
from towline_services.applier.gates.prune import Gate
from towline_services.applier.results import (
    Held,
    InSync,
    Refused,
    Result,
    Stale,
    Subject,
    Withheld,
    Written,
    matches,
    unmatched,
)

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
_MAX_NAMED = 100
_UNSEEN = "it has just been written, and the functions that read it have yet to run again"


class Failure(NamedTuple):
    what: str
    why: str
    slot: str = ""
    """The slot or step that failed, if it was one."""

    def __str__(self) -> str:
        return f"{self.what}: {self.why}"


class ReportBuilder:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._plan = plan = executor.plan
        self.scrub = Scrubber(plan.secrets)
        self.memo = plan.memo
        self.limiter = Limiter(plan.memo.streaks, f"{plan.parent.intent} {plan.stamp}")
        self.outcome = Outcome.WAITING if plan.status.unmet else Outcome.SETTLED
        self.problem = plan.problem
        self.slots = plan.slots
        """Those that are in force."""
        self.needed: list[Subject] | None = None
        """What needs a result. None until the plan has been gone through."""
        self.results: dict[Subject, Result] = {}
        self.holds: dict[Subject, Hold] = {}
        """Every loss that no edit asked for, approved or not."""
        self.entries: list[Entry] = []
        self.events: list[Event] = []
        self.standing: list[Event] = []
        """Events that come with every reconcile, and are posted once as the author's are."""
        self.silent = self.left = False
        self.dropped: list[str] = []
        self.erasable: list[str] = []
        self._requeue_after = plan.requeue_after
        if plan.pending:
            self.slots, self.problem = [], None
        for slot in self.slots:
            self.worsen(_OF_VERDICT[slot.verdict])

    def add(self, subject: Subject, result: Result) -> None:
        self.results[subject] = result
        match result:
            case Refused():
                self.worsen(result.outcome)
            case Stale():
                self.worsen(Outcome.STALE)
            case Withheld() | Held():
                self.worsen(Outcome.WAITING)
            case _ if subject.role == "delete":  # until it is gone, the parent is not Ready
                self.worsen(Outcome.WAITING)

    @contextlib.contextmanager
    def attempting(self, subject: Subject, what: str) -> Iterator[None]:
        """Gives the result if the write fails. `what` is that write, such as "delete Job a/b"."""
        try:
            yield
        except StaleSnapshot:
            self.add(subject, Stale())
        except ApiError as error:
            self.add(subject, Refused(f"cannot {what}: {error}"))

    def allows(self, subject: Subject, hold: Hold | None) -> bool:
        """Takes note of what `decide.hold` said, and gives the result if the write is held."""
        if hold is not None:
            self.holds[subject] = hold
            if not hold.approved:
                self.add(subject, Held(hold))
        return hold is None or hold.approved

    def add_gate(self, gate: Gate, *, related: bool = False) -> None:
        """Gives a result to each object that may not be deleted now."""

        def subject(slot: str, target: ObjectKey) -> Subject:
            return Subject("delete" if related else "slot", slot, target)

        for target, hold in gate.holds:
            self.allows(subject(target.slot, target.identity), hold)
        for target, why in gate.deferred:
            self.add(subject(target.slot, target.identity), Withheld(why))

    def worsen(self, outcome: Outcome) -> None:
        if outcome is not self.outcome:
            self.outcome = max(self.outcome, outcome, key=_SEVERITY.index)

    def give_up(self, reason: str, why: str) -> None:
        self.problem = Problem(reason, self._clean(why))
        self.worsen(Outcome.FAILED)

    def requeue(self, after: float) -> None:
        if after < (math.inf if self._requeue_after is None else self._requeue_after):
            self._requeue_after = after

    def states(self) -> dict[ObjectKey, Readiness]:
        """Of each child that the status is to list."""
        found = ((s.target, self._state(r)) for s, r in self.results.items() if s.role == "slot")
        return {identity: state for identity, state in found if state is not None}

    @property
    def failures(self) -> list[Failure]:
        """The first of each slot, masked."""
        failed = (s for s in self.slots if s.verdict in (Verdict.FAILED, Verdict.REJECTED))
        first = {title(slot): Failure(title(slot), slot.message, slot.name) for slot in failed}
        refused = ((s, r) for s, r in self.results.items() if isinstance(r, Refused))
        for subject, result in sorted(refused, key=lambda pair: pair[0]):
            first.setdefault(str(subject), Failure(str(subject), result.why, subject.function))
        return [each._replace(why=self._clean(each.why)) for each in sorted(first.values())]

    @property
    def waits(self) -> list[str]:
        """What is awaited besides the children."""
        waiting = (s for s in self.slots if s.verdict is Verdict.WAITING and not s.kind)
        others = (
            f"{subject}: {subject.target}: {state.message}"
            for subject, result in self.results.items()
            if subject.role != "slot"
            and (state := self._state(result))
            and state.state == "Waiting"
        )
        listed = sorted(others)[:_MAX_NAMED]
        return [*self._plan.status.unmet, *(f"{s.name}: {s.message}" for s in waiting), *listed]

    def build(self) -> Report:
        executor, plan = self._executor, self._plan
        bound_messages(self.entries, self._clean)
        behind = unmatched(self.needed or (), self.results)
        failures, waits = self.failures, self.waits
        unstable: list[str] = []
        ran = self.needed is not None and plan.mode is Mode.APPLY and not plan.pending
        memo, status = self.memo, msgspec.structs.replace(plan.status)
        if ran:
            inputs = {slot.name: slot.inputs for slot in plan.slots}
            streaks, unstable, recheck_after = self.limiter.summary(executor.now(), inputs)
            memo = msgspec.structs.replace(memo, streaks=streaks)
            self.requeue(recheck_after)
        is_whole = ran and self.outcome is not Outcome.STALE and self.problem is None
        memo = history.settle(memo, status, set(self._unfinished(behind)) if is_whole else None)
        undecided = ran and self.problem is None and not executor.acts
        stays = undecided and resumed.may_stay(
            plan, self.entries, waits=len(waits), has_failed=bool(failures)
        )
        unseen = {s.function for s, r in self.results.items() if getattr(r, "unseen", False)}
        mode = Mode.FINALIZE if plan.mode is Mode.PREPARE else plan.mode
        return Report(
            ticket=plan.ticket,
            parent=executor.parent,
            memo=memo,
            stamp=plan.stamp,
            mode=Mode.BROKEN if self.problem else Mode.APPLY if plan.pending else mode,
            outcome=self.outcome,
            status=status,
            synced=self.needed is not None and not behind,
            entries=self.entries,
            failures=[str(each) for each in failures],
            waits=list(map(self._clean, waits)),
            withheld=list(self._withheld(sorted(behind)[:_MAX_NAMED])),
            unseen=[Problem("Progressing", f"{slot}: {_UNSEEN}") for slot in sorted(unseen)],
            unstable=unstable,
            holds=[h for s, h in sorted(self.holds.items()) if not matches(self.results.get(s))],
            pending=plan.pending,
            dropped=self.dropped,
            erasable=self.erasable,
            problem=self.problem,
            events=plan.events + self._cleaned(sorted(self.standing, key=lambda e: e.message)),
            applier_events=self._applier_events(),
            silent=self.silent or stays,
            left=self.left,
            writes=executor.writes,
            requeue_after=self._requeue_after,
        )

    def _state(self, result: Result) -> Readiness | None:
        match result:
            case InSync() | Written():
                return result.state
            case Refused():
                return Readiness("Failed", result.why)
            case Held():
                kind, parent = self._executor.spec.parent.kind, self._plan.parent
                return Readiness("Waiting", conditions.held([result.hold], kind, parent))
            case Withheld():
                return Readiness("Waiting", result.why)
            case Stale():
                return Readiness("Waiting", "it has changed meanwhile")

    def _withheld(self, behind: Iterable[Subject]) -> Iterator[Problem]:
        kind, parent = self._executor.spec.parent.kind, self._plan.parent
        if held := [each for _, each in sorted(self.holds.items()) if not each.approved]:
            yield Problem(HELD, conditions.held(held, kind, parent))
        for subject in behind:
            if isinstance(result := self.results.get(subject), Withheld):
                state = " is not updated yet" * (result.reason == conditions.REPLACING)
                what = subject if records.is_reserved(subject.target) else subject.target
                yield Problem(result.reason, self._clean(f"{what}{state}: {result.why}"))

    def _unfinished(self, behind: Iterable[Subject]) -> Iterator[str]:
        """The functions that an edit of the parent may have yet to take effect on."""
        plan = self._plan
        yield from (each.name for each in plan.slots if each.verdict is not Verdict.RENDERED)
        yield from (each.function for each in plan.deletes if each.targets is None)
        yield from (s.function for s in behind if not isinstance(self.results.get(s), Held))

    def _applier_events(self) -> list[Event]:
        events = self._cleaned(self.events)
        acts = [a for a in self._executor.acts if not a.slot.startswith(records.OWN_SLOT)]
        for verb, reason in _EVENT_REASONS.items():
            done = [records.describe(act.identity) for act in acts if act.verb == verb]
            if len(done) > _EVENTS_OF_A_KIND:
                noun = "objects" if self._plan.deletes else "children"
                done = [f"{len(done)} {noun}: {', '.join(sorted(done))}"]
            events += [Event(reason, shorten(f"{reason} {what}")) for what in done]
        return events

    def _cleaned(self, events: list[Event]) -> list[Event]:
        first = events[:_EVENTS_OF_A_KIND]
        return [Event(each.reason, self._clean(each.message), each.warning) for each in first]

    def _clean(self, message: str) -> str:
        return shorten(self.scrub(message))
