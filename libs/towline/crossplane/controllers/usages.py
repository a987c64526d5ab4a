"""Usages: one child of a composite uses another, and so must be deleted before it.

Towline keeps that order itself, so such a Usage needs no Crossplane. The order is stored on the
child that goes first, since neither a prune nor a deletion can count on the pipeline to repeat it.
"""

import graphlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import msgspec

from towline.crossplane import marks
from towline.crossplane.decode import Json
from towline.engine.fieldpath import get
from towline.engine.render import Render
from towline.k8s.keys import kind_key

Order = dict[str, list[str]]
"""For each slot, the slots that may be deleted only once it has gone."""


@dataclass(frozen=True)
class Usage:
    """`of` and `by` are the slots that its two ends pick."""

    slot: str
    of: list[str]
    by: list[str]
    unmet: str
    """Why Towline can't honour it alone, or ""."""


def is_usage(found: Json) -> bool:
    return _key(found) in marks.USAGES


def resolve(children: Mapping[str, Json]) -> Iterator[Usage]:
    """The Usages among a composite's children, which are given by slot."""
    for slot, usage in children.items():
        if not is_usage(usage):
            continue
        ends = {name: get(usage, ("spec", name)) for name in ("of", "by")}
        home = get(usage, "metadata.namespace")
        picked = {
            name: [each for each, child in children.items() if _picks(end, home, child)]
            for name, end in ends.items()
        }
        unmet = (_unmet(name, end) for name, end in ends.items() if not picked[name])
        yield Usage(slot, picked["of"], picked["by"], next(unmet, ""))


def order(usages: list[Usage]) -> Order:
    """The Usage goes first too, or Crossplane's webhook would refuse the delete of its `of`."""
    found: Order = {}
    for usage in usages:
        for first in (*usage.by, usage.slot):
            for then in usage.of:
                _add(found, first, then)
    return found


def stored_order(render: Render) -> Order:
    found: Order = {}
    for child in render.children.values():
        if marks.USES.encode() not in child.body:
            continue
        text = get(render.body_of(child), ("metadata", "annotations", marks.USES), "[]")
        try:
            used = msgspec.json.decode(text, type=list[str])
        except msgspec.DecodeError:  # edited by hand, which must not hold up a deletion
            continue
        for then in used:
            _add(found, child.slot, then)
    return found


def _add(found: Order, first: str, then: str) -> None:
    """Of children that use each other in a circle, one must go first."""
    extended = sorted({*found.get(first, ()), then})
    try:
        graphlib.TopologicalSorter(found | {first: extended}).prepare()
    except graphlib.CycleError:
        return
    found[first] = extended


def _picks(end: object, home: str | None, child: Json) -> bool:
    if not isinstance(end, dict) or _key(end) != _key(child):
        return False
    namespace = get(end, "resourceRef.namespace") or get(end, "resourceSelector.namespace") or home
    if namespace and get(child, "metadata.namespace") not in (None, namespace):
        return False
    if name := get(end, "resourceRef.name"):
        return bool(name == get(child, "metadata.name"))
    if not isinstance(selector := end.get("resourceSelector"), dict):
        return False
    labels = get(selector, "matchLabels", {})
    return isinstance(labels, dict) and all(
        get(child, ("metadata", "labels", key)) == value for key, value in labels.items()
    )


def _unmet(name: str, end: object) -> str:
    needs = "so only a running Crossplane can enforce it"
    if end is None:
        return f"it has no spec.{name}, {needs}"
    what = f"the {get(end, 'kind', 'object')} in its spec.{name}"
    if get(end, "resourceSelector.matchControllerRef") and not get(end, "resourceRef.name"):
        return f"no child of this composite matches {what} yet"
    return f"{what} is no child of this composite, {needs}"


def _key(found: Json) -> str:
    return kind_key(str(found.get("apiVersion", "")), str(found.get("kind", "")))
