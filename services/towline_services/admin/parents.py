"""Reading the Controllers, their parents, and how each parent's last reconcile went."""

import time
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from towline.authoring.resource import decode_resource
from towline.kube.client import Client
from towline.kube.errors import tolerating
from towline.protocol.controller import API_VERSION, ControllerResource
from towline.protocol.messages import Entry
from towline.protocol.objects import RawObject, as_parent
from towline.status import record


async def installed_controllers(client: Client, namespace: str) -> list[ControllerResource] | None:
    """Those in that namespace first, then other installations'. None if we may not look."""
    for place in ("", namespace):
        with tolerating(403):
            found = []
            with tolerating(404):
                kind = await client.resolve(API_VERSION, "Controller")
                listed = client.objects(kind, place)
                found = [decode_resource(each.body, ControllerResource) async for each in listed]
            return sorted(found, key=lambda each: each.metadata.namespace != namespace)
    return None


def serves(controller: ControllerResource, parent: RawObject) -> bool:
    spec, meta = controller.spec, parent.meta
    if spec.parent.key != parent.identity.kind_key:
        return False
    try:
        return spec.serves(meta.namespace, meta.name, meta.labels, meta.annotations)
    except ValueError:  # a bad selector, which its own status reports
        return True


async def parents_of(
    client: Client, controller: ControllerResource, namespace: str = ""
) -> AsyncIterator[RawObject]:
    """With a `namespace`, a cluster-scoped kind gives only a Namespace of that name."""
    spec = controller.spec
    kind = await client.resolve(spec.parent.api_version, spec.parent.kind)
    places = [namespace] if namespace else spec.namespaces
    for place in places if places and kind.namespaced else [""]:
        async for parent in client.objects(kind, place, labels=spec.selector):
            home = spec.home(parent.meta.namespace, parent.meta.name)
            if serves(controller, parent) and namespace in ("", home):
                yield parent


def entries_of(status: Any) -> list[Entry]:
    try:
        return msgspec.convert(status["resources"], list[Entry])
    except (msgspec.ValidationError, KeyError, TypeError):  # it is not a status of Towline's
        return []


async def record_of(
    client: Client, controller: ControllerResource, parent: RawObject
) -> record.Record | None:
    """For a parent whose status is not Towline's. Raises ApiError if we may not read Events."""
    kind, fields = await client.resolve("v1", "Event"), f"involvedObject.uid={parent.meta.uid}"
    listed = client.objects(kind, parent.meta.namespace or "default", fields=fields)
    events = [event async for event in listed]
    return record.latest(events, controller.metadata.name, as_parent(parent.meta), time.time())
