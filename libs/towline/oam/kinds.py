"""The kinds that an OAM operator is given, and finding the definition of each."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from towline.authoring.model import DefinitionError
from towline.authoring.plurals import guess_plural
from towline.authoring.selector import Selector
from towline.engine.fieldpath import get
from towline.engine.render import Render
from towline.k8s.keys import group_of
from towline.oam.types import API_VERSION
from towline.operators.controller import kind_ref
from towline.protocol.controller import KindRef

Json: TypeAlias = dict[str, Any]
Given: TypeAlias = tuple[str, str] | tuple[str, str, str]


class Kind(NamedTuple):
    ref: KindRef
    definition_names: tuple[str, ...]
    """What `<plural>.<group>` may be. A renderer can't ask the cluster for the plural."""

    def definition(self, render: Render, definition_kind: str, name: str | None = None) -> Json:
        """The spec of the definition that is called `name`, else of the kind's own, else {}."""
        found = render.lookup(API_VERSION, definition_kind, Selector())
        specs = {each["metadata"]["name"]: get(each, "spec", {}) for each in found}
        by_reference = {get(spec, "definitionRef.name"): spec for spec in specs.values()}
        specs = by_reference | specs
        names = (name, *self.definition_names) if name else self.definition_names
        return next((specs[each] for each in names if each in specs), {})


def read_kinds(given: Sequence[Given]) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for each in given:
        if not isinstance(each, tuple | list) or len(each) not in (2, 3):
            raise DefinitionError(
                f"{each!r} is not an apiVersion and a kind; write a list of them, "
                'like [("example.com/v1", "Foo")]'
            )
        ref, group = kind_ref(each[0], each[1]), group_of(each[0])
        lower = ref.kind.lower()
        plurals = each[2:] or (guess_plural(ref.kind), f"{lower}s", f"{lower}es", lower)
        kinds.setdefault(ref.key, Kind(ref, tuple(f"{p}.{group}".rstrip(".") for p in plurals)))
    return kinds


def own(kind: str) -> KindRef:
    return KindRef(api_version=API_VERSION, kind=kind)
