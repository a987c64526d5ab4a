"""Observing externals between reconciles, as a probe whose result is empty while all is well."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from towline.authoring.signals import Fail, Wait
from towline.engine.errors import Explained, describe
from towline.engine.render import Render
from towline.features.externals import fields
from towline.features.probes import NOTE
from towline.operators.calls import things
from towline.operators.calls.things import Stored
from towline.operators.nodes import Node
from towline.protocol.messages import Memo, Probed, ProbeResult
from towline.protocol.names import canonical, digest

_RETRY_SECONDS = 10
_EVERY = ""
"""Stands for the name of each record."""


class Seen(msgspec.Struct, frozen=True, array_like=True):
    """What was wrong with one external."""

    written: str
    """Of its record. A later write of that makes this void."""
    differs: list[str] = []
    why: str = ""
    """Why it could not be observed."""

    def __str__(self) -> str:
        return f"differs in {', '.join(self.differs)}" if self.differs else "has gone"


def seen(render: Render, node: Node) -> Mapping[str, Seen]:
    """By the name of each record."""
    result = render.change.probed.get(node.name)
    if result is None and render.is_resumed(node.name):
        # Until it has been observed again, what the status says still stands.
        failed = (e for e in render.entries if e.slot == node.name and e.state == "Failed")
        found = {e.name: Seen("", why=e.message) for e in failed}
        if found:
            render.requeue(1)
        return found
    if result is None or not result.digest:
        return {}
    if not result.value:
        return {_EVERY: Seen("", why=f"cannot observe it: the attempt {result.why}")}
    try:
        return msgspec.json.decode(result.value, type=dict[str, Seen])
    except msgspec.DecodeError:  # an earlier build had a probe of that name
        return {}


def of(found: Stored, results: Mapping[str, Seen]) -> Seen | None:
    result = results.get(found.live.identity.name) or results.get(_EVERY)
    is_current = result is not None and result.written in ("", found.live.written)
    return result if is_current and found.record.made else None


def probe(render: Render, node: Node, call: Callable[..., Any]) -> Probed:
    change = render.change
    answer = Probed(ticket=change.ticket, parent=change.parent, memo=Memo(), result=None)
    if (noted := NOTE.read(change.memo).inputs.get(node.name)) is None:
        answer.lacks_input = True
        return answer
    wrong, causes, give_up = dict[str, Seen](), [], time.monotonic() + node.timeout
    for each in things.stored(render, node):
        key, written = each.live.identity, each.live.written
        if key not in noted.children or not each.is_made_as(each.record):
            continue
        try:
            if time.monotonic() > give_up:
                raise Explained(f"the others took the slot's {node.timeout:g} s; raise timeout=")
            there = things.observe(render, node, each.record, call)
            rendered = things.decode(render, node, each.record.rendered)
            differs = fields.drifted(rendered, there) if there else []
            if there is None or differs:
                wrong[key.name] = Seen(written, differs)
                causes.append(canonical(wrong[key.name]).decode() + key.name)
        except Exception as error:
            why = render.clean(f"cannot observe {each.record}: {describe(error)}")
            wrong[key.name], answer.retry_after = Seen(written, why=why), _RETRY_SECONDS
            # Another exception's text may hold a port or a time, and differ with each run.
            is_plain = isinstance(error, Fail | Wait | Explained)
            causes.append(written + (why if is_plain else key.name + type(error).__qualname__))
            if not is_plain:
                render.errors.append((str(node), error))
    answer.result = ProbeResult(digest(causes) if wrong else "", canonical(wrong))
    return answer
