"""A copy of the objects that a deletion needs, since they may be deleted before their parent is.

That happens in a foreground delete and in a namespace's. The copy has the children that finalizers
and `before_delete` slots take, and the related objects that those look up by name. What a selector
picks is not copied: a finalizer may be waiting for just those to go.
"""

import base64
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from towline.engine.render import Render
from towline.k8s.keys import ObjectKey
from towline.k8s.secrets import secret_values
from towline.operators.calls import records
from towline.operators.calls.inputs import Inputs, name_of
from towline.operators.nodes import Node, Role
from towline.protocol import limits
from towline.protocol import records as names
from towline.protocol.messages import SlotResult, Verdict
from towline.protocol.names import canonical, digest
from towline.protocol.slots import SlotOptions

Json = dict[str, Any]
Copies = dict[str, list[Json]]
"""By the slot or the lookup that gave them."""

_SLOT = names.OWN_SLOT + "inputs"
_OPTIONS = SlotOptions(precious=False)


def load(render: Render) -> Copies:
    if (live := render.children.get(_key(render))) is None:
        return {}
    try:
        packed = base64.b64decode(render.body_of(live)["data"]["inputs"])
        plain = zlib.decompressobj().decompress(packed, limits.MAX_UNPACKED_BYTES)
        copies = msgspec.json.decode(plain, type=Copies)
    except (KeyError, ValueError, zlib.error):
        return {}
    for each in (body for bodies in copies.values() for body in bodies):
        render.scrub.values.update(secret_values(each) if each.get("kind") == "Secret" else ())
    return copies


def save(render: Render, inputs: Inputs, givers: Sequence[Node]) -> None:
    if not render.change.records or render.offline or "Secret" in render.unavailable:
        return
    before = load(render)
    copies = {
        each.name: list(_of(render, inputs, each, before.get(each.name, []))) for each in givers
    }
    while len(packed := zlib.compress(canonical(copies))) > limits.MAX_SAVED_BYTES:
        copies[max(copies, key=lambda name: len(canonical(copies[name])))] = []
    data = {"inputs": base64.b64encode(packed).decode()}
    wanted = [records.desired(render, _SLOT, _key(render), data, _OPTIONS)]
    render.results[_SLOT] = SlotResult(
        _SLOT, Verdict.RENDERED, "v1", "Secret", "", wanted * any(copies.values()), _OPTIONS
    )
    render.results[_SLOT].inputs = digest(data)


def _of(render: Render, inputs: Inputs, giver: Node, before: list[Json]) -> Iterator[Json]:
    if giver.name in inputs.suspended:
        yield from before
        return
    if giver.role is Role.SLOT:
        wanted = [each.identity for each in render.members(render.results[giver.name])]
        names_, live = [each[2:] for each in wanted], list(filter(None, map(render.child, wanted)))
        render.read.add(giver.name)
    else:
        found = inputs.related[giver.name]
        names_, live = [(e.namespace, e.name) for e in found.queries if e.name], found.objects
    known = {name_of(each): each for each in (*before, *live)}
    for each in (known[name] for name in names_ if name in known):
        metadata = {k: v for k, v in each["metadata"].items() if k != "resourceVersion"}
        yield each | {"metadata": metadata}


def _key(render: Render) -> ObjectKey:
    change = render.change
    return names.of_saved(change.records, names.INPUTS, change.ticket.controller, change.parent.uid)
