"""Telling what a release causes from what an edit causes, for one parent.

The code before the release is gone, so it is judged by what it left: the live children. If the
parent has been edited too, the new code also renders the parent as it was. What that render already
does is the release's doing, and the rest is the edit's.
"""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from towline.engine.render import Render
from towline.protocol import marks
from towline.protocol.messages import (
    NEWEST_SCHEMA,
    Lookup,
    Mode,
    Plan,
    Problem,
    SlotResult,
    Verdict,
)
from towline.protocol.names import digest
from towline.protocol.objects import ObservedChild, read_meta, status_of
from towline.protocol.readiness import condition
from towline.protocol.release import HELD, Release, Ruling, Standing, short

_ANY_TARGET = "*"
"""A doubt: the `delete` functions have not all been heard under this release."""

_decode = msgspec.json.Decoder(dict[str, Any]).decode


def conclude(
    render: Render, retired: Collection[str], run: Callable[[Render], None]
) -> Plan | Lookup:
    """Finish a render, with its ruling. `run` renders another snapshot by the same code."""
    change, release = render.change, render.change.release
    if release is None or change.probe:
        return render.finish()
    if change.parent.deleting:
        answer = render.finish()
        if isinstance(answer, Plan) and not read_meta(change.body).deletion_timestamp:
            _Judge(render, release, retired, run).rule_on_leaving(answer)
        return answer
    if not release.tracked:
        answer = render.finish()
        if isinstance(answer, Plan):
            answer.release = Ruling(release.stamp, approved=release.approved)
            if answer.memo.release is not None:
                answer.memo = replace(answer.memo, release=None)
        return answer
    judge = _Judge(render, release, retired, run)
    doubted = judge.doubted()  # first, since it may ask for related objects
    answer = render.finish()
    if isinstance(answer, Plan):
        judge.rule(answer, doubted)
    return answer


def is_precious(found: ObservedChild, slots: Mapping[str, bool], retired: Collection[str]) -> bool:
    """`slots` are those that say so for themselves."""
    going = found.terminating or found.identity.kind_key in retired
    return not going and slots.get(found.slot, found.precious)


