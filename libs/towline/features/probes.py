"""What a reconcile leaves for a parent's probes, which run apart from it."""

import msgspec

from towline.features.rendering import Children
from towline.k8s.keys import ObjectKey
from towline.protocol.messages import ProbeInput
from towline.protocol.names import digest
from towline.protocol.notes import Note


class Noted(msgspec.Struct, frozen=True, array_like=True):
    inputs: dict[str, ProbeInput] = {}
    epoch: str = ""
    """Each probe runs at once when this changes, and its result says which it began after."""


NOTE = Note("probes", Noted, Noted())


def epoch(generation: int, children: Children, unready: set[ObjectKey]) -> str:
    """It changes when the parent is edited, and when a child is written or becomes ready."""
    states = sorted((each.uid, each.written, key in unready) for key, each in children.items())
    return digest(generation, states)[:12]
