"""`ready_when`: the conditions of the author's without which a parent is not Ready."""

from collections.abc import Mapping, Sequence

from towline.engine.render import Render
from towline.features.probes import NOTE
from towline.operators.calls.inputs import Inputs
from towline.operators.nodes import Node, Role, Source


def require(
    render: Render, types: Sequence[str], status: Node, inputs: Inputs, nodes: Mapping[str, Node]
) -> None:
    output, change = render.output.status, render.change
    if output.conditions is None:  # the status function is suspended, which is reported already
        return
    taken = (nodes[each.name] for each in status.parameters if each.source is Source.NODE)
    probes = [node for node in taken if node.role is Role.PROBE]
    by_type = {each["type"]: each for each in output.conditions}
    for type_ in types:
        found = by_type.get(type_, {"status": "not set"})
        if found["status"] != "True":
            why = found.get("message") or found.get("reason")
            output.unmet.append(f"{type_} is {found['status']}" + (f": {why}" if why else ""))
    if output.unmet:
        output.unmet += [
            inputs.suspended[node.name] for node in probes if node.name in inputs.suspended
        ]
        return
    now = NOTE.read(render.output.memo).epoch
    for node in probes:
        result = change.probed.get(node.name)
        if result is not None and result.epoch != now:
            output.unmet.append(f"{node} has not run since the last edit, or change of a child")
