"""The short way: a status that follows the children's readiness, with no render and no apply.

It says Synced on the evidence of the last reconcile, so all of these must hold:

- that reconcile's Report was plain: nothing but its entries decided the conditions;
- its render read nothing of those children, which `Memo.unread` records;
- nothing else has happened to the parent since, and no resync or requeue is due. The watcher's
  state machine sees to that;
- the stored status is still that Report's. The write carries the parent's resourceVersion.
"""

import msgspec
from msgspec.structs import replace

from towline.features.holds import history
from towline.k8s import readiness
from towline.k8s.readiness import Readiness
from towline.protocol.controller import ControllerSpec
from towline.protocol.messages import Change, Entry, Mode, Outcome, Report, StatusInput, Work
from towline.protocol.nesting import is_too_deep
from towline.protocol.objects import ObservedChild, status_of
from towline.status import entries


def is_plain(report: Report, spec: ControllerSpec) -> bool:
    """Whether `restate` could have given it, but for what has been done once and is over.

    Probes and edits that have yet to take effect follow readiness too, and only a render does that.
    """
    status = report.status
    if not spec.status or spec.probes or status.reread or status.ran_step:
        return False
    if (past := history.decode(status.history)) and past.edits:
        return False
    lasting = replace(report, writes=[], applier_events=[], requeue_after=None)
    return lasting == _plain(report, report.stamp, status, report.entries)


def restate(change: Change) -> Report | None:
    """The stored status, with the children's readiness as it is now. None if it takes a render."""
    body, past = history.split(change.body)
    status = StatusInput(status_of(body), change.status_applied, history=past)
    listed = entries.stored(status.current)
    if not listed or not all(each.name for each in listed):  # not every child is named
        return None
    unread = {each.identity: each for each in change.children if each.slot in change.memo.unread}
    for entry in listed:
        if (child := unread.get(entry.child.identity)) is None:
            continue
        if child.identity.kind_key in change.unavailable or is_too_deep(child.body):
            return None
        state = entries.built_in_state(change, child)
        if state != Readiness(entry.state, entry.message) and _may_quote(child, state):
            return None
        entry.state, entry.message = state.state, state.message
    return _plain(change, change.release.stamp, status, listed)


def _plain(work: Work, stamp: str, status: StatusInput, listed: list[Entry]) -> Report:
    return Report(
        ticket=work.ticket,
        parent=work.parent,
        memo=work.memo,
        mode=Mode.APPLY,
        outcome=Outcome.SETTLED,
        status=status,
        stamp=stamp,
        synced=True,
        entries=listed,
    )


def _may_quote(child: ObservedChild, state: Readiness) -> bool:
    """Whether the message needs more of the child's status than its numbers.

    Any text in there may hold a Secret's value, and only a render knows which values to mask.
    """
    if not state.message:
        return False
    body = msgspec.json.decode(child.body)
    status = msgspec.json.decode(status_of(child.body))
    body["status"] = {key: value for key, value in status.items() if isinstance(value, int)}
    return state != readiness.readiness(body)
