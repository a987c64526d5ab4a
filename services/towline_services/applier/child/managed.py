"""A child with the `managedFields` that a snapshot leaves out, and what an apply would do."""

import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from towline.k8s.fields import FieldSet, Items
from towline.protocol import marks
from towline.protocol.messages import DesiredChild
from towline.protocol.objects import ObservedChild
from towline_services.applier.gates.ownership import Json

FieldPath = tuple[str, ...]
"""Steps in a field set, such as `("f:spec", "f:ports", 'k:{"port":80,"protocol":"TCP"}')`."""


@dataclass(frozen=True)
class Managed:
    body: Json
    entries: list[Json]

    @classmethod
    def decode(cls, whole: bytes) -> "Managed":
        body = msgspec.json.decode(whole)
        return cls(body, body["metadata"].pop("managedFields", []))

    @property
    def whole(self) -> Json:
        return self.body | {"metadata": self.body["metadata"] | {"managedFields": self.entries}}

    @functools.cached_property
    def ours(self) -> FieldSet:
        return union(each.get("fieldsV1", {}) for each in self.entries if is_ours(each))

    @functools.cached_property
    def others(self) -> FieldSet:
        return union(each.get("fieldsV1", {}) for each in self.entries if not is_ours(each))

    def holders(self, path: FieldPath) -> list[Json]:
        """The entries of the other managers that hold that field, or something inside it."""
        others = (each for each in self.entries if not is_ours(each))
        return [each for each in others if at(each.get("fieldsV1", {}), path) is not None]

    def reassigned(self, ours: FieldSet, others: Iterable[Json]) -> "Managed":
        entry = {"manager": marks.MANAGER, "operation": "Apply", "fieldsType": "FieldsV1"}
        entry |= {"apiVersion": self.body["apiVersion"]}
        return Managed(
            self.body, [entry | {"fieldsV1": ours}, *(e for e in others if e["fieldsV1"])]
        )

    def taking(self, paths: Collection[FieldPath]) -> "Managed":
        """With those fields in Towline's set alone, so that an apply without them removes them."""
        if not paths:
            return self
        taken = union(_nested(path, {".": {}} | (at(self.others, path) or {})) for path in paths)
        cut = union(_nested(path, {}) for path in paths)
        others = (each for each in self.entries if not is_ours(each))
        return self.reassigned(
            union([self.ours, taken]),
            (each | {"fieldsV1": _without(each.get("fieldsV1", {}), cut)} for each in others),
        )

    def seen_by(self, manager: str) -> "Managed":
        """With that manager's fields as `ours`."""
        names = {marks.MANAGER: manager, manager: marks.MANAGER}
        swapped = [e | {"manager": names.get(e["manager"], e["manager"])} for e in self.entries]
        return Managed(self.body, swapped)

    def managed_by(self, manager: str, manifest: Json) -> "Managed":
        """With an entry for another manager's apply, whose lists are taken to be atomic."""

        def fields(value: Any) -> FieldSet:
            members = value.items() if isinstance(value, dict) else ()
            return {f"f:{key}": fields(item) for key, item in members}

        entry = {"manager": manager, "operation": "Apply", "fieldsType": "FieldsV1"}
        entry |= {"apiVersion": self.body["apiVersion"]}
        rest = (each for each in self.entries if each["manager"] != manager)
        return Managed(self.body, [*rest, entry | {"fieldsV1": fields(manifest)}])

    def preview(self, manifest: Json) -> Json:
        """A merge patch that makes of the body what applying `manifest` would.

        A dry run of an apply can't suppose other `managedFields`. A dry run of this can.
        """
        applied = _applied(self.body, manifest, self.ours, self.others)
        patch: Json = merge_patch(self.body, applied)
        return patch

    def emptying(self, manifest: Json) -> Json:
        """A merge patch that removes Towline's fields from the values that are rendered empty.

        An apply that removes the last field of a value makes it null, though it gives `{}`.
        """
        content = {key: value for key, value in manifest.items() if key != "metadata"}
        patch: Json = merge_patch(self.body, _emptied(self.body, content, self.ours, self.others))
        return patch


def may_empty(desired: DesiredChild, observed: ObservedChild) -> bool:
    """Whether it is worth reading the child's `managedFields`, for `emptying`."""
    if b"{}" not in desired.manifest and b"[]" not in desired.manifest:
        return False
    body, manifest, ours = map(
        msgspec.json.decode, (observed.body, desired.manifest, observed.applied or b"{}")
    )
    return bool(Managed(body, []).reassigned(ours, []).emptying(manifest))


