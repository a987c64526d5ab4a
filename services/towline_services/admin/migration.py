"""Leaving nothing in the cluster that needs a kind's old versions.

Three things name a version: the bytes in etcd, each entry of an object's managedFields, and its
children's owner references. Once the version is gone, the first can't be read, the second fails
every apply, and the third keeps the garbage collector from finding the owner.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from towline import targets
from towline.generate.install import Json, operator_crds
from towline.k8s.keys import key_of, kind_key
from towline.kube import webhooks as installed
from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, tolerating
from towline.kube.transport import CONCURRENCY
from towline.kube.webhooks import CRDS
from towline.operators.operator import Operator
from towline.protocol import marks
from towline.protocol.controller import API_VERSION, KindRef
from towline.protocol.errors import TowlineError
from towline_services.admin.terminal import count

Change = Callable[[Json], Json | None]
"""From an object's metadata to what to set in it, or None for no write."""

_SETTLE_SECONDS = 5
"""Each API server notices a new stored version by itself, and none says when it has."""
_TRIES = 10
_SHOWN = 10


async def migrate(
    client: Client, operators: Sequence[Operator], say: Callable[[str], None]
) -> bool:
    """Whether every kind was migrated. It may be stopped at any point, and run again."""
    crds = [await _installed(client, wanted) for wanted in operator_crds(operators)]
    if any(map(installed.older_versions, crds)):
        await asyncio.sleep(_SETTLE_SECONDS)
    results = [await _migrate(client, crd, operators, say) for crd in crds]
    return all(results)


async def _installed(client: Client, wanted: Json) -> Json:
    name, version = wanted["metadata"]["name"], installed.stored_kind(wanted).api_version
    if (body := await client.read(CRDS, "", name)) is None:
        raise TowlineError(f"the CRD {name} is not in the cluster; install the target first")
    crd: Json = msgspec.json.decode(body)
    if (live := installed.stored_kind(crd).api_version) != version:
        raise TowlineError(
            f"the cluster stores {name} as {live}, and the target as {version}; release it first"
        )
    return crd


async def _migrate(
    client: Client, crd: Json, operators: Sequence[Operator], say: Callable[[str], None]
) -> bool:
    name, kind = crd["metadata"]["name"], installed.stored_kind(crd)
    older, version = installed.older_versions(crd), kind.api_version.partition("/")[2]
    rewrite = partial(_rewritten, kind.api_version, bool(older))
    rewritten, failures = await _change_all(client, kind, "", rewrite)
    for each in _dependants(operators, kind):
        with tolerating(404):
            theirs = await client.resolve(each.api_version, each.kind)
            labels = "" if each.api_version == API_VERSION else marks.PARENT_UID
            failures += (await _change_all(client, theirs, labels, partial(_reowned, kind)))[1]
    for failure in failures[:_SHOWN]:
        say(failure)
    if failures:
        say(f"{name}: {count(len(failures), 'object')} could not be rewritten; mend, and run again")
        return False
    if older:
        await _trim(client, crd, version)
    say(f"{name}: {count(rewritten, 'object')} rewritten; all are stored as {version}")
    return True


def _dependants(operators: Sequence[Operator], kind: APIResource) -> list[KindRef]:
    key = kind_key(kind.api_version, kind.kind)
    specs = [each.spec for each in targets.programs(list(operators)) if each.spec.parent.key == key]
    anchors = [KindRef(api_version=API_VERSION, kind="Anchor")] if specs else []
    return [*(child for spec in specs for child in spec.children), *anchors]


def _rewritten(api_version: str, always: bool, metadata: Json) -> Json | None:
    """A write that changes nothing still stores the object anew, if its version is old."""
    entries = metadata.get("managedFields", [])
    current = [each | {"apiVersion": api_version} for each in entries]
    if current != entries:
        return {"managedFields": current}
    return {} if always else None


def _reowned(owner: APIResource, metadata: Json) -> Json | None:
    key, references = kind_key(owner.api_version, owner.kind), metadata.get("ownerReferences", [])
    current = [
        each | {"apiVersion": owner.api_version} if key_of(each) == key else each
        for each in references
    ]
    return None if current == references else {"ownerReferences": current}


async def _change_all(
    client: Client, kind: APIResource, labels: str, change: Change
) -> tuple[int, list[str]]:
    """How many were written, and why each of the others could not be."""
    written, failures = 0, []

    async def one(metadata: Json) -> None:
        nonlocal written
        try:
            wrote = await _change(client, kind, metadata, change)
        except ApiError as error:
            if error.unreachable:
                raise
            where = "/".join(filter(None, map(metadata.get, ("namespace", "name"))))
            failures.append(f"{kind.kind} {where}: {error}")
        else:
            written += wrote

    async for page in client.pages(kind, labels=labels, metadata_only=True, size=8 * CONCURRENCY):
        listed = [msgspec.json.decode(item)["metadata"] for item in page.items or ()]
        await asyncio.gather(*map(one, listed))
    return written, sorted(failures)


async def _change(client: Client, kind: APIResource, metadata: Json, change: Change) -> bool:
    where = metadata.get("namespace", ""), metadata["name"]
    for left in reversed(range(_TRIES)):
        if (fields := change(metadata)) is None:
            return False
        patch = {"metadata": fields | {"resourceVersion": metadata["resourceVersion"]}}
        with tolerating(404, *([409] if left else [])):
            await client.patch(kind, *where, patch)
            return True
        if (body := await client.read(kind, *where)) is None:
            break
        metadata = msgspec.json.decode(body)["metadata"]
    return False


async def _trim(client: Client, crd: Json, version: str) -> None:
    name = crd["metadata"]["name"]
    now = msgspec.json.decode(await client.raw(CRDS.path("", name)))["metadata"]
    if now["generation"] != crd["metadata"]["generation"]:
        raise TowlineError(f"the CRD {name} changed meanwhile; run `towline migrate` again")
    patch = {
        "metadata": {"resourceVersion": now["resourceVersion"]},
        "status": {"storedVersions": [version]},
    }
    await client.patch(CRDS, "", name, patch, subresource="status")
