"""A probe's two sides. A reconcile reads its last result, and notes what its inputs were. A run of
the probe, which the watcher asks for on a schedule, reads those notes and gives a new result."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from towline.authoring.signals import Fail, Wait
from towline.engine.errors import Explained, StepNotRun, describe
from towline.engine.render import Render
from towline.engine.snapshot import NotLookedUp
from towline.features.probes import NOTE, Noted, epoch
from towline.operators.calls import lookups, things, values
from towline.operators.calls.inputs import Inputs, Undecided, is_whole
from towline.operators.nodes import Node, Role, Source
from towline.protocol import limits
from towline.protocol.messages import Event, Memo, Probed, ProbeInput, ProbeResult, Verdict
from towline.protocol.names import canonical, digest


def load(render: Render, inputs: Inputs, node: Node) -> None:
    """Make the probe's last result an input, or suspend it with why it has none."""
    if node.name in inputs.results:  # a test has given it
        return
    result, why = render.change.probed.get(node.name), "has no result yet"
    if result is None and render.is_resumed(node.name):
        inputs.undecided.add(node.name)
    elif result is not None and result.value:
        try:
            inputs.results[node.name] = values.decode(node, result.value)
        except Explained:  # an earlier build gave it
            inputs.undecided.add(node.name)
    elif result is not None:
        why = result.why
    if node.name not in inputs.results:
        inputs.suspended[node.name] = f"{node} {why}"
    for event in result.events if result else ():
        render.event(event.reason, event.message, event.warning)


def note(render: Render, inputs: Inputs, givers: Iterable[Node], *, gates_ready: bool) -> None:
    """With `gates_ready`, a result counts only if the probe saw the children as they are now."""
    children = render.children if gates_ready else {}
    wanted = (child for slot in render.results.values() for child in slot.wanted)
    unready = {c.identity for c in wanted if c.readiness and c.readiness.state != "Ready"}
    if gates_ready:
        render.read.update(name for name, slot in render.results.items() if slot.kind)
    noted = Noted(
        {each.name: _note(render, inputs, each) for each in givers},
        epoch(render.change.parent.generation, children, unready),
    )
    render.output.memo = NOTE.write(render.output.memo, noted)


def _note(render: Render, inputs: Inputs, giver: Node) -> ProbeInput:
    suspended = inputs.suspended.get(giver.name, "")
    if giver.role in (Role.SLOT, Role.EXTERNAL):
        result = render.results[giver.name]
        if result.verdict is Verdict.RENDERED:
            return ProbeInput(children=[each.identity for each in render.members(result)])
        # What a slot made earlier is still there to be probed.
        made = sorted(key for key, each in render.children.items() if each.slot == giver.name)
        return ProbeInput("" if made else suspended, children=made)
    if suspended:
        return ProbeInput(suspended)
    if giver.role is Role.RELATED:
        return ProbeInput(lookups=inputs.related[giver.name].queries)
    if giver.role is Role.SCHEDULE:
        moment = inputs.values[giver.name]
        return ProbeInput(value=canonical(moment and moment.timestamp()))
    try:
        result = inputs.results[giver.name]
        return ProbeInput(value=values.encode(giver, result, limits.MAX_PROBE_RESULT_BYTES))
    except Explained as error:
        return ProbeInput(f"{giver} can't be given to a probe: {error}")


def run(
    render: Render,
    inputs: Inputs,
    nodes: Mapping[str, Node],
    call: Callable[[Node, dict[str, Any]], Any],
    *,
    gates_ready: bool,
) -> Probed:
    """`gates_ready` makes the first result of each epoch count as a change."""
    change, called = render.change, False
    node, value, why, cause = nodes[change.probe], b"", "", ""
    answer = Probed(ticket=change.ticket, parent=change.parent, memo=Memo(), result=None)
    began_after = NOTE.read(change.memo).epoch
    try:
        if gates_ready and not began_after:
            raise StepNotRun("no reconcile has seen the children yet")
        for each in node.parameters:
            if each.source is Source.NODE:
                _recall(render, inputs, nodes[each.name])
        arguments, called = inputs.arguments(node), True
        value = values.encode(node, call(node, arguments), limits.MAX_PROBE_RESULT_BYTES)
    except (StepNotRun, NotLookedUp, Undecided):
        answer.lacks_input = True
        return answer
    except Wait as wait:
        why = cause = f"is waiting: {describe(wait)}"
        answer.retry_after = wait.retry_after
    except (Exception, SystemExit) as error:
        why = f"failed: {describe(error)}"
        # Another exception's text may hold a port or a time, and differ with each run.
        cause = why if isinstance(error, Fail | Explained) else type(error).__qualname__
        render.event("ProbeFailed", f"{node} {why}", warning=True)
        if not isinstance(error, Fail | Explained):
            render.errors.append((str(node), error))
    events = [
        Event(render.clean(each.reason), render.clean(each.message), each.warning)
        for each in render.output.events
    ]
    reasons = [each.reason for each in events]
    same, last = digest(value, cause, reasons), change.probed.get(node.name)
    result = ProbeResult(same, value, render.clean(why), began_after, events)
    if last is not None and last.digest.startswith(same):  # so that a failure is told once
        result = replace(last, epoch=began_after)
    answer.result = replace(result, digest=same + began_after * gates_ready)
    answer.lacks_input = not called
    answer.retry_after = answer.retry_after or render.output.requeue_after
    return answer


def _recall(render: Render, inputs: Inputs, giver: Node) -> None:
    name = giver.name
    if giver.role is Role.PROBE:
        events = list(render.output.events)
        load(render, inputs, giver)
        render.output.events = events
    elif (noted := NOTE.read(render.change.memo).inputs.get(name)) is None:
        raise StepNotRun("no reconcile has worked it out")
    elif noted.suspended:
        inputs.suspended[name] = noted.suspended
    elif giver.role is Role.SLOT:
        live = [found for each in noted.children if (found := render.child(each))]
        whole = is_whole(live, len(noted.children))
        inputs.children[name] = live, "" if whole else f"{name} does not exist yet"
    elif giver.role is Role.EXTERNAL:
        ours = (e for e in things.stored(render, giver) if e.live.identity in noted.children)
        made = [things.decode(render, giver, v) for e in ours if (v := e.record.last_made)]
        inputs.values[name] = made if giver.many else next(iter(made), None)
        if len(made) < len(noted.children):
            inputs.suspended[name] = f"{giver} is not made yet"
    elif giver.role is Role.SCHEDULE:
        if at := msgspec.json.decode(noted.value):
            inputs.values[name] = datetime.fromtimestamp(at, UTC)
        else:
            inputs.unripe[name] = f"{giver} has not come due yet"
    elif giver.role is Role.RELATED:
        inputs.related[name] = lookups.find(render, noted.lookups)
    else:
        inputs.results[name] = values.decode(giver, noted.value)
