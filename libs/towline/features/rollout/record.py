"""A release's record in its Controller's status: which build renders, and which batch is next.

The record is written with the Controller's resourceVersion, so however many status-patchers there
are, there is one build and one batch at a time.
"""

import heapq
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from towline.features.rollout import approvals
from towline.features.rollout.start import awaited_build
from towline.protocol.beats import Beat
from towline.protocol.controller import ControllerResource, ControllerSpec
from towline.protocol.names import digest
from towline.protocol.rollout import (
    MAX_LISTED,
    MAX_NAMED,
    ReleaseStatus,
    RolloutSpec,
    RolloutSummary,
)

_UNPACED_SECONDS = 300
"""With no `Rollout`, how long a parent has to be Ready again before the release is halted."""
_FAILED_SECONDS = 10
"""The same, for one that has failed."""


def builds(controller: ControllerResource, renderers: Iterable[Beat]) -> set[str]:
    """Those that run under its revision."""
    name, revision = controller.metadata.name, controller.spec.revision
    running = (beat for beat in renderers if beat.renders.get(name) == revision)
    return {beat.builds[name] for beat in running if name in beat.builds}


def choose(controller: ControllerResource, running: Collection[str], *, wait: bool) -> str | None:
    """The build that renders. With `wait`, the one on record stays even if it is not running."""
    recorded = controller.release
    on_record = recorded is not None and recorded.revision == controller.spec.revision
    if not wait and (installed := awaited_build(controller)) in running:
        return installed
    if recorded is not None and on_record and (wait or recorded.build in running):
        return recorded.build
    return min(running, default=None)


def rendering(controller: ControllerResource, renderers: Iterable[Beat]) -> tuple[set[str], str]:
    """For a watcher: the builds that run, and the one that is to render, if any.

    Another takes the place of the one on record only when a status-patcher has recorded that, so
    that every shard changes over together.
    """
    running = builds(controller, renderers)
    return running, choose(controller, running, wait=True) or ""


def pacing(controller: ControllerResource) -> RolloutSpec | None:
    return None if approvals.approves_everything(controller) else controller.spec.rollout


def scope(spec: ControllerSpec) -> str:
    return digest(spec.namespaces, spec.selector, spec.annotations)[:12]


def acts_on(controller: ControllerResource, record: ReleaseStatus) -> str:
    """A summary counts only if its watcher had heard of this batch and of these approvals."""
    return digest(record.batch, record.spent, approvals.annotations(controller))


def record_of(controller: ControllerResource, build: str, now: float = 0) -> ReleaseStatus:
    """The record that there is, or that there will be once this build is on record."""
    stored, revision = controller.release, controller.spec.revision
    record = ReleaseStatus(revision=revision, build=build, number=1, started_at=int(now), spent=[])
    if stored is None:
        return approvals.in_advance(controller, record)
    if stored.name == record.name:
        record = stored
    else:
        record = replace(record, number=stored.number + 1, previous=stored.stamp)
        record = replace(record, scope=stored.scope, spent=stored.spent)
        if not stored.started_at and stored.revision == revision:
            # It is from format 2, and the upgrade has changed its build.
            record = replace(record, approved_slots=stored.approved_slots)
        elif stored.phase != "Complete" and stored.started_at:
            record = replace(record, started_at=stored.started_at, excused=stored.excused)
    if stored.spent is None:
        return approvals.migrated(controller, stored, record)
    return record if record is stored else approvals.in_advance(controller, record)


def next_record(
    controller: ControllerResource,
    build: str | None,
    summaries: Sequence[RolloutSummary],
    now: float,
) -> ReleaseStatus | None:
    """`summaries` has one for each shard, or none at all."""
    if build is None:
        return controller.release
    record = record_of(controller, build, now)
    expected = (True, record.stamp, acts_on(controller, record))
    if not summaries or any((s.known, s.stamp, s.acts_on) != expected for s in summaries):
        return record
    record, resume = approvals.take_up(controller, _with_holds(record, summaries), summaries)
    if not any(each.unexamined for each in summaries):
        left = any(each.leaving for each in summaries) and record.scope != scope(controller.spec)
        record = replace(record, examined=True, scope="" if left else scope(controller.spec))
    if record.phase == "Complete":
        return record
    return _advance(record, pacing(controller), summaries, now, resume=resume)


