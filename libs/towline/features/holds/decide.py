"""The one rule for every loss.

A precious object may be lost if the loss follows from an edit of its parent, or an approval covers
it. Anything else is held, so a cause that nobody thought of holds too. A parent that is deleted is
not asked about: the garbage collector takes its children anyway.

This assumes that the evidence was gathered from the same parent that the write is made for. The
applier reads the parent again before each delete to make sure of that.
"""

from towline.features.finished.work import Work
from towline.k8s.keys import ObjectKey
from towline.protocol import records
from towline.protocol.holds import ANY_SLOT, Action, Evidence, Hold
from towline.protocol.names import digest
from towline.protocol.objects import ObservedChild


def is_precious(target: ObservedChild, evidence: Evidence) -> bool:
    is_going = target.terminating or target.hash == records.DELETING
    return not is_going and evidence.precious.get(target.uid, target.precious)


def hold(action: Action, target: ObservedChild, evidence: Evidence) -> Hold | None:
    """None if the write needs no approval. It may also go ahead if the hold is `approved`."""
    if not is_precious(target, evidence) or (action, target.identity) in evidence.asked:
        return None
    # `written` changes with each write, so the approval of an update covers only that update.
    return _unasked(action, target.slot, target.identity, evidence, target.uid, target.written)


def of_repeat(work: Work, parent: ObjectKey, evidence: Evidence, *, asked: bool) -> Hold | None:
    """Finished work has no object left to be precious. Its slot says whether it is."""
    return (
        None
        if asked
        else _unasked(Action.RERUN, work.slot, work.target or parent, evidence, work.id)
    )


def _unasked(action: Action, slot: str, target: ObjectKey, evidence: Evidence, *state: str) -> Hold:
    id_, approval = digest(action, *state)[:12], evidence.approval
    approved = id_ in approval.holds or not {slot, ANY_SLOT}.isdisjoint(approval.slots)
    return Hold(id_, action, slot, target, approved)


def of_update(target: ObservedChild, evidence: Evidence) -> Hold | None:
    harms = (action for action, identity in evidence.updates if identity == target.identity)
    return next((hold(action, target, evidence) for action in harms), None)
