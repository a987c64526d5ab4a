"""What functions say about a composite, as its status, conditions and Events, and its claim's.

A claim has a controller of its own, so what is meant for it goes by way of the composite's status.
"""

import threading
from collections import OrderedDict
from typing import Any

import msgspec

from towline.authoring.signals import Wait
from towline.crossplane.controllers.parents import CLAIM_CONDITIONS, CLAIM_EVENTS, own_status
from towline.crossplane.decode import Json
from towline.crossplane.functions import messages
from towline.crossplane.observed import Observed
from towline.crossplane.pipeline import Desired, Stopped
from towline.engine.fieldpath import get
from towline.engine.render import Render
from towline.k8s.fields import project
from towline.k8s.readiness import Readiness
from towline.protocol import limits
from towline.protocol.holds import HELD
from towline.protocol.names import digest
from towline.status.conditions import OURS, REPLACING, by_type, condition

RESOURCES_SYNCED = "ResourcesSynced"
"""A condition that is there, and False, while a provider can't reconcile a composed resource."""

_STATUS = {value: name for name, value in messages.STATUS.items()}
_RESTLESS_FROM = 5
_REMEMBERED = 4096


class Reporter:
    def __init__(self, *, has_claims: bool) -> None:
        self._has_claims = has_claims
        self._lock = threading.Lock()
        self._streaks: OrderedDict[str, tuple[str, str, int]] = OrderedDict()

    def finished(self, observed: Observed, desired: Desired, written: Any, inputs: str) -> None:
        """`written` is what the functions put under `status.conditions` themselves."""
        render = observed.render
        conditions = {type_: _condition(each) for type_, each in by_type(_typed(written)).items()}
        conditions |= by_type(provider_conditions(desired))
        status = own_status(desired.composite) | self._said(render, desired, conditions, [])
        if restless := not render.offline and self._is_restless(render, inputs, digest(status)):
            why = "a step gives another status each time; take the timestamp or random value out"
            render.event("StatusUnstable", why, warning=True)
        render.set_status(status, reread=not restless)
        if desired.ttl is not None:
            render.requeue(max(desired.ttl, 1))

    def stopped(self, observed: Observed, desired: Desired, stopped: Stopped) -> None:
        """Every child stays as it is, and so does the status, but no condition is vouched for."""
        render = observed.render
        render.suspend(stopped.step, stopped.why)
        state = "is waiting" if isinstance(stopped.why, Wait) else "failed"
        listed = [get(each, "slot") for each in get(observed.composite, "status.resources", [])]
        places = {slot: place for place, slot in enumerate(listed)}
        made = (child for child in render.children.values() if child.slot)
        for child in sorted(made, key=lambda each: (places.get(each.slot, len(listed)), each.slot)):
            why = Wait(f"it is left as it is, since {stopped.step} {state}")
            render.suspend(child.slot, why, child.api_version, child.identity.kind)
        owned = msgspec.json.decode(render.change.status_applied or b"{}").get("f:status")
        ours = project(get(observed.composite, "status", {}), owned) if owned else {}
        unknown = {
            "status": "Unknown",
            "reason": "FatalError",
            "message": f"{stopped.step} {state}",
        }
        conditions = {type_: {"type": type_} | unknown for type_ in by_type(ours.get("conditions"))}
        said = self._said(render, desired, conditions, ours.get(CLAIM_CONDITIONS) or [])
        render.set_status(own_status({"status": ours}) | said)

    def _said(
        self, render: Render, desired: Desired, conditions: dict[str, Json], for_claim: list[str]
    ) -> Json:
        def clean(text: str) -> str:
            return limits.shorten(render.scrub(text))

        for type_, each in desired.conditions.items():
            status = _STATUS.get(str(each.status), "Unknown")
            conditions[type_] = _condition(msgspec.to_builtins(each) | {"status": status})
            for_claim = for_claim + [type_] * (each.target == messages.AND_CLAIM)
        kept = [c | {"reason": clean(c["reason"])} for t, c in conditions.items() if t]
        events = []
        for result in desired.results[: limits.MAX_EVENTS]:
            reason, warning = (
                result.reason or "ComposeResources",
                result.severity != messages.NORMAL,
            )
            render.event(reason, result.message, warning)
            if result.target == messages.AND_CLAIM:
                told = {"reason": clean(reason), "message": clean(result.message)}
                events.append({"type": "Warning" if warning else "Normal"} | told)
        said = {"conditions": [each for each in kept if each["type"] not in OURS]}
        if self._has_claims:
            types = sorted(set(for_claim) - {*OURS, ""})
            return said | {CLAIM_CONDITIONS: types or None, CLAIM_EVENTS: events or None}
        return said

    def _is_restless(self, render: Render, inputs: str, status: str) -> bool:
        """A new status is rendered again, since a step may read it. That must come to an end."""
        with self._lock:
            uid = render.change.parent.uid
            earlier_inputs, earlier_status, count = self._streaks.pop(uid, ("", "", 0))
            count = count + 1 if inputs == earlier_inputs and status != earlier_status else 0
            self._streaks[uid] = (inputs, status, count)
            if len(self._streaks) > _REMEMBERED:
                self._streaks.popitem(last=False)
        return count >= _RESTLESS_FROM


def unsynced(live: Json) -> Readiness | None:
    """What a child's provider says is wrong, or what a nested composite passes on from one."""
    conditions = by_type(get(live, "status.conditions"))
    for found in (conditions.get(type_, {}) for type_ in ("Synced", RESOURCES_SYNCED)):
        if found.get("status") == "False":
            why = ": ".join(str(found[key]) for key in ("reason", "message") if found.get(key))
            failed = found.get("reason") not in ("ReconcilePaused", REPLACING, HELD)
            return Readiness("Failed" if failed else "Waiting", why or "Synced is False")
    return None


def provider_conditions(desired: Desired) -> list[Json]:
    """A resource that is Ready stays so when an update of it fails, so Ready can't say this."""
    states = ((slot, unsynced(draft.live or {})) for slot, draft in desired.children.items())
    said = [f"{slot}: {s.message}" for slot, s in states if s is not None and s.state == "Failed"]
    return [condition(RESOURCES_SYNCED, False, "NotSynced", "; ".join(said))] if said else []


def report_to_claim(render: Render, composite: Json) -> None:
    conditions = by_type(get(composite, "status.conditions"))
    types = dict.fromkeys([*get(composite, ("status", CLAIM_CONDITIONS), []), RESOURCES_SYNCED])
    copied = [_condition(conditions[each]) for each in types if each in conditions.keys() - OURS]
    render.set_status(own_status(composite) | {"conditions": copied})
    for event in get(composite, ("status", CLAIM_EVENTS), []):
        warning = event.get("type") == "Warning"
        render.event(event.get("reason", ""), event.get("message", ""), warning)


def _typed(conditions: Any) -> list[Json]:
    listed = conditions if isinstance(conditions, list) else []
    return [each for each in listed if isinstance(get(each, "type"), str)]


def _condition(given: Json) -> Json:
    status = str(given.get("status"))
    return {
        "type": given.get("type", ""),
        "status": status if status in messages.STATUS else "Unknown",
        **{key: str(given.get(key) or "") for key in ("reason", "message")},
    }
