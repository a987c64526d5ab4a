"""A controller's declared functions, as a Program."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from towline.authoring.foreign import lightkube_kind
from towline.authoring.model import DefinitionError
from towline.authoring.observed import Observed
from towline.authoring.resource import Resource, decode_resource
from towline.engine.errors import Explained
from towline.engine.program import Program
from towline.engine.related import Patches, may_have_patched
from towline.engine.render import Render
from towline.k8s.keys import kind_key
from towline.operators.calls import probes, readiness
from towline.operators.calls.effects import Effects
from towline.operators.calls.evaluation import Evaluation
from towline.operators.calls.once_per import RecentRuns, Records
from towline.operators.calls.status_reads import watch_status
from towline.operators.graph import needs, wire
from towline.operators.nodes import Function, Node, Role
from towline.protocol.controller import ControllerSpec, KindRef, ProbeSpec, distinct
from towline.protocol.messages import Probed

_POD = KindRef(api_version="v1", kind="Pod")
"""A chart's Pod may be a hook, whose end is recorded on the parent."""


class FunctionProgram(Program):
    def __init__(
        self,
        name: str,
        parent_type: type[Resource] | None,
        base: ControllerSpec,
        lifespans: Mapping[str, Function],
        render_seconds: float,
        *,
        ready_when: Sequence[str] = (),
        parent_model: type | None = None,
    ) -> None:
        self.name = name
        self.parent_type = parent_type
        self._base = base
        self._lifespans = lifespans
        self._seconds = render_seconds
        self._nodes: dict[str, Node] = {}
        self._ready_when = ready_when
        self._parent_model = parent_model
        self._recent = RecentRuns()
        self._retired: list[KindRef] = []
        self._precious: dict[str, bool] = {}
        self._effects = Effects(name, lifespans)
        if parent_type is not None:
            watch_status(parent_type)

    def add(self, node: Node) -> None:
        if node.role is Role.STATUS and (other := self._of(Role.STATUS)):
            raise DefinitionError(f"{node}: the controller already has the {other[0]}")
        if node.role is Role.STATUS and not self._base.status:
            raise DefinitionError(f"{node}: others define this kind, so its status is left alone")
        if node.once_per is not None and not self._base.status:
            raise DefinitionError(
                f"{node}: once_per= stores its result in the status, and others define this kind; "
                "drop it, and make the step safe to repeat"
            )
        if node.name in self._nodes or node.name in self._lifespans:
            raise DefinitionError(
                f'{node}: the name "{node.name}" is taken; rename the function, '
                "or give a slot another with slot="
            )
        self._nodes[node.name] = node
        if node.options.precious is not None:
            self._precious[node.name] = node.options.precious
        self._forget()

    def declares(self, function: Function) -> bool:
        return any(node.function is function for node in self._nodes.values())

    def retire(self, kind: KindRef) -> None:
        self._retired.append(kind)
        self._forget()

    def check(self) -> None:
        self._order  # noqa: B018
        parent = self._base.parent
        for node in self._nodes.values():
            model = node.parent_model
            if model and lightkube_kind(model) != (parent.api_version, parent.kind):
                raise DefinitionError(
                    f"{node} takes the parent as {model.__name__}, but that is a {parent.kind}; "
                    "make the parent its first parameter"
                )
        if self._ready_when and not self._of(Role.STATUS):
            raise DefinitionError(
                f'ready_when needs the condition "{self._ready_when[0]}", but nothing sets it; '
                "return it from a function under @controller.status"
            )

    @property
    def has_finalizers(self) -> bool:
        return bool(self._of(Role.FINALIZER))

    @property
    def precious(self) -> Mapping[str, bool]:
        return self._precious

    @property
    def retired(self) -> Collection[str]:
        slots = self._of(Role.SLOT) if self._retired else []
        rendered = {kind_key(node.api_version, node.kind) for node in slots}
        rendered |= {kind.key for node in slots for kind in node.kinds}
        return [kind.key for kind in self._retired if kind.key not in rendered]

    @property
    def stores_steps(self) -> bool:
        return bool(self._once)

    @property
    def spec(self) -> ControllerSpec:
        return self._spec

    @property
    def blocks(self) -> bool:
        return bool(self._of(Role.STEP, Role.FINALIZER, Role.PROBE))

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
            and not render.output.pending
            and self._of(Role.STEP)
            and self.spec.finalizer
            and not render.has_finalizer()
        ):
            return
        if self._once:
            evaluation.records = Records(render, self._once, self._recent)
        if has_patches := self._patches or may_have_patched(render):
            evaluation.patches = self._earlier_patches(render)
        for node in self._sequence:
            evaluation.run(node)
        if has_patches:
            evaluation.patches.release_the_rest(self._patches)
        if self.spec.probes and not render.missing:
            taken = {name for node in self._of(Role.PROBE) for name in needs(node)}
            givers = (n for n in self._order if n.name in taken and n.role is not Role.PROBE)
            probes.note(render, evaluation.inputs, givers, gates_ready=bool(self._ready_when))
        if not self._of(Role.STATUS):
            render.set_status(None)
        elif self._ready_when:
            status = self._of(Role.STATUS)[0]
            readiness.require(render, self._ready_when, status, evaluation.inputs, self._nodes)
        in_order = {name: render.results[name] for name in self._nodes if name in render.results}
        render.output.results = in_order | render.results

    def probe(self, render: Render) -> Probed | None:
        node = self._nodes.get(render.change.probe)
        if node is None or node.role is not Role.PROBE:
            raise Explained("the renderer has no such probe; run `towline install` again")
        if (evaluation := self._begin(render)) is None:
            return None
        inputs, gates_ready = evaluation.inputs, bool(self._ready_when)
        return probes.run(render, inputs, self._nodes, evaluation.call, gates_ready=gates_ready)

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

    def _earlier_patches(self, render: Render) -> Patches:
        patches = Patches(render)
        try:
            patches.look_up_earlier()
        except Explained as error:
            render.hold("patched objects", error)
        return patches

    def _of(self, *roles: Role) -> list[Node]:
        return [node for node in self._nodes.values() if node.role in roles]

    def _forget(self) -> None:
        for cached in ("_order", "_sequence", "_after", "_spec", "_once", "_patches"):
            vars(self).pop(cached, None)

    @functools.cached_property
    def _order(self) -> list[Node]:
        return wire(list(self._nodes.values()), self._lifespans, self._parent_model)

    @functools.cached_property
    def _sequence(self) -> list[Node]:
        """All that a render calls."""
        return [*self._order, *self._of(Role.PATCH, Role.DELETE), *self._of(Role.STATUS)]

    @functools.cached_property
    def _once(self) -> list[str]:
        return [node.name for node in self._of(Role.STEP) if node.once_per is not None]

    @functools.cached_property
    def _patches(self) -> list[str]:
        return [node.name for node in self._of(Role.PATCH)]

    @functools.cached_property
    def _after(self) -> dict[str, list[str]]:
        """For each slot, every slot that it comes after, directly or through others."""
        before: dict[str, set[str]] = {}
        for node in self._order:
            direct = [*node.predecessors, *node.gates]
            before[node.name] = set(direct).union(*(before[name] for name in direct))
        slots = {node.name for node in self._of(Role.SLOT)}
        return {s: sorted(before[s] & slots) for s in sorted(slots) if before[s] & slots}

    @functools.cached_property
    def _spec(self) -> ControllerSpec:
        def kinds(role: Role) -> list[KindRef]:
            nodes = (node for node in self._of(role) if node.kind)
            return distinct(
                kind
                for node in nodes
                for kind in node.kinds or [KindRef(api_version=node.api_version, kind=node.kind)]
            )

        after = self._after  # wiring also gives a patch or a delete its kind
        effects = sum(node.timeout for node in self._of(Role.STEP, Role.FINALIZER))
        schedules = [
            ProbeSpec(name=node.name, every_seconds=node.every, timeout_seconds=node.timeout)
            for node in self._of(Role.PROBE)
        ]
        return msgspec.structs.replace(
            self._base,
            children=distinct([*kinds(Role.SLOT), *self._retired]),
            related=kinds(Role.RELATED),
            attempt_seconds=50 + self._seconds + effects,
            finalizer=any(
                (self._of(Role.FINALIZER), after, kinds(Role.PATCH), self._base.on_leave)
            ),
            patches_parent=any(
                node.options.once or _POD in node.kinds for node in self._of(Role.SLOT)
            )
            or any(node.of is None for node in self._of(Role.PATCH)),
            patches=kinds(Role.PATCH) or None,
            deletes=kinds(Role.DELETE) or None,
            probes=schedules or None,
        )
