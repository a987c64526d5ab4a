"""What became of each child, patch and delete. A parent is Synced only if each has a result that
says so, which makes a path that somebody forgot show as not Synced."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from towline.k8s.keys import ObjectKey
from towline.k8s.readiness import Readiness
from towline.protocol.holds import Hold
from towline.protocol.messages import Outcome, Plan, Verdict
from towline.protocol.objects import ObservedChild
from towline.status.conditions import WAITING
from towline_services.applier.gates.prune import is_deletable


class Subject(NamedTuple):
    role: Literal["slot", "patch", "delete", "parent"]
    function: str
    target: ObjectKey

    def __str__(self) -> str:
        if self.role == "parent" or not self.function:
            return self.function or self.role
        return f'{self.role} "{self.function}"'


@dataclass(frozen=True, slots=True)
class InSync:
    """Nothing had to be written. `state` is what the status says of it, if anything."""

    state: Readiness | None = None


@dataclass(frozen=True, slots=True)
class Written:
    state: Readiness | None = None
    unseen: bool = False
    """A function reads it, and has seen only what was there before."""


@dataclass(frozen=True, slots=True)
class Withheld:
    """It may differ from what is wanted, and waits for something that Towline will notice."""

    why: str
    reason: str = WAITING


@dataclass(frozen=True, slots=True)
class Refused:
    why: str
    outcome: Outcome = Outcome.FAILED


@dataclass(frozen=True, slots=True)
class Held:
    """The write would lose data, and waits for a person."""

    hold: Hold


@dataclass(frozen=True, slots=True)
class Stale:
    """The cluster has moved on from the snapshot."""


Result: TypeAlias = InSync | Written | Withheld | Refused | Held | Stale


def matches(result: Result | None) -> bool:
    return isinstance(result, InSync | Written)


def subjects(plan: Plan, live: Iterable[ObservedChild], parent: ObjectKey) -> Iterator[Subject]:
    """Everything that the plan needs a result for. It comes from the plan, not from the work."""
    wanted = {child.identity: slot.name for slot in plan.slots for child in slot.wanted}
    yield from (Subject("slot", slot, identity) for identity, slot in wanted.items())
    # A slot that waits or fails has no render to match. It is reported by itself.
    silent = {slot.name for slot in plan.slots if slot.verdict is not Verdict.RENDERED}
    for child in (each for each in live if each.slot not in silent):
        if child.identity not in wanted and is_deletable(plan.parent.uid, child):
            yield Subject("slot", child.slot, child.identity)
    yield from (Subject("patch", each.function, each.target.identity) for each in plan.patches)
    for wish in plan.deletes:
        yield from (Subject("delete", wish.function, each.identity) for each in wish.targets or ())
    if plan.parent_patch:
        yield Subject("parent", "", parent)


def unmatched(needed: Iterable[Subject], results: Mapping[Subject, Result]) -> list[Subject]:
    """The parent is Synced if there is none."""
    return [each for each in dict.fromkeys((*needed, *results)) if not matches(results.get(each))]
