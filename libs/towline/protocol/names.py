"""Turning any name into one that is safe in a label, a finalizer or a NATS subject."""

import functools
import hashlib
import re

import msgspec

_canonical = msgspec.json.Encoder(order="sorted")

DNS_LABEL = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")
_PATH_SEGMENT = re.compile(r"[^/%\x00-\x1f]{1,253}")


def canonical(value: object) -> bytes:
    """JSON with sorted keys: the same bytes for the same value."""
    return _canonical.encode(value)


def digest(*parts: object) -> str:
    return hashlib.blake2b(canonical(parts), digest_size=12).hexdigest()


@functools.lru_cache(maxsize=4096)
def token(name: str, limit: int = 63) -> str:
    """`name` itself if it is a short enough DNS label, else a readable stem with a digest."""
    if len(name) <= limit and DNS_LABEL.fullmatch(name):
        return name
    stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[: limit - 11].strip("-")
    return f"{stem or 'x'}-{digest(name)[:10]}"


def is_path_segment(name: str) -> bool:
    """Whether the API server could hold an object of this name. Each kind has stricter rules."""
    return name not in (".", "..") and _PATH_SEGMENT.fullmatch(name) is not None
