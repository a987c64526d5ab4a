"""An explanation as text."""

import itertools
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from rich.text import Text

from towline_services.admin.explain.tree import Explanation, Node
from towline_services.admin.terminal import STATE_STYLES, console, line

_LISTED = 5
"""Ready children of one slot. Any other is always listed."""
_SAID_BY_THE_TREE = ("Ready", "Synced", "Paused")


def display(found: Explanation, everything: bool) -> Text:
    lines = list(_node(found.tree, "", "", None, everything))
    if found.events:
        lines += [Text(), line("Events", "bold")]
    for event in found.events:
        times = f" (x{event.count})" if event.count > 1 else ""
        reason = line(event.reason, "yellow" if event.type == "Warning" else "")
        said = line(f"  {event.object}: {event.message}{times}")
        lines.append(Text.assemble(line(f"  {_age(event.time):>4} ago  ", "dim"), reason, said))
    traces = line(
        found.traces or "set TOWLINE_JAEGER_URL for a link", "" if found.traces else "dim"
    )
    return Text("\n").join([*lines, Text(), Text.assemble(line("Traces  ", "bold"), traces)])


def _node(node: Node, lead: str, indent: str, above: Node | None, whole: bool) -> Iterator[Text]:
    tee, corner, pipe = (
        ("|- ", "`- ", "|  ") if console().options.ascii_only else ("├─ ", "└─ ", "│  ")
    )
    far = node.namespace and (above is None or above.namespace != node.namespace)
    name = f"{node.kind} {node.namespace + '/' if far else ''}{node.name}".strip()
    yield Text.assemble(
        line(lead, "dim"),
        line(f"{node.slot}: " if node.slot else ""),
        line(name, "bold" if node.children or above is None else ""),
        "  ",
        line(node.state, STATE_STYLES.get(node.state, "")),
        line(f"  {why}" if (why := _own_reason(node)) else ""),
    )
    aside = line(indent + (pipe if node.children else "   "), "dim")
    for warning in node.warnings:
        yield aside + line(f"! {warning}", "yellow")
    for note in node.notes:
        yield aside + line(note, "dim")
    for each in node.conditions:
        if each["type"] not in _SAID_BY_THE_TREE:
            why = each.get("message") or each.get("reason") or ""
            yield aside + line(f"{each['type']}={each.get('status')}  {why}".strip(), "dim")
    rows = list(node.children if whole else _folded(node.children))
    for position, child in enumerate(rows, 1):
        branch, below = (corner, "   ") if position == len(rows) else (tee, pipe)
        yield from _node(child, indent + branch, indent + below, node, whole)


def _own_reason(node: Node) -> str:
    """A parent's message, unless it only repeats what the lines beneath it say."""
    rest = node.message
    for child in node.children:
        for repeat in (f'slot "{child.slot}": {child.message}', f"{child.slot}: {child.message}"):
            rest = rest.replace(repeat, "") if child.message else rest
    rest = "; ".join(filter(None, map(str.strip, rest.split(";"))))
    return "" if rest.startswith("and ") and rest.endswith(" more") else rest


def _folded(children: Sequence[Node]) -> Iterator[Node]:
    for slot, group in itertools.groupby(children, key=lambda child: child.slot):
        ready = 0
        for child in group:
            ready += child.state == "Ready"
            if child.state != "Ready" or ready <= _LISTED or not child.name:
                yield child
        if ready > _LISTED:
            yield Node("", "", "", f"and {ready - _LISTED:,} more", "Ready", slot=slot)


def _age(time: str) -> str:
    seconds = max(0, int((datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()))
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"
