"""Telling that a copy's source has been revoked or rotated, with no earlier render to go by.

Before a release's first render of a parent, and after a restart, a changed source would look like
the release's own doing, and would wait for the rollout. So each Secret notes how many of its values
each lookup gave. A release that looks up something else changes no such count, and is paced.
"""

from collections.abc import Iterable, Iterator

import msgspec

from towline.features.holds.updates import SECRET
from towline.protocol import marks
from towline.protocol.messages import DesiredChild, RelatedResult, SlotResult
from towline.protocol.names import digest
from towline.protocol.objects import ObservedChild, read_meta

Sources = dict[str, set[str]]
"""By a digest of each lookup of Secrets, the values that it gave."""


class _Secret(msgspec.Struct):
    data: dict[str, str] | None = None


def sources(related: Iterable[RelatedResult]) -> Sources:
    return {
        digest(found.need)[:8]: {value for body in found.bodies for value in _values(body)}
        for found in related
        if found.need.kind == SECRET and not found.error
    }


def note(slots: Iterable[SlotResult], given: Sources) -> None:
    """Say of each Secret that is rendered what it has copied."""
    for child in (each for slot in slots for each in slot.wanted) if given else ():
        if child.identity.kind_key == SECRET:
            child.copied = " ".join(_counts(child.manifest, given))


def has_lost_source(live: Iterable[ObservedChild], given: Sources) -> bool:
    """Whether a lookup no longer gives a value that a Secret was written with."""
    for child in live if given else ():
        if not (noted := _noted(child)):
            continue
        values = _values(child.body)
        for each in noted:
            lookup, _, count = each.partition("=")
            if lookup in given and count.isdecimal() and len(values & given[lookup]) < float(count):
                return True
    return False


def is_outdated(desired: DesiredChild, live: ObservedChild) -> bool:
    """A value that only happened to equal one of a source's can leave it, and change no render.

    Unless the note is written again then, the next release would pass for a revocation.
    """
    return not _noted(live) <= set(desired.copied.split())


def _noted(child: ObservedChild) -> set[str]:
    if marks.COPIED.encode() not in child.body:
        return set()
    return set(read_meta(child.body).annotations.get(marks.COPIED, "").split())


def _counts(secret: bytes, given: Sources) -> Iterator[str]:
    values = _values(secret)
    return (f"{key}={len(both)}" for key, each in given.items() if (both := values & each))


def _values(secret: bytes) -> set[str]:
    try:
        return set((msgspec.json.decode(secret, type=_Secret).data or {}).values())
    except msgspec.ValidationError:  # a render that the API server will refuse, or no core Secret
        return set()
