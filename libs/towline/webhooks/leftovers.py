"""What a converter loses, kept in an annotation until the object is converted back.

Any write stores the object in the stored version, Towline's own write of its status too. Without
this, a converter's bug or the rollback of a stored version would erase fields that nobody edited.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from towline.engine.fieldpath import get
from towline.protocol import marks
from towline.protocol.names import canonical
from towline.protocol.objects import NOT_CONTENT, content_of

Json = dict[str, Any]


class Leftover(msgspec.Struct, frozen=True, omit_defaults=True):
    path: tuple[str, ...]
    value: Any
    instead: Any = None
    """What the converters give back in its place. If they give anything else, it was edited."""


def carry(given: Json, converted: Json, convert: Callable[[Json, str], Json]) -> Json:
    """`converted`, with what it lost earlier put back, and with a note of what it loses now."""
    source, target, notes = given["apiVersion"], converted["apiVersion"], _read(given)
    if leftovers := notes.pop(target, None):
        restored = _restored(converted, leftovers)
        with contextlib.suppress(Exception):  # anyone who may edit the object may edit the note
            convert(restored, source)
            converted = restored
    with contextlib.suppress(Exception):  # the way back reports its own faults, when it is taken
        notes[source] = list(_lost(content_of(given), convert(converted, source), ()))
    metadata = dict(converted.get("metadata") or {})
    others = {k: v for k, v in metadata.pop("annotations", {}).items() if k != marks.UNCONVERTED}
    if notes := {version: each for version, each in notes.items() if each}:
        others[marks.UNCONVERTED] = canonical(notes).decode()
    return converted | {"metadata": metadata | ({"annotations": others} if others else {})}


def _read(given: Json) -> dict[str, list[Leftover]]:
    note = (given.get("metadata") or {}).get("annotations", {}).get(marks.UNCONVERTED, "{}")
    try:
        return msgspec.json.decode(note, type=dict[str, list[Leftover]])
    except (msgspec.DecodeError, RecursionError):
        return {}


def _lost(given: Json, back: Json, above: tuple[str, ...]) -> Iterator[Leftover]:
    for key, value in given.items():
        if isinstance(value, dict) and isinstance(back.get(key), dict):
            yield from _lost(value, back[key], (*above, key))
        elif not _survives(value, back.get(key)):
            yield Leftover((*above, key), value, back.get(key))


def _survives(value: Any, back: Any) -> bool:
    """Defaults may have been added to it."""
    if isinstance(value, dict) and isinstance(back, dict):
        return all(_survives(each, back.get(key)) for key, each in value.items())
    if isinstance(value, list) and isinstance(back, list) and len(value) == len(back):
        return all(map(_survives, value, back))
    return bool(value == back)


def _restored(converted: Json, leftovers: list[Leftover]) -> Json:
    result = copy.deepcopy(converted)
    for each in (e for e in leftovers if e.path and e.path[0] not in NOT_CONTENT):
        holder = get(result, each.path[:-1])
        if isinstance(holder, dict) and holder.get(each.path[-1]) == each.instead:
            holder[each.path[-1]] = each.value
    return result
