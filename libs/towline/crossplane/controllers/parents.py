"""What composites and claims have in common as parents."""

from typing import Any

from towline.authoring.signals import Wait
from towline.crossplane.decode import Json
from towline.crossplane.marks import FINALIZERS, PAUSED
from towline.engine.fieldpath import get
from towline.engine.inherited import inheritable
from towline.engine.render import Render
from towline.protocol.controller import KindRef
from towline.protocol.marks import STATUS_FIELDS

SECRET = KindRef(api_version="v1", kind="Secret")

CLAIM_CONDITIONS, CLAIM_EVENTS = "claimConditionTypes", "claimEvents"
"""The fields of a composite's status that hold what its functions have said to its claim."""

_TOWLINES_STATUS = (*STATUS_FIELDS, CLAIM_CONDITIONS, CLAIM_EVENTS)


def seen(live: Json) -> Json:
    """An object as patches see it: without Towline's marks, so that none is copied to another."""
    metadata = live["metadata"]
    metadata.pop("managedFields", None)
    for section in ("labels", "annotations"):
        if entries := inheritable(metadata.pop(section, None)):
            metadata[section] = entries
    return live


def is_serving(render: Render) -> bool:
    """Whether the plan will be carried out. A preview leaves out the steps on the way."""
    return render.paced and not render.offline


def is_paused(render: Render, parent: Json) -> bool:
    """As in Crossplane, a pause holds up the parent's deletion too."""
    if get(parent, ("metadata", "annotations", PAUSED)) != "true":
        return False
    ours = FINALIZERS.isdisjoint(get(parent, "metadata.finalizers", []))
    if render.change.parent.deleting:
        render.suspend("the pause", Wait(f"no child is deleted until {PAUSED} is removed"))
    elif not (ours and is_serving(render)) or render.has_finalizer():
        render.give_up("ReconcilePaused", f"no child is written until {PAUSED} is removed")
    return True


def awaits_takeover(render: Render, parent: Json) -> bool:
    """Towline can't see the children that Crossplane made, and would make each a second time."""
    if render.offline or FINALIZERS.isdisjoint(get(parent, "metadata.finalizers", [])):
        return False
    render.give_up(
        "NotTakenOver",
        "it has Crossplane's finalizer, so no child is written; stop Crossplane, then run "
        "`towline install --take-over-crds`",
    )
    return True


def own_status(composite: Json) -> Json:
    status = composite.get("status")
    fields = status.items() if isinstance(status, dict) else ()
    return {key: value for key, value in fields if key not in _TOWLINES_STATUS}


def differences(stored: Json, desired: Json) -> Json:
    """The merge patch that gives a parent the desired spec and metadata. It removes no field."""
    patch = {key: _changes(stored.get(key), desired.get(key)) for key in ("metadata", "spec")}
    return {key: value for key, value in patch.items() if value}


def _changes(old: Any, new: Any) -> Any:
    if not isinstance(old, dict) or not isinstance(new, dict):
        return None if old == new else new
    changed = ((key, _changes(old.get(key), value)) for key, value in new.items())
    return {key: value for key, value in changed if value is not None} or None
