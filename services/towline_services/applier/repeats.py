"""Slowing a patch that does not stay, and the delete of a name that keeps coming back.

Their streaks are kept beside the slots', each under its verb, its function and its object.
"""

from towline.protocol.messages import Outcome, Patch, Plan
from towline.protocol.objects import ObservedChild
from towline_services.applier import throttle
from towline_services.applier.report import ReportBuilder

_DELETE = "delete "
_REMEMBERED_DELETES = 256


class Repeats:
    """It goes by the watcher's clock, since any applier may continue a streak."""

    def __init__(self, plan: Plan, report: ReportBuilder) -> None:
        self._earlier = plan.memo.streaks
        self._report = report
        self._now = plan.ticket.issued
        self._intent = f"{plan.parent.intent} {plan.ticket.revision}"

    def admit_patch(self, patch: Patch) -> bool:
        key = _of_patch(patch)
        if not (pause := throttle.pause(self._earlier.get(key), patch.inputs, self._now)):
            return True
        title, identity = f'patch "{patch.function}"', patch.target.identity
        why = f"{identity} does not stay as patched; stop what changes it, or what varies in it"
        self._report.fail(title, why, Outcome.WAITING, slot=patch.function)
        self._hold(key, f"{title} writes to {identity} on every reconcile", pause)
        return False

    def patched(self, patch: Patch) -> None:
        earlier = self._earlier.get(key := _of_patch(patch))
        self._report.streaks[key] = throttle.extend(earlier, patch.inputs, self._now)

    def carry(self, patch: Patch) -> None:
        earlier = self._earlier.get(key := _of_patch(patch))
        if earlier and throttle.is_open(earlier, patch.inputs, self._now):
            self._report.streaks.setdefault(key, earlier)

    def admit_delete(self, target: ObservedChild) -> bool:
        key = _of_delete(target)
        if not (pause := throttle.pause(self._earlier.get(key), self._intent, self._now)):
            return True
        self._hold(key, f'delete "{target.slot}" deletes {target.identity} again and again', pause)
        return False

    def deleted(self, target: ObservedChild) -> None:
        earlier = self._earlier.get(key := _of_delete(target))
        self._report.streaks[key] = throttle.count_creation(earlier, self._intent, self._now)

    def carry_deletes(self) -> None:
        """The object is away for a while between two deletes, so its streak outlasts that."""
        recent = [
            (streak.last, key)
            for key, streak in self._earlier.items()
            if key.startswith(_DELETE)
            and throttle.is_recent(streak, self._intent, self._now, exists=False)
        ]
        for _, key in sorted(recent)[-_REMEMBERED_DELETES:]:
            self._report.streaks.setdefault(key, self._earlier[key])

    def _hold(self, key: str, why: str, seconds: float) -> None:
        self._report.streaks[key] = self._earlier[key]
        self._report.unstable.append(why)
        self._report.requeue(seconds)


def _of_patch(patch: Patch) -> str:
    return f"patch {patch.function} {patch.target.identity}"


def _of_delete(target: ObservedChild) -> str:
    return f"{_DELETE}{target.slot} {target.identity}"
