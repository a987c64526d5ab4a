"""Every name on the bus. The NATS permissions in deploy/ depend on them."""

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


def done(namespace: str, controller: str, watcher: str) -> str:
    return f"towline.done.{namespace}.{token(controller)}.{token(watcher)}"


def lookup(namespace: str, controller: str, watcher: str) -> str:
    return f"towline.lookup.{namespace}.{token(controller)}.{token(watcher)}"


def answers(kind: str, namespace: str, watcher: str) -> str:
    """Every `done` or `lookup` subject of one watcher."""
    return f"towline.{kind}.{namespace}.*.{watcher}"


def beat(namespace: str, service: str) -> str:
    return f"towline.beat.{namespace}.{service}"


def roll_call(namespace: str) -> str:
    return f"towline.call.{namespace}"


def tick(namespace: str) -> str:
    """Beside the roll call, which every service may hear. No namespace has a "_" in its name."""
    return f"towline.call.{namespace}_tick"


def inbox_prefix(service: str) -> str:
    """Each service has its own, so that none need be allowed to read another's deliveries."""
    return f"_INBOX_{service}"
