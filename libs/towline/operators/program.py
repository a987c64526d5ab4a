"""A controller's declared functions, as a Program."""

import functools
from collections.abc import Mapping
from typing import Any

import msgspec

from towline.authoring.model import DefinitionError
from towline.authoring.observed import Observed
from towline.authoring.resource import Resource, decode_resource
from towline.engine.program import Program
from towline.engine.render import Render
from towline.operators.effects import Effects
from towline.operators.evaluation import Evaluation
from towline.operators.graph import needs, wire
from towline.operators.nodes import Function, Node, Role
from towline.operators.status_reads import watch_status
from towline.protocol.controller import ControllerSpec, KindRef, distinct


class FunctionProgram(Program):
    def __init__(
        self,
        name: str,
        parent_type: type[Resource] | None,
        base: ControllerSpec,
        lifespans: Mapping[str, Function],
        render_seconds: float,
    ) -> None:
        self.name = name
        self.parent_type = parent_type
        self._base = base
        self._lifespans = lifespans
        self._seconds = render_seconds
        self._nodes: dict[str, Node] = {}
        self._retired: list[KindRef] = []
        self._effects = Effects(name, lifespans)
        if parent_type is not None:
            watch_status(parent_type)

    def add(self, node: Node) -> None:
        if node.role is Role.STATUS and (other := self._of(Role.STATUS)):
            raise DefinitionError(f"{node}: the controller already has the {other[0]}")
        if node.role is Role.STATUS and not self._base.status:
            raise DefinitionError(f"{node}: others define this kind, so its status is left alone")
        if node.name in self._nodes or node.name in self._lifespans:
            raise DefinitionError(
                f'{node}: the name "{node.name}" is taken; rename the function, '
                "or give a slot another with slot="
            )
        self._nodes[node.name] = node
        self._forget()

    def declares(self, function: Function) -> bool:
        return any(node.function is function for node in self._nodes.values())

    def retire(self, kind: KindRef) -> None:
        self._retired.append(kind)
        self._forget()

    def check(self) -> None:
        self._order  # noqa: B018

    @property
    def spec(self) -> ControllerSpec:
        return self._spec

    @property
    def blocks(self) -> bool:
        return bool(self._of(Role.STEP, Role.FINALIZER))

    @property
    def problem(self) -> str:
        return self._effects.problem

    @property
    def needs_restart(self) -> str:
        return self._effects.needs_restart

    def start(self) -> None:
        if self._lifespans and self.blocks:
            self._effects.start()

    def stop(self) -> None:
        self._effects.stop()

    def render(self, render: Render) -> None:
        if (evaluation := self._begin(render)) is None:
            return
        if (
            render.steps
            and self._of(Role.STEP)
            and self.spec.finalizer
            and not render.has_finalizer()
        ):
            return
        for node in self._order:
            evaluation.run(node)
        for node in self._of(Role.STATUS):
            evaluation.run(node)
        if not self._of(Role.STATUS):
            render.set_status(None)
        in_order = {name: render.results[name] for name in self._nodes if name in render.results}
        render.output.results = in_order | render.results

    def finalize(self, render: Render) -> None:
        render.output.after = self._after
        finalizers = self._of(Role.FINALIZER)
        if not finalizers or (evaluation := self._begin(render)) is None:
            return
        wanted = {name for node in finalizers for name in needs(node)}
        for node in reversed(self._order):
            if node.name in wanted and node.role is Role.RELATED:
                wanted.update(needs(node))
        for node in self._order:
            if node.name in wanted and node.role is Role.RELATED:
                evaluation.run(node)
        for node in finalizers:
            evaluation.run(node)
        # A lookup that can't be made matters only if it held a finalizer up.
        if all(node.name in render.output.finalized for node in finalizers):
            render.results.clear()

    def _begin(self, render: Render) -> Evaluation | None:
        render.output.after = self._after
        cls, body, kind = self.parent_type, render.change.body, self._base.parent.kind

        def parent() -> Any:
            return Observed(render.parent(), kind) if cls is None else decode_resource(body, cls)

        try:
            parent()
        except msgspec.ValidationError as error:
            render.give_up("InvalidParent", f"it is not a valid {kind}: {error}")
            return None
        return Evaluation(render, self._nodes, parent, self._effects, self._seconds)

    def _of(self, *roles: Role) -> list[Node]:
        return [node for node in self._nodes.values() if node.role in roles]

    def _forget(self) -> None:
        for cached in ("_order", "_after", "_spec"):
            vars(self).pop(cached, None)

    @functools.cached_property
    def _order(self) -> list[Node]:
        return wire(list(self._nodes.values()), self._lifespans)

    @functools.cached_property
    def _after(self) -> dict[str, list[str]]:
        """For each slot, every slot that it comes after, directly or through others."""
        before: dict[str, set[str]] = {}
        for node in self._order:
            direct = node.predecessors
            before[node.name] = set(direct).union(*(before[name] for name in direct))
        slots = {node.name for node in self._of(Role.SLOT)}
        return {s: sorted(before[s] & slots) for s in sorted(slots) if before[s] & slots}

    @functools.cached_property
    def _spec(self) -> ControllerSpec:
        def kinds(role: Role) -> list[KindRef]:
            return [KindRef(api_version=n.api_version, kind=n.kind) for n in self._of(role)]

        effects = sum(node.timeout for node in self._of(Role.STEP, Role.FINALIZER))
        return msgspec.structs.replace(
            self._base,
            children=distinct([*kinds(Role.SLOT), *self._retired]),
            related=distinct(kinds(Role.RELATED)),
            attempt_seconds=50 + self._seconds + effects,
            finalizer=bool(self._of(Role.FINALIZER) or self._after),
            patches_parent=any(node.once for node in self._of(Role.SLOT)),
        )
