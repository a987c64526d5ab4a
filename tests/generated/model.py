"""Guarantee 16 as a reference model. It imports nothing of Towline's, and sees only what users do.

Each precious object holds canaries: one for the object, and one for each part that can be lost
alone, such as a Secret's key or a StatefulSet's replica. After each step a canary is one of:

- must go: someone plainly asked, so it may not be held;
- either: someone asked, but Towline may be unable to tell, as when a release came with the edit;
- must stay: all the others.

Towline keeps a record of the past, and the model doesn't: it works out what the code wants of the
parent as it is and as it was, all the way through the children, and compares the two.
"""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.generated.stories import MOST, Code, Slot, Step

HELD, PENDING, FAILED = "DeleteHeld", "RolloutPending", "SlotFailed"
_CHILD_VALUES = ("note", "memo", "echo", "ledger")
_FIXTURES = {
    **{name: Slot(name, "config", name) for name in (*_CHILD_VALUES, "board")},
    "ledger": Slot("ledger", "account", "ledger"),
    "backup": Slot("backup", "backup", "backup"),
    "database": Slot("database", "database", "database"),
}


@dataclass
class Thing:
    """An object as a user sees it. A child's name is its parent's, a dash, a prefix and a digit."""

    uid: str
    going: bool = False
    shape: int | None = None
    keys: dict[int, str] = field(default_factory=dict)
    echoed: int | None = None
    seen: str | None = None
    serial: str | None = None
    ready: bool = False
    reason: str = ""
    says: str = field(default="", compare=False)


class Call(NamedTuple):
    """A change that the provider was told to make."""

    verb: str
    name: str
    existed: bool


class Spec(NamedTuple):
    """All by which someone can ask for a loss. A moment that comes due counts as an edit."""

    a: int = MOST
    b: int = MOST
    retired: int = 0
    due: int = MOST


class World(NamedTuple):
    """All that a render depends on, but for the parent."""

    code: Code
    limit: int = MOST
    peers: int = MOST
    health: int = MOST
    quota: int = MOST


def owner(name):
    return name.rpartition("-")[0]


def prefix(name):
    return name.rpartition("-")[2][:-1]


@functools.cache
def _compiled(text):
    return compile(text, "<expression>", "eval")


def _number(text, values):
    return eval(_compiled(text), {}, values)


class Wish:
    """What the code wants for one parent and its nested ones, once nothing waits any more.

    `pins` fixes some of the top parent's values. `strays` are nested parents that exist, with their
    spec.a: one that is no longer wanted is still served.
    """

    def __init__(self, world, parent, spec, pins, strays):
        self.shapes, self.values, self.shut = {}, {}, set()
        self.served = not (world.code.typo or spec.retired)
        self._world = world
        if self.served or world.code.on_leave == "keep":
            self._render(world.code, parent, spec, pins)
        for name, a in strays.items():
            if name not in self.values:
                self._render(world.code.inner, name, Spec(a), {})

    def _render(self, code, parent, spec, pins):
        values = self.values[parent] = self._world._asdict() | spec._asdict()
        del values["code"]
        for name, text in code.values:
            number = _number(f"min({text}, quota)" if name == "answer" else text, values)
            values[name] = pins.get(name, number)
            if name in _CHILD_VALUES:
                self.shapes[f"{parent}-{name}0"] = number
        for slot in code.slots:
            if slot.gate and not _number(slot.gate, values):
                self.shut.add(slot.name)
            for index in range(_number(slot.count, values)):
                name = f"{parent}-{slot.prefix}{index}"
                self.shapes[name] = _number(slot.shape, values)
                if slot.kind == "nested":
                    self._render(code.inner, name, Spec(self.shapes[name]), {})
        for index in range(_number(code.sweep, values) if code.sweep else 0):
            self.shapes[f"{parent}-backup{index}"] = 1
        if code.patch:
            self.shapes[f"{parent}-board0"] = _number(code.patch, values)
        if code.finalizer:
            self.shapes[f"{parent}-database0"] = None

    def keeps(self, canary):
        name, part, number = canary
        if prefix(name) == "backup" and owner(name) not in self.values:
            return True
        if name not in self.shapes:
            return False
        shape = self.shapes[name]
        return not part or (number < shape if part == "replica" else number == shape)


