"""The commands that show what an operator does, would do or has done. None of them writes."""

import asyncio
import contextlib
import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from towline.authoring.rollout import Rollout
from towline.protocol.settings import Settings
from towline_services.cli.options import (
    CLUSTER,
    INSTALLATION,
    NATS,
    check_namespace,
    with_rollout,
    with_settings,
)

if TYPE_CHECKING:
    from towline.documents import Document

_output = click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Default: text."
)


def _read(name: str, *, may_be_empty: bool = False) -> "list[Document]":
    """A file named - is standard input."""
    from towline.documents import DocumentError, parse_documents, read_documents
    from towline.documents.limits import MAX_BYTES

    if name == "-":
        name = "standard input"
        found = parse_documents(sys.stdin.buffer.read(MAX_BYTES + 1), name)
    else:
        found = read_documents(Path(name))
    if not (found or may_be_empty):
        raise DocumentError(name, None, "it is empty")
    return found


@click.command(short_help="Print what TARGET makes of a parent, with no cluster.")
@click.argument("target")
@click.argument("parent")
@click.option(
    "--observed",
    metavar="FILE",
    multiple=True,
    help="Live children and related objects, as from `kubectl get -o yaml`. May be repeated.",
)
@click.option(
    "--steps", is_flag=True, help="Run the steps and probes too, with their real effects."
)
@click.option(
    "--assume-ready",
    is_flag=True,
    help="Take each child that is not observed to be there and ready.",
)
@click.option(
    "--now",
    type=datetime.fromisoformat,
    metavar="TIME",
    help="The time for schedules, like 2030-01-01T03:00:00Z. With no zone it is UTC.",
)
def render(
    target: str,
    parent: str,
    observed: tuple[str, ...],
    steps: bool,
    assume_ready: bool,
    now: datetime | None,
) -> None:
    """Print what TARGET makes of the parents in the file PARENT, with no cluster.

    The output is a YAML stream: each parent with its status, then its children. A file named - is
    standard input. Exits 1 if a slot failed, and 2 for bad input.
    """
    from towline import targets
    from towline.generate.yaml_stream import dump_documents
    from towline.testing.offline import render_all
    from towline_services.admin.terminal import console, line

    operators = targets.load(target, offline=True)
    now = now and now.replace(tzinfo=now.tzinfo or UTC)
    given = _read(parent)
    live = [document for name in observed for document in _read(name, may_be_empty=True)]
    with contextlib.redirect_stdout(sys.stderr):  # a slot's print must not land in the YAML
        results = render_all(
            operators, given, live, steps=steps, assume_ready=assume_ready, now=now
        )
    for each in results:
        click.echo(dump_documents([each.parent, *each.children]).encode(), nl=False)
        name = f"{each.parent['kind']} {each.parent['metadata']['name']}"
        notes = [(f"{slot} waits: {why}", "dim") for slot, why in each.waiting.items()]
        for verb, functions in (
            ("makes", each.externals),
            ("patches", each.patches),
            ("deletes", each.deletes),
        ):
            for function, objects in functions.items():
                notes += [(f"{function} {verb} {json.dumps(what)}", "cyan") for what in objects]
        notes += [(f"warning: {warning}", "yellow") for warning in each.warnings]
        notes += [(f"{slot} failed: {why}", "red") for slot, why in each.failed.items()]
        for text, style in notes:
            console(stderr=True).print(line(f"{name}: {text}", style))
    sys.exit(any(each.failed for each in results))


@click.command(short_help="Show what TARGET would change across every live parent.")
@click.argument("target")
@click.option("-n", "--namespace", "only", callback=check_namespace, help="Only the parents there.")
@click.option(
    "-f",
    "--filename",
    "files",
    metavar="FILE",
    multiple=True,
    help="Show what applying the edited or new parents in it would do. May be repeated.",
)
@click.option("--all", "everything", is_flag=True, help="Show each child and value, ungrouped.")
@_output
@with_rollout
@with_settings(INSTALLATION, CLUSTER)
def diff(
    settings: Settings,
    target: str,
    only: str | None,
    files: tuple[str, ...],
    everything: bool,
    output: str,
    rollout: Rollout | None,
) -> None:
    """Show what TARGET would create, change and delete across every live parent.

    With -f, show that for an edit of a parent, before it is applied. It uses server-side dry runs,
    writes nothing and runs no step. Exits 1 if anything would change or newly fail.
    """
    from towline import targets
    from towline_services.admin.diff import command, display
    from towline_services.admin.terminal import console, print_json

    edited = [document for name in files for document in _read(name)]
    operators = targets.pace(targets.load(target), rollout)
    with display.progress() as advance, contextlib.redirect_stdout(sys.stderr):
        found = asyncio.run(command.diff(settings, operators, only, advance, edited))
    if output == "json":
        print_json(found)
    else:
        console().print(*display.lines(found, everything), sep="\n")
    sys.exit(bool(found.changes or found.failures))


@click.command(short_help="Show a parent's children, and why any waits or failed.")
@click.argument("parent", metavar="KIND/NAME")
@click.argument("name", required=False, metavar="")
@click.option("-n", "--namespace", "where", callback=check_namespace, help="Else the context's.")
@click.option("-w", "--watch", is_flag=True, help="Show it again whenever it changes.")
@click.option("--all", "everything", is_flag=True, help="List every child of a long slot.")
@click.option(
    "--jaeger-url", envvar="TOWLINE_JAEGER_URL", show_envvar=True, help="Jaeger's UI, for a link."
)
@_output
@with_settings(INSTALLATION, CLUSTER)
def explain(
    settings: Settings,
    parent: str,
    name: str | None,
    where: str | None,
    watch: bool,
    everything: bool,
    jaeger_url: str | None,
    output: str,
) -> None:
    """Show a parent's tree of children, why each waits or failed, and its Events and traces.

    KIND is as for kubectl: WebApp, webapps, wa or webapps.example.com.
    """
    from towline.protocol.names import is_path_segment
    from towline_services.admin.explain import command

    kind, _, name = (f"{parent}/{name}" if name else parent).partition("/")
    if not kind or not is_path_segment(name):
        raise click.UsageError("name the parent as KIND/NAME, such as webapp/storefront")
    question = command.Question(kind, name, where, jaeger_url, output == "json", everything, watch)
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(command.explain(settings, question))


@click.command(short_help="Show each controller's parents, queues and renderers.")
@_output
@with_settings(INSTALLATION, CLUSTER, NATS)
def status(settings: Settings, output: str) -> None:
    """Show each controller: its parents by state, its queues and its renderers.

    Queues and renderers are known only with NATS_URL.
    """
    from towline_services.admin import overview
    from towline_services.admin.terminal import console, print_json

    found = asyncio.run(overview.survey(settings))
    if output == "json":
        print_json(found)
    else:
        console().print(overview.display(found))


COMMANDS = [render, diff, explain, status]
