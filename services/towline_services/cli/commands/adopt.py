"""`towline adopt`."""

import asyncio
import sys

import click

from towline.protocol.errors import TowlineError
from towline.protocol.names import is_path_segment
from towline.protocol.settings import Settings
from towline_services.cli.options import CLUSTER, INSTALLATION, check_namespace, with_settings


@click.command(short_help="Hand parents the objects that block them, as after a restore.")
@click.argument("parent", metavar="[KIND/NAME]", required=False, default="")
@click.option("-n", "--namespace", "where", callback=check_namespace, help="Else the context's.")
@click.option("-A", "--all-namespaces", "everywhere", is_flag=True, help="Every parent.")
@click.option("--unmarked", is_flag=True, help="Also objects that Towline did not make.")
@click.option("--yes", is_flag=True, help="Hand them over. Without it, nothing is written.")
@with_settings(INSTALLATION, CLUSTER)
def adopt(
    settings: Settings, parent: str, where: str | None, everywhere: bool, unmarked: bool, yes: bool
) -> None:
    """List the objects that have the name of a parent's child, but are not its own.

    With --yes, those that carry the marks of a parent that no longer exists are handed over in
    place. --unmarked includes the rest, for a move from kopf or Helm. The child of a parent that
    exists is never taken. Exits 1 if an object was offered and the services did not adopt it.
    """
    from towline.kube.cluster import connect
    from towline_services.admin.adoption import Adoption, Request
    from towline_services.admin.parents import installed_controllers
    from towline_services.admin.terminal import say

    kind, _, name = parent.partition("/")
    if parent and not (kind and is_path_segment(name)):
        raise click.UsageError("name the parent as KIND/NAME, such as webapp/storefront")
    if where and everywhere:
        raise click.UsageError("give -n or -A, not both")

    async def run() -> bool:
        async with connect(settings, "towline-adopt") as client:
            if yes:
                say(f"Using {client.transport.destination}")
            controllers = await installed_controllers(client, settings.namespace)
            if controllers is None:
                raise TowlineError(f"you may not list the Controllers in {settings.namespace}")
            namespace = "" if everywhere else where or client.transport.default_namespace
            request = Request(kind, name, namespace, unmarked, yes)
            return await Adoption(client, controllers, settings.namespace, request, say).run()

    sys.exit(not asyncio.run(run()))


COMMANDS = [adopt]