class Model:
    def __init__(self, story):
        self.world, self.tick = World(story.code), 0
        self.drifting = []
        """The externals that someone tampers with in this step."""
        self._is_idle = False
        self.slots = dict(_FIXTURES)
        """By prefix, each as the last release that had it."""
        self._learn(story.code)
        self._families = {name: _Family(self, name) for name in story.parents}

    def first_backups(self, parent):
        shapes = Wish(self.world, parent, Spec(), {}, {}).shapes
        return [name for name in shapes if prefix(name) == "backup"]

    def begin(self, step):
        before = self.world
        self.world = before._replace(code=step.code or before.code)
        if step.outside and step.outside[0] != "due":
            self.world = self.world._replace(**dict([step.outside]))
        self._learn(self.world.code)
        self._is_idle = step == Step(step.frame)
        family = self._families.get(step.drift[0]) if step.drift else None
        self.drifting = family.served_externals() if family else []
        for family in self._families.values():
            family.begin(step, before)

    def awaited(self, things):
        """What must still happen before everything is at rest, as (check, text)."""
        return [each for f in self._families.values() for each in _Sight(f, things).awaited()]

    def before_the_moment(self, things):
        """A moment comes due only for a parent that has been reconciled with its schedule."""
        for name, family in self._families.items():
            if name in things and f", {self.tick}, " in (things[name].seen or "")[:16]:
                family.expect_the_moment()

    def judge(self, things, calls):
        """The faults of the step that has ended, as (check, text)."""
        for verb, name, existed in calls:
            if verb == "create" and existed:
                yield "double", f"{name} was created while it existed"
            elif self._is_idle:
                yield "restless", f"nothing had changed, and {name} got a call of {verb}"
        for family in self._families.values():
            yield from family.judge(things)

    def spec_of(self, parent):
        return self._families[parent].specs[-1]

    def holds(self):
        """Nothing is held for a parent that has ended, or that has left and keeps its children."""
        served, deletes = self.served(), self.world.code.on_leave == "delete"
        ours = (f for f in self._families.values() if f.name in served or (deletes and not f.ended))
        return {name for family in ours for name in family.surely_held()}

    def served(self):
        alive = (each for each in self._families.values() if not each.ended)
        return {each.name for each in alive if not (each.specs[-1].retired or self.world.code.typo)}

    def is_precious(self, name):
        slot, code = self.slots[prefix(name)], self.code_of(owner(name))
        rendered = any(each.kind == "claim" for each in code.slots)
        if slot.kind == "claim" and code.retires_claims and not rendered:
            return False
        if slot.kind == "account" and code.retires_accounts and not code.renders_accounts:
            return False
        return slot.kind not in ("config", "copy") if slot.precious is None else slot.precious

    def code_of(self, parent):
        return self.world.code.inner if owner(parent) else self.world.code

    def canaries(self, name, thing):
        """Each with a token, which is another if the canary was lost and made again."""
        if thing.going:
            return {}
        kind, found = self.slots[prefix(name)].kind, {(name, "", 0): thing.uid}
        if kind == "claim":
            found[name, "class", thing.shape] = thing.uid
        elif kind == "set":
            found |= {(name, "replica", index): thing.uid for index in range(thing.shape)}
        return found | {(name, "key", key): value for key, value in thing.keys.items()}

    def _learn(self, code):
        slots = (*code.slots, *(code.inner.slots if code.inner else ()))
        self.slots |= {each.prefix: each for each in slots}


