"""Deferring some of a slot's children: until their turn comes, or until they may first be made."""

from typing import Any

from towline.engine.render import Render
from towline.k8s import readiness
from towline.protocol.messages import DesiredChild, SlotResult


def limit_unavailable(render: Render, result: SlotResult, most: int) -> None:
    """Members are updated in order, while fewer than `most` are not Ready.

    One that is not Ready already is updated at once, as a Deployment does with its Pods. That
    costs nothing, and it is how a rollback reaches the member that a bad change broke.
    """
    render.read.add(result.name)
    members = render.members(result)
    down = [each for each in members if not _is_available(render, each)]
    unavailable = {each.identity for each in down}
    for each in members:
        live = render.children.get(each.identity)
        if live is None or live.hash == each.hash or each.identity in unavailable:
            continue
        if len(down) < most:
            down.append(each)
        else:
            each.deferred = f"its turn comes once {down[0].identity} is Ready"
    result.lacking = max(0, len(down) - most)


def defer_creation(render: Render, result: SlotResult, why: str) -> int:
    """Returns how many wait. A child that has existed is made again, whatever `why` says."""
    made = {each.identity for each in render.change.memo.strays}
    for entry in render.entries:
        if (
            entry.state in ("Ready", "Progressing")
            or entry.message == readiness.TERMINATING.message
        ):
            made.add(entry.child.identity)
    for each in result.wanted:
        if not (each.identity in render.children or each.identity in made or each.has_finished):
            each.deferred = why
    return sum(each.deferred == why for each in result.wanted)


def _is_available(render: Render, member: DesiredChild) -> bool:
    if member.readiness is None or member.readiness.state != "Ready":
        return False
    live = render.child(member.identity)
    return live is None or _is_observed(live)


def _is_observed(live: dict[str, Any]) -> bool:
    """A `ready=` function may pass on a status that is from before the last write."""
    status = live.get("status")
    sources = (status, readiness.condition(status, "Ready")) if isinstance(status, dict) else ()
    seen = (each.get("observedGeneration") for each in sources)
    return all(each >= live["metadata"].get("generation", 0) for each in seen if type(each) is int)
