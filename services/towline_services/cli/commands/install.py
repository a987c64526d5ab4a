"""`towline install` and `towline uninstall`."""

import asyncio

import click

from towline.authoring.rollout import Rollout
from towline.protocol.settings import Settings
from towline_services.cli.options import (
    CLUSTER,
    INSTALLATION,
    ISSUING,
    REVISION,
    allow_data_loss,
    with_rollout,
    with_settings,
)


@click.command()
@click.argument("target")
@click.option(
    "--take-over-crds",
    is_flag=True,
    help="Replace CRDs that Towline did not install, and adopt what Crossplane has composed.",
)
@allow_data_loss
@with_rollout
@with_settings(INSTALLATION, REVISION, CLUSTER, ISSUING)
def install(
    settings: Settings,
    target: str,
    take_over_crds: bool,
    allow_data_loss: bool,
    rollout: Rollout | None,
) -> None:
    """Apply TARGET's namespace, CRDs, webhooks and Controllers to the current cluster."""
    from towline import targets
    from towline.kube.cluster import connect
    from towline_services.admin.installation import Installation
    from towline_services.admin.terminal import say

    operators = targets.pace(targets.load(target, to_run=False), rollout)

    async def run() -> None:
        async with connect(settings, "towline-install") as client:
            say(f"Using {client.transport.destination}")
            xrds = []
            if take_over_crds:
                from towline_services.admin.takeover.command import take_over

                xrds = await take_over(
                    client, settings, target, operators, say, allow_data_loss=allow_data_loss
                )
            installation = Installation(client, settings, say)
            await installation.install(
                operators, take_over_crds=take_over_crds, allow_data_loss=allow_data_loss
            )
            if xrds:
                click.echo(
                    "Crossplane would take these back, so before it starts again run "
                    f"`kubectl delete --cascade=orphan --wait=false xrd {' '.join(xrds)}`"
                )

    asyncio.run(run())


@click.command()
@click.argument("target", required=False)
@click.option("--controller", "names", multiple=True, help="Remove this Controller, by name.")
@with_settings(INSTALLATION, CLUSTER)
def uninstall(settings: Settings, target: str | None, names: tuple[str, ...]) -> None:
    """Remove TARGET's Controllers and webhooks, and release their finalizers.

    No CRD, parent or child is deleted, and no finalizer function runs.
    """
    from towline import targets
    from towline.kube.cluster import connect
    from towline.operators.webhooks import Webhooks
    from towline_services.admin.installation import Installation
    from towline_services.admin.terminal import say
    from towline_services.admin.webhook_installation import uninstall_webhooks

    if target is None and not names:
        raise click.UsageError("give a TARGET, or a --controller")
    operators = targets.load(target, to_run=False) if target else []
    programs = targets.programs(operators)

    async def run() -> None:
        async with connect(settings, "towline-install") as client:
            say(f"Using {client.transport.destination}")
            if operators:
                await uninstall_webhooks(client, settings.namespace, Webhooks(operators), say)
            known = {program.name: program.spec for program in programs}
            await Installation(client, settings, say).uninstall([*known, *names], known)

    asyncio.run(run())


COMMANDS = [install, uninstall]
