"""The decisions about one patch on an object that is not a child.

Each patch function of each parent applies under a field manager of its own, so the API server
merges lists by key, and removes what is no longer applied. The patch's record says which of those
fields were there before. They are handed to another manager first, and so keep their last value.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from towline.protocol import marks, patches
from towline.protocol.fields import FieldSet, lost_path
from towline.protocol.names import canonical
from towline.protocol.patches import PatchRecord
from towline_services.applier.managed import FieldPath, Managed, describe, union
from towline_services.applier.ownership import Json

_ABSENT: Any = object()


class Conflict(Exception):
    """Someone who will not give way has set that field to something else."""


class Patched:
    """A live object, as seen by the patch whose record has that `annotation`."""

    def __init__(self, live: Managed, annotation: str) -> None:
        self.live = live
        self.annotation = annotation
        self.manager = patches.manager(annotation)
        metadata = live.body["metadata"]
        self._others = patches.records(metadata["uid"], metadata.get("annotations", {}))
        self.record = self._others.pop(annotation, None)

    def is_intact(self, fields: Json, hash_: str, label: str) -> bool:
        if self.record is None or self.record.hash != hash_:
            return False
        if label and label not in self.live.body["metadata"].get("labels", {}):
            return False
        names = {key: self.live.body[key] for key in ("apiVersion", "kind")}
        return not lost_path(fields | names, _fields_of(self.live, self.manager), self.live.body)

    def manifest(self, fields: Json, record: PatchRecord | None, label: str) -> Json:
        """What to apply. With no fields and no record, it gives everything up."""
        body = self.live.body
        metadata = {key: body["metadata"][key] for key in ("name", "uid", "resourceVersion")}
        metadata |= fields.get("metadata", {})
        if record is not None:
            noted = {self.annotation: canonical(record).decode()}
            metadata["annotations"] = metadata.get("annotations", {}) | noted
            if label:
                metadata["labels"] = metadata.get("labels", {}) | {label: ""}
        return fields | {
            "apiVersion": body["apiVersion"],
            "kind": body["kind"],
            "metadata": metadata,
        }

    def keeping(self, fields: Json, *, everything: bool = False) -> Managed | None:
        """With a second manager for each overwritten field that `fields` drops, if any is."""
        overwritten = set(self.record.overwritten if self.record else ())
        rest = (e for e in self.live.entries if e.get("manager") != self.manager)
        shared = {path for entry in rest for path in members(entry.get("fieldsV1", {}))}
        kept = [
            path
            for path in _content(members(_fields_of(self.live, self.manager)))
            if (everything or describe(path) in overwritten)
            and path not in shared
            and value_at(fields, path) is _ABSENT
        ]
        if not kept:
            return None
        version = self.live.body["apiVersion"]
        keeper = {"manager": marks.EDIT_MANAGER, "operation": "Update", "apiVersion": version}
        same = [
            e for e in self.live.entries if keeper.items() <= e.items() and "subresource" not in e
        ]
        held = union([*(each["fieldsV1"] for each in same), *map(_as_set, kept)])
        entry = keeper | {"fieldsType": "FieldsV1", "fieldsV1": held}
        return Managed(self.live.body, [*(e for e in self.live.entries if e not in same), entry])

    def preview(self, manifest: Json) -> Json:
        """A merge patch that does what the apply would, though `live` was never stored."""
        names = {self.manager: marks.MANAGER, marks.MANAGER: self.manager}
        entries = [
            e | {"manager": names.get(e["manager"], e["manager"])} for e in self.live.entries
        ]
        return Managed(self.live.body, entries).preview(manifest)

    def next_record(self, after: Managed, parent: str, function: str, hash_: str) -> PatchRecord:
        """`after` is the answer to a dry run of the fields alone. Raises Conflict."""
        orders = (each.order + 1 for each in self._others.values())
        order = self.record.order if self.record else max(orders, default=0)
        record = PatchRecord(parent, function, self.live.body["metadata"]["uid"], hash_, order)
        paths = list(_content(members(_fields_of(after, self.manager))))
        self._refuse_conflicts(paths, after, order)
        earlier = [*filter(None, [self.record]), *self._others.values()]
        for path in paths:
            text = describe(path)
            known = next((each for each in earlier if each.sets(text)), None)
            was_absent = value_at(self.live.body, path) is _ABSENT
            added = text in known.added if known else was_absent
            (record.added if added else record.overwritten).append(text)
        return record

    def _refuse_conflicts(self, paths: list[FieldPath], after: Managed, order: int) -> None:
        """Two managers share a field only while they apply the same value."""
        for annotation, other in self._others.items():
            still = set(members(_fields_of(after, patches.manager(annotation))))
            for path in (each for each in paths if each not in still):
                text = describe(path)
                # Of two that agreed the first may move on, or neither ever could.
                goes_first = self.record and self.record.sets(text) and order < other.order
                if other.sets(text) and not goes_first:
                    raise Conflict(
                        f"{other.parent} has set {text} to something else, by patch "
                        f'"{other.function}"; make the two agree or, if that parent is gone, '
                        f"remove the annotation {annotation}"
                    )
        rendered = (set(members(each.ours)) for each in (self.live, after))
        taken = next(rendered) - next(rendered)
        for path in (each for each in paths if each in taken):
            raise Conflict(
                f"it is another parent's child, whose slot renders {describe(path)}; "
                "change it through that parent"
            )


def members(fields: FieldSet, above: FieldPath = ()) -> Iterator[FieldPath]:
    for step, below in fields.items():
        if step != ".":
            if not below or "." in below:
                yield (*above, step)
            yield from members(below, (*above, step))


def value_at(value: Any, path: FieldPath) -> Any:
    for step in path:
        if step[0] == "f":
            value = value.get(step[2:], _ABSENT) if isinstance(value, dict) else _ABSENT
        else:
            key, items = msgspec.json.decode(step[2:]), value if isinstance(value, list) else ()
            found = (e for e in items if (e == key if step[0] == "v" else _has_key(e, key)))
            value = next(found, _ABSENT)
    return value


def _has_key(item: Any, key: Mapping[str, Any]) -> bool:
    return isinstance(item, dict) and key.items() <= ({"protocol": "TCP"} | item).items()


def _content(paths: Iterable[FieldPath]) -> Iterator[FieldPath]:
    return (path for path in paths if not path[-1].startswith(f"f:{marks.PATCHED_BY}"))


def _fields_of(live: Managed, manager: str) -> FieldSet:
    return union(e.get("fieldsV1", {}) for e in live.entries if e.get("manager") == manager)


def _as_set(path: FieldPath) -> FieldSet:
    return {path[0]: _as_set(path[1:])} if path else {".": {}}
