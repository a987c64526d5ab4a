"""Checks what a parent's status says of its children against the children themselves.

A status is only as new as the last reconcile, and `explain` is run when those have stopped.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from towline.features.finished import once
from towline.k8s.keys import ObjectKey
from towline.k8s.readiness import Readiness, readiness
from towline.kube.client import Client
from towline.kube.errors import ApiError, tolerating
from towline.protocol import marks
from towline.protocol.messages import Entry
from towline.protocol.objects import RawObject, owner_of

_GONE = Readiness("Waiting", "it has been deleted, and has not been made again yet")
_NOT_OURS = Readiness("Failed", "the object of that name no longer belongs to this parent")


async def recheck(
    client: Client, parent: RawObject, entries: Sequence[Entry], *, served: bool
) -> list[Entry]:
    """The entries, with each that says Ready corrected by its live object.

    A slot may have a `ready=` of its own, which only a renderer can run. So the built-in rules
    overrule a status only while the parent is not `served`.
    """
    claimed = [each for each in entries if each.state == "Ready" and each.name]
    found = await _read(client, parent, claimed)
    finished = once.split(parent.body)[1]

    def corrected(entry: Entry) -> Entry:
        if entry.state != "Ready" or entry.child.identity not in found:
            return entry
        live, now = found[entry.child.identity], None
        if live is None:
            now = None if entry.slot in finished else _GONE
        elif owner_of(live) != parent.meta.uid:
            now = _NOT_OURS
        elif live.meta.deletion_timestamp or not served:
            now = readiness(msgspec.json.decode(live.body))
        if now is None or now.state == "Ready":
            return entry
        return msgspec.structs.replace(entry, state=now.state, message=now.message)

    return list(map(corrected, entries))


async def _read(
    client: Client, parent: RawObject, entries: Sequence[Entry]
) -> dict[ObjectKey, RawObject | None]:
    """Each object, or None if it is absent. Those that we may not read are left out."""
    found: dict[ObjectKey, RawObject | None] = {}
    kinds = defaultdict(list)
    for each in entries:
        kinds[each.api_version, each.kind].append(each)

    async def get(entry: Entry) -> None:
        try:
            kind = await client.resolve_any(entry.api_version, entry.kind)
            found[entry.child.identity] = await client.get(kind, entry.namespace, entry.name)
        except ApiError as error:
            if error.status == 404:  # its kind has gone
                found[entry.child.identity] = None
            elif error.status != 403:
                raise

    label = f"{marks.PARENT_UID}={parent.meta.uid}"
    for (api_version, name), members in kinds.items():
        if len(members) > 1:  # one list saves a request for each
            places = {each.namespace for each in members}
            with tolerating(403, 404):
                kind = await client.resolve_any(api_version, name)
                listed = client.objects(kind, "" if len(places) > 1 else places.pop(), labels=label)
                found |= {live.identity: live async for live in listed}
    await asyncio.gather(*(get(each) for each in entries if each.child.identity not in found))
    return found
