"""The outcome of one render as plain data, for the features that judge it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from towline.features.finished.work import Work
from towline.features.schedules import Moments
from towline.k8s.keys import ObjectKey
from towline.protocol.messages import Deletes, DesiredChild, SlotResult, StatusInput, Verdict
from towline.protocol.objects import ObservedChild

Children = Mapping[ObjectKey, ObservedChild]


class Rendering(NamedTuple):
    slots: Mapping[str, SlotResult]
    wanted: Mapping[ObjectKey, DesiredChild]
    deletes: Sequence[Deletes]
    parent_patch: bytes
    status: StatusInput
    read: Collection[str]
    """The slots whose live children it looked at."""
    reads_status: bool
    work: Sequence[Work] = ()
    moments: Moments = {}

    def is_silent_on(self, slot: str) -> bool:
        """A slot that waits or fails says nothing of what it wants."""
        return slot in self.slots and self.slots[slot].verdict is not Verdict.RENDERED


Rerender = Callable[[bytes, Children, Moments], Rendering | None]
"""Runs the same code, with the same outside inputs, on another parent, children and moments.

It gives None if nothing could be rendered.
"""