class _Judge:
    def __init__(
        self,
        render: Render,
        release: Release,
        retired: Collection[str],
        run: Callable[[Render], None],
    ) -> None:
        self._render = render
        self._change = render.change
        self._release = release
        self._retired = retired
        self._run = run
        self._status = _decode(status_of(render.change.body)) if render.spec.status else {}
        self._prior = None if release.doubts is None else set(release.doubts)
        self._wanted = _hashes(render)
        self._acts = render.output.mode is Mode.APPLY and not (
            render.output.problem or render.change.parent.paused
        )

    def doubted(self) -> list[ObservedChild]:
        """The precious objects whose delete would be the release's doing."""
        children = (
            child
            for child in self._render.children.values()
            if is_precious(child, self._render.precious, self._retired)
            and self._was_in_doubt(child)
        )
        return [*filter(self._stays_in_doubt, children), *self._doubted_targets()]

    def rule(self, plan: Plan, doubted: list[ObservedChild]) -> None:
        release, earlier = self._release, self._change.memo.release
        doubts = [short(each.uid) for each in doubted]
        whole = plan.mode is Mode.APPLY and all(s.verdict is Verdict.RENDERED for s in plan.slots)
        if self._doubts_any_target and not whole:
            doubts.append(_ANY_TARGET)
        if not whole and self._render.spec.deletes:  # a function that was not heard may want more
            doubts += set(self._prior or ()) - {short(c.uid) for c in plan.live}
        unseen = self._render.unavailable
        if self._change.parent_trimmed:
            unseen = {kind.key: "" for kind in self._render.spec.children}
            doubts += self._prior or ()
        doubts += (short(key) for key in unseen if self._prior is None or short(key) in self._prior)
        seen = None
        if release.paced and not self._is_ahead() and self._has_changes(plan):
            seen = self._digests(plan)
            if earlier and earlier.stamp == release.stamp and _has_moved(earlier.seen, seen):
                seen = None
        protected = [] if release.approved else [each.uid for each in doubted]
        pending = seen is not None
        plan.release = Ruling(release.stamp, protected, release.approved, pending)
        standing = Standing(release.stamp, sorted(set(doubts)), pending, seen)
        plan.memo = replace(plan.memo, release=standing)
        if pending and plan.mode is Mode.BROKEN:
            plan.live = list(self._render.children.values())
        if self._change.reads < NEWEST_SCHEMA:
            _rule_for_older_applier(plan, set(protected), self._wanted, pending=pending)

    def rule_on_leaving(self, plan: Plan) -> None:
        """The parent has stopped matching: by an edit, or as a release narrowed its controller."""
        release = self._release
        # The Controller can be narrowed while the build before still renders.
        narrowed = self._serves(self._change.body)
        edited = self._was_edited and self._serves(release.earlier)
        doubted = [
            child.uid
            for child in self._render.children.values()
            if is_precious(child, self._render.precious, self._retired)
            and (narrowed or (release.tracked and not edited and self._was_in_doubt(child)))
        ]
        plan.release = Ruling(release.stamp, [] if release.approved else doubted, release.approved)
        standing = Standing(release.stamp, sorted(map(short, doubted))) if release.tracked else None
        plan.memo = replace(plan.memo, release=standing)

    def _serves(self, body: bytes) -> bool:
        meta = read_meta(body)
        return self._render.spec.serves(meta.namespace, meta.name, meta.labels, meta.annotations)

    def _was_in_doubt(self, child: ObservedChild) -> bool:
        if child.release == self._release.stamp:
            return False
        if self._prior is None:
            return True
        # A whole kind is in doubt while its children can't be seen.
        return short(child.uid) in self._prior or short(child.identity.kind_key) in self._prior

    def _stays_in_doubt(self, child: ObservedChild) -> bool:
        now, slot = self._wanted.get(child.identity), self._render.results.get(child.slot)
        if not self._acts or (now is None and slot and slot.verdict is not Verdict.RENDERED):
            return True
        if now == child.hash:
            return False
        if self._unedited is None:
            return True
        before = _hashes(self._unedited).get(child.identity)
        return before is None if now is None else before != child.hash

    @functools.cached_property
    def _doubts_any_target(self) -> bool:
        if not self._render.spec.deletes or self._is_new:
            return False
        return self._prior is None or _ANY_TARGET in self._prior

    def _doubted_targets(self) -> list[ObservedChild]:
        doubted = []
        for target in (t for each in self._render.output.deletes for t in each.targets):
            if not is_precious(target, {}, self._retired):
                continue
            if short(target.uid) in (self._prior or ()) or (
                self._doubts_any_target and not self._is_edits_target(target)
            ):
                doubted.append(target)
        return doubted

    def _is_edits_target(self, target: ObservedChild) -> bool:
        if (unedited := self._unedited) is None:
            return False
        whole = all(each.verdict is Verdict.RENDERED for each in unedited.results.values())
        targets = (t.uid for each in unedited.output.deletes for t in each.targets)
        return whole and target.uid not in targets

    @property
    def _is_new(self) -> bool:
        unreported = self._render.spec.status and "observedGeneration" not in self._status
        return unreported and not self._render.children

    @functools.cached_property
    def _was_edited(self) -> bool:
        """Since `release.earlier`."""
        earlier = self._release.earlier
        return bool(earlier) and _asked(earlier) != _asked(self._change.body)

    @functools.cached_property
    def _unedited(self) -> Render | None:
        """The new code's render of the parent before its edit, if there is one to be had."""
        if not self._was_edited:
            return None
        render, change = self._render, replace(self._change, body=self._release.earlier)
        other = Render(change, render.spec, steps=False, deadline=render.deadline)
        other.step_results, other.precious = dict(render.step_results), render.precious
        self._run(other)
        render.needs.update(other.needs)
        render.missing |= other.missing
        return None if other.output.problem else other

    def _is_ahead(self) -> bool:
        """Whether the parent has been reached already, has been edited, or lacks a child."""
        render, parent = self._render, self._change.parent
        if any(each.release == self._release.stamp for each in render.children.values()):
            return True
        if not render.spec.status:
            return self._was_edited or not render.children
        missing = (
            each.name
            and each.state in ("Ready", "Progressing")
            and each.slot not in render.finished
            and each.child.identity not in render.children
            for each in render.entries
        )
        return (
            self._was_edited
            or self._status.get("observedGeneration") != parent.generation
            or condition(self._status, "Synced").get("reason") == HELD
            or any(missing)
        )

    def _has_changes(self, plan: Plan) -> bool:
        if plan.mode is Mode.BROKEN and plan.problem is not None:
            return condition(self._status, "Synced").get("reason") != plan.problem.reason
        if plan.mode is not Mode.APPLY:
            return False
        render = self._render
        stuck = {each.slot for each in render.entries if each.state in ("Waiting", "Failed")}
        held = {each.name for each in plan.slots if each.verdict is not Verdict.RENDERED}
        return (
            any(each.kind and each.name in held - stuck for each in plan.slots)
            or any(each.targets for each in plan.deletes)
            or render.output.changes_patches
            or any(
                live.hash != wanted.hash
                if (live := render.children.get(wanted.identity))
                else not wanted.has_finished
                for slot in plan.slots
                for wanted in render.members(slot)
            )
            or any(
                not (c.identity in self._wanted or c.keep or c.terminating or c.slot in held)
                for c in render.children.values()
            )
        )

    def _digests(self, plan: Plan) -> tuple[str, str, str]:
        rendered = [(s.name, s.verdict, [each.hash for each in s.wanted]) for s in plan.slots]
        fields = sorted((each.uid, each.applied) for each in self._render.children.values())
        related = [found.bodies for found in self._change.related]
        patched = [(each.function, each.target.uid, each.fields) for each in plan.patches]
        return digest(rendered, patched), digest(related), digest(fields)


