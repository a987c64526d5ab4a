"""Working out which of a render's losses follow from an edit of the parent.

A loss does if the same code, with the same outside inputs, would have kept the object had the edit
not been made. Once a slot has been carried out for an edit, only what spreads from that edit
through the children and the status still counts. So an edit never excuses a later release, or a
related object that goes away for a moment.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from towline.features.holds import decide, history, repeats, spreading, updates
from towline.features.holds.history import PARENT, Edit, History, Json
from towline.features.holds.replay import Replay
from towline.features.rendering import Children, Rendering, Rerender
from towline.k8s.builtin import GROUPS
from towline.k8s.keys import ObjectKey
from towline.k8s.secrets import secret_values
from towline.protocol import absent, records
from towline.protocol.controller import ControllerSpec
from towline.protocol.holds import Action, Evidence, Hold
from towline.protocol.messages import Change, DesiredChild, Memo, SlotResult, UncachedChild
from towline.protocol.notes import Note
from towline.protocol.objects import ObservedChild, may_be_precious

_DERIVED: Note[list[str]] = Note("derived", list[str], [])
"""The slots of Secrets with no mark that have been seen to be what a render gives back."""

_NOT_WRITTEN = (Action.DELETE, Action.SCALE, Action.REKEY)
"""Unless these were asked for, their objects stay as they are."""

_decode = msgspec.json.Decoder(Json).decode


class Policy(NamedTuple):
    """What the operator's code says about losses."""

    precious: Mapping[str, bool]
    """By slot."""
    retired: Collection[str]
    """The keys of the kinds that no slot renders any more, and that may go."""
    has_finalizers: bool = False
    schema: Json = {}
    """Of its parents, for their defaults."""


class _Loss(NamedTuple):
    action: Action
    slot: str
    target: ObjectKey
    is_spared: Callable[[Rendering], bool | None]
    """Whether another render would not cause it. None if that render does not say."""


class Case:
    """One parent's snapshot, and what is known of it before any loss is weighed."""

    def __init__(
        self, change: Change, spec: ControllerSpec, policy: Policy, live: Children, stored: str
    ) -> None:
        self.change, self.spec, self.policy, self.live = change, spec, policy, live
        self.history = history.recall(change.memo, stored)
        self.ended = self.history.finished if self.history else []
        self.evidence = Evidence(approval=change.release.approval, precious=self._overrides())

    @functools.cached_property
    def parent(self) -> Json:
        return _decode(self.change.body)

    @property
    def knows_release(self) -> bool:
        """Whether this release has been seen to leave the Secrets and the finished work alone."""
        return self.history is not None and self.history.release == self.change.release.stamp

    def is_precious(self, target: ObservedChild) -> bool:
        return decide.is_precious(target, self.evidence)

    def _overrides(self) -> dict[str, bool]:
        said = ((child, self._said(child)) for child in self.live.values())
        return {c.uid: value for c, value in said if value is not None and value != c.precious}

    def _said(self, child: ObservedChild) -> bool | None:
        if records.kind_key(child.identity) in self.policy.retired:
            return False
        if child.slot in self.policy.precious or not child.may_be_derived:
            return self.policy.precious.get(child.slot)
        is_copy = self._source_values.issuperset(secret_values(_decode(child.body)) or [""])
        return False if is_copy or child.slot in _DERIVED.read(self.change.memo) else None

    @functools.cached_property
    def _source_values(self) -> set[str]:
        return set(secret_values(self.parent) if self.spec.parent.key == updates.SECRET else ())


class Findings(NamedTuple):
    evidence: Evidence
    memo: Memo
    recheck: list[str]
    """The slots whose writes must be followed by another render."""


