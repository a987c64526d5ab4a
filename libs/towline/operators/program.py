"""A controller's declared functions, as a Program."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from towline.authoring.foreign import lightkube_kind
from towline.authoring.model import DefinitionError
from towline.authoring.observed import Observed
from towline.authoring.resource import Resource, decode_resource
from towline.authoring.selector import Selector
from towline.authoring.signals import Wait
from towline.engine.errors import Explained
from towline.engine.program import Program
from towline.engine.related import Patches, may_have_patched
from towline.engine.render import Render
from towline.k8s.keys import kind_key
from towline.operators.calls import drift, last_seen, probes, readiness
from towline.operators.calls.effects import Effects
from towline.operators.calls.evaluation import Evaluation
from towline.operators.calls.externals import Externals
from towline.operators.calls.once_per import RecentRuns, Records
from towline.operators.calls.status_reads import watch_status
from towline.operators.graph import wire
from towline.operators.nodes import Function, Node, Role, needs
from towline.protocol import marks
from towline.protocol.controller import ControllerSpec, KindRef, ProbeSpec, distinct
from towline.protocol.messages import Mode, Probed, Verdict
from towline.protocol.objects import read_meta
from towline.protocol.records import external_kind_key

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
        self._retired_providers: list[Node] = []
        self._precious: dict[str, bool] = {}
        self._effects = Effects(name, lifespans)
        if parent_type is not None:
            watch_status(parent_type)

    def add(self, node: Node) -> None:
        if node.role is Role.STATUS and (other := self._of(Role.STATUS)):
            raise DefinitionError(f"{node}: the controller already has the {other[0]}")
        if node.role is Role.STATUS and not self._base.status:
            raise DefinitionError(f"{node}: others define this kind, so its status is left alone")
        if node.role is Role.STEP and node.once_per is not None and not self._base.status:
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
            self._precious[str(node) if node.role is Role.STEP else node.name] = (
                node.options.precious
            )
        self._forget()

    def declares(self, function: Function) -> bool:
        return any(node.function is function for node in self._nodes.values())

    def retire(self, kind: KindRef) -> None:
        self._retired.append(kind)
        self._forget()

    def retire_provider(self, node: Node) -> None:
        self._retired_providers.append(node)
        self._forget()

    def check(self) -> None:
        self._order  # noqa: B018
        self._providers  # noqa: B018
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
        return bool(self._of(Role.FINALIZER) or self._before_delete)

    @property
    def precious(self) -> Mapping[str, bool]:
        return self._precious

    @property
    def retired(self) -> Collection[str]:
        if not (self._retired or self._retired_providers):
            return ()
        slots = self._of(Role.SLOT)
        rendered = {kind_key(node.api_version, node.kind) for node in slots}
        rendered |= {kind.key for node in slots for kind in node.kinds}
        rendered |= {external_kind_key(node.provider.kind) for node in self._of(Role.EXTERNAL)}
        outside = (external_kind_key(node.provider.kind) for node in self._retired_providers)
        return [key for key in (*(k.key for k in self._retired), *outside) if key not in rendered]

    @property
    def stores_steps(self) -> bool:
        return bool(self._once)

    @property
    def blocks(self) -> bool:
        return bool(self._of(Role.STEP, Role.FINALIZER, Role.PROBE) or self._providers)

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
            evaluation.records = Records(render, self._nodes, self._recent)
        if has_patches := self._patches or may_have_patched(render):
            evaluation.patches = self._earlier_patches(render)
        for node in self._sequence:
            evaluation.run(node)
        if render.change.records:
            evaluation.externals.delete_unwanted()
        if self._copied:
            last_seen.save(render, evaluation.inputs, self._copied)
        if self._before_delete and marks.PREPARED in read_meta(render.change.body).annotations:
            # It has left, and come back.
            render.patch_parent({"metadata": {"annotations": {marks.PREPARED: None}}})
        if has_patches:
            evaluation.patches.undo_the_rest(self._patches)
        if self.spec.probes and not render.missing:
            taken = {name for node in self._of(Role.PROBE) for name in needs(node)}
            taken |= {node.name for node in self._of(Role.EXTERNAL)}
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
        if node is None or node.role not in (Role.PROBE, Role.EXTERNAL):
            raise Explained("the renderer has no such probe; run `towline install` again")
        if (evaluation := self._begin(render, needs_parent=node.role is Role.PROBE)) is None:
            return None
        if node.role is Role.EXTERNAL:
            return drift.probe(render, node, evaluation.call_provider)
        inputs, gates_ready = evaluation.inputs, bool(self._ready_when)
        return probes.run(render, inputs, self._nodes, evaluation.call, gates_ready=gates_ready)

    def finalize(self, render: Render) -> None:
        """In order: the slots that come before a deletion, the finalizers, the externals."""
        finalizers = self._of(Role.FINALIZER)
        is_prepared = render.parent()["metadata"].get("annotations", {}).get(marks.PREPARED)
        last = [] if is_prepared == render.change.parent.uid else self._before_delete
        if (evaluation := self._begin(render, needs_parent=bool(last or finalizers))) is None:
            return None
        if self._once:
            evaluation.records = Records(render, self._nodes, self._recent)
        evaluation.inputs.last_seen = last_seen.load(render)
        for node in self._needed_by(last or finalizers):
            if node.role is not Role.SLOT and (node.role is not Role.STEP or node.key):
                evaluation.run(node)
        for node in last or finalizers:
            evaluation.run(node)
        if last:
            return _prepare(render, last)
        # A lookup that can't be made matters only if it held a finalizer up.
        if all(node.name in render.output.finalized for node in finalizers):
            render.results.clear()
            if render.change.records:
                evaluation.externals.delete_unwanted()
        return None

    def _needed_by(self, takers: Sequence[Node]) -> list[Node]:
        """Their inputs, and those of the lookups and schedules among them, in order."""
        wanted = {name for node in takers for name in needs(node)}
        for node in reversed(self._order):
            if node.name in wanted and node.role in (Role.RELATED, Role.SCHEDULE):
                wanted.update(needs(node))
        return [node for node in self._order if node.name in wanted and node.role is not Role.PROBE]

    def _begin(self, render: Render, *, needs_parent: bool = True) -> Evaluation | None:
        render.output.after, render.output.kept = self._after, self._kept
        cls, body, kind = self.parent_type, render.change.body, self._base.parent.kind

        def parent() -> Any:
            return Observed(render.parent(), kind) if cls is None else decode_resource(body, cls)

        try:
            if needs_parent:
                parent()
        except msgspec.ValidationError as error:
            render.give_up("InvalidParent", f"it is not a valid {kind}: {error}")
            return None
        made = Evaluation(render, self._nodes, parent, self._effects, self._seconds)
        if self._providers or render.change.records:
            made.externals = Externals(render, made.inputs, self._providers, made.call_provider)
        return made

    def _earlier_patches(self, render: Render) -> Patches:
        patches = Patches(render)
        try:
            patches.look_up_earlier()
        except Explained as error:
            render.suspend("patched objects", error)
        return patches

    def _of(self, *roles: Role) -> list[Node]:
        return [node for node in self._nodes.values() if node.role in roles]

    def _forget(self) -> None:
        for name, member in vars(FunctionProgram).items():
            if isinstance(member, functools.cached_property):
                vars(self).pop(name, None)

    @functools.cached_property
    def _order(self) -> list[Node]:
        return wire(
            list(self._nodes.values()), self._lifespans, self._parent_model, self.parent_type
        )

    @functools.cached_property
    def _sequence(self) -> list[Node]:
        """All that a render calls."""
        return [*self._order, *self._of(Role.PATCH, Role.DELETE), *self._of(Role.STATUS)]

    @functools.cached_property
    def _once(self) -> list[str]:
        return [node.name for node in self._of(Role.STEP) if node.once_per is not None]

    @functools.cached_property
    def _kept(self) -> list[str]:
        return [node.name for node in self._order if node.options.keep]

    @functools.cached_property
    def _before_delete(self) -> list[Node]:
        return [node for node in self._order if node.before_delete]

    @functools.cached_property
    def _copied(self) -> list[Node]:
        """Those whose objects a deletion needs."""
        givers = self._needed_by([*self._of(Role.FINALIZER), *self._before_delete])
        copied = (Role.SLOT, Role.RELATED)
        return [n for n in givers if n.role in copied and not n.before_delete and not _picks(n)]

    @functools.cached_property
    def _providers(self) -> list[Node]:
        for node in self._retired_providers:
            node.methods = node.provider.methods(self._lifespans)
        return [*self._of(Role.EXTERNAL), *self._retired_providers]

    @functools.cached_property
    def _patches(self) -> list[str]:
        return [node.name for node in self._of(Role.PATCH)]

    @functools.cached_property
    def _after(self) -> dict[str, list[str]]:
        """For each slot, every slot that it comes after, directly or through others."""
        before: dict[str, set[str]] = {}
        for node in self._order:
            direct = [*node.predecessors, *node.gates]
            if (
                node.role is not Role.PROBE
            ):  # an external goes before what it takes, and after what takes it
                taken = (self._nodes[name] for name in needs(node))
                direct += [n.name for n in taken if Role.EXTERNAL in (n.role, node.role)]
            before[node.name] = set(direct).union(*(before[name] for name in direct))
        slots = {node.name for node in self._of(Role.SLOT, Role.EXTERNAL)}
        return {s: sorted(before[s] & slots) for s in sorted(slots) if before[s] & slots}

    @functools.cached_property
    def spec(self) -> ControllerSpec:  # type: ignore[override]
        def kinds(role: Role) -> list[KindRef]:
            nodes = (node for node in self._of(role) if node.kind)
            return distinct(
                kind
                for node in nodes
                for kind in node.kinds or [KindRef(api_version=node.api_version, kind=node.kind)]
            )

        after = self._after  # wiring also gives a patch or a delete its kind
        effects = sum(node.timeout for node in self._of(Role.STEP, Role.FINALIZER))
        # A slot's last call may begin just within its time, and is an observe and then a change.
        effects += sum(6 * node.timeout for node in self._providers)
        has_records = bool(self._providers or self._copied or any(n.is_secret for n in self._order))
        schedules = [
            ProbeSpec(
                name=node.name,
                every_seconds=node.every,
                timeout_seconds=node.timeout * (1 + bool(node.provided_by)),
            )
            for node in self._of(Role.PROBE, Role.EXTERNAL)
        ]
        return msgspec.structs.replace(
            self._base,
            children=distinct([*kinds(Role.SLOT), *self._retired]),
            related=kinds(Role.RELATED),
            attempt_seconds=50 + self._seconds + effects,
            finalizer=any((self._of(Role.FINALIZER), after, kinds(Role.PATCH), self._base.on_leave))
            or has_records
            or bool(self._before_delete),
            records=has_records or None,
            before_delete=bool(self._before_delete) or None,
            patches_parent=any(
                node.options.once or node.key or node.before_delete or _POD in node.kinds
                for node in self._of(Role.SLOT)
            )
            or any(node.of is None for node in self._of(Role.PATCH)),
            patches=kinds(Role.PATCH) or None,
            deletes=kinds(Role.DELETE) or None,
            probes=schedules or None,
        )


def _picks(node: Node) -> bool:
    return node.role is Role.RELATED and node.returns is Selector


def _prepare(render: Render, slots: Sequence[Node]) -> None:
    """Those slots' children are deleted later on, so the parent records that they were ready."""
    render.output.mode, parent = Mode.PREPARE, render.change.parent
    results = [render.results[node.name] for node in slots]
    if all(r.verdict is Verdict.RENDERED and not render.unready(r.name) for r in results):
        render.patch_parent({"metadata": {"annotations": {marks.PREPARED: parent.uid}}})
    else:
        remedy = f"to go on without that, annotate the parent {marks.PREPARED}={parent.uid}"
        render.suspend("deletion", Wait(f"it waits for its before_delete slots; {remedy}"))
