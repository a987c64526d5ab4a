"""Reads the API server's audit log: its own account of who asked for what.

    mark = audit.mark()
    ...
    assert audit.writes(mark) == []

A request appears when it completes, so a watch appears when it ends.
"""

import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

WRITE_VERBS = {"create", "update", "patch", "delete", "deletecollection"}


@dataclass(frozen=True)
class Entry:
    """A completed request. A field that doesn't apply to it is an empty string."""

    verb: str
    group: str
    resource: str
    subresource: str
    namespace: str
    name: str
    user: str
    user_agent: str
    code: int
    dry_run: bool  # as the query says; the log doesn't hold a DELETE's body
    time: float  # when it was received, on the clock of time.time()
    uri: str


class Audit:
    def __init__(self, path):
        self.path = Path(path)

    def mark(self):
        """The present position in the log."""
        with self.path.open("rb") as log:
            start = max(0, log.seek(0, 2) - 65536)
            log.seek(start)
            return start + log.read().rfind(b"\n") + 1

    def since(self, mark=0):
        """Every request completed after the mark."""
        with self.path.open("rb") as log:
            log.seek(mark)
            *lines, _unfinished = log.read().split(b"\n")
        events = map(json.loads, lines)
        return [_entry(event) for event in events if event["stage"] == "ResponseComplete"]

    def writes(self, mark=0):
        """The writes completed after the mark: refused ones too, but no dry runs."""
        return [each for each in self.since(mark) if each.verb in WRITE_VERBS and not each.dry_run]


def _entry(event):
    target = event.get("objectRef", {})
    return Entry(
        verb=event["verb"],
        group=target.get("apiGroup", ""),
        resource=target.get("resource", ""),
        subresource=target.get("subresource", ""),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        user=event["user"].get("username", ""),
        user_agent=event.get("userAgent", ""),
        code=event.get("responseStatus", {}).get("code", 0),
        dry_run="dryRun" in parse_qs(urlsplit(event["requestURI"]).query),
        time=datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp(),
        uri=event["requestURI"],
    )
