"""What a seed stands for: an operator, and what then happens to it. All of it is plain data.

Every quantity is a number from 0 to 3, given by an expression such as "min(a, peers)" over:

| a, b         | The parent's spec                                                     |
| limit        | An environment variable of the renderer                               |
| peers        | How many ConfigMaps a lookup selects                                  |
| health       | A probe's result                                                      |
| answer       | A step's result: its expression, but no more than the outside `quota` |
| note, memo   | ConfigMap children                                                    |
| echo         | The status of a child, which follows its spec only at a "catch up"    |
| tally        | A field of the parent's status                                        |
| ledger       | An external                                                           |
| due          | The milliseconds of a schedule's last moment, or 3 while it has none  |
"""

import dataclasses
import re
import zlib
from dataclasses import dataclass, replace

PARENTS = ("p", "q")
MOST = 3


def names(*expressions):
    return sorted(set(re.findall("[a-z]+", " ".join(expressions))) - {"min", "max"})


class _Terse:
    """Its repr leaves the defaults out, so that a story is short enough to paste."""

    def __repr__(self):
        given = (f for f in dataclasses.fields(self) if getattr(self, f.name) != f.default)
        fields = ", ".join(f"{f.name}={getattr(self, f.name)!r}" for f in given)
        return f"{type(self).__name__}({fields})"


@dataclass(frozen=True, repr=False)
class Slot(_Terse):
    """It renders `count` objects, each named PARENT-PREFIX and a digit.

    | kind     | Object                           | shape                           |
    | claim    | PersistentVolumeClaim            | Its class, which needs recreate |
    | set      | StatefulSet, whenScaled: Delete  | Its replicas                    |
    | password | Secret that is generated once    | The name of its key             |
    | copy     | Secret that a render gives back  | Its value                       |
    | config   | ConfigMap                        | Its value                       |
    | widget   | Someone else's custom resource   | Its value                       |
    | nested   | A parent of the inner controller | Its spec.a                      |
    | account  | An external                      | Its value                       |
    """

    name: str
    kind: str
    prefix: str
    count: str = "1"
    shape: str = "1"
    gate: str = ""
    """The slot waits while this is 0."""
    after: str = ""
    precious: bool | None = None
    keep: bool = False
    max_unavailable: int | None = None


@dataclass(frozen=True, repr=False)
class Code(_Terse):
    """One controller, as one release has it."""

    slots: tuple[Slot, ...] = ()
    values: tuple[tuple[str, str], ...] = ()
    """Names and expressions, each over those before it."""
    sweep: str = ""
    """A delete function keeps this many of the parent's backups."""
    patch: str = ""
    """A patch writes this on the parent's board."""
    finalizer: bool = False
    """It drops the parent's database."""
    on_leave: str = "keep"
    typo: bool = False
    """The controller's selector matches no parent."""
    paced: bool = False
    retires_claims: bool = False
    retires_accounts: bool = False
    inner: "Code | None" = None
    edition: int = 0

    @property
    def mark(self):
        return f"{zlib.crc32(repr(self).encode()):x}"

    @property
    def outside(self):
        """The outside inputs that it takes."""
        slots = (text for each in self.slots for text in (each.count, each.shape, each.gate))
        used = names(*slots, *(text for _, text in self.values), self.sweep, self.patch)
        stepped = ["quota"] if "answer" in dict(self.values) else []
        return [name for name in ("limit", "peers", "health", "due") if name in used] + stepped

    @property
    def renders_accounts(self):
        return "ledger" in dict(self.values) or any(s.kind == "account" for s in self.slots)

    @property
    def has_provider(self):
        return self.renders_accounts or self.retires_accounts


@dataclass(frozen=True, repr=False)
class Step(_Terse):
    """One thing that happens, after which everything comes to rest.

    `frame` is what befalls the services: "release" and "revision" bring `code`, under the same
    revision or a new one; "environment" restarts the renderer; "restart" kills the other three;
    "down" stops all four meanwhile; and in "fog" a proxy answers every request with its own 404.
    In "outage", "crash" and "blackout" the provider has `trouble` for a while. A crash ends that by
    killing the renderer, and a blackout by killing all four.
    """

    frame: str = ""
    code: Code | None = None
    outside: tuple[str, int] | None = None
    edit: tuple[str, str, int] | None = None
    """A parent, a field and its value. The field "retired" is a label that makes it leave."""
    undone: bool = False
    """The edit is taken back before the step ends."""
    delete: str = ""
    """A parent. It is deleted once the step's edit or drift has had time to take effect."""
    approve: str = ""
    """A parent's name, or the controller "outer" or "inner"."""
    catch_up: bool = False
    ring: int | None = None
    """The schedule is set to a moment just ahead, which gives `due` this value when it comes.

    As `outside`, `due` is set to a moment that has passed. That one never comes due.
    """
    drift: tuple[str, str] | None = None
    """A parent, and whether someone would "change" or "remove" its externals."""
    trouble: str = ""
    """One of those in `accounts`."""


@dataclass(frozen=True, repr=False)
class Story(_Terse):
    code: Code
    steps: tuple[Step, ...] = ()
    parents: tuple[str, ...] = PARENTS


def without_loose_ends(code):
    """No slot comes after one that has gone."""
    there = {each.name for each in code.slots}
    slots = (each if each.after in there else replace(each, after="") for each in code.slots)
    return replace(code, slots=tuple(slots))


def rewritten(code, pattern, text):
    def swap(expression):
        return re.sub(pattern, text, expression)

    slots = (
        replace(s, count=swap(s.count), shape=swap(s.shape), gate=swap(s.gate)) for s in code.slots
    )
    values = tuple((name, swap(each)) for name, each in code.values)
    return replace(
        code, slots=tuple(slots), values=values, sweep=swap(code.sweep), patch=swap(code.patch)
    )
