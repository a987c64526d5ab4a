"""The `towline` command.

Each command imports what it needs when it runs. That keeps `--help` quick, and keeps the Kubernetes
client out of the renderer's process.
"""

import gc
import os
import sys
from typing import Any

import click

from towline.authoring.model import DefinitionError
from towline.protocol.errors import TowlineError
from towline.telemetry.logs import printable
from towline_services.cli.commands import (
    adopt,
    dev,
    generate,
    inspect,
    install,
    release,
    serve,
    webhooks,
)
from towline_services.cli.options import with_functions

_SECTIONS = {
    "Write": ("new", "dev", "render"),
    "Ship": ("diff", "crds", "manifests", "install", "rollout", "approve", "migrate", "uninstall"),
    "Look": ("explain", "status"),
    "Mend": ("adopt",),
    "Run": ("run", "watcher", "renderer", "applier", "status-patcher", "issuer", "nats-issuer"),
}
_LEFT_OUT = {
    "uvloop": "the services do not run on Windows itself; use WSL",
    **dict.fromkeys(
        ("filelock", "watchfiles"),
        "the service image has no sandbox; run `dev` outside it, and give `run` a NATS_URL",
    ),
}


class _Group(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rest = {name: command for name, command in self.commands.items() if not command.hidden}
        width = max(map(len, rest))
        sections = {title: [rest.pop(name) for name in names] for title, names in _SECTIONS.items()}
        for title, commands in (sections | {"More": list(rest.values())}).items():
            if commands:
                with formatter.section(title):
                    rows = [(f"{c.name:<{width}}", c.get_short_help_str(200)) for c in commands]
                    formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (TowlineError, DefinitionError) as error:
            click.echo(f"towline: {printable(str(error))}", err=True)
            sys.exit(2)
        except ModuleNotFoundError as error:
            if error.name not in _LEFT_OUT:
                raise
            click.echo(f"towline: {error.name} is not installed: {_LEFT_OUT[error.name]}", err=True)
            sys.exit(2)
        except BrokenPipeError:  # as when piped into `head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(0)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="towline")
def towline() -> None:
    """Kubernetes operators as typed Python functions, run by four services on NATS.

    TARGET is a Python file or module that holds one or more Operators, or a Crossplane YAML file
    or folder. A command that can't do its job says why, and exits 2.
    """


for _module in (adopt, dev, generate, inspect, install, release, serve, webhooks):
    for _command in _module.COMMANDS:
        _loads = any(each.name == "target" for each in _command.params)
        towline.add_command(with_functions(_command) if _loads else _command)


def main() -> None:
    gc.set_threshold(50_000, 10, 50)  # neither an import nor a reconcile leaves many cycles
    towline(prog_name="towline")
