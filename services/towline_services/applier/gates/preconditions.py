"""What must hold before a child is written, and what ties the write to the object decided on."""

from typing import NamedTuple

from towline.k8s.keys import ObjectKey
from towline.protocol import marks
from towline.protocol.messages import SlotResult
from towline.protocol.objects import ObservedChild
from towline_services.applier.gates.ownership import Json, Owner

_ABSENT = "1"
"""No object has this resourceVersion, so an apply that names it can create but never update."""


class Preconditions(NamedTuple):
    reread_parent: bool
    anchor: bool


def of_create(
    owner: Owner, slot: SlotResult, child: ObjectKey, *, may_have_existed: bool
) -> Preconditions:
    """A child may be missing because its parent was deleted, and only some would be collected."""
    anchor = owner.lacks_owner_reference(child, keep=slot.options.keep)
    return Preconditions(may_have_existed or anchor or slot.options.keep, anchor)


def of_update(
    owner: Owner, slot: SlotResult, observed: ObservedChild, generation: int
) -> Preconditions:
    """A lost owner reference can be an orphan delete at work; a later write, a newer plan's."""
    doubtful = not observed.referenced or _written_at(observed)[0] > generation
    return Preconditions(
        doubtful, owner.lacks_owner_reference(observed.identity, keep=slot.options.keep)
    )


def stamped(manifest: Json, observed: ObservedChild | None, generation: int) -> Json:
    """The body of an apply that can only update `observed` or, if that is None, only create."""
    metadata = dict(manifest["metadata"])
    serial = 1 if observed is None else _written_at(observed)[1] + 1
    metadata["annotations"] = metadata["annotations"] | {marks.WRITTEN: f"{generation}.{serial}"}
    if observed is None:
        metadata["resourceVersion"] = _ABSENT
    else:
        metadata["uid"], metadata["resourceVersion"] = observed.uid, observed.resource_version
    return manifest | {"metadata": metadata}


def may_retry(before: ObservedChild, now: ObservedChild) -> bool:
    """Whether a write that was decided on `before` still holds for `now`.

    Others may have written to the child. Towline has not, its owner is as it was, and nobody has
    marked it to be kept.
    """

    def marks_of(child: ObservedChild) -> tuple[object, ...]:
        return (child.uid, child.owner, child.referenced, child.hash, child.written)

    return marks_of(before) == marks_of(now) and now.keep <= before.keep and not now.terminating


def _written_at(child: ObservedChild) -> tuple[int, int]:
    """The parent's generation at Towline's last write to a child, and that write's number."""
    generation, _, serial = child.written.partition(".")
    if generation.isdecimal() and serial.isdecimal() and len(child.written) < 40:
        return int(generation), int(serial)
    return 0, 0
