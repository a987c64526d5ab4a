"""Events: for failures, recoveries, deletions and the author's own. Each is posted once."""

import logging

from towline.kube.client import Client
from towline.kube.errors import ApiError
from towline.protocol.controller import KindRef
from towline.protocol.limits import shorten
from towline.protocol.messages import Event, Report
from towline.protocol.names import digest, token

_log = logging.getLogger("towline.status")

Trouble = tuple[str, str] | None


def transitions(before: Trouble, now: Trouble) -> list[Event]:
    if now is not None and now != before:
        return [Event(*now, warning=True)]
    if now is None and before is not None:
        return [Event("Recovered", "nothing fails any more")]
    return []


async def post_events(
    client: Client, kind: KindRef, report: Report, happened: list[Event], now: str
) -> list[str]:
    """Returns the digests of the author's Events that are now in the cluster.

    An Event is named for its content, so a report that is delivered twice posts it once. What
    `happened` is news. The author's may come with every reconcile, and are looked for first.
    """
    parent, posted = report.parent, []
    salted = [(each, parent.resource_version) for each in happened]
    salted += [(each, "") for each in report.events]
    for event, salt in salted:
        mark = digest(parent.uid, parent.generation, salt, event)
        namespace, name = parent.namespace or "default", f"{token(parent.name)}.{mark}"
        body = {
            "metadata": {"name": name},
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
        try:
            if mark not in report.memo.posted:
                events = await client.resolve("v1", "Event")
                if salt or await client.read(events, namespace, name) is None:
                    await client.create(events, namespace, body)
        except ApiError as error:
            if error.status != 409:
                _log.warning("could not post the Event %s: %s", event.reason, error)
                continue
        if not salt:
            posted.append(mark)
    return posted
