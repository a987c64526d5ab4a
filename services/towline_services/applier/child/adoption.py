"""What to do about an object that has a desired child's name, but was not in the snapshot.

The render has not seen it, so nothing rendered is applied to it. At most it is given the marks by
which the watcher finds it, and the next render does the rest.
"""

from typing import Literal, NamedTuple

import msgspec

from towline.protocol import marks
from towline.protocol.objects import RawObject
from towline_services.applier.gates.ownership import Json, Owner, Ownership


class Refuse(NamedTuple):
    why: str


class Mark(NamedTuple):
    verb: Literal["adopt", "relabel"]
    patch: Json


def adopt_or_refuse(owner: Owner, slot: str, found: RawObject) -> Refuse | Mark | None:
    """None if it is ours already, and the cache is merely behind."""
    ownership = owner.ownership(found)
    if ownership is Ownership.FOREIGN:
        return Refuse(owner.why_foreign(found))
    if ownership is Ownership.UNSEEN:
        return None
    meta, metadata = found.meta, owner.minimal_metadata(found.identity)
    metadata |= {"uid": meta.uid, "resourceVersion": meta.resource_version}
    metadata["annotations"][marks.SLOT] = slot
    if meta.controller is not None and meta.controller.uid != owner.uid:
        references = msgspec.json.decode(found.body)["metadata"]["ownerReferences"]
        metadata["ownerReferences"] = [each for each in references if not each.get("controller")]
    return Mark("adopt" if ownership is Ownership.OFFERED else "relabel", {"metadata": metadata})
