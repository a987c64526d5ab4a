"""`towline dev` and `towline new`: the commands that start and carry a day's work."""

import contextlib
import json
import sys
from pathlib import Path

import click

from towline.protocol.errors import TowlineError
from towline.protocol.settings import Settings
from towline_services.cli.options import (
    CLUSTER,
    INSTALLATION,
    ISSUING,
    NATS,
    REVISION,
    SERVING,
    WEBHOOKS,
    with_settings,
)

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(short_help="Start an operator project, with tests and a Dockerfile.")
@click.argument("name")
@click.option("--kind", help="The parent's kind. Default: NAME in CamelCase.")
@click.option("--group", default="example.com", show_default=True, help="Its API group.")
def new(name: str, kind: str | None, group: str) -> None:
    """Start an operator in the new folder NAME, with a sample, tests and a Dockerfile."""
    from towline_services.admin.scaffold import create

    click.echo(create(Path(name), kind, group))


@click.command(short_help="Run TARGET on a private cluster, and reload it on edit.")
@click.argument("target")
@click.option(
    "--apply",
    "samples",
    type=_FILE,
    multiple=True,
    help="Apply this file's objects too, and again when it is edited. May be repeated.",
)
@click.option("--no-jaeger", is_flag=True, help="Start no Jaeger, and record no traces.")
@click.option("--context", metavar="NAME", help="Use this context's cluster, not a private one.")
def dev(target: str, samples: tuple[Path, ...], no_jaeger: bool, context: str | None) -> None:
    """Run TARGET on a private cluster, and reload it on every edit.

    Starts an API server, NATS, Jaeger and the four services on loopback. Your own cluster is never
    touched, unless --context names it. An edit that does not load leaves the earlier code running.
    Ctrl-C removes it all.
    """
    if sys.platform == "win32":
        raise TowlineError("`towline dev` does not run on Windows itself; use WSL")
    if context == "":
        raise click.BadParameter("it needs a context's name", param_hint="--context")
    from towline_services.admin.dev.session import develop

    develop(target, samples, context, jaeger=not no_jaeger)


@click.command("dev-renderer", hidden=True)
@click.argument("target")
@click.option("--reads", type=Path, required=True, help="Where to note the files that it reads.")
@with_settings(INSTALLATION, REVISION, NATS, SERVING, WEBHOOKS)
def dev_renderer(settings: Settings, target: str, reads: Path) -> None:
    from towline import targets
    from towline_services.admin.dev.reads import recording
    from towline_services.cli.process import serve

    with recording(reads):
        serve(settings, ["renderer"], targets.load(target), target)


@click.command("dev-install", hidden=True)
@click.argument("target")
@click.argument("samples", type=Path, nargs=-1)
@click.option("--report", type=Path, help="Where to say what was done. With none, only load.")
@click.option("--reads", type=Path, help="Where to note the files that loading it reads.")
@with_settings(INSTALLATION, REVISION, CLUSTER, ISSUING)
def dev_install(
    settings: Settings,
    target: str,
    samples: tuple[Path, ...],
    report: Path | None,
    reads: Path | None,
) -> None:
    """`dev` runs this for each edit, since only a new process is sure to load the new code."""
    import asyncio

    from towline import targets
    from towline_services.admin.dev.install import install
    from towline_services.admin.dev.reads import recording

    with recording(reads) if reads else contextlib.nullcontext():
        operators = targets.load(target)
    if report is not None:
        report.write_text(json.dumps(asyncio.run(install(settings, operators, samples))))


COMMANDS = [new, dev, dev_renderer, dev_install]