class _Family:
    """One top parent with all that is below it, and who has asked for what."""

    def __init__(self, model, name):
        self.model, self.name = model, name
        self.specs = [Spec()]
        self.ended = False
        """It was deleted, or an edit made it leave."""
        self.held, self.may_go, self.must_go = set(), set(), set()
        self._sight = _Sight(self, {})
        self._calm_at = {}
        """For each canary, the latest of `specs` for which Towline surely saw it wanted."""
        self._caught_up_at = 0
        self._asked_by_the_moment = set()

    def served_externals(self):
        names = () if self.ended else sorted({name for name, _, _ in self._sight.canaries})
        externals = (each for each in names if self.model.slots[prefix(each)].kind == "account")
        return [each for each in externals if self._sight.is_calm(each)]

    def surely_held(self):
        return {each[0] for each in self.held if self._sight.is_surely_held(each)}

    def expect_the_moment(self):
        self.must_go |= self._asked_by_the_moment

    def begin(self, step, before):
        sight, world = self._sight, self.model.world
        was_due, rings = self.specs[-1].due, step.ring is not None
        if is_rescheduled := rings or (step.outside or ("",))[0] == "due":
            # That is a change outside, so it goes for the parent as it was too.
            self.specs = [s._replace(due=MOST if rings else step.outside[1]) for s in self.specs]
        old, count = self.specs[-1], len(self.specs)
        if step.edit and step.edit[0] == self.name:
            self.specs += [old._replace(**dict([step.edit[1:]]))] + [old] * step.undone
        self.specs += [old._replace(due=step.ring)] * rings
        edited = len(self.specs) - count
        if edited or step.approve or world != before or is_rescheduled:
            self.must_go = set()
        left = self.specs[-1].retired and world.code.on_leave == "delete"
        if left and edited and not rings and not (before.code.typo or world.code.typo):
            self.ended = True
        self.ended |= step.delete == self.name
        if left:
            self.may_go |= {c for c in sight.canaries if prefix(c[0]) != "backup"}
        if step.approve:
            self._approve(step.approve)
        if step.drift and step.drift[1] == "remove":
            self.may_go |= {each for each in sight.canaries if each[0] in self.model.drifting}
        self._weigh_edits(edited, before, was_due)
        self._asked_by_the_moment = set()
        if edited == 1 and not sight.lags and was_due == old.due:
            asked = self._plainly_asked(before)
            self.must_go, self._asked_by_the_moment = (set(), asked) if rings else (asked, set())

    def _approve(self, whom):
        sight = self._sight
        for canary in sight.unwanted:
            parent = owner(canary[0])
            if whom in (parent, "inner" if owner(parent) else "outer"):
                self.may_go.add(canary)
                if canary in self.held and not sight.is_stalled(canary[0]):
                    self.must_go.add(canary)
                self.held.discard(canary)

    def _weigh_edits(self, edited, before, was_due):
        """Someone asked if the same code and inputs keep it for the parent as it was only.

        A child's status may be as it is or as it will be. An edit that came with another change
        may have been seen before that change.
        """
        sight, now = self._sight, len(self.specs) - 1
        earlier = [each._replace(due=was_due) for each in self.specs[now - edited :]]
        for canary in sight.canaries:
            start = min(self._calm_at[canary], self._caught_up_at)
            start = now - edited if canary in self.held and sight.is_served else start
            views = [(self.model.world, self.specs[start:]), *([(before, earlier)] * bool(edited))]
            for world, specs in views:
                for pins in ({}, sight.pins, sight.pins | sight.unwritten):
                    kept = [sight.wish(world, s, pins).keeps(canary) for s in specs]
                    if True in kept and False in kept[kept.index(True) :]:
                        self.may_go.add(canary)
                        if sight.lags:  # so the hold may have ended unseen
                            self.held.discard(canary)
        # What goes whole takes its parts with it.
        self.may_go |= {each for each in sight.canaries if (each[0], "", 0) in self.may_go}

    def _plainly_asked(self, before):
        """By this edit alone, and not by way of a step, which Towline can't run for the past."""
        sight, world, (old, new) = self._sight, self.model.world, self.specs[-2:]
        was, unedited = sight.wish(before, old, {}), sight.wish(world, old, {})
        if (was.shapes, was.values, was.served) != (
            unedited.shapes,
            unedited.values,
            unedited.served,
        ):
            return set()
        wish = sight.wish(world, new, {})
        answer = {k: v for k, v in wish.values.get(self.name, {}).items() if k == "answer"}
        pinned = sight.wish(world, old, answer)
        calm = (each for each in sight.canaries if sight.is_calm(each[0]))
        return {each for each in calm if pinned.keeps(each) and not wish.keeps(each)}

    def judge(self, things):
        before, sight = self._sight, _Sight(self, things)
        lost = {c for c, token in before.canaries.items() if sight.canaries.get(c) != token}
        told = set()
        # A claim's class can only be changed by making the claim again.
        self.may_go |= {(name, "", 0) for name, part, _ in lost & self.may_go if part == "class"}
        for name, part, number in sorted(lost - self.may_go):
            slot = self.model.slots[prefix(name)]
            with_parent = (owner(name), "", 0) in lost or self.ended
            excused = with_parent and slot.kind != "backup" and not slot.keep
            if name not in told and not excused and (slot.keep or self.model.is_precious(name)):
                told.add(name)
                yield "lost", f"nobody asked for the loss of {name}{part and f' {part} {number}'}"
        yield from sight.awaited()

        now = len(self.specs) - 1
        calm = {each for each in sight.canaries if sight.is_calm(each[0])}
        earlier = {c: self._calm_at[c] for c in sight.canaries if c in self._calm_at}
        self._calm_at = dict.fromkeys(sight.canaries, self._caught_up_at) | earlier
        self._calm_at |= dict.fromkeys(calm, now)
        self._caught_up_at = self._caught_up_at if sight.lags else now
        self.held = {c for c in sight.unwanted if c in self.held or sight.is_surely_held(c)}
        self.may_go = (self.may_go & sight.canaries.keys()) - calm - self.held - lost
        self.must_go = {c for c in self.must_go & self.may_go if not sight.is_stalled(c[0])}
        self._sight = sight


