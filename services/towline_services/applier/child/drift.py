"""Whether a live child needs writing."""

from typing import NamedTuple

import msgspec

from towline.k8s.fields import lost_path
from towline.protocol.messages import DesiredChild
from towline.protocol.objects import TRIMMED, ObservedChild
from towline_services.applier.gates.ownership import Json

_decode = msgspec.json.Decoder(Json).decode


class Drift(NamedTuple):
    why: str
    """Worded for a slot that keeps on having it."""
    certain: bool = True
    """If not, the API server must be asked."""


CHANGED = Drift("its render differs each time; take any timestamp or random value out of it")
CONTESTED = Drift("another manager keeps adding fields to it", certain=False)


def find(manifest: Json, desired: DesiredChild, observed: ObservedChild) -> Drift | None:
    if observed.hash != desired.hash:
        return CHANGED
    if observed.contested:
        return CONTESTED
    owned = _decode(observed.applied or b"{}")
    live = manifest if observed.body == TRIMMED else _decode(observed.body)
    if "aggregationRule" in manifest and observed.identity.kind == "ClusterRole":
        # The control plane fills these in, and would at once take them back.
        manifest = {key: value for key, value in manifest.items() if key != "rules" or value}
    if not (suspect := lost_path(manifest, owned, live, suspected=True)):
        return None
    lost = lost_path(manifest, owned, live)
    return Drift(f"something else keeps changing {lost or suspect}", certain=bool(lost))


def would_change(observed: ObservedChild, dry_run: bytes) -> bool:
    """Whether the answer to a dry run of the apply differs from the child, in its content."""
    before, after = (
        _decode(each) | {"metadata": None, "status": None} for each in (observed.body, dry_run)
    )
    return before != after
