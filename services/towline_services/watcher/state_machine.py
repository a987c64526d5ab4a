"""One parent's life in the watcher, as a pure function: `step(state, event, now, timing)`.

                      a change, or its time comes
    Idle, Backoff  ---------------------------------->  Settling  --->  Queued
          ^                                              ^   (skipped when   |
          |  nothing more is owed         more is owed   |   the cache is    | Started
          +------------------------  InFlight  ----------+   up to date)     |
                                        ^------------------------------------+

Promised: a parent is never in flight twice; no change is lost, and those that come during a flight
fold into one follow-up; its own writes, and a child's status that leaves its readiness as it was,
cause none unless the render read them; a change in readiness alone needs no render, and never puts
off one that is due; every flight ends, by its deadline at the latest; and an edit ends any
back-off.
"""

import math
from typing import NamedTuple, assert_never

from msgspec.structs import replace

from towline.protocol.messages import Outcome, Write
from towline_services.watcher.expectations import Expectations
from towline_services.watcher.priority import Priority
from towline_services.watcher.states import (
    Backoff,
    Charged,
    Count,
    Effect,
    End,
    Event,
    Finished,
    Idle,
    InFlight,
    Observed,
    ParentState,
    Queued,
    Relist,
    Removed,
    Send,
    Settling,
    Started,
    Summary,
    Timer,
    Waiting,
    Wake,
    WatchRelated,
)

SETTLE_SECONDS = 2.0
"""How long a follow-up waits for the cache to see what the last reconcile wrote."""
RELIST_AFTER = 7
"""Stale snapshots in a row, which take about 3 s, after which the cache is not merely late."""
FREE_REPEATS = 4
"""Lookups, or rereads of the parent, that may follow each other with no pause."""

_GATHER_SECONDS_PER_CHILD = 0.002
"""A reconcile costs in proportion to the children, so their events are gathered in proportion."""
_MAX_GATHER_SECONDS = 3.0
_BACKOFF = {Outcome.FAILED: (0.5, 60.0), Outcome.BLOCKED: (0.5, 10.0), Outcome.STALE: (0.05, 5.0)}
_REREAD_BACKOFF = (0.5, 300.0)
_PENDING = Summary("Pending", {})

Transition = tuple[ParentState, list[Effect]]


class Timing(NamedTuple):
    resync: float
    attempt: float


def new(uid: str) -> Transition:
    return ParentState(uid, Idle(math.inf, Priority.RESYNC), summary=_PENDING), [
        Count(None, _PENDING)
    ]


def step(state: ParentState, event: Event, now: float, timing: Timing) -> Transition:
    """An event that does not fit the phase, such as a late answer, changes nothing."""
    phase = state.phase
    match event:
        case Observed():
            return _observe(state, event, now), []
        case Wake():
            return _request(replace(state, next_render=None), event.priority, now), []
        case Started():
            return _start(state, event, now, timing)
        case Charged() | Waiting() | Finished():
            if not isinstance(phase, InFlight) or phase.attempt != event.attempt:
                return state, []
            if isinstance(event, Finished):
                return _finish(state, phase, event, now, timing)
            if isinstance(event, Charged):
                return replace(state, phase=replace(phase, size=phase.size + event.size)), []
            return replace(state, phase=replace(phase, waiting=True)), []
        case Timer():
            if isinstance(phase, Queued) or now < phase.until:
                return state, []
            if isinstance(phase, InFlight):
                late = Finished(phase.attempt, Outcome.STALE, error="no answer before the deadline")
                return _finish(state, phase, late, now, timing)
            return _request(state, phase.priority, now), []
        case Removed():
            effects: list[Effect] = [WatchRelated(state.memo.needs, ()), Count(state.summary, None)]
            if isinstance(phase, InFlight):
                effects.append(End(phase.attempt, Outcome.GONE))
            return ParentState(state.uid, Idle(math.inf, Priority.RESYNC)), effects
        case _:
            assert_never(event)


def _request(state: ParentState, priority: Priority, now: float) -> ParentState:
    phase = state.phase
    if isinstance(phase, InFlight):
        return replace(state, phase=replace(phase, follow_up=_first(phase.follow_up, priority)))
    if isinstance(phase, Queued):
        return state if phase.priority <= priority else replace(state, phase=Queued(priority))
    if isinstance(phase, Settling):
        priority = min(priority, phase.priority)
    start = max(state.settle_until, 0 if priority is Priority.EDIT else state.gather_until)
    return replace(state, phase=Settling(start, priority) if now < start else Queued(priority))


def _observe(state: ParentState, event: Observed, now: float) -> ParentState:
    if event.edited:
        state = replace(state, retries=0)
    if state.expectations is not None:
        expectations = state.expectations.copy()
        foreign = expectations.hear(event.version, event.priority, event.status_of)
        state = replace(state, expectations=None if expectations.over else expectations)
        if isinstance(state.phase, InFlight):
            return _restate(_note_uncached(state, event), now + event.restate_in, now)
        if not foreign:
            return _caught_up(state, now) if expectations.over else state
    if event.status_of in state.memo.unread:
        return _restate(state, now + event.restate_in, now)
    state = replace(_note_uncached(state, event), stale=0, rereads=0, next_render=None)
    return _request(state, event.priority, now)


