"""Reads the API server's audit log: its own account of who asked for what.

    mark = audit.mark()
    ...
    assert audit.writes(mark) == []

A request appears when it completes, which is a moment after its effect can be seen, and for a watch
when it ends. So a mark goes by when a request was received, and a count is waited for.
"""

import json
import time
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


@dataclass(frozen=True)
class Mark:
    offset: int
    time: float


START = Mark(0, 0)


class Audit:
    def __init__(self, path):
        self.path = Path(path)

    def mark(self):
        """Now, and the present position in the log."""
        with self.path.open("rb") as log:
            start = max(0, log.seek(0, 2) - 65536)
            log.seek(start)
            return Mark(start + log.read().rfind(b"\n") + 1, time.time())

    def since(self, mark=START):
        """Every completed request that was received after the mark, in that order."""
        with self.path.open("rb") as log:
            log.seek(mark.offset)
            *lines, _unfinished = log.read().split(b"\n")
        events = map(json.loads, lines)
        done = [_entry(event) for event in events if event["stage"] == "ResponseComplete"]
        return sorted((each for each in done if each.time >= mark.time), key=lambda each: each.time)

    def writes(self, mark=START):
        """The writes among those: refused ones too, but no dry runs."""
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
