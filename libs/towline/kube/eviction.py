"""Deleting a Pod as `kubectl drain` does, so that a disruption budget can refuse."""

import msgspec

from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.kube.transport import JSON


async def evict(
    client: Client,
    controller: str,
    kind: APIResource,
    namespace: str,
    name: str,
    **preconditions: str,
) -> None:
    options = {"preconditions": preconditions, "dryRun": ["All"] if client.dry_run else []}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    body = msgspec.json.encode(eviction | {"deleteOptions": options})
    target = f"{kind.path(namespace, name)}/eviction{'?dryRun=All' if client.dry_run else ''}"
    await client.transport.request(controller, "evict", "POST", target, body, JSON, JSON)