class _Sight:
    """One family as it is seen at one moment, beside what is wanted of it."""

    def __init__(self, family, things):
        self._family, self._model, self._everything = family, family.model, things
        model, top = family.model, family.name
        self._things = {name: each for name, each in things.items() if name.startswith(f"{top}-")}
        self._nested = {n: each.shape for n, each in self._things.items() if self._is(n, "nested")}
        self._wishes = {}
        echo = self._things.get(f"{top}-echo0")
        self.pins = {"echo": echo.echoed} if echo and echo.echoed is not None else {}
        self._now = self.wish(model.world, family.specs[-1], self.pins)
        self._later = self.wish(model.world, family.specs[-1], {})
        self._pending = top in things and things[top].reason == PENDING
        live = {name: self._things.get(f"{top}-{name}0") for name in ("note", "memo", "ledger")}
        self.unwritten = {name: each.shape for name, each in live.items() if each and self._pending}
        """The values that a rollout has yet to bring up to date. An edit meets them as they are."""
        self._unserved = not self._now.served and model.world.code.on_leave == "keep"
        self.is_served = self._now.served
        self.lags = self._now.values != self._later.values or self._pending or not self.is_served
        self.canaries = {}
        for name, thing in self._things.items():
            self.canaries |= model.canaries(name, thing)
        self.unwanted = {
            each
            for each in self.canaries
            if not self._now.keeps(each) and not model.slots[prefix(each[0])].keep
        }
        self._at_risk = {each[0] for each in self.unwanted if model.is_precious(each[0])}
        self._stranded = {
            name
            for name in self._things
            if self._is(name, "account") and not model.code_of(owner(name)).has_provider
        }
        """No provider is left that could delete these."""
        self._stalled = {parent: self._stalled_slots(parent) for parent in (top, *self._nested)}

    def wish(self, world, spec, pins):
        key = id(world), spec, *pins.items()
        if key not in self._wishes:
            self._wishes[key] = world, Wish(world, self._family.name, spec, pins, self._nested)
        return self._wishes[key][1]

    def _is(self, name, kind):
        return self._model.slots[prefix(name)].kind == kind

    def _stalled_slots(self, parent):
        """The prefixes of those that wait, or may; and of those with a member that can't change."""
        slots = self._model.code_of(parent).slots
        risks = [name for name in self._at_risk if owner(name) == parent]
        stuck = {prefix(name) for name in risks if name in self._now.shapes}
        troubled = {self._model.slots[prefix(name)].name for name in risks}
        waiting = {each.name for each in slots if each.name in self._now.shut}
        for _ in slots:
            waiting |= {each.name for each in slots if each.after in waiting | troubled}
        return {each.prefix for each in slots if each.name in waiting}, stuck

    def is_stalled(self, name):
        """Whether Towline may rightly leave this object as it is for now, and say nothing of it."""
        parent, slot = owner(name), self._model.slots[prefix(name)]
        if parent not in self._stalled or self._pending or name in self._stranded:
            return True
        if owner(parent):
            return self._nested[parent] != self._now.values[parent]["a"] or self._waits(name, slot)
        if not self._now.served:
            return self._unserved or not self._model.is_precious(name)
        return self._waits(name, slot)

    def _waits(self, name, slot):
        waiting, stuck = self._stalled[owner(name)]
        if slot.prefix in waiting:
            return True
        if name in self._now.shapes:
            return bool(slot.max_unavailable) and slot.prefix in stuck
        if slot.prefix in _FIXTURES:
            return False
        if slot not in self._model.code_of(owner(name)).slots:
            # With its slot gone, a copy may no longer be known for one.
            return bool(waiting or stuck) or self._may_fail(owner(name)) or slot.kind == "copy"
        is_revoked = _api_kind(slot) == "Secret" and not self._model.is_precious(name)
        if not is_revoked and self._is_needed(name, slot):
            return True
        # It may have moved to a slot that waits.
        kinds = {_api_kind(self._model.slots[each]) for each in waiting}
        return slot.prefix in stuck or _api_kind(slot) in kinds

    def _may_fail(self, parent):
        return any(owner(name) == parent for name in self._stranded)

    def _is_needed(self, name, slot):
        """What comes after it goes first, and some of that stays for now."""
        later, slots = set(), self._model.code_of(owner(name)).slots
        for _ in slots:
            later |= {each.name for each in slots if each.after in {slot.name, *later}}
        left = (e for e in self._things if owner(e) == owner(name) and e not in self._now.shapes)
        return any(
            (its := self._model.slots[prefix(each)]).name in later and not its.keep for each in left
        )

    def is_calm(self, name):
        """It is wanted as it is, now and once the children's status has caught up."""
        canaries = self._model.canaries(name, self._things[name])
        wanted = all(self._now.keeps(each) and self._later.keeps(each) for each in canaries)
        return wanted and not self.is_stalled(name)

    def is_surely_held(self, canary):
        return canary[0] in self._at_risk and not self.is_stalled(canary[0])

    def awaited(self):
        family, top = self._family, self._family.name
        yield from (("stuck", f"{n} is still going") for n, t in self._things.items() if t.going)
        if family.ended:
            yield from self._awaited_at_the_end()
            return
        for canary in sorted(family.must_go & self.unwanted):
            if not self.is_stalled(canary[0]):
                yield "held", f"{canary[0]} is still there, though someone asked"
        for name in self._things:
            if owner(name) not in self._stalled:
                check = "leak" if self._is(name, "account") else "stuck"
                yield check, f"{name} has outlasted its parent"
        for parent in (top, *self._nested):
            if parent in self._everything:
                yield from self._awaited_of(parent, self._everything[parent])
            else:
                yield "lost", f"the parent {parent} has gone"

    def _awaited_at_the_end(self):
        slots, said = self._model.slots, self._everything.get(self._family.name)
        ours = (name for name in self._things if prefix(name) not in ("backup", "board"))
        left = [name for name in ours if not slots[prefix(name)].keep]
        if said and not said.ready and not self._stranded.isdisjoint(left):
            return
        for name in left:
            yield (
                "leak" if self._is(name, "account") else "held",
                f"{name} has outlasted its parent",
            )
        if said and said.going:
            yield "stuck", f"{self._family.name} is still going: {said.says}"

    def _awaited_of(self, parent, said):
        mine = [each for each in self.unwanted if owner(each[0]) == parent]
        holding = any(map(self.is_surely_held, mine))
        if parent == self._family.name and self._pending:
            others = (t for n, t in self._everything.items() if not owner(n) and n != parent)
            if all(each.ready or each.reason == PENDING for each in others):
                yield "stuck", f"nothing keeps the rollout from {parent}"
            return
        if parent == self._family.name and not self._now.served:
            if holding and said.reason != HELD:
                yield "stuck", f"{parent} has left, and says nothing of what is held"
            return
        is_left_alone = self._pending or self._unserved
        if is_left_alone and self._nested[parent] != self._now.values[parent]["a"]:
            return
        if said.seen != self._seen(parent):
            yield "stuck", f"{parent} has seen {said.seen}, not {self._seen(parent)}: {said.says}"
            return
        differences = list(self._differences(parent))
        if said.ready and differences:
            yield "ready", f"{parent} is Ready, but {differences[0][1]}"
        ledger = self._things.get(f"{parent}-ledger0")
        if said.ready and ledger and said.serial != ledger.uid:
            yield "ready", f"{parent} is Ready, but was given the serial of another ledger"
        for name, text in differences:
            if name not in self._at_risk and not self.is_stalled(name):
                yield "stuck", f"{text}, and {parent} says: {said.says}"
        has_failed = said.reason == FAILED and self._may_fail(parent)
        if holding and said.reason != HELD and not has_failed:
            yield "stuck", f"{parent} says nothing of what is held, but: {said.says}"
        below = (self._everything[name] for name in self._nested if owner(name) == parent)
        whole = not (differences or self._stalled[parent][0]) and all(e.ready for e in below)
        if whole and not said.ready:
            yield "held" if said.reason == HELD else "stuck", f"{parent} is not Ready: {said.says}"

    def _seen(self, parent):
        code, values = self._model.code_of(parent), self._now.values[parent]
        taken = [name for name in ("peers", "health", "due") if name in code.outside]
        taken += ["answer"] * ("quota" in code.outside)
        return str([code.mark, self._model.tick, *(values[name] for name in ("limit", *taken))])

    def _differences(self, parent):
        for name in sorted({*self._things, *self._now.shapes}):
            thing, slot = self._things.get(name), self._model.slots[prefix(name)]
            if owner(name) != parent:
                continue
            if name not in self._now.shapes:
                if not slot.keep:
                    yield name, f"{name} is not wanted"
            elif thing is None:
                if slot.kind not in ("backup", "database"):
                    yield name, f"{name} is missing"
            elif thing.shape != self._now.shapes[name]:
                yield name, f"{name} has {thing.shape}, not {self._now.shapes[name]}"


def _api_kind(slot):
    return "Secret" if slot.kind in ("password", "copy") else slot.kind
