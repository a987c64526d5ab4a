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
        return [name for name in ("limit", "peers", "health") if name in used] + stepped


@dataclass(frozen=True, repr=False)
class Step(_Terse):
    """One thing that happens, after which everything comes to rest.

    `frame` is what befalls the services: "release" and "revision" bring `code`, under the same
    revision or a new one; "environment" restarts the renderer; "restart" kills the other three;
    "down" stops all four meanwhile; and in "fog" a proxy answers every request with its own 404.
    """

    frame: str = ""
    code: Code | None = None
    outside: tuple[str, int] | None = None
    edit: tuple[str, str, int] | None = None
    """A parent, a field and its value. The field "retired" is a label that makes it leave."""
    delete: str = ""
    approve: str = ""
    """A parent's name, or the controller "outer" or "inner"."""
    catch_up: bool = False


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
