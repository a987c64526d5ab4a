"""How the tools write to a terminal, a pipe or a file.

Everything is printed as `Text`, so nothing from a cluster is ever read as markup. Lines are not
wrapped, so a pipe gets one fact a line. rich honours NO_COLOR and FORCE_COLOR.
"""

import functools
import json
import os
import sys

import click
import msgspec
from rich.console import Console
from rich.text import Text

from towline.telemetry.logs import printable

STATE_STYLES = {
    "Ready": "green",
    "Progressing": "cyan",
    "Waiting": "yellow",
    "Paused": "yellow",
    "Deleting": "yellow",
    "Skipped": "dim",
    "Failed": "red",
}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit 1, which `diff` uses to mean "changes"


@functools.cache
def console(*, stderr: bool = False) -> Console:
    return _Console(
        stderr=stderr,
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        width=None if (sys.stderr if stderr else sys.stdout).isatty() else 1000,
    )


def line(text: str, style: str = "") -> Text:
    """One line, whatever `text` holds."""
    return Text(printable(text).replace("\n", " ").encode(errors="replace").decode(), style)


def say(text: str) -> None:
    click.echo(printable(text))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun if number == 1 else noun + 's'}"


def print_json(value: object, *, one_line: bool = False) -> None:
    """In ASCII, so that no character in it can drive a terminal."""
    text = json.dumps(msgspec.to_builtins(value), indent=None if one_line else 2)
    click.echo(text.replace("\x7f", "\\u007f"))
