"""What a diff finds. Values are masked on the way in, so every way of showing them is safe."""

import json
from collections.abc import Callable
from typing import Any

import msgspec

from towline.authoring.observed import Path
from towline.documents.compare import ABSENT, Named, differences
from towline.features.externals import record
from towline.k8s.secrets import MASK
from towline.protocol import marks

Scrub = Callable[[str], str]

CHANGED_MEANWHILE = "it changed while it was being compared; run the diff again"

LOSS = "data would be lost: "

_SERVERS = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
_BOOKKEEPING = (
    *(marks.CONTROLLER, marks.PARENT_UID, marks.OWNER),
    *(marks.HASH, marks.WRITTEN, marks.RELEASE, marks.DERIVED, marks.COPIED),
    *(marks.UNASKED, marks.TRACEPARENT),
)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Field(msgspec.Struct, frozen=True, omit_defaults=True):
    """One field that changes. Its values are JSON text, or None where it is absent."""

    path: str
    before: str | None = None
    after: str | None = None


class ObjectDiff(msgspec.Struct):
    """`parent` and `slot` are empty for the operator's own CRDs and Controllers."""

    verb: str
    kind: str
    namespace: str
    name: str
    fields: list[Field]
    parent: str = ""
    slot: str = ""
    held: bool = False
    """It is a delete that would wait for `towline approve`."""


class Remark(msgspec.Struct):
    parent: str
    message: str


class Diff(msgspec.Struct):
    parents: int = 0
    changes: list[ObjectDiff] = []
    failures: list[Remark] = []
    """What would fail, and does not now."""
    unknown: list[Remark] = []
    """What a dry run can't tell."""
    notes: list[Remark] = []


def changed_fields(
    before: dict[str, Any], after: dict[str, Any], scrub: Scrub = str, scrub_old: Scrub = str
) -> list[Field]:
    is_secret = "Secret" in (before.get("kind"), after.get("kind"))
    fields = []
    for path, old, new in differences(_content(before), _content(after)):
        shown = [_text(old, lambda text: scrub_old(scrub(text))), _text(new, scrub)]
        # A field that holds a Secret's value now may have held its previous one.
        tainted = shown[1] != _text(new, str)
        if _LAST_APPLIED in path or (is_secret and path[0] in ("data", "stringData")):
            shown = [text and MASK for text in shown]
        elif tainted:
            shown[0] = shown[0] and MASK
        fields.append(Field(scrub(_path(path)), *shown))
    return fields


def external_diff(
    verb: str, before: dict[str, Any], after: dict[str, Any], scrub: Scrub, parent: str, slot: str
) -> ObjectDiff:
    """From the two states of its record. An identity is never Sensitive."""
    found = [record.decode(each) for each in (before, after)]
    known = found[1] or found[0] or record.Record("External", "?", {})
    hidden = {name for each in found if each for name in each.sensitive}
    fields = []
    old, new = (each.rendered if each else {} for each in found)
    for path, *values in differences(old, new):
        shown = [_text(each, scrub) for each in values]
        if path[0] in hidden or shown[1] != _text(values[1], str):
            path, shown = path[:1], [text and MASK for text in shown]
        fields.append(Field(scrub(_path(path)), *shown))
    listed = [] if verb == "delete" else list(dict.fromkeys(fields))
    return ObjectDiff(verb, known.kind, "", known.name, listed, parent, slot)


def _content(body: dict[str, Any]) -> dict[str, Any]:
    skipped = (*_SERVERS, "name", "namespace")
    metadata = {k: v for k, v in body.get("metadata", {}).items() if k not in skipped}
    for section in ("labels", "annotations"):
        entries = metadata.get(section) or {}
        metadata[section] = {
            k: v
            for k, v in entries.items()
            if k not in _BOOKKEEPING and not k.startswith(marks.PATCHED_BY)
        }
    rest = {k: v for k, v in body.items() if k not in ("apiVersion", "kind", "status")}
    return rest | {"metadata": metadata}


def _text(value: Any, scrub: Scrub) -> str | None:
    return None if value is ABSENT else scrub(json.dumps(value, ensure_ascii=False))


def _path(path: Path) -> str:
    steps = (f"[{s}]" if isinstance(s, int | Named) or "." in s else f".{s}" for s in path)
    return "".join(steps).removeprefix(".")
