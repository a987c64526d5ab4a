"""Calling a slot and its traits, and giving the render what they return."""

from collections.abc import Callable, Iterator
from typing import Any

from towline.authoring.observed import Observed
from towline.authoring.signals import Wait
from towline.engine import chart_order, charts, mixed, pacing
from towline.engine.errors import Explained
from towline.engine.manifest import drain
from towline.engine.render import Render
from towline.operators.calls import once_per as keys
from towline.operators.calls.inputs import Inputs, shaped
from towline.operators.nodes import Node, Source
from towline.protocol.messages import SlotResult


def put(render: Render, inputs: Inputs, node: Node, gate: Callable[[], Wait | None]) -> None:
    """`gate` says why no child may be made for the first time, if none may."""
    result = _put_with_own(render, inputs, node)
    if node.options.max_unavailable and render.paced:
        pacing.limit_unavailable(render, result, node.options.max_unavailable)
    members = render.members(result) if node.gates else []
    missing = any(each.identity not in render.children for each in members)
    if missing and (wait := gate()):
        waiting = pacing.defer_creation(render, result, wait.why)
        if waiting == len(result.wanted) and not render.existing(node.name):
            raise wait


def _put_with_own(render: Render, inputs: Inputs, node: Node) -> SlotResult:
    arguments = inputs.arguments(node)
    parameter = next((each for each in node.parameters if each.source is Source.OWN), None)
    if parameter is None:
        return _put(render, inputs, node, arguments)
    own = render.existing(node.name)
    result = _put(render, inputs, node, {**arguments, node.name: shaped(parameter, own)})
    # A child that was adopted, or made by a slot since renamed, is known only by its identity.
    # The slot must see it too, or a value generated once would be generated again.
    live = [found for each in result.wanted if (found := render.child(each.identity))]
    seen = {each["metadata"].get("uid") for each in (own if node.many else own[:1])}
    if all(each["metadata"].get("uid") in seen for each in live):
        return result
    inputs.read = []
    again = {**inputs.arguments(node), node.name: shaped(parameter, live)}
    return _put(render, inputs, node, again)


def _put(render: Render, inputs: Inputs, node: Node, arguments: dict[str, Any]) -> SlotResult:
    key = "" if node.key is None else "=" + keys.key_text(inputs, node.key)
    with charts.scope(render, node.name, inputs.read) as chart:
        returned = node.function(inputs.parent(node), **arguments)
        several = isinstance(returned, (list, tuple, Iterator))
        if several and not node.many:
            raise Explained("it returned a list; annotate it -> list[Manifest]")
        manifests = drain(returned) if several else [] if returned is None else [returned]
    if returned is None and not node.optional:
        raise Explained(
            "it returned None; if that means the child is not wanted, "
            'add "| None" to its return annotation'
        )
    if node.kinds:
        manifests = mixed.checked(manifests, node.kinds)
        render.defined_kinds |= mixed.defined_kinds(manifests)
    for trait in node.traits:
        manifests = [_reshape(render, inputs, trait, node, each) for each in manifests]
        if node.kinds:
            manifests = mixed.checked(manifests, node.kinds)
    check = node.ready
    result = render.put(
        node.name,
        node.api_version,
        node.kind,
        manifests,
        node.options,
        ready=None if check is None else lambda live: bool(check(Observed(live, node.name))),
        inputs=render.inputs(inputs.read),
        key=key,
        key_each=node.many,
    )
    result.derived = not chart.is_used and all(map(inputs.is_reproducible, (node, *node.traits)))
    chart_order.arrange(chart, result)
    return result


def _reshape(render: Render, inputs: Inputs, trait: Node, slot: Node, manifest: Any) -> Any:
    whole = render.complete(manifest, slot.api_version, slot.kind)
    reshaped = trait.function(inputs.parent(trait), whole, **inputs.arguments(trait))
    if reshaped is None:
        raise Explained(f"{trait} returned None; it must return the child")
    return reshaped
