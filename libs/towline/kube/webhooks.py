"""Taking an installation's webhooks out of a cluster, and editing what others have applied."""

import contextlib
from collections.abc import Sequence
from typing import Any

import msgspec

from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, tolerating
from towline.protocol.webhooks import (
    CONFIGURATION_VERSION,
    CONFIGURATIONS,
    CONVERTED_BY,
    INSTALLATION,
    MANAGER,
)

Json = dict[str, Any]

CRDS = APIResource(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False
)
CONFIGURATION_KINDS = [
    APIResource(CONFIGURATION_VERSION, kind, f"{kind.lower()}s", False)
    for kind in CONFIGURATIONS.values()
]


async def configurations(client: Client, namespace: str) -> list[tuple[APIResource, str]]:
    """The kind and name of each of an installation's."""
    labels = f"{INSTALLATION}={namespace}"
    return [
        (kind, each.meta.name)
        for kind in CONFIGURATION_KINDS
        async for each in client.objects(kind, labels=labels, metadata_only=True)
    ]


async def converted_crds(client: Client, namespace: str) -> list[Json]:
    """Those whose versions an installation converts."""
    listed = client.objects(CRDS, labels=f"{INSTALLATION}={namespace}", metadata_only=True)
    bodies = [await client.read(CRDS, "", each.meta.name) async for each in listed]
    crds = [msgspec.json.decode(body) for body in bodies if body]
    return [crd for crd in crds if crd["spec"].get("conversion", {}).get("webhook")]


def converter(crd: Json) -> str:
    return str(crd["metadata"]["labels"].get(CONVERTED_BY, ""))


def stored_kind(crd: Json) -> APIResource:
    spec = crd["spec"]
    version = next(each["name"] for each in spec["versions"] if each["storage"])
    names, namespaced = spec["names"], spec["scope"] == "Namespaced"
    return APIResource(f"{spec['group']}/{version}", names["kind"], names["plural"], namespaced)


def older_versions(crd: Json) -> list[str]:
    """Those in which objects may still be stored."""
    current = stored_kind(crd).api_version.partition("/")[2]
    return [each for each in crd["status"].get("storedVersions") or () if each != current]


async def needs_conversion(client: Client, crd: Json) -> bool:
    if not older_versions(crd):
        return False
    try:
        async with contextlib.aclosing(client.pages(stored_kind(crd), size=1)) as pages:
            return bool((await anext(pages)).items)
    except ApiError:  # as when there is an object, and no renderer to convert it
        return True


async def stop_converting(client: Client, crd: Json) -> None:
    """The other versions are no longer served: unconverted, they would be wrong."""
    changes = [{"op": "add", "path": "/spec/conversion", "value": {"strategy": "None"}}]
    changes += [
        {"op": "add", "path": f"/spec/versions/{index}/served", "value": each["storage"]}
        for index, each in enumerate(crd["spec"]["versions"])
    ]
    await disown(client, await edit(client, CRDS, crd, changes))


async def remove_all(client: Client, namespace: str, *, even_if_needed: bool) -> list[str]:
    """For an installation that is thrown away. Returns the CRDs that still need conversion."""
    for kind, name in await configurations(client, namespace):
        with tolerating(404):
            await client.delete(kind, "", name)
    left = []
    for crd in await converted_crds(client, namespace):
        if even_if_needed or not await needs_conversion(client, crd):
            await stop_converting(client, crd)
        else:
            left.append(crd["metadata"]["name"])
    return left


async def edit(client: Client, kind: APIResource, found: Json, changes: Sequence[Json]) -> Json:
    """A JSON patch to a cluster-scoped object, if it is still as it was found."""
    name, version = (found["metadata"][key] for key in ("name", "resourceVersion"))
    unmoved = {"op": "replace", "path": "/metadata/resourceVersion", "value": version}
    body = await client.json_patch(kind, "", name, [unmoved, *changes], manager=MANAGER)
    return msgspec.json.decode(body, type=Json)


async def disown(client: Client, crd: Json) -> None:
    """Leave no owner on what `edit` changed in a CRD, so that the next apply decides alone.

    An owned caBundle would outlast the rest of `conversion`, and the API server would refuse the
    apply that takes conversion away.
    """
    entries = crd["metadata"].get("managedFields", [])
    others = [each for each in entries if each.get("manager") != MANAGER]
    if others != entries:
        change = {"op": "add", "path": "/metadata/managedFields", "value": others or [{}]}
        await edit(client, CRDS, crd, [change])
