"""`towline migrate`, `towline issuer` and `towline nats-issuer`."""

import asyncio
import contextlib
import signal
import sys
from pathlib import Path

import click

from towline.protocol.errors import TowlineError
from towline.protocol.names import DNS_LABEL
from towline.protocol.settings import Settings
from towline.telemetry import scope
from towline_services.cli.options import CLUSTER, INSTALLATION, ISSUING, SERVING, with_settings


@click.command(short_help="Store every object of TARGET's kinds in the current version.")
@click.argument("target")
@with_settings(CLUSTER)
def migrate(settings: Settings, target: str) -> None:
    """Store every object of TARGET's kinds in the current version, so that an old one can go.

    The operator must be running, to convert them. Exits 1 if an object could not be rewritten.
    """
    from towline import targets
    from towline.kube.cluster import connect
    from towline_services.admin import migration
    from towline_services.admin.terminal import say

    operators = targets.load(target, to_run=False)

    async def run() -> bool:
        async with connect(settings, "towline-migrate") as client:
            say(f"Using {client.transport.destination}")
            return await migration.migrate(client, operators, say)

    sys.exit(not asyncio.run(run()))


@click.command(short_help="Issue and renew an operator's webhook certificate.")
@click.argument("operator")
@click.option("--crd", "crds", multiple=True, help="A CRD that it converts. May be repeated.")
@with_settings(INSTALLATION, CLUSTER, ISSUING, SERVING)
def issuer(settings: Settings, operator: str, crds: tuple[str, ...]) -> None:
    """Issue and renew the webhook certificate of the operator of that name, and each caBundle.

    `towline manifests` runs this beside the renderer, and `towline run` includes it.
    """
    if not DNS_LABEL.fullmatch(operator):
        raise TowlineError(f"{operator!r} is not an operator's name")
    with contextlib.suppress(asyncio.CancelledError):
        asyncio.run(_issue(settings, operator, crds))


async def _issue(settings: Settings, operator: str, crds: tuple[str, ...]) -> None:
    from towline.kube.cluster import connect
    from towline.kube.informer import Informers
    from towline.protocol.webhooks import Endpoint
    from towline.service.probes import serve_probes
    from towline_services.issuer.service import Issuer

    _begin_issuing()
    endpoint = Endpoint(operator, settings.namespace, settings.webhook_url)
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(connect(settings, "towline-issuer"))
        service = Issuer(client, settings, endpoint, crds)
        if settings.http_port is not None:
            await stack.enter_async_context(serve_probes(settings, str, lambda: service.problem))
        await service.run(stack.enter_context(contextlib.closing(Informers(client))))


@click.command("nats-issuer", short_help="Keep the certificate and the users of deploy/'s NATS.")
@click.argument("folder", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@with_settings(INSTALLATION, CLUSTER, SERVING)
def nats_issuer(settings: Settings, folder: Path) -> None:
    """Keep the certificate and the users of a NATS server, in Secrets and in FOLDER.

    deploy/ runs this in each NATS Pod. The server includes FOLDER/access.conf, and writes its
    process id to FOLDER/nats.pid, so that it can be told to reload.
    """
    with contextlib.suppress(asyncio.CancelledError):
        asyncio.run(_issue_for_nats(settings, folder))


async def _issue_for_nats(settings: Settings, folder: Path) -> None:
    from towline.kube.cluster import connect, watching
    from towline.service.probes import serve_probes
    from towline_services.issuer.bus import BusIssuer

    _begin_issuing()
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(connect(settings, "towline-issuer"))
        cluster = stack.enter_context(watching(client, settings))
        service = BusIssuer(cluster, settings.namespace, folder)
        if settings.http_port is not None:
            await stack.enter_async_context(serve_probes(settings, str, lambda: service.problem))
        await service.run()


def _begin_issuing() -> None:
    scope.narrow(service="issuer")
    task = asyncio.current_task()
    assert task is not None
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)


COMMANDS = [migrate, issuer, nats_issuer]
