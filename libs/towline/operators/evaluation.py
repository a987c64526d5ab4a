"""Calling one controller's functions for one parent, each with the arguments that it names."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from opentelemetry import trace

from towline.authoring.context import Context
from towline.authoring.observed import Observed
from towline.authoring.selector import Selector
from towline.authoring.signals import Fail, Wait
from towline.engine.errors import Explained, StepNotRun
from towline.engine.render import Render
from towline.engine.snapshot import NotLookedUp
from towline.operators.effects import Effects
from towline.operators.nodes import Node, Parameter, Role, Source
from towline.operators.status_reads import reads
from towline.protocol.messages import SlotResult, Verdict
from towline.protocol.names import digest

_tracer = trace.get_tracer("towline")
_log = logging.getLogger("towline.operator")

_EFFECT_RETRY_SECONDS = 10

Json = dict[str, Any]


class Evaluation:
    """`parent` makes a new copy for each call, so no function can change what another sees."""

    def __init__(
        self,
        render: Render,
        nodes: Mapping[str, Node],
        parent: Callable[[], Any],
        effects: Effects,
        seconds: float,
    ) -> None:
        self._render = render
        self._nodes = nodes
        self._parent = parent
        self._effects = effects
        self._seconds = seconds
        self._held: dict[str, str] = {}
        self._related: dict[str, tuple[list[Json], str]] = {}
        """For each lookup: what it found, and what it named but did not find."""
        self._results = render.step_results
        self._read: list[Json] = []

    def run(self, node: Node) -> None:
        self._read, status_reads = [], reads.count
        try:
            self._render.enter(node.name, self._seconds)
            for name in node.predecessors:
                self._require(name)
                if self._nodes[name].role is Role.SLOT and (why := self._render.unready(name)):
                    raise Wait(why)
            match node.role:
                case Role.SLOT:
                    self._slot(node)
                case Role.RELATED:
                    self._lookup(node)
                case Role.STATUS:
                    self._status(node)
                case _:
                    self._effect(node)
        except (Exception, SystemExit) as error:
            self._hold(node, error)
        if reads.count != status_reads and node.role in (Role.SLOT, Role.RELATED):
            self._render.read_parent_status = True

    def _hold(self, node: Node, error: BaseException) -> None:
        render = self._render
        if node.role is Role.SLOT:
            result = render.hold(node.name, error, node.api_version, node.kind)
        else:
            result = render.hold(str(node), error)
            if node.role is Role.STATUS and result.verdict is Verdict.WAITING:
                result.verdict = Verdict.REJECTED
                result.message += "; a status function never waits, so use .at(..., default=)"
        if isinstance(error, _Upstream):
            self._held[node.name] = error.why
        elif result.verdict is Verdict.WAITING:
            self._held[node.name] = f"{node} is waiting: {result.message}"
        else:
            self._held[node.name] = f"{node} failed"

    def _require(self, name: str) -> None:
        if name in self._held:
            raise _Upstream(self._held[name])

    def _slot(self, node: Node) -> None:
        render = self._render
        arguments = self._arguments(node)
        if not any(each.source is Source.OWN for each in node.parameters):
            self._put(node, arguments)
            return
        own = render.existing(node.name)
        result = self._put(node, {**arguments, node.name: _shaped(node.name, own, node.many)})
        # A child that was adopted, or made by a slot since renamed, is known only by its identity.
        # The slot must see it too, or a value generated once would be generated again.
        live = [found for each in result.wanted if (found := render.child(each.identity))]
        seen = {each["metadata"].get("uid") for each in (own if node.many else own[:1])}
        if any(each["metadata"].get("uid") not in seen for each in live):
            self._read = []
            again = {**self._arguments(node), node.name: _shaped(node.name, live, node.many)}
            self._put(node, again)

    def _put(self, node: Node, arguments: dict[str, Any]) -> SlotResult:
        render = self._render
        returned = node.function(self._parent(), **arguments)
        if returned is None and not node.optional:
            raise Explained(
                "it returned None; if that means the child is not wanted, "
                'add "| None" to its return annotation'
            )
        several = isinstance(returned, list | tuple | Iterator)
        if several and not node.many:
            raise Explained("it returned a list; annotate it -> list[Manifest]")
        manifests = list(returned) if several else [] if returned is None else [returned]
        for trait in node.traits:
            manifests = [self._reshape(trait, node, each) for each in manifests]
        check = node.ready
        return render.put(
            node.name,
            node.api_version,
            node.kind,
            manifests,
            strategy=node.strategy,
            keep=node.keep,
            once=node.once,
            ready=None if check is None else lambda live: bool(check(Observed(live, node.name))),
            inputs=render.inputs(self._read),
        )

    def _reshape(self, trait: Node, slot: Node, manifest: Any) -> Any:
        whole = self._render.complete(manifest, slot.api_version, slot.kind)
        reshaped = trait.function(self._parent(), whole, **self._arguments(trait))
        if reshaped is None:
            raise Explained(f"{trait} returned None; it must return the child")
        return reshaped

    def _lookup(self, node: Node) -> None:
        render = self._render
        returned = node.function(self._parent(), **self._arguments(node))
        if returned is None and not node.optional:
            raise Explained('it returned None; if it may, add "| None" to its return annotation')
        several = returned is not None and not isinstance(returned, str)
        if several and not node.many:
            raise Explained(
                f"it returned {type(returned).__name__}; return a name, "
                "or annotate it -> list[str] or -> Selector"
            )
        wanted = [returned] if isinstance(returned, str | Selector) else list(returned or ())
        found: list[Json] = []
        absent, unknown = "", None
        for which in wanted:
            namespace = which.namespace if isinstance(which, Selector) else ""
            if not isinstance(which, Selector):
                namespace, _, which = str(which).rpartition("/")
            if namespace and render.change.parent.namespace not in ("", namespace):
                raise Fail(f"only a cluster-scoped parent may look in the namespace {namespace!r}")
            try:
                objects = render.lookup(node.api_version, node.kind, which, namespace)
            except NotLookedUp as error:
                unknown = error  # go on, so that one round trip brings them all
                continue
            found += objects
            if not objects and isinstance(which, str):
                absent = absent or f'{node.kind} "{which}" does not exist yet'
        if unknown is not None:
            raise unknown
        self._related[node.name] = (found, absent)

    def _status(self, node: Node) -> None:
        status = node.function(self._parent(), **self._arguments(node))
        if status is None and not node.optional:
            raise Explained("it returned None, not a status")
        self._render.set_status(status)

    def _effect(self, node: Node) -> None:
        render = self._render
        if node.name in render.output.finalized:
            return
        arguments = self._arguments(node)
        if node.name in self._results:
            return
        if render.missing or not render.steps:
            raise StepNotRun("it has not been run")
        results = [repr(self._results.get(each.name)) for each in node.parameters]
        inputs = digest(render.inputs(self._read), results)
        earlier = render.change.memo.rejected.get(node.name)
        try:
            if earlier is not None and earlier[0] == inputs:
                raise Fail(earlier[1])
            self._results[node.name] = self._await(node, arguments, inputs)
        except Fail as failure:
            render.output.rejected[node.name] = (inputs, render.scrub(failure.why))
            raise
        except Wait as wait:
            if wait.retry_after is None:
                wait.retry_after = _EFFECT_RETRY_SECONDS
            raise
        if node.role is Role.FINALIZER:
            render.output.finalized.append(node.name)

    def _await(self, node: Node, arguments: dict[str, Any], inputs: str) -> Any:
        parent = self._parent()
        hooks = [each.name for each in node.parameters if each.source is Source.LIFESPAN]
        self._render.deadline.enter(node.name, node.timeout + self._seconds, is_effect=True)
        with _tracer.start_as_current_span(
            f"{node.role} {node.name}", record_exception=False, set_status_on_exception=False
        ):
            return self._effects.run(
                lambda shared: node.function(parent, **arguments, **{h: shared[h] for h in hooks}),
                node.timeout,
                str(node),
                self._render.change.parent.uid,
                inputs,
            )

    def _arguments(self, node: Node) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        for parameter in node.parameters:
            if parameter.source is Source.CONTEXT:
                arguments[parameter.name] = Context(self._render, _log)
            elif parameter.source is Source.NODE:
                arguments[parameter.name] = self._argument(node, parameter)
        return arguments

    def _argument(self, taker: Node, parameter: Parameter) -> Any:
        name = parameter.name
        patient = taker.role not in (Role.STATUS, Role.FINALIZER)
        if patient:
            self._require(name)
        role = self._nodes[name].role
        if role is Role.STEP:
            return self._results.get(name)
        if role is Role.RELATED:
            # A finalizer may take an absent input, but not one that merely could not be read.
            result = self._render.results.get(str(self._nodes[name]))
            if taker.role is Role.FINALIZER and result and result.verdict is Verdict.FAILED:
                self._require(name)
            objects, absent = self._related.get(name, ([], ""))
            absent = "" if parameter.optional else absent
        else:
            objects, absent = self._children(name)
        if patient and absent:
            raise Wait(absent)
        self._read += objects
        return _shaped(name, objects, parameter.many)

    def _children(self, slot: str) -> tuple[list[Json], str]:
        render = self._render
        result = render.results.get(slot)
        if result is None or result.verdict is not Verdict.RENDERED:
            return render.existing(slot), ""
        render.read.add(slot)
        live = [found for each in result.wanted if (found := render.child(each.identity))]
        whole = len(live) == len(result.wanted)
        if whole and not any(each["metadata"].get("deletionTimestamp") for each in live):
            return live, ""
        if any(
            each.has_finished and each.identity not in render.children for each in result.wanted
        ):
            return live, f"{slot} has finished and is gone; name it in after=, not as a parameter"
        return live, f"{slot} does not exist yet"


class _Upstream(Wait):
    """Something that this function needs is itself held."""


def _shaped(name: str, objects: list[Json], many: bool) -> list[Observed] | Observed | None:
    if many:
        return [Observed(each, f"{name}[{i}]") for i, each in enumerate(objects)]
    return Observed(objects[0], name) if objects else None
