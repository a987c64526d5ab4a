"""The work queues: making them, putting work on them, and asking how much is there."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec
import nats.errors
import nats.js.errors
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, RetentionPolicy, StorageType, StreamConfig

from towline.bus import codec, replicas, subjects
from towline.bus.connection import Connection
from towline.bus.subjects import Hop, Queue
from towline.protocol.limits import MAX_UNPACKED_BYTES
from towline.protocol.messages import Change, Done, Lookup, Probed, Work

ACK_SECONDS = 2.5
"""How long after a worker's last sign of life its work goes to another."""

_MAX_AGE_SECONDS = 15 * 60
_UNUSED_SECONDS = 10 * 60
"""A consumer that nobody pulls from for this long, such as an old revision's, is removed."""


class Depth(NamedTuple):
    waiting: int
    in_hand: int


class _ApiError(msgspec.Struct):
    description: str = ""


class _PubAck(msgspec.Struct):
    error: _ApiError | None = None


_pub_ack = msgspec.json.Decoder(_PubAck)


def jetstream(connection: Connection) -> JetStreamContext:
    return connection.client.jetstream(timeout=2)


async def send(
    connection: Connection, hop: Hop, work: Work, headers: Mapping[str, str], *, many: bool = False
) -> None:
    """Returns once the stream has the message. Raises TooLarge, or one of BUS_ERRORS.

    With `many`, it is compressed if it would not fit.
    """
    ticket, payload = work.ticket, codec.encode(work)
    queue = subjects.queue(hop, connection.namespace, ticket.controller, ticket.revision)
    if isinstance(work, Change) and work.probe:
        queue = subjects.probes(connection.namespace, ticket.controller, ticket.revision)
    if many and connection.limit < len(payload) <= MAX_UNPACKED_BYTES:
        packed = await asyncio.to_thread(codec.compress, payload)
        payload = packed if len(packed) <= connection.limit else payload
    answer = await connection.request(queue.subject, payload, headers)
    try:
        refusal = _pub_ack.decode(answer).error
    except msgspec.DecodeError:
        raise nats.errors.Error(f"something other than JetStream took {queue.subject}") from None
    if refusal:
        raise nats.errors.Error(f"JetStream refused a message: {refusal.description}")


async def answer(connection: Connection, work: Done | Lookup | Probed) -> None:
    """Only the watcher that sent an attempt can use its end, so that needs no queue."""
    subject = {Done: subjects.done, Lookup: subjects.lookup, Probed: subjects.probed}[type(work)]
    address = subject(connection.namespace, work.ticket.controller, work.ticket.watcher)
    if not await connection.publish(address, codec.encode(work)):
        raise nats.errors.ConnectionReconnectingError


async def ensure(connection: Connection, queues: Iterable[Queue]) -> None:
    """Make whichever streams and consumers are missing, then tell the workers to pull."""
    js = jetstream(connection)
    for queue in queues:
        await _ensure_stream(js, queue.hop)
        config = ConsumerConfig(
            durable_name=queue.consumer,
            filter_subject=queue.subject,
            ack_policy=AckPolicy.EXPLICIT,
            ack_wait=ACK_SECONDS,
            max_ack_pending=-1,
            inactive_threshold=_UNUSED_SECONDS,
        )
        await js.add_consumer(queue.hop.stream, config)
    await connection.publish(subjects.roll_call(connection.namespace))


async def discard(connection: Connection, queues: Iterable[Queue]) -> None:
    js = jetstream(connection)
    for queue in queues:
        with contextlib.suppress(nats.js.errors.NotFoundError):
            await js.purge_stream(queue.hop.stream, subject=queue.subject)
            await js.delete_consumer(queue.hop.stream, queue.consumer)


async def depth(connection: Connection, queue: Queue) -> Depth | None:
    """None if the queue does not exist, as after NATS has lost its memory."""
    try:
        info = await jetstream(connection).consumer_info(queue.hop.stream, queue.consumer)
    except nats.js.errors.NotFoundError:
        return None
    return Depth(info.num_pending or 0, info.num_ack_pending or 0)


async def _ensure_stream(js: JetStreamContext, hop: Hop) -> None:
    # In memory: snapshots hold Secrets, which must not reach a disk.
    config = StreamConfig(
        name=hop.stream,
        subjects=[hop.subjects],
        retention=RetentionPolicy.WORK_QUEUE,
        storage=StorageType.MEMORY,
        max_age=_MAX_AGE_SECONDS,
    )
    try:
        found = await js.stream_info(hop.stream)
    except nats.js.errors.NotFoundError:
        await replicas.create(lambda n: js.add_stream(dataclasses.replace(config, num_replicas=n)))
    else:
        if found.config.storage != StorageType.MEMORY:
            raise nats.errors.Error(f"the stream {hop.stream} is on disk; delete it")
