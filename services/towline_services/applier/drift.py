"""Whether a live child needs writing."""

from typing import Any

import msgspec

from towline.kube.errors import ApiError
from towline.protocol.fields import lost_path
from towline.protocol.messages import DesiredChild
from towline.protocol.objects import ObservedChild

CHANGED = "its render differs each time; take any timestamp or random value out of it"

_IMMUTABLE = (
    "immutable",
    "may not change",
    "may not be changed",
    "updates to statefulset spec for fields other than",
    "cannot change roleref",
    "updates to parameters are forbidden",
    "updates to provisioner are forbidden",
    "updates to reclaimpolicy are forbidden",
    "may not be changed in an update",
)

_decode = msgspec.json.Decoder(dict[str, Any]).decode


def reason_to_write(
    manifest: dict[str, Any], desired: DesiredChild, observed: ObservedChild
) -> str:
    """Empty if there is none. The reason is worded for a slot that keeps on having it."""
    if observed.hash != desired.hash:
        return CHANGED
    if observed.contested:
        return "another manager keeps adding fields to it"
    if path := lost_path(manifest, _decode(observed.applied or b"{}"), _decode(observed.body)):
        return f"something else keeps changing {path}"
    return ""


def is_immutable(error: ApiError) -> bool:
    """The API server has no code for this refusal: each kind words it in its own way."""
    return (
        error.status == 422
        and not any(cause.field == "metadata.uid" for cause in error.causes)
        and any(words in _without_value(c.message) for c in error.causes for words in _IMMUTABLE)
    )


def _without_value(message: str) -> str:
    """An "Invalid value" message quotes the value first, and that is the user's text."""
    quoted = message.startswith(("Invalid value", "Unsupported value", "Duplicate value"))
    return (message.rpartition(": ")[2] if quoted else message).lower()
