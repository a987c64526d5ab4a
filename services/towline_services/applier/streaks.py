"""One reconcile's account of the streaks: which writes are held back, and what is named for it."""

from collections.abc import Collection
from typing import NamedTuple

from towline.protocol.keys import ObjectKey
from towline.protocol.messages import Plan, SlotResult, Streak
from towline_services.applier import throttle


class Summary(NamedTuple):
    streaks: dict[str, Streak]
    unstable: list[str]
    recheck_after: float


class Streaks:
    """A slot's streak is kept under its name, and a child's under its identity."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._earlier = plan.memo.streaks
        self._reasons: dict[str, str] = {}
        self._held: set[str] = set()
        self._missing: set[ObjectKey] = set()
        # A child's streak goes by the watcher's clock, since any applier may continue it.
        self._issued = plan.ticket.issued
        self._intent = f"{plan.parent.intent} {plan.ticket.revision}"

    def is_unstable(self, slot: SlotResult, child: ObjectKey) -> bool:
        pairs = ((slot.name, slot.inputs), (str(child), self._intent))
        found = ((self._earlier.get(key), inputs) for key, inputs in pairs)
        return any(s and s.inputs == inputs and throttle.is_unstable(s) for s, inputs in found)

    def admit(
        self, slot: SlotResult, child: ObjectKey, why: str, now: float, *, again: bool
    ) -> bool:
        """Whether a write may go ahead. `again` says that it makes a child that has existed."""
        self._reasons.setdefault(slot.name, why)
        if again:
            self._missing.add(child)
        if throttle.pause(self._earlier.get(slot.name), slot.inputs, now):
            self._held.add(slot.name)
            return False
        own = self._earlier.get(str(child)) if again else None
        return not throttle.pause(own, self._intent, self._issued)

    def summary(
        self,
        written: Collection[str],
        created: Collection[ObjectKey],
        recreated: Collection[ObjectKey],
        now: float,
    ) -> Summary:
        """`written` names slots. What Towline has `recreated` itself did not vanish."""
        streaks, unstable, waits = {}, [], [float("inf")]
        for slot in self._plan.slots:
            if streak := self._of_slot(slot, slot.name in written, now):
                streaks[slot.name] = streak
                waits.append(streak.last + throttle.interval(streak) - now)
                if throttle.is_unstable(streak):
                    unstable.append(f'slot "{slot.name}" writes on every reconcile: {streak.why}')
            for child in (each.identity for each in slot.wanted if self._earlier or self._missing):
                if child in recreated or not (streak := self._of_child(child, child in created)):
                    continue
                streaks[str(child)] = streak
                if throttle.is_unstable(streak):
                    unstable.append(
                        f'slot "{slot.name}" makes {child} again and again; stop what deletes it '
                        "or, if it is meant to finish, give the slot once=True"
                    )
                    due = throttle.forgotten_at(streak, exists=True)
                    if child in self._missing and child not in created:
                        due = streak.last + throttle.interval(streak)
                    waits.append(due - self._issued)
        return Summary(streaks, unstable, max(0.0, min(waits)))

    def _of_slot(self, slot: SlotResult, written: bool, now: float) -> Streak | None:
        earlier = self._earlier.get(slot.name)
        if slot.name in self._held:
            return earlier
        if written and slot.name in self._reasons:
            return throttle.extend(earlier, slot.inputs, now, self._reasons[slot.name])
        return earlier if throttle.is_open(earlier, slot.inputs, now) else None

    def _of_child(self, child: ObjectKey, created: bool) -> Streak | None:
        earlier, missing = self._earlier.get(str(child)), child in self._missing
        if missing and created:
            return throttle.count_creation(earlier, self._intent, self._issued)
        if earlier and throttle.is_recent(earlier, self._intent, self._issued, exists=not missing):
            return earlier
        return None