def _has_moved(before: tuple[str, str, str] | None, now: tuple[str, str, str]) -> bool:
    """Whether a related object has changed the render, or someone has taken a child's field."""
    if before is None:
        return False
    rendered, related, fields = (one != other for one, other in zip(before, now, strict=True))
    return (rendered and related) or fields


def _hashes(render: Render) -> dict[Any, str]:
    return {each.identity: each.hash for slot in render.results.values() for each in slot.wanted}


def _asked(body: bytes) -> tuple[object, ...]:
    """What only an edit changes. A new default in the CRD changes the spec, but no generation."""
    content = _decode(body)
    metadata = content.pop("metadata")
    content.pop("status", None)
    notes = {k: v for k, v in metadata.get("annotations", {}).items() if k != marks.FINISHED}
    return metadata.get("generation") or content, metadata.get("labels", {}), notes


def _rule_for_older_applier(
    plan: Plan, protected: Collection[str], wanted: Mapping[Any, str], *, pending: bool
) -> None:
    """It drops the ruling, so the same is said in words that it knows."""
    if pending:
        why = "a paced rollout needs a newer applier and status-patcher; upgrade both"
        plan.mode, plan.problem = Mode.BROKEN, Problem("ServicesTooOld", why)
        plan.slots, plan.release = [], None
        return
    guarded = {each.identity for each in plan.live if each.uid in protected}
    for slot in plan.slots:
        if slot.strategy == "recreate" and any(each.identity in guarded for each in slot.wanted):
            slot.strategy = "apply"
    held = {slot.name for slot in plan.slots if slot.verdict is not Verdict.RENDERED}
    for index, child in enumerate(plan.live):
        unwanted = not (child.identity in wanted or child.keep or child.slot in held)
        if unwanted and child.uid in protected:
            plan.live[index] = replace(child, keep=True)
            why = "this release would delete it, which is held; see `towline rollout`"
            plan.slots.append(SlotResult(str(child.identity), Verdict.WAITING, message=why))
