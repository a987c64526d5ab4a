"""Running a Composition with no cluster until every child is ready, to see which kinds it uses.

Many children are rendered only once another is ready, so one pass does not show them all.
"""

import base64
import contextlib
import copy
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence

import msgspec

from towline.authoring.signals import Fail
from towline.crossplane.catalog import Catalog
from towline.crossplane.composition import Composition
from towline.crossplane.controllers.composite import CompositeProgram
from towline.crossplane.decode import Json
from towline.crossplane.discovery.examples import PLACEHOLDER
from towline.crossplane.discovery.literals import Mentions
from towline.crossplane.functions.call import Call
from towline.crossplane.functions.inline import Inline
from towline.crossplane.kinds import KindList
from towline.crossplane.marks import EXTERNAL_NAME, KINDS, PAUSED
from towline.crossplane.observed import SECRET_REFERENCE
from towline.engine.fieldpath import PathError, get, write
from towline.engine.offline import plan_offline
from towline.engine.program import Program
from towline.engine.render import Render
from towline.protocol.controller import KindRef
from towline.protocol.messages import Plan

Note = Callable[[str], None]

_MAX_PASSES = 12
_TRUE = [
    {"type": type_, "status": "True", "reason": "Available"}
    for type_ in ("Ready", "Synced", "Available", "Complete")
]
_COUNT = re.compile(r"(?i).*(?:replicas|count|generation|succeeded|instances|port)")


class _Recorder(CompositeProgram):
    """With no cluster a render may use any kind, and adds it to its own copy of the spec."""

    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog)
        self.made: list[KindRef] = []
        self.read: list[KindRef] = []

    def render(self, render: Render) -> None:
        try:
            super().render(render)
        finally:
            self.made += _real(render.spec.children[len(self.spec.children) :])
            self.read += _real(render.spec.related[len(self.spec.related) :])


def _real(kinds: list[KindRef]) -> list[KindRef]:
    return [each for each in kinds if PLACEHOLDER not in f"{each.api_version}{each.kind}".lower()]


def learn(program: CompositeProgram, note: Note) -> None:
    """Add the kinds that the examples use, to each Composition that does not list its own.

    No function is called over gRPC, or the Controller would depend on which were up just then.
    """
    catalog, find = program.catalog, program.examples
    unlisted = [c for c in catalog.compositions.values() if c.calls and not c.kinds.is_declared]
    if find is None or not unlisted:
        return
    program.examples = None
    composites, others = find()
    for composition in unlisted:
        unseen = [call for call in composition.calls if not isinstance(call.function, Inline)]
        steps = [step for step in composition.steps if step not in unseen]
        if any(isinstance(step, Call) for step in steps):
            local = dataclasses.replace(composition, steps=steps)
            for each in composites:
                if _chosen(catalog, each) in (None, composition):
                    composition.kinds.add(*rehearse(catalog, local, each, others))
        if unseen:
            note(
                f'{composition.source}: Composition "{composition.name}": if step '
                f'"{unseen[0].name}" makes or requires objects, it needs the annotation {KINDS}, '
                "which `towline render` prints"
            )
    program.update_spec()


def advice(program: Program, composite: Json, others: Sequence[Json]) -> str:
    """What its Composition would lack, sooner or later, to serve that composite; or ""."""
    if not isinstance(program, CompositeProgram):
        return ""
    composition = _chosen(program.catalog, composite)
    if composition is None or not composition.calls:
        return ""
    made, read = rehearse(program.catalog, composition, composite, others)
    if composition.kinds.remedy(program.spec, made, read):
        learn(program, lambda _: None)
    remedy = composition.kinds.remedy(program.spec, made, read)
    return remedy and f"to be served, {remedy}"


def _chosen(catalog: Catalog, composite: Json) -> Composition | None:
    with contextlib.suppress(Fail, AttributeError, TypeError):  # an example may be malformed
        return catalog.choose(composite)
    return None


def rehearse(
    catalog: Catalog, composition: Composition, composite: Json, others: Sequence[Json]
) -> tuple[list[KindRef], list[KindRef]]:
    """The kinds that its functions make, and those that they require."""
    bare = dataclasses.replace(composition, kinds=KindList(composition.name))
    program = _Recorder(dataclasses.replace(catalog, compositions={composition.name: bare}))
    composite = copy.deepcopy(composite)
    get(composite, "metadata.annotations", {}).pop(PAUSED, None)
    composite["metadata"].pop("finalizers", None)
    mentions = [call.function.mentions for call in composition.calls]
    # The fields that are made up may be of the wrong type, so a pass that fails is run without.
    for guesses in (mentions, []):
        children: dict[str, Json] = {}
        passes, settled = 0, False
        with contextlib.suppress(PathError, msgspec.ValidationError):
            write(composite, (*catalog.machinery(composite), "compositionRef"), {"name": bare.name})
            parent = composite
            while passes < _MAX_PASSES and not settled:
                live = [each for child in children.values() for each in _ready(child, guesses)]
                plan = plan_offline(program, parent, [*others, *live])
                if not (wanted := _wanted(plan)):
                    break
                status = msgspec.json.decode(plan.status.fields or b"{}")
                settled = wanted.keys() <= children.keys() and status == parent.get("status")
                passes, children = passes + 1, children | wanted
                parent = parent | {"status": status}
        if settled or not children:
            break
    return program.made, program.read


def _wanted(plan: Plan) -> dict[str, Json]:
    made = ((slot.name, each) for slot in plan.slots for each in slot.wanted)
    return {name: msgspec.json.decode(each.manifest) for name, each in made}


def _ready(manifest: Json, guesses: list[Mentions]) -> Iterator[Json]:
    """A child as its provider would leave it, and its connection Secret."""
    child = copy.deepcopy(manifest)
    child["metadata"].setdefault("annotations", {}).setdefault(EXTERNAL_NAME, PLACEHOLDER)
    asked = get(child, "spec.forProvider", {})
    seen = {"id": PLACEHOLDER, "arn": PLACEHOLDER} | (asked if isinstance(asked, dict) else {})
    status = child["status"] = {"conditions": _TRUE, "atProvider": copy.deepcopy(seen)}
    replicas = get(child, "spec.replicas", 1)
    counted = ("replicas", "readyReplicas", "availableReplicas", "updatedReplicas")
    status |= dict.fromkeys(counted, replicas)
    if isinstance(inner := get(status, "atProvider.manifest"), dict):
        inner["status"] = {"conditions": _TRUE}
    paths = sorted((path for each in guesses for path in each.status), key=len, reverse=True)
    for path in paths:
        if get(status, path) is None and "conditions" not in path:
            with contextlib.suppress(PathError):
                write(status, path, 1 if _COUNT.fullmatch(path[-1]) else PLACEHOLDER)
    yield child
    if isinstance(name := get(child, (*SECRET_REFERENCE, "name")), str):
        home = get(child, "metadata.namespace") or get(child, (*SECRET_REFERENCE, "namespace"), "")
        keys = {"password", *(key for each in guesses for key in each.details)}
        data = dict.fromkeys(sorted(keys), base64.b64encode(PLACEHOLDER.encode()).decode())
        metadata = {"name": name, "namespace": str(home)}
        yield {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
