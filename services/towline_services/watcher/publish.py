"""Putting a snapshot on the bus or, if it is too large, the news of that."""

from collections.abc import Mapping

import msgspec

from towline.bus import queues
from towline.bus.connection import Connection, TooLarge
from towline.bus.subjects import Hop
from towline.protocol.messages import (
    SCHEMA,
    Change,
    Mode,
    Outcome,
    Problem,
    Report,
    StatusInput,
)
from towline.protocol.objects import status_of


async def send_change(connection: Connection, change: Change, headers: Mapping[str, str]) -> None:
    try:
        try:
            await queues.send(connection, Hop.RENDER, change, headers)
        except TooLarge:
            if not change.parent.deleting:
                raise
            # Deleting is the way out for a parent that has grown too large, so it has to work.
            change.children = [msgspec.structs.replace(c, body=b"{}") for c in change.children]
            await queues.send(connection, Hop.RENDER, change, headers)
    except TooLarge as error:
        why = f"with its children and related objects it is {error}"
        report = Report(
            schema=SCHEMA,
            ticket=change.ticket,
            parent=change.parent,
            memo=change.memo,
            mode=Mode.BROKEN,
            outcome=Outcome.REJECTED,
            status=StatusInput(status_of(change.body), change.status_applied),
            problem=Problem("TooLarge", why),
        )
        await queues.send(connection, Hop.STATUS, report, headers)
