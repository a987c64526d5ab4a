"""The marks that tell a later reconcile, or another controller, how an object came to be."""

from typing import Any

import msgspec

from towline.features.holds.updates import SECRET
from towline.k8s.builtin import GROUPS
from towline.k8s.keys import ObjectKey
from towline.protocol import marks
from towline.protocol.holds import Action
from towline.protocol.messages import DesiredChild, Plan, SlotResult
from towline.protocol.names import digest
from towline.protocol.objects import ObservedChild, read_meta


def of_child(
    plan: Plan, slot: SlotResult, desired: DesiredChild, live: ObservedChild | None
) -> dict[str, str]:
    """The annotations for a write that is due anyway."""
    identity, notes = desired.identity, {marks.RELEASE: plan.stamp, marks.COPIED: desired.copied}
    if slot.derived and identity.kind_key == SECRET:
        notes[marks.DERIVED] = "true"
    if live is not None and identity.group not in GROUPS:  # it may be another controller's parent
        if (Action.EDIT, identity) in plan.evidence.asked:
            notes[marks.UNASKED] = read_meta(live.body).annotations.get(marks.UNASKED, "")
        else:
            notes[marks.UNASKED] = digest(live.resource_version)[:8]
    return {key: value for key, value in notes.items() if value}


def of_parent_patch(plan: Plan, parent: ObjectKey) -> dict[str, Any]:
    """The plan's patch of the parent, so marked that it can't pass for a person's edit."""
    patch: dict[str, Any] = msgspec.json.decode(plan.parent_patch)
    if (Action.EDIT, parent) not in plan.evidence.asked:
        metadata = patch.setdefault("metadata", {})
        mark = {marks.UNASKED: digest(plan.parent.resource_version)[:8]}
        metadata["annotations"] = (metadata.get("annotations") or {}) | mark
    return patch
