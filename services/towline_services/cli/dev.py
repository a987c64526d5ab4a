"""`towline dev` and `towline new`: the commands that start and carry a day's work."""

import json
from pathlib import Path

import click

from towline.protocol.settings import Settings
from towline_services.cli.options import CLUSTER, INSTALLATION, REVISION, with_settings

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(short_help="Start an operator project, with tests and a Dockerfile.")
@click.argument("name")
@click.option("--kind", help="The parent's kind. Default: NAME in CamelCase.")
@click.option("--group", default="example.com", show_default=True, help="Its API group.")
def new(name: str, kind: str | None, group: str) -> None:
    """Start an operator in the new folder NAME, with a sample, tests and a Dockerfile."""
    from towline_services.cli.scaffold import create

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
def dev(target: str, samples: tuple[Path, ...], no_jaeger: bool) -> None:
    """Run TARGET on a private cluster, and reload it on every edit.

    Starts an API server, NATS, Jaeger and the four services on loopback. Your own cluster is never
    touched. An edit that does not load leaves the earlier code running. Ctrl-C removes it all.
    """
    from towline_services.cli.dev_session import develop

    develop(target, samples, jaeger=not no_jaeger)


@click.command("dev-install", hidden=True)
@click.argument("target")
@click.argument("samples", type=Path, nargs=-1)
@click.option("--report", type=Path, help="Where to say what was done. With none, only load.")
@with_settings(INSTALLATION, REVISION, CLUSTER)
def dev_install(
    settings: Settings, target: str, samples: tuple[Path, ...], report: Path | None
) -> None:
    """`dev` runs this for each edit, since only a new process is sure to load the new code."""
    import asyncio

    from towline import targets
    from towline_services.cli.dev_install import install

    operators = targets.load(target)
    if report is not None:
        report.write_text(json.dumps(asyncio.run(install(settings, operators, samples))))


COMMANDS = [new, dev, dev_install]
