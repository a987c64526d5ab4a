"""What goes round every render: a rollout's pacing before it, and the evidence for its losses."""

import functools
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from towline.engine.render import Render
from towline.features.finished import work
from towline.features.holds import evidence, history, leaving
from towline.features.holds.evidence import Case, Policy
from towline.features.rendering import Children, Rendering
from towline.features.rollout import copies, pacing
from towline.features.schedules import Moments
from towline.k8s.readiness import condition
from towline.protocol import absent
from towline.protocol.messages import Mode
from towline.protocol.nesting import is_too_deep
from towline.protocol.objects import read_meta, status_of

Run = Callable[[Render], None]
"""Runs the operator's code over a snapshot."""


def run(render: Render, policy: Policy, code: Run) -> None:
    change = render.change
    unreadable = change.parent_trimmed or is_too_deep(change.body)
    if render.offline or change.probe or change.parent.paused or unreadable:
        return code(render)
    case = Case(change, render.spec, policy, render.children, render.history)
    render.output.evidence = case.evidence
    _recall(render, case)
    if change.parent.deleting:
        return _finalize(render, case, code)
    _note_hidden_fields(render, case)
    _pace(render, code)
    output = render.output
    copies.note(output.results.values(), copies.sources(change.related))
    if output.mode is Mode.APPLY and not (output.pending or output.problem or render.missing):
        _weigh(render, case, code)
    return None


def _recall(render: Render, case: Case) -> None:
    """Tell the render what the history says. With none yet, the records on the parent stand in."""
    if case.history is None and render.spec.status:
        case.ended = work.on_record(render.finished, status_of(render.change.body))
    if render.is_reset:
        case.ended = [each for each in case.ended if work.is_step(each.slot)]
    render.ended = {each.id: each for each in case.ended}
    render.knows_release = case.knows_release
    render.earlier_moments = case.history.moments if case.history else {}


def _finalize(render: Render, case: Case, code: Run) -> None:
    if not read_meta(render.change.body).deletion_timestamp:
        render.output.evidence = leaving.gather(case)
    if (hold := render.output.evidence.finalizers) is None or hold.approved:
        code(render)


def _note_hidden_fields(render: Render, case: Case) -> None:
    """By the stored history, which changes only with a write that would have erased them."""
    if stored := history.decode(render.history):
        parent = render.change.parent
        same_version = stored.parent["apiVersion"] == case.parent["apiVersion"]
        gone = absent.missing(stored.parent.get("spec"), case.parent.get("spec"), stored.defaulted)
        parent.absent = tuple(sorted({*parent.absent, *(gone if same_version else ())}))


def _pace(render: Render, code: Run) -> None:
    change, output = render.change, render.output
    if not change.release.paced:
        output.memo = pacing.forget(output.memo)
        return code(render)
    status = msgspec.json.decode(status_of(change.body)) if render.spec.status else None
    output.pending = pacing.waits(change, render.children, status, render.entries, render.finished)
    code(render)
    if not output.pending or render.missing:
        return None
    if output.problem is not None:
        output.pending = condition(status or {}, "Synced").get("reason") != output.problem.reason
        return None
    now = _rendering(render)
    output.pending = (
        output.withheld_steps
        or output.changes_patches
        or pacing.changes_children(render.children, now, render.entries)
    )
    if output.pending:
        # If it has moved, it is rendered again, and goes ahead.
        output.memo, render.missing = pacing.watch(
            replace(change, memo=output.memo),
            *(render.children, now, output.patches),
            has_steps=output.withheld_steps,
        )
    return None


def _weigh(render: Render, case: Case, code: Run) -> None:
    case.change = replace(case.change, memo=render.output.memo)
    case.evidence.precious.update((uid, False) for uid, _ in render.output.gone)
    found = evidence.gather(
        case,
        _rendering(render),
        functools.partial(_rerender, render, code),
        lambda: [each.child for each in render.entries if each.name],
        lambda text: render.scrub(text) != text,
    )
    if not render.missing:  # else the earlier parent has lookups of its own, which come first
        render.output.evidence, render.output.memo = found.evidence, found.memo
        render.read.update(found.recheck)
        held = {each.slot for each in found.evidence.repeats if not each.approved}
        if render.output.unchecked - held:
            render.requeue(0)


class _Replay(Render):
    """It waits for nothing, since it is asked only what the slots would come to."""

    paced, is_replay = False, True

    def unready(self, slot: str) -> str:
        super().unready(slot)
        return ""


def _rerender(
    render: Render, code: Run, parent: bytes, children: Children, moments: Moments
) -> Rendering | None:
    change = replace(render.change, body=parent, children=list(children.values()))
    other = _Replay(change, render.spec, steps=False, deadline=render.deadline)
    other.step_results = dict(render.step_results)
    other.finished, other.ended, other.output.pending = render.finished, render.ended, False
    other.earlier_moments = moments
    code(other)
    render.needs.update(other.needs)
    render.missing |= other.missing
    return None if other.output.problem or other.missing else _rendering(other)


def _rendering(render: Render) -> Rendering:
    output = render.output
    return Rendering(
        output.results,
        {child.identity: child for slot in output.results.values() for child in slot.wanted},
        output.deletes,
        output.parent_patch,
        output.status,
        render.read,
        render.read_parent_status or output.status.reread,
        [each for found in render.work.values() for each in found.values()],
        render.moments,
    )
