"""Messages as MessagePack, in which the JSON bodies that they carry are copied, not parsed."""

import functools
import logging
from typing import TypeVar

import msgspec

from towline.protocol.messages import SCHEMA, Message
from towline.telemetry import metrics

M = TypeVar("M", bound=Message)

encode = msgspec.msgpack.Encoder().encode

_log = logging.getLogger("towline.bus")
_decoder = functools.cache(msgspec.msgpack.Decoder)


def decode(data: bytes, cls: type[M], controller: str, hop: str) -> M | None:
    """None for a message that can't be used. It is counted, and its content is never logged."""
    try:
        message: M = _decoder(cls).decode(data)
        if message.schema == SCHEMA:
            return message
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        pass
    reason = "malformed" if _schema(data) in (None, SCHEMA) else "version"
    metrics.DROPPED.labels(controller, hop, reason).inc()
    what = "malformed message" if reason == "malformed" else "message of an unknown version"
    _log.warning("dropped a %s at the %s hop", what, hop)
    return None


def _schema(data: bytes) -> int | None:
    try:
        return msgspec.msgpack.decode(data, type=Message).schema
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