def gather(
    case: Case,
    now: Rendering,
    rerender: Rerender,
    listed: Callable[[], Collection[UncachedChild]],
    is_secret: Callable[[str], bool],
) -> Findings:
    """`listed` gives the children that the status names. What `is_secret` is not stored."""
    memo = _DERIVED.write(case.change.memo, _derived_slots(case, now))
    if case.history is None and not _needs_history(case, now):
        return Findings(case.evidence, memo, [])
    strays = [
        child
        for child in (*listed(), *memo.strays)
        if child.identity not in case.live and may_be_precious(child.identity.kind_key)
    ]
    past = _observed(case, now, strays)
    known_release = past.release == case.change.release.stamp
    if case.history is None or case.history.parent != past.parent or not known_release:
        past = history.with_defaults(past, case.history, case.policy.schema)
    losses = [
        *_of_children(case, now, strays, known_release=known_release),
        *_of_related(case, now),
    ]
    replays = [Replay(each, case.parent, case.live, now, rerender) for each in past.edits]
    past, again, is_accounted_for = _weigh_work(case, past, now, replays)
    caused = [[each for each in losses if _follows(each, replay)] for replay in replays]
    asked = {(each.action, each.target) for found in caused for each in found}
    unasked = (each for each in losses if (each.action, each.target) not in asked)
    # A recreate is tried as an update first, and only that shows whether it is needed.
    held = {e.target for e in unasked if e.action in _NOT_WRITTEN or e.target in memo.refused}
    held |= {each.target for each in again if not each.approved}
    moving = spreading.moving(case.live, now, held)
    edits = [
        replace(
            spreading.follow(edit, case.change, case.live, now, moving, held, is_secret),
            slots=sorted({*edit.slots, *(each.slot for each in found)}),
        )
        for edit, found in zip(past.edits, caused, strict=True)
    ]
    past = replace(past, edits=edits)
    rekeyed = [each.slot for each in losses if each.action is Action.REKEY]
    # Only now has the release had all the effect on the Secrets that it will have.
    is_silent = any(now.is_silent_on(each.slot) for each in _secrets(case))
    if is_accounted_for and not (rekeyed or moving or is_silent):
        past = replace(past, release=case.change.release.stamp)
    harmful = [(e.action, e.target) for e in losses if e.action in (Action.SCALE, Action.REKEY)]
    evidence = replace(case.evidence, asked=asked, updates=harmful, repeats=again)
    return Findings(evidence, history.NOTE.write(memo, history.encode(past)), rekeyed)


def _weigh_work(
    case: Case, past: History, now: Rendering, replays: Sequence[Replay]
) -> tuple[History, list[Hold], bool]:
    """Also says whether the release can have no further effect on finished work."""
    if not (case.ended or now.work):
        return past, [], True
    holds, asked, parent = [], set(), _own_key(case)
    for work in [] if case.knows_release else repeats.find(case.ended, now):
        loss = _Loss(Action.RERUN, work.slot, parent, functools.partial(repeats.is_spared, work))
        is_asked = case.policy.precious.get(work.slot) is False or any(
            _follows(loss, each) for each in replays
        )
        if hold := decide.of_repeat(work, parent, case.evidence, asked=is_asked):
            holds.append(hold)
        else:
            asked.add(work.slot)
    held = {each.slot for each in holds if not each.approved}
    ended, is_whole = repeats.settle(
        case.ended,
        now,
        held,
        lambda slot: case.knows_release or slot in asked,
        lets_go=bool(holds or asked),
    )
    return replace(past, finished=ended), holds, is_whole


def _follows(loss: _Loss, replay: Replay) -> bool:
    def spared(other: Rendering | None) -> bool | None:
        return None if other is None else loss.is_spared(other)

    edit = replay.edit
    # A slot may take steps to drop a child, as by draining it first.
    is_open = loss.slot in edit.slots or (edit.spreading and str(loss.target) in edit.children)
    if edit.before is None:  # a parent that did not exist deleted nothing
        return is_open
    if not (is_open or edit.spreading):
        return False
    if is_open and spared(replay.without_edit):
        return True
    later = spared(replay.without_its_effects)
    return bool(spared(replay.without_edit)) if later is None else later


def _needs_history(case: Case, now: Rendering) -> bool:
    """A parent that can lose nothing is spared the cost."""
    spec, policy = case.spec, case.policy
    return (
        bool(spec.on_leave or now.work or case.ended)
        or any(may_be_precious(kind.key) for kind in spec.deletes or ())
        or any(case.is_precious(c) or _is_custom(c.identity) for c in case.live.values())
        or any(
            policy.precious.get(slot.name)
            or _is_custom(each.identity)
            or (may_be_precious(each.identity.kind_key) and not _is_copy(slot, each))
            or b"towline.dev/precious" in each.manifest
            for slot in now.slots.values()
            for each in slot.wanted
        )
        or (spec.status and absent.has_list_of_objects(case.parent.get("spec")))
    )


def _is_copy(slot: SlotResult, desired: DesiredChild) -> bool:
    return slot.derived and desired.identity.kind_key == updates.SECRET


def _is_custom(identity: ObjectKey) -> bool:
    """Then it may be another controller's parent."""
    return identity.group not in GROUPS


