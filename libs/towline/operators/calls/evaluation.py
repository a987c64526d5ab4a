"""Calling one controller's functions for one parent, each with the arguments that it names."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from opentelemetry import trace

from towline.authoring.signals import Fail, Wait
from towline.engine import related
from towline.engine.errors import Explained, StepNotRun
from towline.engine.manifest import drain
from towline.engine.render import Render
from towline.features import schedules
from towline.operators.calls import lookups, probes, slots
from towline.operators.calls.effects import Effects
from towline.operators.calls.externals import Externals
from towline.operators.calls.inputs import Inputs, Undecided, Upstream, typed
from towline.operators.calls.once_per import Records, key_text
from towline.operators.calls.status_reads import reads
from towline.operators.nodes import Node, Role, Source
from towline.operators.providers import Method
from towline.protocol.messages import Deletes, Verdict
from towline.protocol.names import digest

_tracer = trace.get_tracer("towline")

_EFFECT_RETRY_SECONDS = 10
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
"""When a parent that was written by hand counts as created."""
_RENDERS = (Role.SLOT, Role.RELATED, Role.PATCH, Role.DELETE, Role.EXTERNAL, Role.SCHEDULE)


class Evaluation:
    records: Records
    """Only if a step has `once_per`."""
    externals: Externals
    """Only if the controller keeps records."""
    patches: related.Patches
    """Only if there is a patch function."""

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
        self._effects = effects
        self._seconds = seconds
        self.inputs = Inputs(render, nodes, parent)

    def run(self, node: Node) -> None:
        self.inputs.read, status_reads = [], reads.count
        try:
            self._render.enter(node.name, self._seconds)
            match node.role:
                case Role.SLOT if node.before_delete and not self._render.change.parent.deleting:
                    self._render.put(node.name, node.api_version, node.kind, [], node.options)
                case Role.SLOT:
                    self._require_ready(node.predecessors)
                    slots.put(self._render, self.inputs, node, lambda: self._gate(node))
                case Role.EXTERNAL:
                    self.externals.recall(node)
                    if not self._render.change.parent.deleting:
                        self._require_ready(node.predecessors)
                        self.externals.put(node)
                case Role.SCHEDULE:
                    self._schedule(node)
                case Role.RELATED:
                    self._lookup(node)
                case Role.STATUS:
                    self._status(node)
                case Role.PROBE:
                    probes.load(self._render, self.inputs, node)
                case Role.PATCH:
                    self._patch(node)
                case Role.DELETE:
                    self._delete(node)
                case _ if node.key is not None and self._render.change.parent.deleting:
                    self.inputs.results[node.name] = self.records.latest(node)
                case _ if node.key is not None:
                    self._once(node, node.key)
                case _:
                    self._effect(node)
        except (Exception, SystemExit) as error:
            self._suspend(node, error)
        if reads.count != status_reads and node.role in _RENDERS:
            self._render.read_parent_status = True

    def call(self, node: Node, arguments: dict[str, Any], inputs: str = "") -> Any:
        """Run a step, a finalizer or a probe."""
        hooks = [each.name for each in node.parameters if each.source is Source.LIFESPAN]
        method = Method(node.function, [], hooks)
        self._render.is_exclusive |= node.key is not None
        given = [self.inputs.parent(node)]
        return self._invoke(node, f"{node.role} {node.name}", method, given, arguments, inputs)

    def call_provider(self, node: Node, name: str, thing: str, *given: Any) -> Any:
        """While a call for some thing has overrun and is still going, no other is made for it."""
        method = node.methods[name]
        arguments = {each: self.inputs.context() for each in method.contexts}
        self._render.is_exclusive |= name != "observe"
        return self._invoke(node, f"{name} {node.provider.kind}", method, given, arguments, thing)

    def _invoke(
        self,
        node: Node,
        span: str,
        method: Method,
        given: Sequence[Any],
        arguments: dict[str, Any],
        inputs: str,
    ) -> Any:
        function, parent = method.function, self._render.change.parent
        is_async = inspect.iscoroutinefunction(function)
        self._render.deadline.enter(node.name, node.timeout + self._seconds, is_effect=True)
        with _tracer.start_as_current_span(
            span, record_exception=False, set_status_on_exception=False
        ):
            return (self._effects.run if is_async else self._effects.run_in_thread)(
                lambda shared: function(
                    *given, **arguments, **{h: shared[h] for h in method.lifespans}
                ),
                node.timeout,
                str(node),
                parent.uid,
                inputs or parent.intent,
            )

    def _suspend(self, node: Node, error: BaseException) -> None:
        render, suspended = self._render, self.inputs.suspended
        if node.role in (Role.SLOT, Role.EXTERNAL):
            result = render.suspend(node.name, error, node.api_version, node.kind)
            result.several = node.many
        else:
            result = render.suspend(str(node), error)
        if node.role is Role.DELETE:
            render.output.deletes.append(Deletes(node.name, None, []))
        if isinstance(error, Undecided):
            self.inputs.undecided.add(node.name)
            render.output.status.undecided = [*(render.output.status.undecided or ()), result.name]
        elif node.role is Role.STATUS and result.verdict is Verdict.WAITING:
            result.verdict = Verdict.REJECTED
            result.message += "; a status function never waits, so use .at(..., default=)"
        if isinstance(error, Upstream):
            suspended[node.name] = error.why
        elif result.verdict is Verdict.WAITING:
            suspended[node.name] = f"{node} is waiting: {result.message}"
        else:
            suspended[node.name] = f"{node} failed"

    def _require_ready(self, names: list[str]) -> None:
        for name in names:
            self.inputs.require(name)
            # In a deletion, only the slots that come before it are rendered.
            is_slot = self._nodes[name].role is Role.SLOT and name in self._render.results
            if is_slot and (why := self._render.unready(name)):
                raise Wait(why)

    def _gate(self, node: Node) -> Wait | None:
        """Why the slot may make no child for the first time."""
        try:
            self._require_ready(node.gates)
        except Wait as wait:
            return wait
        return None

    def _lookup(self, node: Node) -> None:
        returned = node.function(self.inputs.parent(node), **self.inputs.arguments(node))
        asked = lookups.queries(self._render, node, returned)
        self.inputs.related[node.name] = lookups.find(self._render, asked)

    def _schedule(self, node: Node) -> None:
        render, inputs = self._render, self.inputs
        schedule = node.function(inputs.parent(node), **inputs.arguments(node))
        now = datetime.fromtimestamp(render.change.ticket.issued, UTC)
        created = render.parent()["metadata"].get("creationTimestamp")
        try:
            due = schedules.due(
                schedule, datetime.fromisoformat(created) if created else _EPOCH, now
            )
        except ValueError as error:
            raise Fail(str(error)) from None
        text, last = digest(str(schedule))[:8], due.last.timestamp() if due.last else 0
        if (earlier := render.earlier_moments.get(node.name)) and earlier[0] == text:
            last = earlier[1] if render.is_replay else max(last, earlier[1])  # clocks may differ
        render.moments[node.name] = (text, last)
        inputs.values[node.name] = datetime.fromtimestamp(last, UTC) if last else None
        if due.next is not None:
            render.requeue((due.next - now).total_seconds())
        if not last:
            first = f"is first due at {due.next:%Y-%m-%dT%H:%M:%SZ}" if due.next else "is never due"
            inputs.unripe[node.name] = f"{node} {first}"

    def _status(self, node: Node) -> None:
        status = node.function(self.inputs.parent(node), **self.inputs.arguments(node))
        if status is None and not node.optional:
            raise Explained("it returned None, not a status")
        self._render.set_status(status)

    def _patch(self, node: Node) -> None:
        """One object's trouble holds up no other. The first is what the parent reports."""
        render, inputs = self._render, self.inputs
        inputs.require(node.target)
        found = inputs.related[node.target] if node.target else lookups.Found([render.parent()])
        arguments, trouble = inputs.arguments(node), Wait(found.absent) if found.absent else None
        read = render.inputs(inputs.read)
        troubles: list[Exception] = []
        for live in found.objects:
            try:
                name = f"{live['kind']} {live['metadata']['name']}"
                target = [typed(live, node.target_model, name)] if node.target else []
                returned = node.function(inputs.parent(node), *target, **arguments)
                if returned is None and not node.optional:
                    raise Explained(
                        "it returned None; if that means no field is wanted, "
                        'add "| None" to its return annotation'
                    )
                self.patches.put(node.name, live, returned, read)
            except Exception as error:
                self.patches.keep(node.name, live)
                troubles.append(error)
        self.patches.finish(node.name)
        if first := min(troubles, key=lambda each: isinstance(each, Wait), default=trouble):
            raise first

    def _delete(self, node: Node) -> None:
        render, inputs = self._render, self.inputs
        inputs.require(node.target)
        found = inputs.related[node.target]
        if not found.objects:
            render.output.deletes.append(Deletes(node.name, [], []))
            return
        returned = node.function(inputs.parent(node), **inputs.arguments(node))
        if returned is None and not node.optional:
            raise Explained("it returned None; return a list, which may be empty")
        several = isinstance(returned, list | tuple | Iterator)
        wanted = drain(returned) if several else [] if returned is None else [returned]
        if wanted and any(map(render.is_in_doubt, found.queries)):
            raise Wait(f"the watch of {node.kind} has been interrupted", retry_after=2)
        taken = (self._nodes[each.name] for each in node.parameters if each.source is Source.NODE)
        read = [each.name for each in taken if each.role is Role.SLOT]
        related.delete(render, node.name, wanted, node.target, found.objects, read)

    def _once(self, node: Node, key: Node) -> None:
        """A key that is on record waits for no input, so a broken system can be rolled back."""
        records, results = self.records, self.inputs.results

        def run() -> str:
            self._effect(node, lambda result: records.encode(node, result))
            return records.encode(node, results.pop(node.name))

        results[node.name] = records.result(node, key_text(self.inputs, key), run)

    def _effect(self, node: Node, check: Callable[[Any], object] = id) -> None:
        render, results = self._render, self.inputs.results
        self._require_ready(node.predecessors)
        if node.name in render.output.finalized:
            return
        arguments = self.inputs.arguments(node)
        if node.name in results:
            return
        if render.output.pending:
            render.output.withheld_steps = True
            raise Undecided(f"{node} waits for the rollout to reach this parent")
        if render.missing or not render.steps:
            raise StepNotRun("it has not been run")
        render.output.status.ran_step = True
        taken = [repr(results.get(each.name)) for each in node.parameters]
        inputs = digest(render.inputs(self.inputs.read), taken)
        earlier = render.change.memo.rejected.get(node.name)
        try:
            if earlier is not None and earlier[0] == inputs:
                raise Fail(earlier[1])
            check(result := self.call(node, arguments, inputs))
        except Fail as failure:
            render.output.rejected[node.name] = (inputs, render.scrub(failure.why))
            raise
        except Wait as wait:
            if wait.retry_after is None:
                wait.retry_after = _EFFECT_RETRY_SECONDS
            raise
        results[node.name] = result
        if node.role is Role.FINALIZER:
            render.output.finalized.append(node.name)
