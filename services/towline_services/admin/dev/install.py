"""What `towline dev` puts in its cluster at each edit: the operator, then the sample objects."""

import asyncio
import dataclasses
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from towline import targets
from towline.documents import Document, read_documents
from towline.generate.install import operator_crds
from towline.kube.client import Client
from towline.kube.cluster import connect
from towline.kube.errors import ApiError, tolerating
from towline.kube.webhooks import configurations
from towline.operators.operator import Operator
from towline.operators.webhooks import Webhooks
from towline.protocol.controller import share_parents
from towline.protocol.errors import TowlineError
from towline.protocol.settings import Settings
from towline.protocol.webhooks import Endpoint, address, is_loopback
from towline_services.admin.installation import Installation

_START_SECONDS = 30
_NOTICE_SECONDS = 0.5
"""The API server does not say when it has noticed a webhook configuration."""


async def install(
    settings: Settings, operators: Sequence[Operator], samples: Sequence[Path]
) -> dict[str, list[str]]:
    """A sample that is refused is only a note: the new code is installed all the same."""
    notes: list[str] = []
    async with connect(settings, "towline-dev") as client:
        await _refuse_rivals(client, settings, operators)
        installation = Installation(client, settings, lambda _: None)
        # Every Controller here is an earlier edit's, even if its operator had another name.
        names = {operator.name for operator in operators}
        renamed = [c for c in await installation.controllers() if c.spec.operator not in names]
        await installation.uninstall([each.metadata.name for each in renamed])
        webhooks = Webhooks(operators)
        await _remove_renamed_webhooks(client, settings, webhooks)
        await installation.install(
            operators, tidy=True, unguarded=True, serve=partial(_until_listening, settings)
        )
        if webhooks and samples:
            await asyncio.sleep(_NOTICE_SECONDS)
        for path in samples:
            try:
                notes += [await _apply(client, each) for each in read_documents(path)]
            except TowlineError as error:
                notes.append(str(error))
    return {"crds": [crd["metadata"]["name"] for crd in operator_crds(operators)], "notes": notes}


async def _remove_renamed_webhooks(client: Client, settings: Settings, webhooks: Webhooks) -> None:
    current = Endpoint(webhooks.name, settings.namespace).configuration
    with tolerating(403, 404):
        for kind, name in await configurations(client, settings.namespace):
            if name != current:
                await client.delete(kind, "", name)


async def _until_listening(settings: Settings) -> None:
    """The new renderer starts beside this process. If it dies, the session says why."""
    give_up = time.monotonic() + _START_SECONDS
    while settings.webhook_url and is_loopback(settings.webhook_url) and time.monotonic() < give_up:
        try:
            (await asyncio.open_connection(*address(settings.webhook_url)))[1].close()
        except OSError:
            await asyncio.sleep(0.05)
        else:
            return


async def _refuse_rivals(client: Client, settings: Settings, operators: Sequence[Operator]) -> None:
    """On the author's own cluster, two installations would undo each other's writes."""
    everywhere = Installation(client, dataclasses.replace(settings, namespace=""), lambda _: None)
    specs = [program.spec for program in targets.programs(list(operators))]
    for other in await everywhere.controllers():
        name, home = other.metadata.name, other.metadata.namespace
        if home != settings.namespace and any(share_parents(s, other.spec) for s in specs):
            raise TowlineError(
                f"the Controller {name} in {home} already serves {other.spec.parent.kind}; stop "
                f"what runs it, or run `towline uninstall --towline-namespace {home} "
                f"--controller {name}` in that context"
            )


async def _apply(client: Client, document: Document) -> str:
    match document.data:
        case {"apiVersion": str(version), "kind": str(kind), "metadata": {"name": str(name)}}:
            namespace = document.data["metadata"].get("namespace")
        case _:
            return f"{document.source}: it needs an apiVersion, a kind and a metadata.name"
    try:
        found = await client.resolve(version, kind)
        where = str(namespace or client.transport.default_namespace)
        await client.apply(found, where, name, document.data, manager="kubectl")
    except ApiError as error:
        # The server may quote a value that it refuses.
        return f"{document.source}: {'the Secret was refused' if kind == 'Secret' else error}"
    return f"{kind} {name} applied"
