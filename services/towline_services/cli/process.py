"""Putting a process together from one or more services. It imports only those that it runs."""

import contextlib
import dataclasses
import gc
import logging
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING

import uvloop

from towline.bus.connection import Connection
from towline.bus.presence import Presence
from towline.protocol.errors import TowlineError
from towline.protocol.settings import Settings
from towline.protocol.webhooks import LOOPBACK_URL, Endpoint
from towline.service.base import Dependencies, Service
from towline.service.host import Host
from towline.telemetry import logs, scope
from towline.telemetry.tasks import supervised

if TYPE_CHECKING:
    from towline.kube.client import Client
    from towline.operators.operator import Operator
    from towline.operators.webhooks import Webhooks

ALL = ("watcher", "renderer", "applier", "status-patcher")

_log = logging.getLogger("towline.service")


def serve(
    settings: Settings,
    names: Sequence[str],
    operators: Sequence["Operator"] = (),
    target: str = "",
    *,
    install: bool = False,
    allow_data_loss: bool = False,
) -> None:
    """`operators` were loaded from `target`."""
    uvloop.run(_serve(settings, names, list(operators), target, install, allow_data_loss))


async def _serve(
    settings: Settings,
    names: Sequence[str],
    operators: list["Operator"],
    target: str,
    install: bool,
    allow_data_loss: bool,
) -> None:
    process = names[0] if len(names) == 1 else "run"
    scope.narrow(service=process)
    webhooks = None
    if operators:
        from towline.operators.webhooks import Webhooks

        webhooks = Webhooks(operators)
    async with contextlib.AsyncExitStack() as stack:
        client = None if process == "renderer" else await _connect(stack, settings)
        if webhooks and client:
            settings = await _with_webhook_address(stack, client, settings, webhooks, install)
        connection = Connection(settings, process)
        dependencies = Dependencies(settings, connection, Presence(connection))
        services: dict[str, Service] = {}
        hooks = None
        if webhooks:
            from towline_services.renderer.webhook_process import Orders, WebhookProcess

            hooks = WebhookProcess(Orders(target, settings, *logs.configured()))
            stack.push_async_callback(hooks.close)  # last: it admits a draining applier's writes
        if "renderer" in names:
            from towline import targets
            from towline_services.renderer.service import Renderer

            services["renderer"] = Renderer(dependencies, targets.with_schemas(operators), hooks)
        if client:
            if install:
                from towline_services.admin.installation import Installation

                installation = Installation(client, settings, _log.info)
                await installation.install(
                    operators, serve=hooks.start if hooks else None, allow_data_loss=allow_data_loss
                )
            services |= _with_cluster(stack, client, dependencies, names, webhooks)
        await stack.enter_async_context(connection)
        gc.freeze()  # what has been imported lives for ever
        await Host(dependencies, [services[name] for name in names]).run()


async def _connect(stack: contextlib.AsyncExitStack, settings: Settings) -> "Client":
    from towline.kube.cluster import connect

    agent = f"towline-{scope.current.get().service}"
    client = await stack.enter_async_context(connect(settings, agent))
    _log.info("using %s", client.transport.destination)
    return client


async def _with_webhook_address(
    stack: contextlib.AsyncExitStack,
    client: "Client",
    settings: Settings,
    webhooks: "Webhooks",
    install: bool,
) -> Settings:
    """What `run` needs to serve hooks, where it was not told."""
    from towline.sandbox.ports import free_port
    from towline_services.admin.webhook_installation import find_endpoint

    default = f"https://127.0.0.1:{free_port()}" if install else LOOPBACK_URL
    endpoint = await find_endpoint(client, settings, webhooks.name, default)
    if not endpoint.url:
        raise TowlineError(
            f"the Service {endpoint.service} in {endpoint.namespace} already serves these "
            "webhooks; remove that deployment, or choose another --towline-namespace"
        )
    folder = settings.webhook_certs or stack.enter_context(tempfile.TemporaryDirectory())
    return dataclasses.replace(settings, webhook_url=endpoint.url, webhook_certs=folder)


def _with_cluster(
    stack: contextlib.AsyncExitStack,
    client: "Client",
    dependencies: Dependencies,
    names: Sequence[str],
    webhooks: "Webhooks | None",
) -> dict[str, Service]:
    from towline.kube.cluster import watching

    settings = dependencies.settings
    cluster = stack.enter_context(watching(client, settings))
    dependencies.presence.controllers = lambda: cluster.registry.all
    if webhooks:
        from towline_services.issuer.service import Issuer

        endpoint = Endpoint(webhooks.name, settings.namespace, settings.webhook_url)
        issuer = Issuer(client, settings, endpoint, webhooks.converted_crds)
        stack.callback(supervised(issuer.run(cluster.informers), "the issuer").cancel)
    services: dict[str, Service] = {}
    if "watcher" in names:
        from towline_services.watcher.service import Watcher

        services["watcher"] = Watcher(dependencies, cluster)
    if "applier" in names:
        from towline_services.applier.service import Applier

        services["applier"] = Applier(dependencies, cluster)
    if "status-patcher" in names:
        from towline_services.status_patcher.service import StatusPatcher

        services["status-patcher"] = StatusPatcher(dependencies, cluster)
    return services
