"""Whether an update that was refused calls for deleting the child and creating it again."""

import msgspec

from towline.kube.errors import ApiError
from towline.protocol.messages import SlotResult
from towline.protocol.objects import ObservedChild
from towline_services.applier import drift, prune


def deletion(
    parent_uid: str, slot: SlotResult, observed: ObservedChild, refusal: ApiError
) -> prune.Deletion | None:
    if slot.strategy != "recreate" or not drift.is_immutable(refusal):
        return None
    # The slot may have been kept when the child was last written, but it is not now.
    child = msgspec.structs.replace(observed, keep=slot.keep)
    gate = prune.gate(parent_uid, [child], cause=prune.Cause.RECREATE)
    return next(iter(gate.deletions), None)
