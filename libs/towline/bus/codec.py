"""Messages as MessagePack, in which the JSON bodies that they carry are copied, not parsed."""

import functools
import logging
import zlib
from typing import TypeVar

import msgspec

from towline.protocol.limits import MAX_UNPACKED_BYTES
from towline.protocol.messages import NEWEST_SCHEMA, SCHEMA, Message, Work
from towline.protocol.names import token
from towline.telemetry import metrics

M = TypeVar("M", bound=Message)

encode = msgspec.msgpack.Encoder().encode

_log = logging.getLogger("towline.bus")
_decoder = functools.cache(msgspec.msgpack.Decoder)
_SCHEMAS = range(SCHEMA, NEWEST_SCHEMA + 1)
_COMPRESSED = b"\x78"
"""How zlib begins. A message begins as a map does."""


def compress(data: bytes) -> bytes:
    return zlib.compress(data, 1)


def decode(data: bytes, cls: type[M], controller: str, hop: str) -> M | None:
    """None for a message that can't be used. It is counted, and its content is never logged.

    `controller` is the one in the message's subject, which is all that NATS vouches for.
    """
    try:
        if data.startswith(_COMPRESSED):
            data = zlib.decompressobj().decompress(data, MAX_UNPACKED_BYTES)
        message: M = _decoder(cls).decode(data)
        if isinstance(message, Work) and token(message.ticket.controller) != token(controller):
            metrics.DROPPED.labels(controller, hop, "forged").inc()
            _log.warning("dropped work for another controller at the %s hop", hop)
            return None
        if message.schema in _SCHEMAS:
            return message
    except (msgspec.DecodeError, zlib.error, UnicodeDecodeError, RecursionError):
        pass
    reason = "malformed" if _schema(data) in (None, *_SCHEMAS) else "version"
    metrics.DROPPED.labels(controller, hop, reason).inc()
    what = "malformed message" if reason == "malformed" else "message of an unknown version"
    _log.warning("dropped a %s at the %s hop", what, hop)
    return None


def _schema(data: bytes) -> int | None:
    try:
        return msgspec.msgpack.decode(data, type=Message).schema
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
