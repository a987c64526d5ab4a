"""What a patched object says of each patch on it.

The record is on the object, and is written with the fields that it describes. So it holds across
any crash, and other parents can read it.
"""

from collections.abc import Mapping

import msgspec

from towline.protocol import marks
from towline.protocol.names import digest


class Share(msgspec.Struct, omit_defaults=True):
    """A patch's parts of one value that the API server can only replace whole."""

    path: tuple[str, ...]
    """As in `managedFields`."""
    added: list[tuple[str, ...]] = []
    found: list[tuple[str, ...]] = []
    """Those that were there already, or took the place of what was. They outlast the patch."""
    whole: bool = False
    """It is a command line, so no other patch can have a different one."""


class PatchRecord(msgspec.Struct, omit_defaults=True):
    parent: str
    function: str
    object: str
    """The uid of the object. A copy of the record on another says nothing."""
    hash: str
    order: int
    """Of the patches on one object, the first has the lowest."""
    added: list[str] = []
    overwritten: list[str] = []
    shares: list[Share] = []

    def sets(self, path: str) -> bool:
        return path in self.added or path in self.overwritten


def hash_of(parent_uid: str, fields: bytes) -> str:
    """The uid keeps the hash of a Secret from being looked up in a table of guesses."""
    return digest(parent_uid, msgspec.Raw(fields))


def label(operator: str, parent_uid: str) -> str:
    return marks.PATCHED_BY + digest(operator, parent_uid)


def annotation(label: str, function: str) -> str:
    return f"{label}.{digest(function)[:8]}"


def manager(annotation: str) -> str:
    return marks.PATCH_MANAGER + annotation.removeprefix(marks.PATCHED_BY)


def records(uid: str, annotations: Mapping[str, str], label: str = "") -> dict[str, PatchRecord]:
    """By annotation: those of the parent with that label, or of every parent."""
    found = {}
    for key, value in annotations.items():
        if key.startswith(label or marks.PATCHED_BY):
            try:
                record = msgspec.json.decode(value, type=PatchRecord)
            except msgspec.DecodeError:
                continue
            if record.object == uid:
                found[key] = record
    return found
