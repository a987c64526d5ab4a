"""The kinds that a Composition's functions use. Its author lists them, since no input shows them.

The Controller, and so the generated RBAC, allows only those. With no cluster any kind will do.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec

from towline.authoring.signals import Fail
from towline.crossplane.decode import Json, Mistake, within
from towline.crossplane.marks import KINDS, READ_KINDS
from towline.engine.fieldpath import get
from towline.engine.render import Render
from towline.operators.controller import kind_ref
from towline.protocol.controller import KindRef, distinct
from towline.protocol.keys import group_of


@dataclass(frozen=True)
class KindList:
    composition: str
    listed: list[KindRef]
    only_read: list[KindRef]

    def require(self, render: Render, kinds: Iterable[KindRef]) -> None:
        """Raises Fail unless the Controller may look these up."""
        if missing := _outside(kinds, render.spec.related):
            if not render.offline:
                raise Fail(f"it requires {missing[0].key}, and {self._remedy(missing)}")
            render.spec = msgspec.structs.replace(
                render.spec, related=[*render.spec.related, *missing]
            )

    def refusals(self, render: Render, children: Iterable[tuple[KindRef, Json]]) -> dict[str, Fail]:
        """By key, why each kind may not be written."""
        children = list(children)
        missing = _outside((kind for kind, _ in children), render.spec.children)
        if not render.offline:
            return {kind.key: Fail(self._remedy(missing)) for kind in missing}
        render.spec = msgspec.structs.replace(
            render.spec, children=[*render.spec.children, *missing]
        )
        placed = {kind.key for kind, body in children if get(body, "metadata.namespace")}
        custom = {kind.key for kind, _ in children if "." in group_of(kind.api_version)}
        if not render.home:
            render.change.cluster_scoped += custom - placed
        return {}

    def advise(self, render: Render, served: Iterable[KindRef], read: Iterable[KindRef]) -> None:
        """With no cluster, say what serving would need beyond the Controller's kinds."""
        missing = _outside(render.spec.children, served) + _outside(render.spec.related, read)
        if missing:
            render.event("KindsNotListed", f"to be served, {self._remedy(missing)}", warning=True)

    def _remedy(self, missing: list[KindRef]) -> str:
        kinds = sorted(f"{k.api_version}/{k.kind}" for k in distinct([*self.listed, *missing]))
        return (
            f'the Composition "{self.composition}" needs the annotation {KINDS}: {", ".join(kinds)}'
        )


def read_kinds(composition: str, annotations: Mapping[str, object]) -> KindList:
    def listed(annotation: str) -> list[KindRef]:
        with within(f"the annotation {annotation}"):
            if not isinstance(text := annotations.get(annotation) or "", str):
                raise Mistake("it is one string, such as apps/v1/Deployment, v1/Service")
            kinds = []
            for word in text.replace(",", " ").split():
                api_version, _, kind = word.rpartition("/")
                if not api_version:
                    raise Mistake(f'"{word}" lacks its apiVersion, as in apps/v1/Deployment')
                kinds.append(kind_ref(api_version, kind))
            return kinds

    return KindList(composition, listed(KINDS), listed(READ_KINDS))


def _outside(kinds: Iterable[KindRef], allowed: Iterable[KindRef]) -> list[KindRef]:
    keys = {kind.key for kind in allowed}
    return distinct(kind for kind in kinds if kind.key not in keys)
