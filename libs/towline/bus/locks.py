"""Which watcher schedules which controller: a key each, with a time to live.

One whose holder has fallen silent is taken sooner than that.

A claim only saves work. Two watchers that both believe they hold one do no harm, because every
write carries its own preconditions.
"""

import contextlib
from collections.abc import Callable

import nats.js.errors
from nats.js.api import KeyValueConfig, StorageType
from nats.js.kv import KeyValue

from towline.bus import queues, replicas
from towline.bus.connection import Connection
from towline.protocol.names import token

BUCKET = "towline_claims"
STREAM = f"KV_{BUCKET}"
TTL_SECONDS = 5


class ShardLocks:
    """Every method raises one of BUS_ERRORS when NATS can't say."""

    def __init__(
        self, connection: Connection, replica: str, is_silent: Callable[[str], bool]
    ) -> None:
        self._connection = connection
        self._is_silent = is_silent
        self._replica = replica.encode()
        self._bucket: KeyValue | None = None
        self._revisions: dict[str, int] = {}

    async def acquire(self, controller: str, shard: int) -> bool:
        """Take a claim or renew it. False if another replica has it."""
        key = self._key(controller, shard)
        try:
            bucket = await self._open()
            if key in self._revisions:
                with contextlib.suppress(nats.js.errors.KeyWrongLastSequenceError):
                    last = self._revisions[key]
                    self._revisions[key] = await bucket.update(key, self._replica, last)
                    return True
            return await self._take(bucket, key)
        except BaseException:
            self._bucket = None  # NATS may have come back empty
            raise

    async def give_up(self, controller: str, shard: int) -> None:
        key = self._key(controller, shard)
        if (last := self._revisions.pop(key, None)) is not None:
            await (await self._open()).delete(key, last)

    async def _take(self, bucket: KeyValue, key: str) -> bool:
        self._revisions.pop(key, None)
        try:
            try:
                entry = await bucket.get(key)
            except nats.js.errors.KeyNotFoundError:
                self._revisions[key] = await bucket.create(key, self._replica)
                return True
            # It can be ours after all, if the answer to a renewal was lost.
            holder = entry.value or b""
            if holder != self._replica and not self._is_silent(holder.decode(errors="replace")):
                return False
            self._revisions[key] = await bucket.update(key, self._replica, entry.revision)
        except nats.js.errors.KeyWrongLastSequenceError:
            return False
        return True

    def _key(self, controller: str, shard: int) -> str:
        return f"{self._connection.namespace}.{token(controller)}.{shard}"

    async def _open(self) -> KeyValue:
        if self._bucket is None:
            js = queues.jetstream(self._connection)
            try:
                self._bucket = await js.key_value(BUCKET)
            except nats.js.errors.BucketNotFoundError:
                await replicas.create(lambda n: js.create_key_value(_config(n)))
                self._bucket = await js.key_value(BUCKET)
        return self._bucket


def _config(copies: int) -> KeyValueConfig:
    return KeyValueConfig(BUCKET, ttl=TTL_SECONDS, storage=StorageType.MEMORY, replicas=copies)
