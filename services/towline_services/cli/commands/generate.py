"""The commands that print YAML, and need no cluster."""

from typing import Any

import click

from towline.authoring.rollout import Rollout
from towline.protocol.settings import Settings
from towline.protocol.webhooks import Endpoint
from towline_services.cli.options import INSTALLATION, with_rollout, with_settings


@click.command()
@click.argument("target")
@with_settings(INSTALLATION)
def crds(settings: Settings, target: str) -> None:
    """Print the CRDs of TARGET's kinds."""
    from towline import targets
    from towline.generate.install import operator_crds
    from towline.generate.yaml_stream import dump_documents

    operators = targets.load(target, to_run=False)
    endpoint = Endpoint(min(each.name for each in operators), settings.namespace)
    click.echo(dump_documents(operator_crds(operators, endpoint)).encode(), nl=False)


@click.command()
@click.argument("target")
@click.option("--image", required=True, help="The image that runs TARGET's renderer.")
@click.option(
    "--target-in-image",
    metavar="TARGET",
    help="TARGET inside the image. Default: a file's own name, in the working directory.",
)
@click.option(
    "--revision",
    "chosen_revision",
    envvar="TOWLINE_REVISION",
    show_envvar=True,
    help="Default: worked out from the image.",
)
@click.option(
    "--replicas", type=click.IntRange(min=1), default=1, show_default=True, help="Renderers."
)
@click.option(
    "--kind",
    "declared",
    metavar="KIND.GROUP=PLURAL:SCOPE",
    multiple=True,
    help="The plural and scope (Namespaced or Cluster) of a kind that others define.",
)
@click.option(
    "--retired",
    metavar="KIND.GROUP",
    multiple=True,
    help="A former child kind: keep the rights to prune it.",
)
@click.option(
    "--retired-patch",
    "retired_patches",
    metavar="KIND.GROUP",
    multiple=True,
    help="A kind that is no longer patched: keep the rights to undo the patches.",
)
@click.option(
    "--allow-escalation",
    "escalate",
    is_flag=True,
    help="Let children that are roles or bindings give rights that the applier lacks.",
)
@click.option(
    "--issuer-image",
    metavar="IMAGE",
    help="Runs the issuer of the webhooks' certificate. Default: --image. The stock one will do.",
)
@click.option(
    "--cert-manager",
    metavar="Issuer/NAME",
    help="Have this Issuer or ClusterIssuer of cert-manager's issue that certificate.",
)
@with_rollout
@with_settings(INSTALLATION)
def manifests(
    settings: Settings,
    rollout: Rollout | None,
    target: str,
    image: str,
    target_in_image: str | None,
    chosen_revision: str | None,
    **options: Any,
) -> None:
    """Print TARGET's namespace, CRDs, RBAC, renderer and Controllers.

    They go on top of an installation of deploy/, which has NATS and the other three services.
    """
    from towline import targets
    from towline.generate.manifests import manifests
    from towline.generate.renderer import Source, source
    from towline.generate.yaml_stream import dump_documents

    operators, functions = targets.load_to_ship(target)
    options["functions"] = functions
    targets.pace(operators, rollout)
    if target_in_image:
        code = Source(target_in_image, {})
    else:
        code = source(target, functions.files, functions.beside)
    documents, notes = manifests(
        operators, code, image, namespace=settings.namespace, revision=chosen_revision, **options
    )
    for note in notes:
        click.echo(f"towline: {note}", err=True)
    click.echo(dump_documents(documents).encode(), nl=False)


COMMANDS = [crds, manifests]
