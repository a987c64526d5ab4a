"""What Towline remembers of a parent, so that it can tell what an edit caused.

It is kept in the memo and, to outlast a restart, in `status.towlineHistory`. If both are lost, the
next edit can't be told from any other cause, and its losses are held.
"""

import base64
import binascii
import zlib
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec.structs import replace

from towline.features.finished.work import Ended
from towline.features.schedules import Moments, have_ticked
from towline.k8s.builtin import GROUPS
from towline.k8s.keys import group_of
from towline.protocol import absent, marks
from towline.protocol.messages import Memo, StatusInput
from towline.protocol.names import canonical
from towline.protocol.notes import Note

Json = dict[str, Any]

PARENT = ""
"""Stands among the slots for Towline's own patch of the parent."""

_MAX_EDITS = 4
_MAX_STORED_BYTES = 192 * 1024
_MAX_UNPACKED_BYTES = 16 * 1024 * 1024


class Edit(msgspec.Struct, frozen=True, omit_defaults=True):
    """An edit that has not had its whole effect yet."""

    before: Json | None
    """The parent as it was. None if the edit created it."""
    at: int
    slots: list[str] = []
    """The slots, and `delete` functions, that have yet to be carried out for it."""
    spreading: bool = True
    """Children or a status that functions read are still changing because of it."""
    children: dict[str, tuple[str, Any]] = {}
    """The hash and the status that each of those children had before it was written."""
    moments: dict[str, tuple[str, float]] = {}
    """Its schedules as they were. A moment that comes due counts as an edit."""


class History(msgspec.Struct, frozen=True, omit_defaults=True):
    parent: Json
    """As it was last reconciled."""
    edits: list[Edit] = []
    serial: int = 0
    """Counts the changes, to tell which of two copies is the later."""
    release: str = ""
    """The stamp of the last release that was seen to leave its Secrets and finished work alone."""
    moments: dict[str, tuple[str, float]] = {}
    finished: list[Ended] = []
    defaulted: list[absent.Path] = []
    """Where its spec holds only a default. A CRD may drop those fields, and lose nothing."""


NOTE: Note[str] = Note("history", str, "")


def intent(parent: Json) -> Json:
    """All of a parent that an edit can change."""
    metadata = parent["metadata"]
    kept = {k: metadata[k] for k in ("generation", "labels", "annotations") if metadata.get(k)}
    return {k: v for k, v in parent.items() if k != "status"} | {"metadata": kept}


def as_it_was(parent: Json, before: Json) -> Json:
    """The parent with an earlier intent."""
    editable = intent(parent)["metadata"]
    metadata = {k: v for k, v in parent["metadata"].items() if k not in editable}
    status = {"status": parent["status"]} if "status" in parent else {}
    version = {"apiVersion": parent["apiVersion"]}
    return before | version | status | {"metadata": metadata | before["metadata"]}


def was_edited(before: Json, now: Json) -> bool:
    """A CRD's new default, or a field that it hides, changes the spec but not the generation."""
    old, new = before["metadata"], now["metadata"]
    return old != new if "generation" in new else before != now


def observe(
    history: History, now: Json, slots: Collection[str], at: int, moments: Moments | None = None
) -> History:
    """Take in the parent's intent as it is now. `slots` are those that could lose something."""
    before, then = history.parent, history.moments
    history = replace(history, moments={**then, **(moments or {})})
    has_ticked = have_ticked(then, history.moments)
    if before == now and not has_ticked:
        return history
    restored = now["metadata"].get("generation", 0) < before["metadata"].get("generation", 0)
    if restored or before["apiVersion"] != now["apiVersion"] or _own(before) != _own(now):
        # Part of the difference is not a person's doing, and nothing shows which part.
        return replace(history, parent=now, edits=[])
    if not (is_edit := was_edited(before, now)) and not has_ticked:
        return replace(history, parent=now)
    edits = [*history.edits, Edit(before if is_edit else now, at, sorted(slots), moments=then)]
    return replace(history, parent=now, edits=edits[-_MAX_EDITS:])


def with_defaults(history: History, earlier: History | None, schema: Json) -> History:
    """Note which of the parent's fields nobody has set."""
    before, now = earlier or history, history.parent
    is_same_version = before.parent["apiVersion"] == now["apiVersion"]
    found = absent.defaulted(
        *(before.parent.get("spec"), before.defaulted, now.get("spec"), schema),
        edited=was_edited(before.parent, now) or not is_same_version,
    )
    return replace(history, defaulted=found)


def _own(parent: Json) -> dict[str, str]:
    """The annotations that change with each write of Towline's that nobody asked for."""
    notes: dict[str, str] = parent["metadata"].get("annotations", {})
    # A child of a built-in kind has no mark that says who asked, so any write to it counts.
    mark = marks.WRITTEN if group_of(parent["apiVersion"]) in GROUPS else marks.UNASKED
    return {k: v for k, v in notes.items() if k == mark or k.startswith(marks.PATCHED_BY)}


def split(parent: bytes) -> tuple[bytes, str]:
    """The parent as a render sees it, and its stored history."""
    if marks.HISTORY.encode() not in parent:
        return parent, ""
    body = msgspec.json.decode(parent)
    stored = body["status"].pop(marks.HISTORY, "") if isinstance(body.get("status"), dict) else ""
    return msgspec.json.encode(body), stored if isinstance(stored, str) else ""


def recall(memo: Memo, stored: str) -> History | None:
    """The later of the two copies."""
    found = filter(None, map(decode, dict.fromkeys((NOTE.read(memo), stored))))
    return max(found, key=lambda each: each.serial, default=None)


def settle(memo: Memo, status: StatusInput, unfinished: Collection[str] | None) -> Memo:
    """Close the edits for each slot that is not `unfinished`. None says that all of them are.

    The history that results is put in the memo that is returned, and in `status`.
    """
    if (history := decode(NOTE.read(memo))) is None:
        return memo
    if unfinished is not None:
        edits = (replace(e, slots=[s for s in e.slots if s in unfinished]) for e in history.edits)
        history = replace(history, edits=[each for each in edits if each.slots or each.spreading])
    stored = decode(status.history)
    changed = (
        stored != replace(history, serial=stored.serial, release=stored.release) if stored else True
    )
    text = encode(replace(history, serial=history.serial + changed))
    fits = len(text) <= _MAX_STORED_BYTES
    status.history_changed = changed if fits else stored is not None
    status.history = text if fits else ""
    return NOTE.write(memo, text)


def encode(history: History) -> str:
    return base64.b64encode(zlib.compress(canonical(history))).decode()


def decode(text: str) -> History | None:
    """None for anything that Towline did not write."""
    if not text:
        return None
    try:
        plain = zlib.decompressobj().decompress(base64.b64decode(text), _MAX_UNPACKED_BYTES)
        history = msgspec.json.decode(plain, type=History)
    except (binascii.Error, zlib.error, ValueError, RecursionError):
        return None
    return history if {"apiVersion", "metadata"} <= history.parent.keys() else None
