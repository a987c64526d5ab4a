"""Asking the watchers for a parent as it is stored, since a renderer can't read the cluster."""

import asyncio
import contextlib
from typing import Any

import msgspec

from towline.bus import subjects
from towline.bus.connection import BUS_ERRORS, Connection
from towline.engine.errors import Explained
from towline.protocol.webhooks import LOOKUP_SECONDS

Json = dict[str, Any]


async def stored_parent(bus: Connection, controllers: list[str], metadata: Json) -> Json:
    """The object with that uid, at that resourceVersion or later. Raises Explained.

    A later one will do: the API server then finds a conflict, and asks the hook again.
    """

    async def ask(controller: str) -> Json:
        subject = subjects.parent(bus.namespace, controller)
        while True:
            with contextlib.suppress(*BUS_ERRORS):
                body = await bus.request(subject, metadata["uid"].encode(), {})
                found = msgspec.json.decode(body, type=Json)
                if int(found["metadata"]["resourceVersion"]) >= int(metadata["resourceVersion"]):
                    return found
            await asyncio.sleep(0.05)

    if not controllers:
        raise Explained("no controller watches this kind")
    asking = [asyncio.create_task(ask(each)) for each in controllers]
    try:
        for first in asyncio.as_completed(asking, timeout=LOOKUP_SECONDS):
            with contextlib.suppress(TimeoutError):
                return await first
    finally:
        for each in asking:
            each.cancel()
    raise Explained(bus.problem or "no watcher has this object")
