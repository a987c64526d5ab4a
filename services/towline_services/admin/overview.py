"""`towline status`: Controllers and parents from the cluster, and replicas and queues from NATS."""

from collections import Counter

import msgspec
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from towline.bus import queues, subjects
from towline.bus.connection import BUS_ERRORS, Connection
from towline.bus.presence import BEAT_SECONDS, Presence
from towline.bus.subjects import Hop
from towline.features.rollout.record import trouble
from towline.kube.client import Client
from towline.kube.cluster import connect
from towline.kube.errors import tolerating
from towline.protocol.controller import ControllerResource
from towline.protocol.errors import TowlineError
from towline.protocol.settings import Settings
from towline_services.admin.parents import installed_controllers, parents_of
from towline_services.admin.summary import controller_trouble, parent_state
from towline_services.admin.terminal import STATE_STYLES, line

_SERVICES = ("watcher", "renderer", "applier", "status-patcher")


class Row(msgspec.Struct):
    """None stands for what could not be learnt."""

    name: str
    parent: str
    revision: str
    ready: bool
    message: str
    parents: dict[str, int] | None = None
    renderers: int | None = None
    queues: dict[str, int] | None = None
    """Work that waits in the watcher, and that is waiting or in hand at each hop."""


class Overview(msgspec.Struct):
    controllers: list[Row]
    replicas: dict[str, int] | None = None
    versions: dict[str, list[str]] | None = None
    """By service, the Towline version of each replica."""
    notes: list[str] = []


async def survey(settings: Settings) -> Overview:
    async with connect(settings, "towline-status") as client:
        everywhere = await installed_controllers(client, settings.namespace)
        if everywhere is None:
            raise TowlineError(f"you may not list the Controllers in {settings.namespace}")
        controllers = [c for c in everywhere if c.metadata.namespace == settings.namespace]
        found = Overview([await _row(client, each) for each in controllers])
    for each in controllers:
        if waiting := trouble(each.metadata.name, each.release) if each.release else None:
            found.notes.append(f"{each.metadata.name}: {waiting[1]}")
    if not controllers:
        others = ", ".join(sorted({each.metadata.namespace for each in everywhere}))
        hint = f"--towline-namespace has some in {others}" if others else "run `towline install`"
        found.notes.append(f"There is no Controller in {settings.namespace}; {hint}.")
    elif not settings.nats_url:
        found.notes.append("Set NATS_URL to see the queues and the replicas.")
    else:
        try:
            await _ask_the_bus(settings, controllers, found)
        except (TowlineError, *BUS_ERRORS) as error:
            found.notes.append(f"The queues are unknown: {error or 'NATS did not answer'}")
    return found


async def _row(client: Client, controller: ControllerResource) -> Row:
    spec, why = controller.in_effect.spec, controller_trouble(controller)
    row = Row(controller.metadata.name, spec.parent.kind, spec.revision, not why, why)
    with tolerating(400, 403, 404):
        states: Counter[str] = Counter()
        async for each in parents_of(client, controller):
            states[
                parent_state(msgspec.json.decode(each.body))[0] if spec.status else "Served"
            ] += 1
        row.parents = dict(sorted(states.items()))
    return row


async def _ask_the_bus(
    settings: Settings, controllers: list[ControllerResource], found: Overview
) -> None:
    async with Connection(settings, "status", patient=False) as connection:
        presence = Presence(connection)
        presence.controllers = lambda: {each.metadata.name: each for each in controllers}
        await presence.listen()
        await presence.call_roll(BEAT_SECONDS / 2)
        if not all(map(presence.alive, _SERVICES)):  # a busy replica may be slow to answer
            await presence.call_roll(2 * BEAT_SECONDS)
        found.replicas = {service: len(presence.alive(service)) for service in _SERVICES}
        found.versions = {s: sorted(b.version or "?" for b in presence.alive(s)) for s in _SERVICES}
        for row in found.controllers:
            beats = presence.alive("watcher")
            shards = [each for beat in beats for each in beat.shards if each.controller == row.name]
            row.renderers = presence.renderers(row.name, row.revision)
            if not row.renderers and row.ready:  # its status is as old as the last status-patcher
                row.ready, row.message = (
                    False,
                    f'no renderer of revision "{row.revision}" is running',
                )
            if shards and "Served" in (row.parents or ()):  # only the watcher knows their states
                row.parents = dict(sum((Counter(each.parents) for each in shards), Counter[str]()))
            depths = {"watcher": sum(each.queued for each in shards)}
            for hop in Hop:
                queue = subjects.queue(hop, settings.namespace, row.name, row.revision)
                depths[hop.value] = sum(await queues.depth(connection, queue) or ())
            row.queues = depths
        watched = (shard for beat in presence.alive("watcher") for shard in beat.shards)
        found.notes += sorted({f"Warning: {shard.warning}" for shard in watched if shard.warning})


def display(found: Overview) -> RenderableType:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in ("CONTROLLER", "KIND", "REVISION", "READY", "RENDERERS", "QUEUED", "PARENTS"):
        table.add_column(heading, overflow="fold", no_wrap=False)
    below = []
    for row in found.controllers:
        states = (
            line(f"{n:,} {s}", STATE_STYLES.get(s, "")) for s, n in (row.parents or {}).items()
        )
        queued = ", ".join(f"{n:,} {hop}" for hop, n in (row.queues or {}).items() if n)
        table.add_row(
            *map(line, (row.name, row.parent, row.revision)),
            line("yes", "green") if row.ready else line("no", "red"),
            "?" if row.renderers is None else str(row.renderers),
            "?" if row.queues is None else queued or "0",
            "?" if row.parents is None else Text(", ").join(states) or "0",
        )
        if row.message:
            below.append(line(f"{row.name}: {row.message}", "red"))
    if found.replicas is not None:
        counts = (line(f"{n} {name}", "" if n else "red") for name, n in found.replicas.items())
        below.append(Text("Replicas: ") + Text(", ").join(counts))
    if found.versions:
        running = (f"{name} {', '.join(each)}" for name, each in found.versions.items() if each)
        below.append(line(f"Versions: {'; '.join(running) or 'none'}"))
    below += [line(note, "dim") for note in found.notes]
    return Group(table, Text(), *below) if found.controllers else Group(*below)
