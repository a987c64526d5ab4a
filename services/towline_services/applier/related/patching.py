"""The decisions about one patch on an object that is not a child.

Each patch function of each parent applies under a field manager of its own, so the API server
merges lists by key, and removes what is no longer applied. The patch's record says which of those
fields were there before. They are handed to another manager first, and so keep their last value.

The API server can't merge an atomic list or map. There the patch applies the live value with its
own parts in it, records them as a Share, and takes just those out again.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from towline.features import patches
from towline.features.patches import PatchRecord, Share
from towline.k8s.fields import FieldSet, lost_path
from towline.protocol import marks
from towline.protocol.names import canonical
from towline_services.applier.child.managed import FieldPath, Managed, at, describe, union
from towline_services.applier.gates.ownership import Json
from towline_services.applier.related import atomic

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
        for share in self.record.shares:
            if not {*share.added, *share.found} <= _parts(self.live.body, share.path):
                return False
            fields = replaced(fields, share.path, _ABSENT)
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
        """The object as it must be before `fields` are applied, unless it is so already.

        Of what `fields` drops, each atomic value loses the patch's parts. What is left of it, and
        each overwritten field, gets a second manager.
        """
        staying, body = set(self.record.overwritten if self.record else ()), self.live.body
        rest = (e for e in self.live.entries if e.get("manager") != self.manager)
        shared = {path for entry in rest for path in members(entry.get("fieldsV1", {}))}
        ours = list(_content(members(_fields_of(self.live, self.manager))))
        for path in (share.path for share in self.record.shares) if self.record else ():
            if everything or value_at(fields, path) is not _ABSENT:
                continue
            if (left := self._theirs(path)) is _ABSENT:
                continue
            if left or describe(path) in staying:
                staying.add(describe(path))
                body = replaced(body, path, left)
            elif path in shared or path not in ours:  # so the apply would not remove it
                body = replaced(body, path, _ABSENT)
        kept = [
            path
            for path in ours
            if (everything or describe(path) in staying)
            and path not in shared
            and value_at(fields, path) is _ABSENT
        ]
        if not kept:
            return None if body == self.live.body else Managed(body, self.live.entries)
        version = self.live.body["apiVersion"]
        keeper = {"manager": marks.EDIT_MANAGER, "operation": "Update", "apiVersion": version}
        same = [
            e for e in self.live.entries if keeper.items() <= e.items() and "subresource" not in e
        ]
        managed = union([*(each["fieldsV1"] for each in same), *map(_as_set, kept)])
        entry = keeper | {"fieldsType": "FieldsV1", "fieldsV1": managed}
        return Managed(body, [*(e for e in self.live.entries if e not in same), entry])

    def may_be_atomic(self, fields: Json) -> list[FieldPath]:
        """The live lists and maps that `fields` sets, and inside which no manager holds a thing."""
        managed = union(each.get("fieldsV1", {}) for each in self.live.entries)

        def walk(value: Any, node: FieldSet, path: FieldPath) -> Iterator[FieldPath]:
            for step, below in node.items():
                if step != "." and isinstance(item := value_at(value, (step,)), dict | list):
                    yield from walk(item, below, (*path, step))
            if not node and value_at(self.live.body, path) not in (_ABSENT, [], {}):
                yield path
            for key in value if node and isinstance(value, dict) else ():
                unmanaged = (*path, f"f:{key}")
                if unmanaged[-1] not in node and isinstance(value[key], dict | list):
                    yield from walk(value[key], {}, unmanaged)

        return [p for p in walk(fields, managed, ()) if p and _is_container(self.live.body, p)]

    def atomic_in(self, fields: Json, after: Managed) -> list[FieldPath]:
        """Those that a dry run, whose answer is `after`, shows to be atomic."""
        owned, unsplit = _fields_of(after, self.manager), self.may_be_atomic(fields)

        def is_atomic(path: FieldPath) -> bool:
            if at(owned, path) or not _is_container(fields, path):
                return False
            # An empty value is held whole, atomic or not. It matters only if it erases one.
            erased = value_at(after.body, path) in (_ABSENT, [], {})
            return bool(value_at(fields, path)) or (erased and path in unsplit)

        return list(filter(is_atomic, members(owned)))

    def sharing(self, fields: Json, paths: Iterable[FieldPath]) -> tuple[Json, list[Share]]:
        """`fields` with others' parts in each of those atomic values, and the patch's shares."""
        shares = []
        for path in paths:
            wanted, keys = value_at(fields, path), _keys(path)
            wants = _parts(fields, path)
            theirs = self._theirs(path, still=wants)
            has = set() if theirs is _ABSENT else set(atomic.parts(theirs, keys))
            ours, others = self._added(path), self._added_by_others(path)
            # A function that returns the live value with its own in it claims none of the rest.
            echoes = has <= wants and has - ours - others
            taken = {part[:-1] for part in has - others if part[-2] != "[]"}
            new = {part for part in wants - has if part[:-1] not in taken}
            if atomic.replaces(theirs, wanted, keys):
                ours = new = set()
            added = new | (wants & (ours if echoes else ours | others))
            shares.append(
                Share(path, sorted(added), sorted(wants - added), atomic.is_whole(wanted, keys))
            )
            fields = replaced(fields, path, atomic.merged(theirs, wanted, keys))
        return fields, shares

    def _theirs(self, path: FieldPath, still: Collection[atomic.Part] = ()) -> Any:
        """An atomic value without the parts that only this patch added, but for those `still`."""
        if (value := value_at(self.live.body, path)) is _ABSENT:
            return value
        gone = self._added(path).difference(self._added_by_others(path), still)
        return atomic.without(value, gone, _keys(path))

    def _added(self, path: FieldPath) -> set[atomic.Part]:
        if self.record is None:
            return set()
        if share := _share(self.record, path):
            return set(share.added)
        # A record of 0.1 has no shares. What it added and still holds is all its own.
        holds = at(_fields_of(self.live, self.manager), path) is not None
        whole = holds and describe(path) in self.record.added
        return _parts(self.live.body, path) if whole else set()

    def _added_by_others(self, path: FieldPath) -> set[atomic.Part]:
        shares = filter(None, (_share(each, path) for each in self._others.values()))
        return {part for share in shares for part in share.added}

    def next_record(
        self, after: Managed, shares: list[Share], parent: str, function: str, hash_: str
    ) -> PatchRecord:
        """`after` is the answer to a dry run of the fields alone. Raises Conflict."""
        orders = (each.order + 1 for each in self._others.values())
        order = self.record.order if self.record else max(orders, default=0)
        record = PatchRecord(parent, function, self.live.body["metadata"]["uid"], hash_, order)
        paths = list(_content(members(_fields_of(after, self.manager))))
        record.shares = shares
        self._refuse_conflicts(paths, after, record)
        earlier = [*filter(None, [self.record]), *self._others.values()]
        for path in paths:
            text = describe(path)
            known = next((each for each in earlier if each.sets(text)), None)
            was_absent = value_at(self.live.body, path) is _ABSENT
            added = text in known.added if known else was_absent
            (record.added if added else record.overwritten).append(text)
        return record

    def _refuse_conflicts(self, paths: list[FieldPath], after: Managed, new: PatchRecord) -> None:
        """Two managers share a field only while they apply the same value."""
        for annotation, other in self._others.items():
            still = set(members(_fields_of(after, patches.manager(annotation))))
            for path in (each for each in paths if each not in still):
                text = describe(path)
                # Of two that agreed the first may move on, or neither ever could.
                goes_first = self.record and self.record.sets(text) and new.order < other.order
                if other.sets(text) and not goes_first and _disagree(new, other, path):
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


def replaced(value: Any, path: FieldPath, new: Any) -> Any:
    """A copy of `value` with `new` at a path that it has."""
    if not path:
        return new
    if (old := value_at(value, path[:1])) is _ABSENT:
        return value
    below = replaced(old, path[1:], new)
    if isinstance(value, list):
        return [below if each is old else each for each in value]
    return {k: v for k, v in (value | {path[0][2:]: below}).items() if v is not _ABSENT}


def as_stored(fields: Json, paths: Iterable[FieldPath], sent: Json, after: Managed) -> Json:
    """`fields` with those atomic values as the API server spells them, so that items compare."""
    for path in paths:
        forms = (value_at(each, path) for each in (fields, sent, after.body))
        fields = replaced(fields, path, atomic.as_stored(*forms))
    return fields


def _is_container(value: Json, path: FieldPath) -> bool:
    return path[-1][0] == "f" and isinstance(value_at(value, path), dict | list)


def _keys(path: FieldPath) -> tuple[str, ...]:
    return (path[-1][2:],)


def _parts(body: Json, path: FieldPath) -> set[atomic.Part]:
    value = value_at(body, path)
    return set() if value is _ABSENT else set(atomic.parts(value, _keys(path)))


def _share(record: PatchRecord, path: FieldPath) -> Share | None:
    return next((each for each in record.shares if each.path == path), None)


def _disagree(one: PatchRecord, other: PatchRecord, path: FieldPath) -> bool:
    """Both set that field, to different values. An atomic one may have room for both."""
    if (ours := _share(one, path)) is None:
        return True
    theirs = _share(other, path) or Share(path)
    by_key = {part[:-1]: part for part in (*theirs.added, *theirs.found)}
    if ours.whole and theirs.whole:
        return {*ours.added, *ours.found} != {*theirs.added, *theirs.found}
    return any(atomic.clash(p, by_key.get(p[:-1], p)) for p in (*ours.added, *ours.found))


def _has_key(item: Any, key: Mapping[str, Any]) -> bool:
    return isinstance(item, dict) and key.items() <= ({"protocol": "TCP"} | item).items()


def _content(paths: Iterable[FieldPath]) -> Iterator[FieldPath]:
    return (path for path in paths if not path[-1].startswith(f"f:{marks.PATCHED_BY}"))


def _fields_of(live: Managed, manager: str) -> FieldSet:
    return union(e.get("fieldsV1", {}) for e in live.entries if e.get("manager") == manager)


def _as_set(path: FieldPath) -> FieldSet:
    return {path[0]: _as_set(path[1:])} if path else {".": {}}
