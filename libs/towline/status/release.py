"""A release's record in its Controller's status: which build renders, and which batch is next.

The record is written with the Controller's resourceVersion, so however many status-patchers there
are, there is one build and one batch at a time. Watchers act only on what is stored.
"""

import heapq
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from towline.protocol import marks
from towline.protocol.beats import Beat
from towline.protocol.controller import ControllerResource
from towline.protocol.release import Survey
from towline.protocol.rollout import EVERY_RELEASE, ReleaseStatus, RolloutSpec, release_of

MAX_DOUBTS = 20_000
NAMED = 20


def builds(controller: ControllerResource, renderers: Iterable[Beat]) -> set[str]:
    """Those that run under its revision. An older renderer has the build ""."""
    name, revision = controller.metadata.name, controller.spec.revision
    return {beat.builds.get(name, "") for beat in renderers if beat.renders.get(name) == revision}


def choose(controller: ControllerResource, running: Collection[str], *, wait: bool) -> str | None:
    """The build that renders. With `wait`, the one on record stays even if it is not running."""
    recorded = controller.release
    if "" in running:  # an older renderer can't be told to stand by
        return ""
    on_record = recorded is not None and recorded.revision == controller.spec.revision
    if recorded is not None and on_record and (wait or recorded.build in running):
        return recorded.build
    return min(running, default=None)


def pacing(controller: ControllerResource) -> RolloutSpec | None:
    unguarded = controller.metadata.annotations.get(marks.APPROVE) == EVERY_RELEASE
    return None if unguarded else controller.spec.rollout


def next_record(
    controller: ControllerResource, build: str | None, surveys: Sequence[Survey], now: float
) -> ReleaseStatus | None:
    """`surveys` has one for each shard, or none at all."""
    recorded = controller.release
    if build is None or (recorded is None and not build):
        return recorded
    record = release_of(recorded, controller.spec.revision, build)
    if not build:
        return replace(record, phase="Complete")
    if not surveys or not all(each.known and each.stamp == record.stamp for each in surveys):
        return record
    record = _with_holds(record, surveys)
    if (spec := pacing(controller)) is None:
        return _complete(record)
    if record.phase == "Complete" or any(each.batch != record.batch for each in surveys):
        return record
    approval = controller.metadata.annotations.get(marks.APPROVE, "")
    return _advance(record, spec, surveys, approval if record.is_named_by(approval) else "", now)


def _with_holds(record: ReleaseStatus, surveys: Sequence[Survey]) -> ReleaseStatus:
    doubts = sorted(doubt for each in surveys for doubt in each.doubts)
    fits = len(doubts) <= MAX_DOUBTS
    return replace(
        record,
        surveyed=fits,
        doubts=doubts if fits else [],
        held=sum(each.held for each in surveys),
        held_objects=sorted(name for each in surveys for name in each.held_names)[:NAMED],
        erasable=sum(each.erasable for each in surveys),
        erasable_fields=sorted({f for each in surveys for f in each.erasable_fields})[:NAMED],
    )


def _advance(
    record: ReleaseStatus, spec: RolloutSpec, surveys: Sequence[Survey], approval: str, now: float
) -> ReleaseStatus:
    unready = sorted(name for each in surveys for name in each.unready)
    parents, pending = sum(s.parents for s in surveys), sum(s.pending for s in surveys)
    resumed = record.phase == "Halted" and approval not in ("", record.approval)
    record = replace(
        record, parents=parents, pending=pending, unready=unready[:NAMED], approval=approval
    )
    if not resumed:
        if record.phase == "Halted" or any(each.unreached for each in surveys):
            return record
        if unready:
            since = record.reached_at or int(now)
            late = now - since > spec.timeout_seconds + 1  # since `reached_at` is rounded down
            return replace(record, reached_at=since, phase="Halted" if late else "Progressing")
    waiting = (candidate for each in surveys for candidate in each.candidates)
    batch = heapq.nsmallest(spec.size(parents), waiting)
    if not batch and not any(each.unexamined or each.pending for each in surveys):
        return _complete(record)
    return replace(
        record,
        phase="Progressing",
        batch=record.batch + bool(batch),
        members=[each.key for each in batch],
        awaited=[each.key for each in batch if each.ready],
        unready=[],
        reached_at=0,
    )


def _complete(record: ReleaseStatus) -> ReleaseStatus:
    cleared = replace(record, members=[], awaited=[], unready=[], reached_at=0)
    return replace(cleared, phase="Complete", parents=0, pending=0)


def trouble(name: str, record: ReleaseStatus) -> tuple[str, str] | None:
    """The reason and the message of what waits for a person, if anything does."""
    undo = f"roll back, or run `towline approve {name}"
    found = []
    if record.erasable:
        fields = ", ".join(record.erasable_fields)
        what = f"{_count(record.erasable, 'parent')} left alone, since a write would erase {fields}"
        found.append(("WouldEraseFields", f"{what}; {undo} --allow-data-loss`"))
    if record.held:
        what = f"{_count(record.held, 'delete')} held, such as of {record.held_objects[0]}"
        found.append(("DeletesHeld", f"{what}; {undo}`"))
    if record.phase == "Halted":
        why = f"{record.unready[0]} is" if record.unready else "a parent was"
        what = f"the rollout has halted, since {why} not Ready in time"
        found.append(("RolloutHalted", f"{what}; {undo}`"))
    return (found[0][0], "; and ".join(message for _, message in found)) if found else None


def conflict(record: ReleaseStatus | None, revision: str, running: Collection[str]) -> str:
    if len(running) < 2:
        return ""
    active = "" if "" in running or record is None else record.build
    who = f"the build {active}" if active else "the one with an older Towline"
    return (
        f'{len(running)} different builds run as revision "{revision}"; only {who} renders, until '
        "it stops. Give each build a revision of its own"
    )


def _count(number: int, noun: str) -> str:
    return f"1 {noun} is" if number == 1 else f"{number:,} {noun}s are"
