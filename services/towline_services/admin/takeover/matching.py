"""Which objects are a composite's or a claim's children, and in which slots. It has no I/O."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from towline.authoring.signals import Fail
from towline.crossplane import connection
from towline.crossplane import marks as crossplane
from towline.crossplane.controllers import claim
from towline.crossplane.controllers.claim import ClaimProgram
from towline.crossplane.controllers.composite import CompositeProgram
from towline.crossplane.observed import SECRET_REFERENCE
from towline.engine.fieldpath import get
from towline.k8s.keys import ObjectKey, group_of, identity_of
from towline.kube.discovery import APIResource
from towline.protocol import marks
from towline.protocol.objects import as_parent, read_meta
from towline_services.admin.diff.result import Remark
from towline_services.admin.takeover.handover import Adopt, Detach, Json, Release, is_crossplanes
from towline_services.applier.gates.ownership import Owner

Served = CompositeProgram | ClaimProgram


class Objects:
    """What has been listed, by identity and by the uid of its controller."""

    def __init__(self) -> None:
        self.kinds: dict[str, APIResource] = {}
        self.named: dict[ObjectKey, Json] = {}
        self.owned: dict[str, list[Json]] = {}

    def add(self, kind: APIResource, live: Json) -> None:
        key = identity_of(live)
        self.kinds[key.kind_key] = kind
        self.named[key] = live
        self.owned.setdefault(controller_uid(live), []).append(live)


@dataclass
class Takeover:
    """In the order of its writes. It is false if Crossplane has left nothing to take."""

    xrds: list[str] = field(default_factory=list)
    """Those in the cluster that define the TARGET's kinds."""
    running: str = ""
    """What shows that Crossplane is serving them."""
    crds: list[Detach] = field(default_factory=list)
    children: list[Adopt] = field(default_factory=list)
    parents: list[Release] = field(default_factory=list)
    problems: list[Remark] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.crds or self.parents)

    def add(self, program: Served, parent: Json, objects: Objects) -> None:
        key, uid = identity_of(parent), parent["metadata"]["uid"]
        is_claim = isinstance(program, ClaimProgram)
        if isinstance(program, ClaimProgram):
            found = list(_of_claim(program, parent, objects))
        else:
            found = list(_of_composite(program, parent, objects))
        unmarked = [(s, c) for s, c in found if marks.CONTROLLER not in _section(c, "labels")]
        if not (unmarked or is_crossplanes(parent)):
            return
        problems = list(_problems(program, parent, found))
        if not is_claim:
            for name in references(parent):
                if name in objects.named and controller_uid(objects.named[name]) != uid:
                    problems.append(f"it lists {name}, but is not its controller; mend either")
        self.problems += [Remark(str(key), each) for each in problems]

        meta = read_meta(msgspec.json.encode(parent))
        owner = Owner(program.name, program.spec.parent, as_parent(meta))
        for slot, child in unmarked:
            given = owner.minimal_metadata(name := identity_of(child))
            given["annotations"][marks.SLOT] = slot
            self.children.append(Adopt(objects.kinds[name.kind_key], child, key, slot, given))
        release = Release(objects.kinds[key.kind_key], parent)
        if is_claim:
            release.finalizer = marks.finalizer(program.name)
        else:
            release.children = {
                slot: identity_of(child)
                for slot, child in found
                if slot != connection.SLOT and marks.HASH not in _section(child, "annotations")
            }
        self.parents.append(release)


def controller_uid(live: Json) -> str:
    owners = get(live, "metadata.ownerReferences", [])
    return next((each["uid"] for each in owners if each.get("controller")), "")


def listed(composite: Json) -> list[Json]:
    """Its `resourceRefs`, in either place."""
    return list(
        get(composite, "spec.crossplane.resourceRefs") or get(composite, "spec.resourceRefs", [])
    )


def references(composite: Json) -> list[ObjectKey]:
    home = get(composite, "metadata.namespace", "")
    return [
        ObjectKey(
            group_of(each.get("apiVersion", "")),
            each.get("kind", ""),
            home or each.get("namespace", ""),
            each.get("name", ""),
        )
        for each in listed(composite)
    ]


def _of_composite(
    program: CompositeProgram, composite: Json, objects: Objects
) -> Iterator[tuple[str, Json]]:
    # Templates with no name are matched by their place in the list.
    places = {(key.kind_key, key.name): place for place, key in enumerate(references(composite))}
    for child in objects.owned.get(composite["metadata"]["uid"], ()):
        key, notes = identity_of(child), _section(child, "annotations")
        place = places.get((key.kind_key, key.name))
        if slot := notes.get(marks.SLOT) or notes.get(crossplane.RESOURCE_NAME):
            yield slot, child
        elif place is not None:
            yield f"resource-{place}", child
        elif _is_connection_secret(composite, key) and _publishes(program, composite):
            yield connection.SLOT, child


def _publishes(program: CompositeProgram, composite: Json) -> bool:
    """Crossplane makes a Secret even if it can never hold anything. That one is left as it is."""
    catalog = program.catalog
    try:
        return catalog.choose(composite).publishes(legacy=catalog.machinery(composite) == ("spec",))
    except Fail:
        return False


def _of_claim(program: ClaimProgram, parent: Json, objects: Objects) -> Iterator[tuple[str, Json]]:
    """Each must name the other: anyone who may make a claim can give it any `resourceRef`."""
    key, kind = identity_of(parent), program.spec.children[0]
    name = get(parent, "spec.resourceRef.name", "")
    composite = objects.named.get(ObjectKey(group_of(kind.api_version), kind.kind, "", name))
    back = [get(composite, ("spec", "claimRef", each)) for each in ("kind", "namespace", "name")]
    if composite is not None and back == [key.kind, key.namespace, key.name]:
        yield claim.SLOT, composite
    if any(each.key == "Secret" for each in program.spec.children):
        for child in objects.owned.get(parent["metadata"]["uid"], ()):
            if _is_connection_secret(parent, identity_of(child)):
                yield connection.SLOT, child


def _is_connection_secret(parent: Json, child: ObjectKey) -> bool:
    return (child.kind_key, child.name) == ("Secret", get(parent, (*SECRET_REFERENCE, "name")))


def _problems(program: Served, parent: Json, found: Iterable[tuple[str, Json]]) -> Iterator[str]:
    if get(parent, "metadata.deletionTimestamp"):
        yield "it is being deleted; let Crossplane finish that first"
    allowed = {kind.key for kind in program.spec.children}
    seen: dict[str, ObjectKey] = {}
    for slot, child in found:
        key = identity_of(child)
        if key.kind_key not in allowed:
            yield (
                f'its "{slot}" is a {child["apiVersion"]}/{key.kind}, which no Composition here '
                f"makes or lists in {crossplane.KINDS}"
            )
        if seen.setdefault(slot, key) != key:
            yield (
                f'both {seen[slot]} and {key} are its "{slot}"; delete the one that is not '
                "wanted, or remove its owner reference"
            )


def _section(live: Json, name: str) -> Mapping[str, str]:
    return dict(get(live, ("metadata", name), {}))