def _restate(state: ParentState, at: float, now: float) -> ParentState:
    """Have a reconcile by then, for the sake of the status alone."""
    phase = state.phase
    if at == math.inf:
        return state
    if isinstance(phase, InFlight):
        return replace(state, phase=replace(phase, restate_at=min(phase.restate_at, at)))
    if at > now and isinstance(phase, Idle | Backoff):
        return replace(state, phase=type(phase)(min(phase.until, at), Priority.CHILD))
    return _request(state, Priority.CHILD, now)


def _note_uncached(state: ParentState, event: Observed) -> ParentState:
    if event.uncached is None:
        return state
    return replace(state, uncached={**(state.uncached or {}), event.version[0]: event.uncached})


def _caught_up(state: ParentState, now: float) -> ParentState:
    state = replace(state, settle_until=0)
    phase = state.phase
    return _request(state, phase.priority, now) if isinstance(phase, Settling) else state


def _start(state: ParentState, event: Started, now: float, timing: Timing) -> Transition:
    if not isinstance(state.phase, Queued):
        return state, []
    memo = state.memo
    if state.uncached:
        strays = {child.identity: child for child in (*memo.strays, *state.uncached.values())}
        memo = replace(memo, strays=list(strays.values()))
    is_caught_up = state.expectations is None
    if not (is_caught_up and state.next_render and now < state.next_render.until):
        state = replace(state, next_render=None)
    phase = InFlight(event.attempt, now + timing.attempt)
    state = replace(state, phase=phase, memo=memo, uncached=None, expectations=Expectations())
    return state, [Send(event.attempt, memo, state.next_render is not None)]


def _finish(
    state: ParentState, flight: InFlight, event: Finished, now: float, timing: Timing
) -> Transition:
    assert state.expectations is not None
    reread = any(write.counts and write.uid == state.uid for write in event.writes)
    writes = [
        Write(w.uid, w.resource_version, False) if w.uid == state.uid else w for w in event.writes
    ]
    expectations = state.expectations.copy()
    unread = () if event.memo is None else event.memo.unread
    follow_up = _first(flight.follow_up, expectations.done(writes, unread))
    contradicted = event.outcome is Outcome.STALE and event.memo is not None and follow_up is None
    # Our own delete needs no looking into.
    deleted = {write.uid for write in writes if not write.resource_version}
    uncached = {uid: child for uid, child in (state.uncached or {}).items() if uid not in deleted}
    jitter = _jitter(flight.attempt)
    retry = _retry_delay(event.outcome, state.retries, jitter)
    after = ParentState(
        state.uid,
        flight,
        state.memo if event.memo is None else event.memo,
        event.summary or state.summary,
        None if expectations.over else expectations,
        uncached or None,
        settle_until=now + SETTLE_SECONDS if expectations.behind else 0,
        gather_until=now + min(event.children * _GATHER_SECONDS_PER_CHILD, _MAX_GATHER_SECONDS),
        retries=state.retries + 1 if retry < math.inf else 0,
        stale=state.stale + 1 if contradicted else 0,
        rereads=state.rereads + 1 if reread and follow_up is None else 0,
    )

    asked = math.inf if event.requeue_after is None else max(event.requeue_after, 0.05)
    if after.rereads > FREE_REPEATS:  # a status that never settles must not spin
        asked = min(asked, _doubled(_REREAD_BACKOFF, after.rereads - FREE_REPEATS - 1))
    elif reread:
        follow_up = _first(follow_up, Priority.CHILD)
    if retry == 0:
        follow_up = Priority.EDIT
    resync = timing.resync * (0.9 + 0.2 * jitter)
    delay = min(retry, asked, resync)
    # One that waited in the operator's code is likely to again, so it goes behind the others.
    priority = Priority.RESYNC if flight.waiting or delay == resync else Priority.CHILD
    rest = (Backoff if retry < math.inf else Idle)(now + delay, priority)
    if state.next_render is not None and state.next_render.until < rest.until:
        rest = state.next_render
    after = replace(after, phase=rest)
    if follow_up is not None:
        after = _request(after, follow_up, now)
    elif event.is_plain and isinstance(rest, Idle) and not reread:
        after = replace(after, next_render=rest)
    after = _restate(after, flight.restate_at, now)
    return after, _effects_of_finish(state, after, event)


def _effects_of_finish(before: ParentState, after: ParentState, event: Finished) -> list[Effect]:
    error = event.error or ("the cluster contradicts the cache" if after.stale else "")
    effects: list[Effect] = [End(event.attempt, event.outcome, error)]
    if after.memo.needs != before.memo.needs:
        effects.append(WatchRelated(before.memo.needs, after.memo.needs))
    if after.summary != before.summary:
        effects.append(Count(before.summary, after.summary))
    if after.stale >= RELIST_AFTER:
        effects.append(Relist())
    return effects


def _retry_delay(outcome: Outcome, retries: int, jitter: float) -> float:
    if outcome is Outcome.AGAIN:
        if retries < FREE_REPEATS:
            return 0
        outcome, retries = Outcome.STALE, retries - FREE_REPEATS
    if outcome not in _BACKOFF:
        return math.inf
    return _doubled(_BACKOFF[outcome], retries) * (0.7 + 0.3 * jitter)


def _doubled(bounds: tuple[float, float], times: int) -> float:
    return min(bounds[0] * 2.0 ** min(times, 16), bounds[1])


def _jitter(attempt: int) -> float:
    """Multiples of the golden ratio spread evenly from 0 to 1, with no random source."""
    return attempt * 0.6180339887498949 % 1


def _first(one: Priority | None, other: Priority | None) -> Priority | None:
    return other if one is None else one if other is None else min(one, other)
