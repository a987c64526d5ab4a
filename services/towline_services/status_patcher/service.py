"""The status-patcher process: a Report in, a Done out."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Mapping

import msgspec

from towline.bus import queues
from towline.bus.subjects import Hop
from towline.k8s.readiness import condition
from towline.kube.client import Client
from towline.kube.errors import ApiError
from towline.protocol.controller import ControllerSpec
from towline.protocol.limits import shorten
from towline.protocol.messages import Done, Event, Mode, Outcome, Report, Write
from towline.protocol.objects import read_version
from towline.service.consumer import ConsumerService
from towline.status import conditions, restate
from towline.status.change import StatusChange
from towline.telemetry import tracing
from towline_services.status_patcher import events
from towline_services.status_patcher.controllers import ControllerStatuses

_log = logging.getLogger("towline.status")

_PATH = re.compile(r"(?:\): |\n +)\.(status[\w.]*)")


class StatusPatcher(ConsumerService[Report]):
    name = "status-patcher"
    hop = Hop.STATUS
    takes = Report

    async def run(self) -> None:
        statuses = ControllerStatuses(self.cluster, self.connection, self.presence)
        async with asyncio.TaskGroup() as group:
            group.create_task(statuses.run())
            await super().run()

    async def handle(self, work: Report, headers: Mapping[str, str]) -> None:
        name = work.ticket.controller
        controller = self.cluster.registry.running.get(name)
        if controller is None:
            return
        if controller.metadata.generation != work.ticket.generation:
            work.outcome = Outcome.STALE
        with self.tracing.span("status", name, work.parent, headers) as span:
            if refusal := await _publish(self.clients[name], controller.spec, work):
                tracing.fail(span, failure := f"cannot write the status: {refusal}")
                _log.warning("%s", failure)
        done = Done(
            ticket=work.ticket,
            parent=work.parent,
            memo=work.memo,
            outcome=work.outcome,
            writes=work.writes,
            requeue_after=work.requeue_after,
            states=dict(Counter(entry.state for entry in work.entries)),
            ready=_is_ready(work),
            stamp=work.stamp,
            holds=work.holds,
            pending=work.pending,
            erasable=work.erasable,
            is_final=not (any(each.counts for each in work.writes) or work.status.undecided),
            is_plain=restate.is_plain(work, controller.spec),
            error=failure if refusal and (refusal.passing or refusal.status == 403) else "",
        )
        if work.writes:
            await self.join_batch(work.ticket)
        await queues.answer(self.connection, done)


def _is_ready(report: Report) -> bool:
    if report.silent or report.mode is Mode.PAUSED:
        stored = msgspec.json.decode(report.status.current)
        return condition(stored, "Ready").get("status") == "True" and not report.erasable
    return conditions.is_ready(report)


async def _publish(client: Client, spec: ControllerSpec, report: Report) -> ApiError | None:
    """Write the status and the Events, amending the report. Returns why not, if not."""
    now, failure = conditions.timestamp(), None
    happened = list(report.applier_events)
    recorded = events.recorded(report)
    if report.outcome.says_nothing or report.silent:
        pass
    elif spec.status:
        try:
            happened += await _write_status(client, spec, report, now)
        except ApiError as error:
            gone_or_moved = {404: Outcome.GONE, 409: Outcome.STALE}
            report.outcome = gone_or_moved.get(error.status, Outcome.BLOCKED)
            if report.outcome is Outcome.BLOCKED:
                failure = error
    elif report.mode is not Mode.PAUSED:
        posting, after = events.next_record(report)
        if posting is None or await events.post(client, spec.parent, report, posting, now):
            recorded = after
    salt = (report.ticket.watcher, report.ticket.attempt)
    for event in happened:
        await events.post(client, spec.parent, report, events.Posting(event, salt), now)
    posted = await events.post_authors(client, spec.parent, report, now)
    report.memo = msgspec.structs.replace(report.memo, posted=posted + recorded)
    return failure


async def _write_status(
    client: Client, spec: ControllerSpec, report: Report, now: str
) -> list[Event]:
    try:
        return await _apply(client, spec, report, now)
    except ApiError as error:
        refused = error.status in (400, 413, 422) or "failed to create typed patch" in str(error)
        if not refused or (report.status.fields is None and not report.status.steps):
            raise
        # The message may quote a value that the author took from a Secret. Its fields are enough.
        where = ", ".join(dict.fromkeys(cause.field for cause in error.causes if cause.field))
        where = where or ", ".join(_PATH.findall(str(error))) or "it"
    report.status = msgspec.structs.replace(report.status, fields=None, conditions=None, steps=None)
    report.failures.append(
        shorten(f"status: the API server refused {where}; check it against the CRD")
    )
    if report.outcome in (Outcome.SETTLED, Outcome.WAITING):
        report.outcome = Outcome.REJECTED
    return await _apply(client, spec, report, now)


async def _apply(client: Client, spec: ControllerSpec, report: Report, now: str) -> list[Event]:
    change, parent = StatusChange(report, now, history=spec.history), report.parent
    if not change.needed:
        return []
    kind = await client.resolve(spec.parent.api_version, spec.parent.kind)
    # The status subresource ignores a uid. The resourceVersion is what ties this to the snapshot.
    manifest = {
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": {"resourceVersion": parent.resource_version},
        "status": change.wanted,
    }
    body = await client.apply(kind, parent.namespace, parent.name, manifest, subresource="status")
    if (version := read_version(body).resource_version) != parent.resource_version:
        report.writes.append(Write(parent.uid, version, report.status.reread))
    before, after = (
        conditions.by_type(s.get("conditions")) for s in (change.current, change.wanted)
    )
    return events.transitions(conditions.trouble(before), conditions.trouble(after))
