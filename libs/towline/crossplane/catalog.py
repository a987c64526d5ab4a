"""One composite kind with its Compositions, and which of them a composite uses."""

from dataclasses import dataclass

from towline.authoring.signals import Fail
from towline.crossplane.composition import Composition
from towline.crossplane.decode import Json
from towline.crossplane.definition import Definition
from towline.engine.fieldpath import Path, get
from towline.protocol.controller import KindRef
from towline.protocol.names import token


@dataclass(frozen=True)
class Catalog:
    kind: KindRef
    definition: Definition | None
    """None if the target has only Compositions for the kind."""
    compositions: dict[str, Composition]

    @property
    def name(self) -> str:
        return controller_name(self.kind)

    def machinery(self, composite: Json) -> Path:
        """Where a composite keeps its selection and its references."""
        if self.definition is not None:
            legacy = self.definition.legacy
        else:
            legacy = not get(composite, "metadata.namespace")
            legacy = legacy and get(composite, "spec.crossplane") is None
        return ("spec",) if legacy else ("spec", "crossplane")

    def choose(self, composite: Json) -> Composition:
        """The enforced one, else the referenced, the selected, the default, the only one."""
        asked = get(composite, self.machinery(composite), {})
        _refuse_unsupported(asked)
        spec = self.definition.spec if self.definition else None
        enforced = spec and spec.enforced_composition_ref and spec.enforced_composition_ref.name
        default = spec and spec.default_composition_ref and spec.default_composition_ref.name
        known = ", ".join(self.compositions) or "none"
        name = enforced or get(asked, "compositionRef.name")
        if not name and (labels := get(asked, "compositionSelector.matchLabels")):
            matching = (c for c in self.compositions.values() if labels.items() <= c.labels.items())
            if (name := next((each.name for each in matching), None)) is None:
                wanted = ",".join(f"{key}={value}" for key, value in labels.items())
                raise Fail(f'no Composition has the labels "{wanted}"; there is {known}')
        if not (name := name or default) and len(self.compositions) != 1:
            raise Fail(f"choose a Composition with compositionRef; there is {known}")
        if (name := name or next(iter(self.compositions))) not in self.compositions:
            raise Fail(f'{self.kind.kind} has no Composition "{name}"; there is {known}')
        return self.compositions[name]


def controller_name(kind: KindRef) -> str:
    return token(kind.key.lower().replace(".", "-"))


def _refuse_unsupported(asked: Json) -> None:
    if asked.get("compositionUpdatePolicy") == "Manual" or asked.get("compositionRevisionSelector"):
        raise Fail(
            "compositionUpdatePolicy: Manual and compositionRevisionSelector are not supported, "
            "since Towline keeps no revisions; name a Composition with compositionRef"
        )
    if asked.get("publishConnectionDetailsTo"):
        raise Fail("publishConnectionDetailsTo is not supported; use writeConnectionSecretToRef")
