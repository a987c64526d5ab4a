"""Treating a chart's children as helm does: its CRDs are shared, and its hooks run in turn."""

from typing import Any, NamedTuple

import msgspec

from towline.engine import charts
from towline.engine.charts import ChartScope
from towline.engine.render import Render
from towline.features.finished import children as finished
from towline.features.finished import once
from towline.k8s.readiness import READY, RUN_TO_COMPLETION
from towline.protocol.messages import DesiredChild, Handling, SlotResult
from towline.protocol.names import canonical, digest
from towline.protocol.objects import ObservedChild

Json = dict[str, Any]


class _Hook(NamedTuple):
    weight: int
    name: str
    child: DesiredChild
    manifest: Json


def arrange(scope: ChartScope, result: SlotResult) -> None:
    """Set the handling of each child of a slot that has been `put`, and defer those that wait."""
    render = scope.render
    before: list[_Hook] = []
    after: list[_Hook] = []
    ordinary = []
    for child in result.wanted:
        if not (scope.is_used or b"helm.sh/resource-policy" in child.manifest):
            continue
        manifest = msgspec.json.decode(child.manifest)
        run, events = charts.note(manifest, charts.RUN), charts.hook_events(manifest)
        kind, name = child.identity.kind, child.identity.name
        if charts.is_kept(manifest):
            child.handling = Handling.KEPT
        if (kind, name) in scope.shared or (run and events and kind == "CustomResourceDefinition"):
            _share(child, render.children.get(child.identity))
        elif run and events:
            render.work[result.name].pop(child.identity, None)  # it is meant to run at each upgrade
            hooks = before if f"pre-{run.partition(' ')[0]}" in events else after
            hooks.append(_Hook(charts.hook_weight(manifest), name, child, manifest))
        elif charts.note(manifest, charts.OBJECT):
            ordinary.append(child)
    if before or after:
        members = {each.identity for each in render.members(result)}
        ordinary = [each for each in ordinary if each.identity in members]
        if _run_in_turn(render, before, ordinary, after) and not result.options.keep:
            _remove_spent([*before, *after])
        render.read.add(result.name)
    for identity in sorted(scope.untouched - {each.identity for each in result.wanted}):
        if (live := render.children[identity]).slot == result.name and not live.terminating:
            result.wanted.append(_as_it_is(render, live))


def _share(child: DesiredChild, live: ObservedChild | None) -> None:
    """One that is this parent's child already is first marked to be kept."""
    if live is None:
        child.handling = Handling.SHARED
    elif live.keep:
        child.handling, child.hash = Handling.UNTOUCHED, live.hash
    else:
        child.handling, child.hash = Handling.KEPT, digest(child.hash, "kept")


def _as_it_is(render: Render, live: ObservedChild) -> DesiredChild:
    """One that has just been adopted is written once, unchanged, so that it gets its marks."""
    body = render.body_of(live)
    body.pop("status", None)
    body["metadata"].pop("ownerReferences", None)
    manifest = canonical(render.complete(body, live.api_version, live.identity.kind))
    handling = Handling.UNTOUCHED
    if not live.hash:
        handling = Handling.KEPT if charts.is_kept(body) else Handling.AS_ITS_SLOT
    hash_ = live.hash or digest(manifest)
    return DesiredChild(live.api_version, live.identity, manifest, hash_, READY, handling=handling)


def _run_in_turn(
    render: Render, before: list[_Hook], ordinary: list[DesiredChild], after: list[_Hook]
) -> bool:
    """Each hook waits for the one before it, but not for its readiness. True once all have run."""

    def hook_steps(hooks: list[_Hook]) -> list[list[tuple[DesiredChild, str]]]:
        return [[(e.child, _judge(render, e))] for e in sorted(hooks, key=lambda each: each[:2])]

    behind = (each for each in ordinary if not (each.has_finished or _is_written(render, each)))
    manifests = [(each, f"it waits until {each.identity} is applied") for each in behind]
    why = ""
    for step in (*hook_steps(before), manifests, *hook_steps(after)):
        for child, unfinished in step:
            if why and unfinished and render.paced and not render.offline:
                child.deferred = why
        why = why or (step[0][1] if step else "")
    return not why


def _remove_spent(hooks: list[_Hook]) -> None:
    """Not before their ends are on record, or they would run again."""
    made_once = [each for each in hooks if each.child.once]
    if all(each.child.once and each.child.once.recorded for each in made_once):
        for hook in made_once:
            if charts.goes_on_success(hook.manifest) and not charts.is_kept(hook.manifest):
                hook.child.handling = Handling.REMOVED


def _judge(render: Render, hook: _Hook) -> str:
    """Decide whether a hook has run for this install or upgrade. If not, says what to wait for."""
    child, run = hook.child, charts.note(hook.manifest, charts.RUN)
    live, body = render.children.get(child.identity), render.child(child.identity) or {}
    is_work = child.identity.kind_key in RUN_TO_COMPLETION
    is_current = _is_written(render, child)
    if is_work and live is not None:
        is_current = charts.note(body, charts.RUN) == run
        if not is_current:
            child.handling = Handling.REMOVED
        elif live.hash != child.hash:  # a lookup has changed its render, and it must not run twice
            child.handling, child.hash = Handling.UNTOUCHED, live.hash
    spec = render.spec
    may_record = spec.patches_parent or any(kind.key == once.JOB for kind in spec.children)
    if is_work or (may_record and charts.goes_on_success(hook.manifest)):
        key = digest(charts.note(hook.manifest, charts.OBJECT), run)
        child.once, child.readiness = finished.judge(
            *(key, render.stored.get(key), live, child.readiness),
            is_current=is_current,
            read=lambda: body,
        )
    failure = child.once.failure if child.once else None
    if failure:
        return f"the hook {child.identity} has failed"
    is_done = failure is not None or (is_current and not is_work)
    return "" if is_done else f"it waits for the hook {child.identity}"


def _is_written(render: Render, child: DesiredChild) -> bool:
    live = render.children.get(child.identity)
    return live is not None and live.hash == child.hash
