"""A parent that has stopped matching a controller with on_leave="delete".

If its own edit made it leave, all of it may go. If the controller was narrowed, its precious
children and its finalizers are held.
"""

from msgspec.structs import replace

from towline.features.holds import decide, history
from towline.features.holds.evidence import Case
from towline.features.holds.history import Json
from towline.protocol.holds import ANY_SLOT, Action, Approval, Evidence
from towline.protocol.objects import as_child, read_object

_FINALIZERS = "finalizers"


def gather(case: Case) -> Evidence:
    evidence = case.evidence
    if _was_asked(case):
        evidence = replace(evidence, approval=Approval(slots=[ANY_SLOT]))
    if not case.policy.has_finalizers:
        return evidence
    stored = read_object(case.change.body, case.spec.parent.api_version, case.spec.parent.kind)
    target = replace(as_child(stored), slot=_FINALIZERS, written="", precious=True)
    return replace(evidence, finalizers=decide.hold(Action.FINALIZE, target, evidence))


def _was_asked(case: Case) -> bool:
    parent, now = case.change.parent, history.intent(case.parent)

    def is_served(intent: Json) -> bool:
        notes = (intent["metadata"].get(section, {}) for section in ("labels", "annotations"))
        return case.spec.serves(parent.namespace, parent.name, *notes)

    if is_served(now):  # the Controller was narrowed, while the build before still renders
        return False
    if case.history is None:
        return case.change.release.same_scope
    edits = history.observe(replace(case.history, edits=[]), now, (), 0).edits
    return bool(edits) and is_served(case.history.parent)
