"""Reading an object from the API server into the little that Towline decides by.

The body stays JSON bytes, without `managedFields`. Of those, only Towline's own entry is kept.
"""

import functools
import sys
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from towline.k8s.builtin import DATALESS_GROUPS, GROUPS
from towline.k8s.keys import ObjectKey, group_of
from towline.protocol import marks
from towline.protocol.names import digest
from towline.protocol.nesting import truncate

TRIMMED = b"{}"
"""The body of a child in a message that had no room for it."""

NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")

SYSTEM_MANAGERS = (
    "cloud-controller-manager",
    "clusterrole-aggregation-controller",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
)
"""What these wrote, such as a claim's volumeName, was never part of anyone's manifest."""

_PRECIOUS_KINDS = frozenset(
    {
        "CustomResourceDefinition.apiextensions.k8s.io",
        "Namespace",
        "PersistentVolume",
        "PersistentVolumeClaim",
        "Secret",
        "StatefulSet.apps",
    }
)


class OwnerReference(Struct, gc=False):
    uid: str = ""
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class ManagedEntry(Struct, gc=False):
    manager: str = ""
    operation: str = ""
    subresource: str = ""
    fields: Raw = msgspec.field(name="fieldsV1", default=Raw(b"{}"))
    api_version: str = msgspec.field(name="apiVersion", default="")


