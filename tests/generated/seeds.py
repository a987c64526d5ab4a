"""The story of each seed. It knows of features, and of no fault."""

import itertools
import random
import re
from dataclasses import replace

from tests.generated.stories import (
    MOST,
    PARENTS,
    Code,
    Slot,
    Step,
    Story,
    rewritten,
    without_loose_ends,
)

BATCH = 10
"""So many seeds in a row have the same frames, and can share the services of one cluster."""

_FRAMES = {"": 13, "release": 3, "revision": 2, "rollback": 2, "environment": 2, "restart": 1}
_FRAMES |= {"down": 1, "down and release": 1, "fog": 1}
_TROUBLED = {"outage": 2, "crash": 2, "blackout": 1}
_KINDS = {"claim": 4, "password": 2, "set": 2, "widget": 1, "config": 1, "copy": 1}
_PLAIN = ["a", "a", "a", "b", "limit", "peers"]


def story(seed, length=8, *, externals=True):
    """Without `externals` it has no schedule either, and an earlier release can run it."""
    table = _FRAMES | (_TROUBLED if externals else {})
    frames = random.Random(f"frames {seed // BATCH}").choices(*_weighted(table), k=length)
    return _Author(seed, externals).story(frames + ["end"] * externals)


def _weighted(table):
    return list(table), list(table.values())


def _unscheduled(inner):
    """A nested parent may be younger than the moment, and then has none."""
    return rewritten(inner, r"\bdue\b", "b")


