"""The commands that run services: one each, or all four in one process."""

import contextlib
import dataclasses

import click

from towline.authoring.rollout import Rollout
from towline.protocol.settings import Settings
from towline_services.cli.options import (
    CLUSTER,
    INSTALLATION,
    ISSUING,
    LISTENING,
    NATS,
    REVISION,
    SERVING,
    TUNING,
    WEBHOOKS,
    allow_data_loss,
    with_rollout,
    with_settings,
)

_generic = with_settings(INSTALLATION, CLUSTER, TUNING, NATS, SERVING)


@click.command()
@_generic
def watcher(settings: Settings) -> None:
    """Watch parents and children, and schedule reconciles."""
    from towline_services.cli.process import serve

    serve(settings, ["watcher"])


@click.command()
@click.argument("target")
@with_settings(INSTALLATION, REVISION, NATS, SERVING, WEBHOOKS)
def renderer(settings: Settings, target: str) -> None:
    """Run TARGET's code. It needs no cluster credentials."""
    from towline import targets
    from towline_services.cli.process import serve

    serve(settings, ["renderer"], targets.load(target), target)


@click.command()
@_generic
def applier(settings: Settings) -> None:
    """Write and prune children."""
    from towline_services.cli.process import serve

    serve(settings, ["applier"])


@click.command("status-patcher")
@_generic
def status_patcher(settings: Settings) -> None:
    """Write status and Events."""
    from towline_services.cli.process import serve

    serve(settings, ["status-patcher"])


@click.command()
@click.argument("target")
@click.option("--no-install", is_flag=True, help="Use the CRDs and Controllers that are there.")
@allow_data_loss
@with_rollout
@with_settings(INSTALLATION, REVISION, CLUSTER, TUNING, NATS, SERVING, ISSUING, LISTENING)
def run(
    settings: Settings,
    target: str,
    no_install: bool,
    allow_data_loss: bool,
    rollout: Rollout | None,
) -> None:
    """Install TARGET, then run all four services in this process.

    With no NATS_URL it starts a private nats-server on loopback.
    """
    from towline import targets
    from towline_services.cli.process import ALL, serve

    if no_install and (rollout or allow_data_loss):
        raise click.UsageError("--rollout and --allow-data-loss act on an install; drop one side")
    operators = targets.pace(targets.load(target), rollout)
    with contextlib.ExitStack() as stack:
        if not settings.nats_url:
            from towline.sandbox import choice

            private = stack.enter_context(choice.nats_server())
            settings = dataclasses.replace(settings, nats_url=private.url)
        serve(
            settings,
            ALL,
            operators,
            target,
            install=not no_install,
            allow_data_loss=allow_data_loss,
        )


COMMANDS = [watcher, renderer, applier, status_patcher, run]