class Meta(Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    owner_references: list[OwnerReference] = []
    managed_fields: list[ManagedEntry] = []

    @property
    def controller(self) -> OwnerReference | None:
        return next((each for each in self.owner_references if each.controller), None)

    def applied(self, subresource: str = "") -> bytes:
        """The field set of Towline's last apply, less what others have taken since."""
        for entry in self.managed_fields:
            if (
                entry.manager == marks.MANAGER
                and entry.operation == "Apply"
                and entry.subresource == subresource
            ):
                return bytes(entry.fields)
        return b""


class RawObject(NamedTuple):
    """An object as the API server holds it."""

    api_version: str
    identity: ObjectKey
    meta: Meta
    body: bytes


class ObservedChild(Struct, array_like=True, gc=False):
    """A child in the cluster."""

    api_version: str
    identity: ObjectKey
    uid: str
    resource_version: str
    owner: str
    """The uid of the parent whose child it is, or "" if it is nobody's."""
    referenced: bool
    """It has a controller owner reference."""
    slot: str
    hash: str
    written: str
    """`<parent's generation>.<count of Towline's writes>`, as of the last write."""
    keep: bool
    terminating: bool
    contested: bool
    """Other managers hold fields that Towline has been asked to take."""
    body: bytes
    applied: bytes
    release: str = ""
    """The stamp of the release that last wrote it."""
    precious: bool = False
    may_be_derived: bool = False
    """It is a Secret that is precious only for lack of a mark that says otherwise."""

    def kept_by(self, slots: Container[str]) -> "ObservedChild":
        """Marked to be kept if its slot is one of those."""
        return msgspec.structs.replace(self, keep=True) if self.slot in slots else self


class Parent(Struct, array_like=True, gc=False):
    namespace: str
    name: str
    uid: str
    resource_version: str
    generation: int
    intent: str
    """Changes when the spec, the labels or the annotations do."""
    deleting: bool
    paused: bool
    finalizers: tuple[str, ...]
    traceparent: str
    content: str = ""
    """A digest of all but its metadata and status: after a restore, generations repeat."""
    absent: tuple[tuple[str, ...], ...] = ()
    """Paths that were set in its spec, and are not there."""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def asks_the_same(self, earlier: "Parent") -> bool:
        now, before = ((p.intent, p.content, p.deleting) for p in (self, earlier))
        return now == before


class _WithStatus(Struct, gc=False):
    status: Raw = Raw(b"{}")


class Version(Struct, rename="camel", gc=False):
    uid: str = ""
    resource_version: str = ""


class _WithVersion(Struct, gc=False):
    metadata: Version


class _Data(Struct, gc=False):
    data: dict[str, Raw] | None = None
    owned: dict[str, Raw] = msgspec.field(name="f:data", default_factory=dict)


_data = msgspec.json.Decoder(_Data)
_with_version = msgspec.json.Decoder(_WithVersion)
_with_status = msgspec.json.Decoder(_WithStatus)
_members = msgspec.json.Decoder(dict[str, Raw])
_meta = msgspec.json.Decoder(Meta)


def read_object(data: bytes | Raw, api_version: str, kind: str) -> RawObject:
    """The kind is given, since the items of a built-in kind's list leave it out."""
    top: dict[str, object] = {"apiVersion": api_version, "kind": kind}
    members = _members.decode(truncate(bytes(data)))
    meta = _meta.decode(members["metadata"])
    metadata = _members.decode(members["metadata"])
    metadata.pop("managedFields", None)
    top.update(members, metadata=metadata)
    identity = ObjectKey(group_of(api_version), kind, meta.namespace, meta.name)
    # The encoder's buffer has room to grow. A cache should not hold that room.
    body = bytes(memoryview(msgspec.json.encode(top)))
    return RawObject(api_version, identity, meta, body)


def read_meta(data: bytes) -> Meta:
    return _meta.decode(_members.decode(data)["metadata"])


def read_version(data: bytes) -> Version:
    return _with_version.decode(data).metadata


def metadata_of(stored: RawObject) -> bytes:
    """The object with only its metadata, less kubectl's copy of the rest."""
    metadata = msgspec.json.decode(_members.decode(stored.body)["metadata"])
    metadata.get("annotations", {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
    head = {"apiVersion": stored.api_version, "kind": stored.identity.kind, "metadata": metadata}
    return msgspec.json.encode(head)


def content_of(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key not in NOT_CONTENT}


def status_of(body: bytes) -> bytes:
    status = bytes(_with_status.decode(body).status)
    return status if status.startswith(b"{") else b"{}"


def owner_of(stored: RawObject) -> str:
    """The uid of the parent that an object belongs to, or "". This is the only test of ownership.

    A controller owner reference decides. With none, the owner annotation does, if it was written
    for this very object.
    """
    if (controller := stored.meta.controller) is not None:
        return controller.uid
    binding = stored.meta.annotations.get(marks.OWNER, "")
    uid = binding.partition("/")[0]
    return uid if uid and binding == marks.binding(uid, stored.identity) else ""


def as_child(stored: RawObject) -> ObservedChild:
    meta = stored.meta
    note = meta.annotations.get
    replaced = note(marks.STRATEGY) == "replace"
    return ObservedChild(
        stored.api_version,
        stored.identity,
        meta.uid,
        meta.resource_version,
        owner_of(stored),
        meta.controller is not None,
        note(marks.SLOT, ""),
        note(marks.HASH, ""),
        note(marks.WRITTEN, ""),
        note(marks.KEEP) == "true",
        meta.deletion_timestamp is not None,
        marks.ADOPT in meta.annotations or (replaced and _others_hold_content(meta)),
        stored.body,
        meta.applied(),
        sys.intern(note(marks.RELEASE, "")),
        *_preciousness(stored),
    )


@functools.lru_cache(maxsize=1024)
def may_be_precious(key: str) -> bool:
    """Whether objects of that kind are by default. Towline can't know what a custom one holds."""
    group = key.partition(".")[2]
    return key in _PRECIOUS_KINDS or not (group in GROUPS or group in DATALESS_GROUPS)


def _preciousness(stored: RawObject) -> tuple[bool, bool]:
    notes, key = stored.meta.annotations, stored.identity.kind_key
    if (said := notes.get(marks.PRECIOUS)) is not None:
        return said != "false", False
    if key != "Secret" or not _has_only_our_keys(stored):
        return may_be_precious(key), False
    is_unmarked = marks.DERIVED not in notes
    return is_unmarked, is_unmarked


def _has_only_our_keys(secret: RawObject) -> bool:
    if not (applied := secret.meta.applied()):
        return False
    keys, ours = _data.decode(secret.body).data or {}, _data.decode(applied).owned
    return all(f"f:{key}" in ours for key in keys)


def as_parent(meta: Meta, body: bytes = b"") -> Parent:
    # A kind with no generation shows a change to its content only in the resourceVersion.
    intent = digest(meta.generation or meta.resource_version, meta.labels, meta.annotations)
    return Parent(
        meta.namespace,
        meta.name,
        meta.uid,
        meta.resource_version,
        meta.generation,
        intent,
        meta.deletion_timestamp is not None,
        meta.annotations.get(marks.PAUSED, "").lower() == "true",
        tuple(meta.finalizers),
        meta.annotations.get(marks.TRACEPARENT, ""),
        _content_digest(body) if body else "",
    )


def _content_digest(body: bytes) -> str:
    members = _members.decode(body)
    for key in NOT_CONTENT:
        members.pop(key, None)
    return digest(members)


def _others_hold_content(meta: Meta) -> bool:
    return any(
        _members.decode(entry.fields).keys() - {"f:metadata", "f:status"}
        for entry in meta.managed_fields
        if entry.subresource != "status"
        and entry.manager not in SYSTEM_MANAGERS
        and (entry.manager, entry.operation) != (marks.MANAGER, "Apply")
    )
