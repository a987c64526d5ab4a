"""Every name on the bus. The permissions in users.py depend on them."""

import enum
from typing import NamedTuple

from towline.protocol.names import token


class Hop(enum.StrEnum):
    RENDER = "render"
    APPLY = "apply"
    STATUS = "status"

    @property
    def stream(self) -> str:
        return f"TOWLINE_{self.name}"

    @property
    def subjects(self) -> str:
        return f"towline.{self}.>"


class Queue(NamedTuple):
    """One controller's queue at one hop: a subject, and the consumer that replicas share."""

    hop: Hop
    subject: str
    consumer: str


def queue(hop: Hop, namespace: str, controller: str, revision: str) -> Queue:
    parts = [namespace, token(controller), *([token(revision)] if hop is Hop.RENDER else [])]
    return Queue(hop, f"towline.{hop}.{'.'.join(parts)}", "_".join(parts))


def probes(namespace: str, controller: str, revision: str) -> Queue:
    """Apart from the renders, so that none of those waits behind a probe."""
    renders = queue(Hop.RENDER, namespace, controller, revision)
    return Queue(Hop.RENDER, f"{renders.subject}.probes", f"{renders.consumer}_probes")


def probed(namespace: str, controller: str, watcher: str) -> str:
    """Under the lookups, which is where a renderer may answer a watcher. "" is every controller."""
    return f"towline.lookup.{namespace}.{token(controller) if controller else '*'}.{watcher}.probed"


def done(namespace: str, controller: str, watcher: str) -> str:
    return f"towline.done.{namespace}.{token(controller)}.{token(watcher)}"


def lookup(namespace: str, controller: str, watcher: str) -> str:
    return f"towline.lookup.{namespace}.{token(controller)}.{token(watcher)}"


def parent(namespace: str, controller: str) -> str:
    """Where a webhook asks the watchers for a parent. "" is every controller."""
    return f"towline.lookup.{namespace}.{token(controller) if controller else '*'}.any.parent"


def lookups(namespace: str, controller: str) -> str:
    """Every subject on which one controller's renderer answers a watcher."""
    return f"towline.lookup.{namespace}.{token(controller)}.>"


def answers(kind: str, namespace: str, watcher: str) -> str:
    """Every `done` or `lookup` subject of one watcher."""
    return f"towline.{kind}.{namespace}.*.{watcher}"


def beat(namespace: str, sender: str) -> str:
    return f"towline.beat.{namespace}.{sender}"


def roll_call(namespace: str) -> str:
    return f"towline.call.{namespace}"


def tick(namespace: str) -> str:
    """Beside the roll call, which every service may hear. No namespace has a "_" in its name."""
    return f"towline.call.{namespace}_tick"


def inbox_prefix(user: str) -> str:
    """Each user has its own, so that none need be allowed to read another's deliveries."""
    return f"_INBOX_{user}"
