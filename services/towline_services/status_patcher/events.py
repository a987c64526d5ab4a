"""Events: for failures, recoveries, deletions and the author's own."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from towline.kube.client import Client
from towline.kube.errors import ApiError
from towline.protocol import marks
from towline.protocol.controller import KindRef
from towline.protocol.limits import shorten
from towline.protocol.messages import Event, Report
from towline.protocol.names import canonical, digest, token
from towline.status import record

_log = logging.getLogger("towline.status")

_RECORDED = "trouble:"
"""Begins the item of `memo.posted` that stands for the last record of trouble."""

Trouble = tuple[str, str] | None


class Posting(NamedTuple):
    event: Event
    salt: object = ""
    """Tells this occasion from others with the same text. The author's Events have none."""
    annotations: Mapping[str, str] = {}


def transitions(before: Trouble, now: Trouble) -> list[Event]:
    if now is not None and now != before:
        return [Event(*now, warning=True)]
    if now is None and before is not None:
        return [Event("Recovered", "nothing fails any more")]
    return []


def recorded(report: Report) -> list[str]:
    return [mark for mark in report.memo.posted if mark.startswith(_RECORDED)]


def next_record(report: Report) -> tuple[Posting | None, list[str]]:
    """For a parent with no status: the record to post, if any, and what `recorded` will then be."""
    now, event = record.describe(report)
    period = report.ticket.issued // record.REPEAT_SECONDS
    after = [] if now.state == "Ready" else [_RECORDED + digest(now, period)]
    if after == recorded(report):
        return None, after
    salt = (report.ticket.watcher, report.ticket.attempt)
    return Posting(event, salt, {marks.RECORD: canonical(now).decode()}), after


async def post_authors(client: Client, kind: KindRef, report: Report, now: str) -> list[str]:
    """Returns the digests of those that are now in the cluster. They come with every reconcile."""
    posted = []
    for posting in map(Posting, report.events):
        mark = _digest(report, posting)
        if posting.event.counts:
            await post(client, kind, report, posting, now)
        elif mark in report.memo.posted or await post(client, kind, report, posting, now):
            posted.append(mark)
    return posted


async def post(client: Client, kind: KindRef, report: Report, posting: Posting, now: str) -> bool:
    """An Event is named for its content, so a report that is delivered twice posts it once."""
    parent, event = report.parent, posting.event
    namespace = parent.namespace or "default"
    name = f"{token(parent.name)}.{_digest(report, posting)}"
    body = {
        "metadata": {"name": name, "annotations": posting.annotations},
        "involvedObject": {
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "namespace": parent.namespace,
            "name": parent.name,
            "uid": parent.uid,
        },
        "type": "Warning" if event.warning else "Normal",
        "reason": shorten(event.reason, 128),
        "message": event.message,
        "source": {"component": report.ticket.controller},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    if event.warning and posting.salt:
        _log.warning("%s", event.message)
    try:
        events = await client.resolve("v1", "Event")
        if posting.salt or (earlier := await client.read(events, namespace, name)) is None:
            await client.create(events, namespace, body)
        elif event.counts:
            again = {
                "count": msgspec.json.decode(earlier).get("count", 1) + 1,
                "lastTimestamp": now,
            }
            await client.patch(events, namespace, name, again)
    except ApiError as error:
        if error.status != 409 and not error.cause("NamespaceTerminating"):
            _log.warning("could not post the Event %s: %s", event.reason, error)
            return False
    return True


def _digest(report: Report, posting: Posting) -> str:
    return digest(report.parent.uid, report.parent.generation, posting.salt, posting.event)