def _with_holds(record: ReleaseStatus, summaries: Sequence[RolloutSummary]) -> ReleaseStatus:
    holds = sorted((h for each in summaries for h in each.holds), key=lambda h: (h.object, h.id))
    return replace(
        record,
        held=sum(each.held for each in summaries),
        holds=holds[:MAX_LISTED],
        held_objects=[each.object for each in holds[:MAX_NAMED]],
        erasable=sum(each.erasable for each in summaries),
        erasable_fields=sorted({f for each in summaries for f in each.erasable_fields})[:MAX_NAMED],
    )


def _advance(
    record: ReleaseStatus,
    spec: RolloutSpec | None,
    summaries: Sequence[RolloutSummary],
    now: float,
    *,
    resume: bool,
) -> ReleaseStatus:
    unready = {key: name for each in summaries for key, name in each.unready.items()}
    if resume and record.phase == "Halted":
        excused = [*record.excused, *sorted(unready)][-MAX_LISTED:]
        record, unready = replace(record, phase="Progressing", excused=excused), {}
    parents, pending = sum(s.parents for s in summaries), sum(s.pending for s in summaries)
    names = heapq.nsmallest(MAX_NAMED, unready.values())
    record = replace(record, parents=parents, pending=pending, unready=names)
    if spec and (record.phase == "Halted" or any(each.unreached for each in summaries)):
        return record
    if unready:
        unpaced = _FAILED_SECONDS if any(each.failed for each in summaries) else _UNPACED_SECONDS
        since = record.reached_at or int(now)
        late = now - since > (spec.timeout_seconds if spec else unpaced) + 1  # `since` is rounded
        return replace(record, reached_at=since, phase="Halted" if late else "Progressing")
    record = replace(record, phase="Progressing", reached_at=0)
    waiting = (candidate for each in summaries for candidate in each.candidates)
    if batch := heapq.nsmallest(spec.size(parents) if spec else 0, waiting):
        return replace(record, batch=record.batch + 1, members=[each.key for each in batch])
    if any(each.unexamined or each.pending for each in summaries):
        return record
    return replace(record, phase="Complete", members=[], excused=[], parents=0)


def trouble(name: str, record: ReleaseStatus) -> tuple[str, str] | None:
    """The reason and the message of what waits for a person, if anything does."""
    undo = f"roll back, or run `towline approve {name}"
    found = []
    if record.erasable:
        fields = ", ".join(record.erasable_fields)
        what = f"{_count(record.erasable, 'parent')} left alone, since a write would erase {fields}"
        found.append(("WouldEraseFields", f"{what}; {undo} --allow-data-loss`"))
    if record.held:
        what = f"{_count(record.held, 'change')} held, such as: {record.losses[0]}"
        found.append(("DeletesHeld", f"{what}; undo the cause, or run `towline approve {name}`"))
    if record.phase == "Halted":
        why = f"{record.unready[0]} is" if record.unready else "a parent was"
        what = f"the rollout has halted, since {why} not Ready in time"
        found.append(("RolloutHalted", f"{what}; {undo}`"))
    return (found[0][0], "; and ".join(message for _, message in found)) if found else None


def conflict(record: ReleaseStatus | None, revision: str, running: Collection[str]) -> str:
    if len(running) < 2 or record is None:
        return ""
    return (
        f'{len(running)} different builds run as revision "{revision}"; only the build '
        f"{record.build} renders, until it stops. Give each build a revision of its own"
    )


def _count(number: int, noun: str) -> str:
    return f"1 {noun} is" if number == 1 else f"{number:,} {noun}s are"