def _observed(case: Case, now: Rendering, strays: Collection[UncachedChild]) -> History:
    intent, at = history.intent(case.parent), int(case.change.ticket.issued)
    functions = [each.function for each in now.deletes]
    if case.history is not None:
        at_risk = [c for c in case.live.values() if case.is_precious(c) or _is_custom(c.identity)]
        slots = {*(c.slot for c in at_risk), *(c.slot for c in strays), *functions, PARENT}
        kinds = {c.identity.kind for c in at_risk}  # a release may move one to another slot
        slots |= {slot.name for slot in now.slots.values() if slot.kind in kinds}
        slots |= {each.slot for each in now.work} | {each.slot for each in case.ended}
        return history.observe(case.history, intent, slots, at, now.moments)
    status, stamp = case.parent.get("status") or {}, case.change.release.stamp
    is_new = case.spec.status and "observedGeneration" not in status and not case.live
    creation = [Edit(None, at, functions, spreading=False)] if is_new and functions else []
    is_ours = not case.ended and all(each.release == stamp for each in _secrets(case))
    return History(intent, creation, release=stamp if is_ours else "", moments=dict(now.moments))


def _of_children(
    case: Case, now: Rendering, strays: Collection[UncachedChild], *, known_release: bool
) -> Iterator[_Loss]:
    precious = (child for child in case.live.values() if case.is_precious(child) and not child.keep)
    for name, key in (
        *((c.slot, c.identity) for c in precious),
        *((c.slot, c.identity) for c in strays),
    ):
        if key not in now.wanted and not now.is_silent_on(name):
            yield _Loss(Action.DELETE, name, key, functools.partial(_is_wanted, name, key))
    for slot in now.slots.values():
        for desired in slot.wanted:
            if (live := case.live.get(desired.identity)) is not None and not live.terminating:
                for action, harms in _harms(case, slot, live, known_release=known_release):
                    if harms(desired):
                        spared = functools.partial(_is_unharmed, live.identity, harms)
                        yield _Loss(action, slot.name, live.identity, spared)
    if now.parent_patch:
        yield _Loss(Action.EDIT, PARENT, _own_key(case), lambda other: not other.parent_patch)


def _harms(
    case: Case, slot: SlotResult, live: ObservedChild, *, known_release: bool
) -> Iterator[tuple[Action, Callable[[DesiredChild], bool]]]:
    def differs(desired: DesiredChild) -> bool:
        return desired.hash != live.hash

    def rekeys(desired: DesiredChild) -> bool:
        # A new value may be a rotation, unless the code that gives it is new too.
        replaces = not known_release and updates.replaces_key(live, desired)
        return replaces or updates.removes_key(live, desired, slot.options.strategy)

    if _is_custom(live.identity):
        yield Action.EDIT, differs
    if case.is_precious(live):
        if slot.options.strategy == "recreate":
            yield Action.RECREATE, differs
        if live.identity.kind_key == updates.STATEFUL_SET:
            yield Action.SCALE, functools.partial(updates.deletes_claims, live)
        if records.kind_key(live.identity) == updates.SECRET:
            yield Action.REKEY, rekeys


def _of_related(case: Case, now: Rendering) -> Iterator[_Loss]:
    for wanted in now.deletes:
        for target in filter(case.is_precious, wanted.targets or ()):
            spared = functools.partial(_is_not_target, wanted.function, target.uid)
            yield _Loss(Action.DELETE, wanted.function, target.identity, spared)


def _is_wanted(slot: str, identity: ObjectKey, other: Rendering) -> bool | None:
    return identity in other.wanted or (None if other.is_silent_on(slot) else False)


def _is_unharmed(
    identity: ObjectKey, harms: Callable[[DesiredChild], bool], other: Rendering
) -> bool | None:
    desired = other.wanted.get(identity)
    return None if desired is None else not harms(desired)


def _is_not_target(function: str, uid: str, other: Rendering) -> bool | None:
    targets = next((each.targets for each in other.deletes if each.function == function), None)
    return None if targets is None else all(each.uid != uid for each in targets)


def _secrets(case: Case) -> Iterator[ObservedChild]:
    is_secret = (c for c in case.live.values() if records.kind_key(c.identity) == updates.SECRET)
    return filter(case.is_precious, is_secret)


def _derived_slots(case: Case, now: Rendering) -> list[str]:
    known = _DERIVED.read(case.change.memo)
    matches: dict[str, bool] = {}
    for child in (each for each in case.live.values() if each.may_be_derived):
        slot, desired = now.slots.get(child.slot), now.wanted.get(child.identity)
        same = bool(slot and slot.derived and desired and desired.hash == child.hash)
        matches[child.slot] = matches.get(child.slot, True) and same
    return sorted(slot for slot, same in matches.items() if same or slot in known)


def _own_key(case: Case) -> ObjectKey:
    return case.spec.parent_key(case.change.parent.namespace, case.change.parent.name)
