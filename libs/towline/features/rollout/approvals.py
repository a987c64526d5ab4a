"""How an approval gets from a Controller's annotations into its record, and is spent there.

The record names each loss that is approved, and drops it once it is no longer due. An annotation is
acted on once, so it never covers a later hold, or a return to the release that it names.
"""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from towline.protocol import marks
from towline.protocol.controller import ControllerResource
from towline.protocol.holds import ANY_SLOT
from towline.protocol.names import digest
from towline.protocol.rollout import EVERY_RELEASE, MAX_LISTED, ReleaseStatus, RolloutSummary

_REMEMBERED = 32


class Listed(msgspec.Struct, frozen=True, omit_defaults=True):
    """What `towline approve` has printed, and so lets go. It is the value of an annotation."""

    release: str
    """A stamp."""
    nonce: str
    holds: list[str] = []
    slots: list[str] = []
    resume: bool = False


def approves_everything(controller: ControllerResource) -> bool:
    return controller.metadata.annotations.get(marks.APPROVE) == EVERY_RELEASE


def annotations(controller: ControllerResource) -> tuple[str, str]:
    note = controller.metadata.annotations.get
    return note(marks.APPROVE, ""), note(marks.APPROVED, "")


def by_name(controller: ControllerResource, record: ReleaseStatus) -> str:
    """The annotation that names this release, if it is not spent."""
    value = annotations(controller)[0]
    is_fresh = value != EVERY_RELEASE and _mark(marks.APPROVE, value) not in (record.spent or ())
    return value if is_fresh and record.is_named_by(value) else ""


def by_list(controller: ControllerResource, record: ReleaseStatus) -> Listed | None:
    """What `towline approve` has let go of this release, if that is not spent."""
    value = annotations(controller)[1]
    if not value or _mark(marks.APPROVED, value) in (record.spent or ()):
        return None
    try:
        listed = msgspec.json.decode(value, type=Listed)
    except msgspec.DecodeError:
        return None
    return listed if listed.release == record.stamp else None


def in_advance(controller: ControllerResource, record: ReleaseStatus) -> ReleaseStatus:
    """For a new record. An approval that names it beforehand covers all that it first does."""
    if not (value := by_name(controller, record)):
        return record
    return _spend(replace(record, approved_slots=[ANY_SLOT]), marks.APPROVE, value)


def migrated(
    controller: ControllerResource, stored: ReleaseStatus, record: ReleaseStatus
) -> ReleaseStatus:
    """For a record that was `stored` in format 2, in which an approval was never spent."""
    value = annotations(controller)[0]
    unfinished = stored.held or stored.phase != "Complete"
    carried = unfinished and stored.is_named_by(value) and stored.revision == record.revision
    record = replace(record, approved_slots=[ANY_SLOT] if carried else [], spent=[])
    return _spend(record, marks.APPROVE, value) if value else record


def take_up(
    controller: ControllerResource, record: ReleaseStatus, summaries: Sequence[RolloutSummary]
) -> tuple[ReleaseStatus, bool]:
    """Also says whether a fresh approval resumes the rollout. `record.holds` must be current."""
    named, listing = annotations(controller)
    approved = {id_ for each in summaries for id_ in each.approved}
    due = approved | {hold.id for each in summaries for hold in each.holds}
    whole = not any(each.unexamined or each.held > len(each.holds) for each in summaries)
    approved |= {id_ for id_ in record.approved if id_ in due or not whole}
    slots, resume = set(record.approved_slots), False
    if by_name(controller, record):
        approved |= {hold.id for hold in record.holds}
        slots |= {hold.slot for hold in record.holds}
        record, resume = _spend(record, marks.APPROVE, named), True
    if listed := by_list(controller, record):
        approved |= set(listed.holds)
        slots |= set(listed.slots)
        record, resume = _spend(record, marks.APPROVED, listing), resume or listed.resume
    if not any(each.unexamined or each.pending for each in summaries):
        slots = set()
    # A value that is set again after the annotation was removed is a new approval.
    spent = [each for each in record.spent or () if named or not each.startswith("n")]
    kept = sorted(approved)[: 2 * MAX_LISTED]
    return replace(record, approved=kept, approved_slots=sorted(slots), spent=spent), resume


def _spend(record: ReleaseStatus, annotation: str, value: str) -> ReleaseStatus:
    """Only the last listing matters, since each has a nonce. A name may come back."""
    mark = _mark(annotation, value)
    earlier = [each for each in record.spent or () if not each[0] == mark[0] == "l"]
    return replace(record, spent=[*earlier, mark][-_REMEMBERED:])


def _mark(annotation: str, value: str) -> str:
    return ("n" if annotation == marks.APPROVE else "l") + digest(value)[:11]