def is_ours(entry: Json) -> bool:
    who = (entry.get("manager"), entry.get("operation"), entry.get("subresource"))
    return who == (marks.MANAGER, "Apply", None)


def at(fields: FieldSet, path: FieldPath) -> FieldSet | None:
    for step in path:
        if step not in fields:
            return None
        fields = fields[step]
    return fields


def union(sets: Iterable[FieldSet]) -> FieldSet:
    def merge(into: FieldSet, fields: FieldSet) -> None:
        for step, below in fields.items():
            merge(into.setdefault(step, {}), below)

    result: FieldSet = {}
    for each in sets:
        merge(result, each)
    return result


def field_path(dotted: str) -> FieldPath:
    return tuple(f"f:{key}" for key in dotted.split("."))


def describe(path: FieldPath) -> str:
    """As the API server names a field: `spec.ports[port=80,protocol="TCP"]`."""

    def spell(step: str) -> str:
        if step[0] != "k":
            return f".{step[2:]}" if step[0] == "f" else f"[={step[2:]}]"
        key = msgspec.json.decode(step[2:])
        return f"[{','.join(f'{k}={msgspec.json.encode(v).decode()}' for k, v in key.items())}]"

    return "".join(map(spell, path)).removeprefix(".")


def pair_items(
    live: list[Any], rendered: list[Any], fields: FieldSet
) -> list[tuple[str, int | None]]:
    """For each live item of a list that merges by key: its step, and its place in `rendered`."""
    items = Items(fields)
    steps = items.steps(live)
    # The keys that a rendered item leaves out can only have their defaults.
    defaulted = [
        {"protocol": "TCP"} | each if isinstance(each, dict) else each for each in rendered
    ]
    places = {step: place for place, step in enumerate(items.steps(defaulted)) if step}
    return [(step, places.get(step)) for step in steps]


def _nested(path: FieldPath, node: FieldSet) -> FieldSet:
    return {path[0]: _nested(path[1:], node)} if path else node


def _without(fields: FieldSet, cut: FieldSet) -> FieldSet:
    left = {}
    for step, below in fields.items():
        if step not in cut:
            left[step] = below
        elif cut[step] and (rest := _without(below, cut[step])):
            left[step] = rest
    return left


def _applied(live: Any, rendered: Any, ours: FieldSet | None, others: FieldSet | None) -> Any:
    owned_whole = not ours and not others and (ours, others) != (None, None)
    if owned_whole or type(live) is not type(rendered) or not isinstance(live, dict | list):
        return rendered
    ours, others = ours or {}, others or {}
    if isinstance(live, list):
        return _applied_list(live, rendered, ours, others) if ours or others else rendered
    result = dict(rendered)
    for key, value in live.items():
        mine, theirs = ours.get(f"f:{key}"), others.get(f"f:{key}")
        if key in rendered:
            result[key] = _applied(value, rendered[key], mine, theirs)
        elif mine and theirs:
            result[key] = _applied(value, type(value)(), mine, theirs)
        elif mine is None or theirs is not None:
            result[key] = value
    return result


def _applied_list(live: list[Any], rendered: list[Any], ours: FieldSet, others: FieldSet) -> Any:
    result = list(rendered)
    for item, (step, place) in zip(live, pair_items(live, rendered, ours | others), strict=True):
        mine, theirs = ours.get(step), others.get(step)
        if place is not None:
            result[place] = _applied(item, rendered[place], mine, theirs)
        elif mine is None or theirs == {} or "." in (theirs or ()):
            result.append(item)
    return result


def _emptied(live: Any, rendered: Any, ours: FieldSet, others: FieldSet) -> Any:
    if not ours.keys() - {"."} or type(live) is not type(rendered):
        return live
    if not rendered:
        return _applied(live, rendered, ours, others)

    def below(step: str, item: Any, wanted: Any) -> Any:
        return _emptied(item, wanted, ours.get(step, {}), others.get(step, {}))

    if isinstance(live, list):
        pairs = zip(live, pair_items(live, rendered, ours | others), strict=True)
        return [item if i is None else below(step, item, rendered[i]) for item, (step, i) in pairs]
    if isinstance(live, dict):
        return {key: below(f"f:{key}", item, rendered.get(key)) for key, item in live.items()}
    return live


def merge_patch(before: Any, after: Any) -> Any:
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return after
    changed = {k: merge_patch(before.get(k), v) for k, v in after.items() if before.get(k) != v}
    return dict.fromkeys(before.keys() - after.keys()) | changed
