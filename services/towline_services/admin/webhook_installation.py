"""A target's webhooks, as `install`, `run`, `dev` and `uninstall` put them in and take them out."""

from collections.abc import Callable, Collection, Sequence

import msgspec

from towline.generate.install import Json
from towline.generate.kinds import Kinds
from towline.generate.webhooks import configurations
from towline.kube import webhooks as installed
from towline.kube.client import Client
from towline.kube.discovery import APIResource
from towline.kube.errors import ApiError, UnknownKind, tolerating
from towline.operators.webhooks import Webhooks
from towline.protocol.errors import TowlineError
from towline.protocol.settings import Settings
from towline.protocol.webhooks import LOOPBACK_URL, Endpoint, is_loopback

_SERVICES = APIResource("v1", "Service", "services", True)


async def find_endpoint(
    client: Client, settings: Settings, name: str, default: str = LOOPBACK_URL
) -> Endpoint:
    """Where the API server is to call. An address that it can't reach would block every write."""
    endpoint = Endpoint(name, settings.namespace, settings.webhook_url)
    if endpoint.url or await client.read(_SERVICES, endpoint.namespace, endpoint.service):
        return endpoint
    if not is_loopback(client.transport.server):
        raise TowlineError(
            "this target has webhooks, and the API server is on another machine; set "
            "TOWLINE_WEBHOOK_URL to an address at which it reaches this one, or deploy the target "
            "with `towline manifests`"
        )
    return endpoint._replace(url=default)


async def wanted_configurations(
    client: Client, webhooks: Webhooks, endpoint: Endpoint, definitions: Sequence[Json]
) -> list[tuple[APIResource, Json]]:
    declared = []
    for kind in (hook.kind for hook in webhooks.admission if hook.cls is None):
        try:
            found = await client.resolve(kind.api_version, kind.kind)
        except UnknownKind:  # its CRD may come later, and the guess is usually right
            continue
        declared.append(f"{kind.key}={found.plural}:Namespaced")
    documents = configurations(webhooks, endpoint, Kinds(definitions, declared), definitions)
    return list(zip(installed.CONFIGURATION_KINDS, documents, strict=True))


async def remove_dropped_hooks(client: Client, wanted: Sequence[tuple[APIResource, Json]]) -> None:
    """Before anything else is written, since a hook that is to go may be what would block it."""
    for kind, manifest in wanted:
        if body := await client.read(kind, "", manifest["metadata"]["name"]):
            live, staying = msgspec.json.decode(body), manifest.get("webhooks", ())
            names = {each["name"] for each in staying}
            gone = [i for i, e in enumerate(live.get("webhooks", ())) if e["name"] not in names]
            if changes := [{"op": "remove", "path": f"/webhooks/{i}"} for i in reversed(gone)]:
                with tolerating(409):
                    await installed.edit(client, kind, live, changes)


async def issue(
    client: Client,
    settings: Settings,
    webhooks: Webhooks,
    endpoint: Endpoint,
    say: Callable[[str], None],
) -> None:
    """Behind a Service, the manifests have said who issues the certificate."""
    from towline_services.issuer.service import Issuer

    if endpoint.url:
        try:
            await Issuer(client, settings, endpoint, webhooks.converted_crds, say).sync()
        except (ApiError, OSError) as error:
            raise TowlineError(f"cannot issue the webhook certificate: {error}") from None


async def remove_configurations(
    client: Client, namespace: str, operators: Collection[str] | None, say: Callable[[str], None]
) -> None:
    """With no `operators`, all of the installation's."""
    names = {Endpoint(name, namespace).configuration for name in operators or ()}
    for kind, name in await installed.configurations(client, namespace):
        if operators is None or name in names:
            with tolerating(404):
                await client.delete(kind, "", name)
            say(f"{kind.kind} {name} removed")


async def uninstall_webhooks(
    client: Client, namespace: str, webhooks: Webhooks, say: Callable[[str], None]
) -> None:
    """By what is in the cluster, which an earlier release may have put there."""
    with tolerating(*(() if webhooks else (403,))):
        crds = await installed.converted_crds(client, namespace)
        crds = [crd for crd in crds if installed.converter(crd) in webhooks.operators]
        for crd in crds:
            if await installed.needs_conversion(client, crd):
                raise TowlineError(
                    f"{crd['metadata']['name']} may have objects stored as "
                    f"{', '.join(installed.older_versions(crd))}, which nothing could read without "
                    "this operator; run `towline migrate` while it is running, then uninstall it"
                )
        await remove_configurations(client, namespace, webhooks.operators, say)
        for crd in crds:
            await installed.stop_converting(client, crd)
            version = installed.stored_kind(crd).api_version
            say(
                f"{crd['metadata']['name']} is no longer converted, and is served only as {version}"
            )
