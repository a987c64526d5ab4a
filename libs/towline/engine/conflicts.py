"""Checks across slots: no two may want the same child."""

from collections.abc import Mapping

from towline.k8s.keys import ObjectKey
from towline.protocol.messages import SlotResult, Verdict
from towline.protocol.objects import ObservedChild


def fail_conflicts(
    slots: list[SlotResult], live: Mapping[ObjectKey, ObservedChild]
) -> list[SlotResult]:
    """The same slots, those that clash now failed."""
    clashes: dict[str, str] = {}
    wanted_by: dict[ObjectKey, str] = {}
    for slot in slots:
        for child in slot.wanted:
            other = wanted_by.get(child.identity)
            if other is None:
                wanted_by[child.identity] = slot.name
            elif other == slot.name:
                clashes.setdefault(other, f"it renders {child.identity} twice")
            else:
                clashes.setdefault(slot.name, f'slot "{other}" renders {child.identity} too')
                clashes.setdefault(other, f'slot "{slot.name}" renders {child.identity} too')

    # A slot that is suspended keeps what it made, so no other may take that over meanwhile.
    suspended = {
        slot.name for slot in slots if slot.verdict is not Verdict.RENDERED
    } | clashes.keys()
    for identity, name in wanted_by.items():
        maker = live[identity].slot if identity in live else name
        if maker != name and maker in suspended:
            clashes.setdefault(
                name, f'{identity} still belongs to slot "{maker}", which is suspended'
            )

    return [
        SlotResult(slot.name, Verdict.REJECTED, slot.api_version, slot.kind, clashes[slot.name])
        if slot.name in clashes
        else slot
        for slot in slots
    ]
