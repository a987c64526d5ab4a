"""What a child that is described by data takes from its parent: a name, labels, annotations."""

from collections.abc import Mapping

from towline.protocol import marks
from towline.protocol.names import digest

_NOT_INHERITED = (
    "towline.dev/",
    marks.TRACEPARENT,
    "kubectl.kubernetes.io/last-applied-configuration",
)


def generated_name(prefix: str, parent_uid: str, slot: str) -> str:
    """Like `generateName`, but the same at every try, so that no retry makes a second child."""
    return f"{prefix[:54].rstrip('-.')}-{digest(parent_uid, slot)[:8]}"


def inheritable(entries: Mapping[str, str] | None) -> dict[str, str]:
    """Labels or annotations, less those that are bookkeeping about the object that has them."""
    return {k: v for k, v in (entries or {}).items() if not k.startswith(_NOT_INHERITED)}


def label_value(name: str) -> str:
    """A name may have 253 characters, and a label's value 63."""
    return name if len(name) <= 63 else generated_name(name, "", name)
