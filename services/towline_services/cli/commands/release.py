"""`towline rollout` and `towline approve`."""

import asyncio
import sys

import click

from towline.protocol.settings import Settings
from towline_services.cli.options import CLUSTER, INSTALLATION, check_namespace, with_settings


@click.command(short_help="Show how far a release has got, and what it holds.")
@click.argument("controller")
@click.option("--wait", is_flag=True, help="Exit 0 when it is done, and 1 when halted or holding.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="With --wait: exit 2 after this long. Default: never.",
)
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
@with_settings(INSTALLATION, CLUSTER)
def rollout(
    settings: Settings, controller: str, wait: bool, timeout: float | None, output: str
) -> None:
    """Show how far CONTROLLER's release has got, and which deletes it holds."""
    from towline_services.admin import rollouts
    from towline_services.admin.terminal import console, print_json

    if timeout and not wait:
        raise click.UsageError("--timeout goes with --wait")
    found = asyncio.run(rollouts.look(settings, controller, wait=wait, patience=timeout))
    if output == "json":
        print_json(found)
    else:
        console().print(*rollouts.lines(found), sep="\n")
    sys.exit(wait and found.state != "Complete")


@click.command(short_help="Let held deletes go, and resume a halted rollout.")
@click.argument("name", metavar="CONTROLLER|KIND/NAME")
@click.option(
    "-n",
    "--namespace",
    "place",
    callback=check_namespace,
    help="With KIND/NAME. Default: the kubeconfig's.",
)
@click.option(
    "--allow-data-loss",
    is_flag=True,
    help="Also let Towline write to parents whose CRD has dropped a field, which erases it.",
)
@with_settings(INSTALLATION, CLUSTER)
def approve(settings: Settings, name: str, place: str | None, allow_data_loss: bool) -> None:
    """Let go of what CONTROLLER holds now, or of what it holds for one parent, and print it.

    For a CONTROLLER, that includes the same slots in parents that a paced rollout has yet to reach,
    and a halted rollout resumes. Whatever is held later needs another approval.
    """
    from towline_services.admin import approval
    from towline_services.admin.terminal import console, line

    approving = approval.approve(settings, name, place, allow_data_loss=allow_data_loss)
    console().print(*map(line, asyncio.run(approving)), sep="\n")


COMMANDS = [rollout, approve]
