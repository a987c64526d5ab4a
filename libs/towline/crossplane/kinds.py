"""The kinds that a Composition's functions use: those that its author lists, else those worked out.

The Controller, and so the generated RBAC, allows only those. With no cluster any kind will do.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from towline.authoring.signals import Fail
from towline.crossplane.decode import Json, Mistake, within
from towline.crossplane.marks import KINDS, READ_KINDS
from towline.engine.fieldpath import get
from towline.engine.render import Render
from towline.k8s.keys import group_of
from towline.operators.controller import kind_ref
from towline.protocol.controller import ControllerSpec, KindRef, distinct

NONE = "none"
"""As the list of kinds, for a Composition that only writes its composite's status."""


@dataclass
class KindList:
    composition: str
    listed: list[KindRef] = field(default_factory=list)
    only_read: list[KindRef] = field(default_factory=list)
    is_declared: bool = False
    """Its author wrote the list, and so nothing is added to it."""

    def add(self, made: Iterable[KindRef], read: Iterable[KindRef]) -> None:
        if not self.is_declared:
            self.listed = sorted(distinct([*self.listed, *made]), key=_written)
            self.only_read = sorted(distinct([*self.only_read, *read]), key=_written)

    def require(self, render: Render, kinds: Iterable[KindRef]) -> None:
        """Raises Fail unless the Controller may look these up."""
        if missing := _outside(kinds, render.spec.related):
            if not render.offline:
                remedy = self.remedy(render.spec, [], missing)
                raise Fail(f"it requires {missing[0].key}, and {remedy}")
            render.spec = msgspec.structs.replace(
                render.spec, related=[*render.spec.related, *missing]
            )

    def refusals(self, render: Render, children: Iterable[tuple[KindRef, Json]]) -> dict[str, Fail]:
        """By key, why each kind may not be written."""
        children = list(children)
        missing = _outside((kind for kind, _ in children), render.spec.children)
        if not render.offline:
            return {kind.key: Fail(self.remedy(render.spec, missing, [])) for kind in missing}
        render.spec = msgspec.structs.replace(
            render.spec, children=[*render.spec.children, *missing]
        )
        placed = {kind.key for kind, body in children if get(body, "metadata.namespace")}
        custom = {kind.key for kind, _ in children if "." in group_of(kind.api_version)}
        if not render.home:
            render.change.cluster_scoped += custom - placed
        return {}

    def remedy(self, spec: ControllerSpec, made: list[KindRef], read: list[KindRef]) -> str:
        """The annotations that would let that Controller make and read those kinds, or ""."""
        made = _outside(made, spec.children)
        read = _outside(read, [*spec.related, *made])
        lines = []
        if made:
            lines.append(f"{KINDS}: {_line([*self.listed, *made])}")
        # Once there is a list, the kinds that are only read are no longer worked out either.
        if read or (made and self.only_read and not self.is_declared):
            lines.append(f"{READ_KINDS}: {_line([*self.only_read, *read])}")
        needs = f'the Composition "{self.composition}" needs the annotation '
        return needs + " and the annotation ".join(lines) if lines else ""


def read_kinds(composition: str, annotations: Mapping[str, object]) -> KindList:
    def listed(annotation: str) -> list[KindRef]:
        with within(f"the annotation {annotation}"):
            if not isinstance(text := annotations.get(annotation) or "", str):
                raise Mistake("it is one string, such as apps/v1/Deployment, v1/Service")
            kinds = []
            for word in text.replace(",", " ").split() if text != NONE else ():
                api_version, _, kind = word.rpartition("/")
                if not api_version:
                    raise Mistake(f'"{word}" lacks its apiVersion, as in apps/v1/Deployment')
                kinds.append(kind_ref(api_version, kind))
            return kinds

    return KindList(composition, listed(KINDS), listed(READ_KINDS), bool(annotations.get(KINDS)))


def _written(kind: KindRef) -> str:
    return f"{kind.api_version}/{kind.kind}"


def _line(kinds: Iterable[KindRef]) -> str:
    return ", ".join(sorted(map(_written, distinct(kinds))))


def _outside(kinds: Iterable[KindRef], allowed: Iterable[KindRef]) -> list[KindRef]:
    keys = {kind.key for kind in allowed}
    return distinct(kind for kind in kinds if kind.key not in keys)
