"""Reading what Crossplane has left in a cluster, and whether it is still at work."""

import time
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime

import msgspec

from towline import targets
from towline.engine.fieldpath import get
from towline.generate.install import operator_crds
from towline.k8s.keys import group_of, identity_of, kind_key
from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, tolerating
from towline.operators.operator import Operator
from towline.protocol.nesting import truncate
from towline_services.admin.takeover import matching
from towline_services.admin.takeover.handover import (
    XRD,
    XRD_GROUP,
    Detach,
    Json,
    is_crossplanes,
    owning_xrds,
)
from towline_services.admin.takeover.matching import Objects, Served, Takeover

_LEASE = "crossplane-leader-election-core"


async def survey(client: Client, operators: list[Operator]) -> Takeover:
    takeover = Takeover()
    programs = [p for p in targets.programs(operators) if isinstance(p, Served)]
    kinds = await _resolve(
        client, ((p.spec.parent.api_version, p.spec.parent.kind) for p in programs)
    )
    names = {crd["metadata"]["name"] for crd in operator_crds(operators)}
    names |= {f"{kind.plural}.{group_of(kind.api_version)}" for kind in kinds.values()}
    crds = await client.resolve("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    for name in sorted(names):
        with tolerating(403, 404):
            crd = msgspec.json.decode(await client.raw(crds.path("", name)))
            if owners := owning_xrds(crd):
                takeover.crds.append(Detach(crds, crd))
                names.update(owners)
    # Whoever only diffs an operator of their own need not be allowed to see all this.
    forbidden = () if takeover.crds else (403,)
    with tolerating(*forbidden):
        takeover.xrds = await _existing_xrds(client, sorted(names))
    if takeover.xrds:
        takeover.running = await sign_of_life(client)

    objects, parents = Objects(), list[tuple[Served, Json]]()
    for program in programs:
        if kind := kinds.get(program.spec.parent.key):
            with tolerating(*forbidden):
                async for live in _list(client, kind):
                    objects.add(kind, live)
                    parents.append((program, live))
    if takeover.crds or any(is_crossplanes(live) for _, live in parents):
        await _list_children(client, parents, objects)
        for program, live in parents:
            takeover.add(program, live, objects)
    return takeover


async def sign_of_life(client: Client) -> str:
    """An XRD's conditions stay True once Crossplane has stopped, so they can't tell."""
    try:
        kind = await client.resolve("apps/v1", "Deployment")
        for labels, fields in (("app=crossplane", ""), ("", "metadata.name=crossplane")):
            async for each in _list(client, kind, labels, fields):
                if get(each, "spec.replicas") or get(each, "status.replicas"):
                    return f"{identity_of(each)} has replicas"
        kind = await client.resolve("coordination.k8s.io/v1", "Lease")
        async for each in _list(client, kind, fields=f"metadata.name={_LEASE}"):
            if get(each, "spec.holderIdentity") and (renewed := get(each, "spec.renewTime")):
                age = time.time() - datetime.fromisoformat(renewed).timestamp()
                if age < get(each, "spec.leaseDurationSeconds", 0):
                    return f"{identity_of(each)} is held"
    except ApiError as error:
        if error.status != 403:
            raise
        return f"nothing shows that it has stopped ({error})"
    return ""


async def _existing_xrds(client: Client, names: Sequence[str]) -> list[str]:
    for version in ("v1", "v2"):
        with tolerating(404):
            kind = await client.resolve(f"{XRD_GROUP}/{version}", XRD)
            found = []
            for name in names:
                with tolerating(404):
                    await client.raw(kind.path("", name))
                    found.append(name)
            return found
    return []


async def _list_children(
    client: Client, parents: Sequence[tuple[Served, Json]], into: Objects
) -> None:
    wanted = {(k.api_version, k.kind): None for p, _ in parents for k in p.spec.children}
    for _, live in parents:
        refs = matching.listed(live)
        wanted |= {(r["apiVersion"], r["kind"]): None for r in refs if r.get("name")}
    uids = {live["metadata"]["uid"] for _, live in parents}
    named = {key for _, live in parents for key in matching.references(live)}
    listed = set(into.kinds)
    for key, kind in (await _resolve(client, wanted)).items():
        if key not in listed:
            async for live in _list(client, kind):
                if matching.controller_uid(live) in uids or identity_of(live) in named:
                    into.add(kind, live)


async def _resolve(client: Client, wanted: Iterable[tuple[str, str]]) -> dict[str, APIResource]:
    """Those that the cluster has, each at the first version that it serves."""
    kinds: dict[str, APIResource] = {}
    for api_version, kind in wanted:
        if (key := kind_key(api_version, kind)) not in kinds:
            with tolerating(404):
                kinds[key] = await client.resolve(api_version, kind)
    return kinds


async def _list(
    client: Client, kind: APIResource, labels: str = "", fields: str = ""
) -> AsyncIterator[Json]:
    """With their `managedFields`, which `client.objects` leaves out."""
    async for page in client.pages(kind, labels=labels, fields=fields):
        for item in page.items or ():
            live: Json = msgspec.json.decode(truncate(bytes(item)))
            yield live | {"apiVersion": kind.api_version, "kind": kind.kind}
