"""Reading a release's progress from its Controller."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import Literal

import msgspec
from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from towline.features.rollout import approvals
from towline.features.rollout.record import trouble
from towline.features.rollout.start import why_not_started
from towline.kube.client import Client
from towline.kube.cluster import connect
from towline.kube.errors import ApiError
from towline.protocol import marks
from towline.protocol.controller import ControllerResource
from towline.protocol.errors import TowlineError
from towline.protocol.settings import Settings
from towline_services.admin.installation import Installation
from towline_services.admin.summary import controller_trouble
from towline_services.admin.terminal import console, count, line

_POLL_SECONDS = 0.5
_STYLES = {"Complete": "green", "Progressing": "cyan", "Halted": "red", "Holding": "yellow"}


class Progress(msgspec.Struct):
    controller: str
    state: Literal["Complete", "Progressing", "Halted", "Holding"]
    release: str = ""
    message: str = ""
    batch: int = 0
    parents: int = 0
    reached: int = 0
    unready: list[str] = []
    held: int = 0
    held_objects: list[str] = []
    losses: list[str] = []
    """These three lists have only the first few."""


def progress(controller: ControllerResource) -> Progress:
    name, record = controller.metadata.name, controller.release
    unserved = controller_trouble(controller)
    if (waiting := why_not_started(controller)) or record is None:
        return Progress(name, "Progressing", message=waiting if record else unserved or waiting)
    found = Progress(
        name,
        "Progressing",
        record.name,
        unserved,
        record.batch,
        record.parents,
        record.parents - record.pending,
        record.unready,
        record.held,
        record.held_objects,
        record.losses,
    )
    # An approval is stored before it has any effect.
    is_taking_effect = (
        approvals.by_name(controller, record)
        or approvals.by_list(controller, record)
        or not {each.id for each in record.holds}.isdisjoint(record.approved)
        or (record.held and approvals.approves_everything(controller))
    )
    allowed = controller.metadata.annotations.get(marks.ALLOW_DATA_LOSS, "")
    acting = msgspec.structs.replace(record, erasable=0) if record.is_named_by(allowed) else record
    conditions = controller.status.conditions if controller.status else []
    if conflict := next((each for each in conditions if each.type == "BuildConflict"), None):
        found.message = conflict.message
    elif unserved or is_taking_effect:
        pass
    elif stuck := trouble(name, acting):
        found.state, found.message = "Halted" if acting.phase == "Halted" else "Holding", stuck[1]
    elif record.phase == "Complete" and not (record.held or record.erasable):
        found.state = "Complete"
    return found


async def look(settings: Settings, name: str, *, wait: bool, patience: float | None) -> Progress:
    """With `wait`, it shows a bar at a terminal, else a line for each change, on standard error."""
    errors, began, said = console(stderr=True), time.monotonic(), ""
    async with connect(settings, "towline-rollout") as client:
        found = progress(await find(client, settings, name))
        live = Live(console=errors, transient=True, redirect_stdout=False)
        with live if wait and errors.is_terminal else contextlib.nullcontext():
            while wait and found.state == "Progressing":
                if patience and time.monotonic() - began > patience:
                    raise TowlineError(f"still going after {patience:g} s: {_headline(found)}")
                if errors.is_terminal:
                    live.update(_bar(found))
                elif said != (said := _headline(found)):
                    errors.print(line(said))
                await asyncio.sleep(_POLL_SECONDS)
                try:
                    found = progress(await find(client, settings, found.controller))
                except ApiError as error:
                    if not error.passing:
                        raise
    return found


async def find(client: Client, settings: Settings, name: str) -> ControllerResource:
    """By its name or, if only one fits, by its operator's or its parents' kind."""
    installed = await Installation(client, settings, print).controllers()
    named = [each for each in installed if each.metadata.name == name] or [
        each
        for each in installed
        if name.lower() in (each.spec.operator, each.spec.parent.kind.lower())
    ]
    if len(named) != 1:
        names = ", ".join(each.metadata.name for each in named or installed)
        hint = f"name one of {names}" if names else "see --towline-namespace"
        raise TowlineError(f'there is no Controller "{name}" in {settings.namespace}; {hint}')
    return named[0]


def lines(found: Progress) -> Iterator[RenderableType]:
    release = f"release {found.release} is " if found.release else ""
    yield line(f"{found.controller}: {release}") + line(found.state, _STYLES[found.state])
    if found.parents:
        yield _bar(found) if console().is_terminal else line(_reached(found))
    if found.unready:
        yield line("Not Ready again yet:", "bold")
        yield from (line(f"  {name}") for name in found.unready)
    if found.held:
        yield line(f"{count(found.held, 'change')} held:", "bold")
        yield from (line(f"  {name}", "yellow") for name in found.losses)
        if more := found.held - len(found.losses):
            yield line(f"  and {more:,} more; `towline diff --all` lists them")
    if found.message:
        yield line(found.message)


def _reached(found: Progress) -> str:
    return f"{found.reached:,} of {count(found.parents, 'parent')} reached, batch {found.batch}"


def _headline(found: Progress) -> str:
    if found.message or not found.parents:
        return found.message or "looking at each parent"
    if not found.unready:
        return _reached(found)
    return f"{_reached(found)}; {found.unready[0]} is not Ready again yet; see `towline explain`"


def _bar(found: Progress) -> Table:
    row = Table.grid(padding=(0, 1))
    bar = ProgressBar(total=found.parents or None, completed=found.reached, width=30)
    row.add_row(bar, line(_headline(found) if found.state == "Progressing" else _reached(found)))
    return row