class _Author:
    def __init__(self, seed, externals):
        self._random = random.Random(seed)
        letters = itertools.product("abcdefghij", repeat=2)
        self._suffixes = ("".join(each) for each in letters)
        self._numbers = {}
        self._has_accounts = externals and self._chance(0.6)
        self._has_schedule = externals and self._chance(0.35)

    def story(self, frames):
        self._codes = [code := self._outer()]
        self._parents = PARENTS if code.paced or self._chance(0.15) else PARENTS[:1]
        steps = []
        for index, frame in enumerate(frames):
            self._may_delete = len(self._parents) > 1 or index >= len(frames) - 3
            steps.append(self._step(frame))
        return Story(code, tuple(steps), self._parents)

    def _chance(self, probability):
        return self._random.random() < probability

    def _pick(self, choices):
        return self._random.choice(list(choices))

    def _leaf(self, sources):
        return self._pick("12333") if self._chance(0.25) else self._pick(sources)

    def _expression(self, sources):
        if self._chance(0.45):
            return self._leaf(sources)
        return f"{self._pick(['min'] * 4 + ['max'])}({self._leaf(sources)}, {self._leaf(sources)})"

    def _sources(self, values, kind=""):
        if kind == "copy":
            return _PLAIN
        if kind == "answer":  # a write of the status runs no step again
            values = [each for each in values if each[0] != "tally"]
        return [
            *_PLAIN,
            "health",
            *["due"] * 4 * self._has_schedule,
            *[name for name, _ in values] * 4,
        ]

    def _values(self, choices, most):
        values = ()
        for name in self._random.sample(choices, self._random.randint(0, most)):
            values += ((name, self._expression(self._sources(values, name))),)
        return values

    def _shape(self, kind, sources):
        if kind == "password":
            return self._pick(["1", "2", "limit"])
        varies = kind in ("set", "nested") or self._chance(0.4)
        return self._expression(sources) if varies else "1"

    def _slot(self, code, kind="", outer=True):
        accounts = 12 * (self._has_accounts if outer else code.retires_accounts)
        kind = kind or self._random.choices(*_weighted(_KINDS | {"account": accounts}))[0]
        name, sources = kind + next(self._suffixes), self._sources(code.values, kind)
        count = "1" if kind == "set" and self._chance(0.6) else self._expression(sources)
        if kind == "nested":
            count = f"min({self._pick('112')}, {self._leaf(sources)})"
        slot = Slot(name, kind, name, count, self._shape(kind, sources))
        if kind == "config" and self._chance(0.6):
            slot = replace(slot, precious=True)
        elif kind != "nested" and self._chance(0.1):
            slot = replace(slot, precious=False)
        return slot

    def _with_options(self, slot, code):
        earlier = [each.name for each in code.slots if each.kind != "nested"]
        if self._chance(0.12):
            slot = replace(slot, gate=self._leaf(self._sources(code.values, slot.kind)))
        if earlier and self._chance(0.15):
            slot = replace(slot, after=self._pick(earlier))
        if slot.kind != "account" and self._chance(0.12):
            slot = replace(slot, max_unavailable=1)
        if slot.kind in ("widget", "account") and code.on_leave == "keep" and self._chance(0.3):
            slot = replace(slot, keep=True)
        return slot

    def _outer(self):
        choices = ["note", "memo", "echo", "tally", "answer"] + ["ledger"] * self._has_accounts
        values = self._values(choices, 3)
        sources = self._sources(values)
        code = Code(
            values=values,
            sweep=self._expression(sources) if self._chance(0.25) else "",
            patch=self._expression(sources) if self._chance(0.15) else "",
            finalizer=self._chance(0.4),
            on_leave="delete" if self._chance(0.4) else "keep",
            paced=self._chance(0.2),
            retires_claims=self._chance(0.15),
            retires_accounts=self._has_accounts and self._chance(0.4),
        )
        for _ in range(self._random.randint(1, 3)):
            code = replace(code, slots=(*code.slots, self._with_options(self._slot(code), code)))
        if self._chance(0.35):
            inner = Code(values=self._values(["note", "tally"], 1))
            inner = replace(inner, retires_accounts=self._has_accounts and self._chance(0.6))
            inner = _unscheduled(replace(inner, slots=(self._slot(inner, outer=False),)))
            code = replace(code, slots=(*code.slots, self._slot(code, "nested")), inner=inner)
        return code

    def _changed(self, text, sources):
        """Another expression: one term is swapped, or the whole is capped."""
        if self._chance(0.4):
            return f"min({text}, {self._pick('012')})"
        term = self._pick(re.finditer(r"\b(?!min|max)\w+", text))
        other = self._pick("0123") if self._chance(0.6) else self._pick(sources)
        return text[: term.start()] + other + text[term.end() :]

    def _mutated(self, code, outer=True):
        ways = ["count", "count", "shape", "shape", "rename", "drop"] * bool(code.slots)
        ways += ["add", "nothing"] + ["value"] * 3 * bool(code.values)
        ways += ["sweep"] * 2 * bool(code.sweep) + ["inner"] * 2 * bool(code.inner)
        ways += ["move"] * (outer and bool(code.slots))
        ways += ["typo"] * (outer + 2 * (code.on_leave == "delete") + 12 * code.typo)
        match self._pick(ways):
            case "nothing":
                return code
            case "typo":
                return replace(code, typo=not code.typo)
            case "inner":
                return replace(code, inner=_unscheduled(self._mutated(code.inner, outer=False)))
            case "sweep":
                return replace(code, sweep=self._changed(code.sweep, self._sources(code.values)))
            case "add":
                return replace(code, slots=(*code.slots, self._slot(code, outer=outer)))
            case "value":
                values, index = list(code.values), self._random.randrange(len(code.values))
                name, text = values[index]
                values[index] = name, self._changed(text, self._sources(values[:index], name))
                return replace(code, values=tuple(values))
            case way:
                old = self._pick(code.slots)
                new = self._reworked(old, way, self._sources(code.values, old.kind))
                slots = (made for s in code.slots for made in (new if s == old else [s]))
                return without_loose_ends(replace(code, slots=tuple(slots)))

    def _reworked(self, slot, way, sources):
        fresh = slot.kind + next(self._suffixes)
        if way == "count" and slot.kind != "nested":
            return [replace(slot, count=self._changed(slot.count, sources))]
        if way in ("count", "shape"):
            sources = ["limit"] if slot.kind == "password" else sources
            return [replace(slot, shape=self._changed(slot.shape, sources))]
        if way == "rename":
            return [replace(slot, prefix=fresh)]
        if way == "move" and slot.kind not in ("password", "nested"):
            gate = self._pick(["", "0", self._leaf(sources)])
            return [replace(slot, prefix=fresh, count="0"), replace(slot, name=fresh, gate=gate)]
        return []

    def _another(self, key):
        """A number that differs from the last one for that key, and is often the first again."""
        last = self._numbers.get(key, MOST)
        others = [each for each in range(MOST + 1) if each != last]
        self._numbers[key] = MOST if last != MOST and self._chance(0.5) else self._pick(others)
        return self._numbers[key]

    def _edit(self):
        parent = self._pick(self._parents)
        if self._chance(0.05):
            return parent, "retired", 1
        field = self._pick("aaab")
        return parent, field, self._another((parent, field))

    def _outside(self):
        code = self._codes[-1]
        used = {*code.outside, *(code.inner.outside if code.inner else ())} - {"limit"}
        name = self._pick(sorted(used) or ["peers"])
        return name, self._another(name)

    def _drift(self):
        return self._pick(self._parents), self._pick(["change", "remove", "remove"])

    def _work_for_a_provider(self):
        last, ways = self._parents[-1], ["edit", "undone"] * 3 + ["drift", "approve"] * 2
        match self._pick(ways + ["delete"] * 6 * self._may_delete):
            case "edit":
                return Step(edit=self._edit())
            case "undone":
                field = self._pick("aaab")
                return Step(
                    edit=(self._pick(self._parents), field, self._pick(range(4))), undone=True
                )
            case "drift":
                return Step(drift=self._drift())
            case "approve":
                return Step(approve="outer")
        edit, drift = (last, "a", self._another((last, "a"))), (last, "remove")
        return replace(self._pick([Step(), Step(edit=edit), Step(drift=drift)]), delete=last)

    def _release(self):
        code = self._mutated(self._codes[-1])
        code = self._mutated(code) if self._chance(0.2) else code
        self._codes.append(replace(code, edition=len(self._codes)))
        return self._codes[-1]

    def _step(self, frame):
        match frame:
            case "release" | "revision":
                return Step(frame, self._release())
            case "rollback":
                self._codes.append(self._codes[-2:][0])
                return Step("release", self._codes[-1])
            case "environment":
                return Step(frame, outside=("limit", self._another("limit")))
            case "restart":
                return Step(frame)
            case "end":
                return Step(delete=PARENTS[0])
            case "outage" | "crash" | "blackout":
                troubles = ["refuse", "lose"] if frame == "outage" else ["stall", "hang", "hang"]
                return replace(
                    self._work_for_a_provider(), frame=frame, trouble=self._pick(troubles)
                )
            case "fog":
                return Step(frame, edit=self._edit())
            case "down" | "down and release":
                code = None if frame == "down" else self._release()
                outside = self._outside() if self._chance(0.3) else None
                return Step("down", code, outside, self._edit())
        code = self._codes[-1]
        ways = ["edit"] * 10 + ["outside"] * 5 + ["both"] * 2 + ["approve"] * 5
        ways += ["delete"] * self._may_delete
        ways += ["ring"] * 10 * ("due" in code.outside) + ["drift"] * 3 * code.renders_accounts
        match self._pick(ways + ["catch up"] * 8 * ("echo" in dict(code.values))):
            case "edit":
                return Step(edit=self._edit())
            case "outside":
                return Step(outside=self._outside())
            case "ring":
                return Step(ring=self._another("due"))
            case "drift":
                return Step(drift=self._drift())
            case "both":
                return Step(outside=self._outside(), edit=self._edit())
            case "approve":
                inner = ["inner"] * 2 * bool(code.inner)
                return Step(approve=self._pick(["outer", "outer", *self._parents, *inner]))
            case "delete":
                return Step(delete=self._parents[-1])
        return Step(catch_up=True)
