"""Messages as MessagePack, in which the JSON bodies that they carry are copied, not parsed."""

import functools
import logging
import zlib
from typing import TypeVar

import msgspec

from towline.protocol.beats import Stranger
from towline.protocol.limits import MAX_UNPACKED_BYTES
from towline.protocol.messages import PROTOCOL, Message, Work
from towline.protocol.names import token
from towline.telemetry import metrics

M = TypeVar("M", bound=Message)

encode = msgspec.msgpack.Encoder().encode

_log = logging.getLogger("towline.bus")
_decoder = functools.cache(msgspec.msgpack.Decoder)
_COMPRESSED = b"\x78"
"""How zlib begins. A message begins as a map does."""


class _Numbered(msgspec.Struct):
    v: int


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
        return message
    except (msgspec.DecodeError, zlib.error, UnicodeDecodeError, RecursionError):
        pass
    reason = "malformed" if _protocol(data) in (None, PROTOCOL) else "version"
    metrics.DROPPED.labels(controller, hop, reason).inc()
    what = "malformed message" if reason == "malformed" else "message of another protocol"
    _log.warning("dropped a %s at the %s hop", what, hop)
    return None


def _protocol(data: bytes) -> int | None:
    try:
        return msgspec.msgpack.decode(data, type=_Numbered).v
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def stranger(data: bytes) -> Stranger | None:
    """None unless it is the beat of a replica of another protocol."""
    if _protocol(data) in (None, PROTOCOL):
        return None
    try:
        return msgspec.msgpack.decode(data, type=Stranger)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
