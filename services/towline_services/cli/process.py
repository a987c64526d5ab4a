"""Putting a process together from one or more services."""

import contextlib
import gc
import logging
from collections.abc import Sequence

import uvloop

from towline import targets
from towline.bus.connection import Connection
from towline.bus.presence import Presence
from towline.operators.operator import Operator
from towline.protocol.settings import Settings
from towline.service.base import Dependencies, Service
from towline.service.host import Host
from towline.telemetry import scope
from towline_services.renderer.service import Renderer

ALL = ("watcher", "renderer", "applier", "status-patcher")

_log = logging.getLogger("towline.service")


def serve(
    settings: Settings,
    names: Sequence[str],
    operators: Sequence[Operator] = (),
    *,
    install: bool = False,
) -> None:
    uvloop.run(_serve(settings, names, list(operators), install))


async def _serve(
    settings: Settings, names: Sequence[str], operators: list[Operator], install: bool
) -> None:
    process = names[0] if len(names) == 1 else "run"
    scope.narrow(service=process)
    async with contextlib.AsyncExitStack() as stack:
        connection = Connection(settings, process)
        dependencies = Dependencies(settings, connection, Presence(connection))
        services: dict[str, Service] = {}
        if "renderer" in names:
            services["renderer"] = Renderer(dependencies, targets.programs(operators))
        if process != "renderer":
            services |= await _with_cluster(
                stack, dependencies, names, operators if install else []
            )
        await stack.enter_async_context(connection)
        gc.freeze()  # what has been imported lives for ever
        await Host(dependencies, [services[name] for name in names]).run()


async def _with_cluster(
    stack: contextlib.AsyncExitStack,
    dependencies: Dependencies,
    names: Sequence[str],
    to_install: list[Operator],
) -> dict[str, Service]:
    from towline.kube.cluster import connect, watching
    from towline_services.applier.service import Applier
    from towline_services.status_patcher.service import StatusPatcher
    from towline_services.watcher.service import Watcher

    settings = dependencies.settings
    agent = f"towline-{scope.current.get().service}"
    client = await stack.enter_async_context(connect(settings, agent))
    _log.info("using %s", client.transport.destination)
    if to_install:
        from towline_services.cli.installation import Installation

        await Installation(client, settings, _log.info).install(to_install)
    cluster = stack.enter_context(watching(client, settings))
    classes = (Watcher, Applier, StatusPatcher)
    return {cls.name: cls(dependencies, cluster) for cls in classes if cls.name in names}
