"""Whose an object is, and how a child is marked as its parent's."""

import enum
from typing import Any

import msgspec

from towline.k8s.keys import ObjectKey
from towline.protocol import marks, records
from towline.protocol.controller import KindRef
from towline.protocol.messages import DesiredChild, SlotResult
from towline.protocol.names import token
from towline.protocol.objects import Parent, RawObject, owner_of

Json = dict[str, Any]

_decode = msgspec.json.Decoder(Json).decode


class Blocked(Exception):
    """Someone else's object has the child's name."""


class Ownership(enum.Enum):
    """Of an object that has a desired child's name, but was not in the snapshot."""

    UNSEEN = enum.auto()
    """Ours, and the cache will soon have it."""
    UNLABELLED = enum.auto()
    """Ours, but the cache can't see it."""
    OFFERED = enum.auto()
    """Someone has asked that this parent adopt it."""
    FOREIGN = enum.auto()


class Owner:
    """Unless `is_referenced`, no child gets an owner reference."""

    def __init__(
        self, controller: str, kind: KindRef, parent: Parent, *, is_referenced: bool = True
    ) -> None:
        self._is_referenced = is_referenced
        self._label = token(controller)
        self._kind = kind
        self._parent = parent

    @property
    def uid(self) -> str:
        return self._parent.uid

    def lacks_owner_reference(self, child: ObjectKey, *, keep: bool = False) -> bool:
        """Whether a child must go with the parent, though the garbage collector can't see to it.

        An owner reference can't leave a namespaced parent's namespace.
        """
        return not keep and not (self._is_referenced and self._can_reference(child))

    def is_uncollected(self, found: RawObject) -> bool:
        """The same, of a child as it is stored, whichever release wrote it."""
        is_marked = marks.UNREFERENCED in found.meta.annotations
        return is_marked or not self._can_reference(found.identity)

    def _can_reference(self, child: ObjectKey) -> bool:
        return not (records.is_reserved(child) or self._is_elsewhere(child))

    def _is_elsewhere(self, child: ObjectKey) -> bool:
        return self._parent.namespace not in ("", child.namespace)

    def reference(self) -> Json:
        return {
            "apiVersion": self._kind.api_version,
            "kind": self._kind.kind,
            "name": self._parent.name,
            "uid": self._parent.uid,
        }

    def minimal_metadata(self, child: ObjectKey) -> Json:
        """The least metadata by which a child is ours, and is seen by the watcher."""
        return {
            "labels": {marks.CONTROLLER: self._label, marks.PARENT_UID: self._parent.uid},
            "annotations": {
                marks.CONTROLLER: self._label,
                marks.OWNER: marks.binding(self._parent.uid, child),
            },
        }

    def mark(self, slot: SlotResult, desired: DesiredChild) -> Json:
        manifest = _decode(desired.manifest)
        metadata = manifest["metadata"]
        for section, entries in self.minimal_metadata(desired.identity).items():
            metadata.setdefault(section, {}).update(entries)
        if records.is_reserved(desired.identity):  # another type could have a token put in it
            manifest["type"] = records.TYPE
        notes = metadata["annotations"]
        notes[marks.SLOT], notes[marks.HASH] = slot.name, desired.hash
        if slot.options.strategy == "replace":
            notes[marks.STRATEGY] = slot.options.strategy
        if slot.options.keep:
            notes[marks.KEEP] = "true"
        elif not self.lacks_owner_reference(desired.identity):
            reference = self.reference() | {"controller": True, "blockOwnerDeletion": True}
            metadata.setdefault("ownerReferences", []).append(reference)
        elif self._can_reference(desired.identity):
            notes[marks.UNREFERENCED] = "true"
        return manifest

    def offer(self, child: ObjectKey) -> str:
        """The value of the adopt annotation that names this parent."""
        name = self._parent if self._is_elsewhere(child) else self._parent.name
        return f"{self._kind.kind}/{name}"

    def is_offered(self, found: RawObject) -> bool:
        names = (self.offer(found.identity), f"{self._kind.kind}/{self._parent}")
        return found.meta.annotations.get(marks.ADOPT) in names

    def ownership(self, found: RawObject) -> Ownership:
        if self.is_offered(found):
            return Ownership.OFFERED
        if owner_of(found) != self._parent.uid:
            return Ownership.FOREIGN
        labelled = found.meta.labels.get(marks.CONTROLLER) == self._label
        return Ownership.UNSEEN if labelled else Ownership.UNLABELLED

    def why_foreign(self, found: RawObject) -> str:
        other = found.meta.controller
        if other is None:
            whose = "is not this parent's"
        elif (other.kind, other.name) == (self._kind.kind, self._parent.name):
            whose = f"belongs to an earlier {other.kind} of this name"
        else:
            whose = f'belongs to {other.kind} "{other.name}"'
        parent = self._parent
        command = f"towline adopt {self._kind.kind}/{parent.name}"
        command += parent.namespace and f" -n {parent.namespace}"
        if records.is_reserved(found.identity):
            whose = found.meta.annotations.get(marks.PARENT, "another parent")
            return (
                f"{records.describe(found.identity)} belongs to {whose}; if this parent is a "
                f"restored copy of that, see `{command}`"
            )
        command += "" if marks.OWNER in found.meta.annotations else " --unmarked"
        return (
            f"{found.identity} already exists and {whose}; to hand it over, see `{command}`, "
            f"or annotate it {marks.ADOPT}={self.offer(found.identity)}"
        )
