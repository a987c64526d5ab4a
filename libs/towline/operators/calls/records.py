"""Finding and rendering a parent's records, which are children that no function renders."""

from collections.abc import Iterator

from towline.engine.errors import Explained, KindUnavailable
from towline.engine.render import Render
from towline.k8s.keys import ObjectKey
from towline.protocol import marks, records
from towline.protocol.messages import DesiredChild
from towline.protocol.names import canonical, digest
from towline.protocol.objects import ObservedChild
from towline.protocol.slots import SlotOptions


def namespace(render: Render) -> str:
    """Where the records are. Raises unless the snapshot has all that exist."""
    if not render.change.records:
        raise Explained("the Controller may keep no records; run `towline install` again")
    if why := render.unavailable.get("Secret"):
        raise KindUnavailable(why)
    return render.change.records


def of_externals(render: Render) -> Iterator[ObservedChild]:
    """Anyone may put a Secret of such a name in a namespace of their own. That is no record."""
    for key, child in sorted(render.children.items()):
        if key.namespace == render.change.records and records.is_external(key):
            yield child


def desired(
    render: Render, slot: str, key: ObjectKey, data: dict[str, str], options: SlotOptions
) -> DesiredChild:
    parent = f"{render.spec.parent.kind} {render.change.parent}"
    notes = {marks.PRECIOUS: str(options.precious is not False).lower(), marks.PARENT: parent}
    metadata = {"name": key.name, "namespace": key.namespace, "annotations": notes}
    manifest = canonical({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
    hash_ = digest(render.change.parent.uid, slot, options.keep, manifest)
    return DesiredChild("v1", key, manifest, hash_)
