"""What the services tell each other about losses. `features/holds` makes the decisions."""

import enum

from msgspec import Struct

from towline.k8s.keys import ObjectKey
from towline.protocol import records

HELD = "DeleteHeld"
"""The reason of a parent's Synced condition while a loss is held."""
ANY_SLOT = "*"


class Action(enum.StrEnum):
    """A write that can lose data."""

    DELETE = "delete"
    RECREATE = "recreate"
    SCALE = "scale"
    """Scaling down a StatefulSet whose retention policy then deletes claims."""
    REKEY = "rekey"
    """Removing or replacing a key of a Secret."""
    FINALIZE = "finalize"
    """Running the finalizers of a parent that nobody deleted."""
    RERUN = "rerun"
    """Running finished work again."""
    EDIT = "edit"
    """Changing another controller's parent. It is never held, but what follows from it may be."""


class Hold(Struct, frozen=True, array_like=True, gc=False):
    """A loss that no edit asked for."""

    id: str
    """An approval names this. It differs for each object, and for each state that it is in."""
    action: Action
    slot: str
    target: ObjectKey
    approved: bool = False
    """Then it goes ahead."""

    def __str__(self) -> str:
        return _DESCRIPTIONS[self.action].format(records.describe(self.target), slot=self.slot)


_DESCRIPTIONS = {
    Action.DELETE: "delete {}",
    Action.RECREATE: "delete {} and make it again",
    Action.SCALE: "scale down {}, which deletes claims",
    Action.REKEY: "remove or replace a key of {}",
    Action.FINALIZE: "run the finalizers of {}",
    Action.RERUN: "run {slot} again, though it has finished, for {}",
}


class Approval(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a person has let go, for one parent."""

    holds: list[str] = []
    slots: list[str] = []
    """Every loss in these slots. ANY_SLOT stands for all of them."""


class Evidence(Struct, frozen=True, omit_defaults=True, gc=False):
    """What the renderer found out about one parent. Where it is empty, every loss is held."""

    asked: set[tuple[Action, ObjectKey]] = set()
    """The writes that follow from an edit."""
    approval: Approval = Approval()
    precious: dict[str, bool] = {}
    """By uid, where the operator's code knows better than the object's own marks."""
    updates: list[tuple[Action, ObjectKey]] = []
    """The updates that would lose data. A plan may lack the bodies that show it."""
    repeats: list[Hold] = []
    """The decisions on finished work that would run again. A step's target is the parent."""
    finalizers: Hold | None = None
    """The decision on the finalizers of a parent that has left, which run in the renderer."""
