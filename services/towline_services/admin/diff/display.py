"""A diff as text. Like changes are shown once, and deletions last, where the eye lands."""

import contextlib
import difflib
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.text import Text

from towline.protocol.limits import shorten
from towline_services.admin.diff.result import Diff, Field, ObjectDiff, Remark
from towline_services.admin.terminal import console, count, line

_VERBS = {
    "create": ("+ create", "green"),
    "adopt": ("~ adopt", "cyan"),
    "relabel": ("~ relabel", "cyan"),
    "update": ("~ update", "yellow"),
    "patch": ("~ patch", "yellow"),
    "rerun": ("! RUN AGAIN for", "bold red"),
    "recreate": ("! DELETE AND RECREATE", "bold red"),
    "delete": ("- DELETE", "bold red"),
}
_NAMES = 3
_DELETED_NAMES = 20
_FIELDS = 25
_VARIANTS = 3
_VALUE_WIDTH = 100
_REPORT_SECONDS = 5


@contextlib.contextmanager
def progress() -> Iterator[Callable[[int, int], None]]:
    """On standard error: a bar at a terminal, else a line every few seconds."""
    errors, last = console(stderr=True), time.monotonic()
    columns = ("Comparing parents", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=errors, transient=True, redirect_stdout=False)
    task = bar.add_task("", total=None)

    def advance(done: int, total: int) -> None:
        nonlocal last
        bar.update(task, completed=done, total=total)
        if not errors.is_terminal and time.monotonic() - last > _REPORT_SECONDS:
            last = time.monotonic()
            errors.print(line(f"compared {done:,} of {total:,} parents"))

    with bar if errors.is_terminal else contextlib.nullcontext():
        yield advance


def lines(found: Diff, everything: bool) -> Iterator[Text]:
    groups: dict[object, list[ObjectDiff]] = {}
    for index, change in enumerate(sorted(found.changes, key=lambda c: [*_VERBS].index(c.verb))):
        paths = () if change.verb == "create" else tuple(field.path for field in change.fields)
        key = (change.verb, change.kind, change.parent.partition(" ")[0], change.slot, paths)
        groups.setdefault(index if everything else (key, change.held), []).append(change)
    for group in groups.values():
        yield from _group(group, everything)
        yield Text()
    yield from _remarks("Would fail", "bold red", found.failures, everything)
    yield from _remarks("Can't be predicted", "bold yellow", found.unknown, everything)
    yield from _remarks("Notes", "bold", found.notes, everything)
    yield _summary(found)


def _group(changes: Sequence[ObjectDiff], everything: bool) -> Iterator[Text]:
    first, (verb, style) = changes[0], _VERBS[changes[0].verb]
    names = [f"{c.namespace}/{c.name}".lstrip("/") for c in changes]
    what = f"{first.kind} {names[0]}" if len(names) == 1 else f"{len(names):,} of {first.kind}"
    of = first.parent if len(names) == 1 else first.parent.partition(" ")[0]
    origin = first.slot if first.verb == "rerun" else f'slot "{first.slot}" of {of}'
    origin = f"  ({origin})" if first.slot else ""
    held = line("  held until `towline approve`" if first.held else "", "bold yellow")
    yield line(f"{verb} {what}", style) + line(origin, "dim") + held
    if len(names) > 1 and first.verb in ("delete", "recreate"):
        yield from (line(f"    {name}", "red") for name in names[:_DELETED_NAMES])
        if len(names) > _DELETED_NAMES:
            yield line(f"    and {len(names) - _DELETED_NAMES:,} more; --all lists them", "red")
    elif len(names) > 1:
        yield line(f"    {_some(names)}", "dim")
    by_path: dict[str, Counter[Field]] = {}
    for field in (field for change in changes for field in change.fields):
        by_path.setdefault(field.path, Counter())[field] += 1
    for variants in list(by_path.values())[: None if everything else _FIELDS]:
        for field, times in variants.most_common(_VARIANTS):
            yield from _field(
                field, "" if times == len(changes) else f"  (in {times:,})", everything
            )
        if len(variants) > _VARIANTS:
            yield line(f"      and {count(len(variants) - _VARIANTS, 'other value')}", "dim")
    if len(by_path) > _FIELDS and not everything:
        yield line(f"    and {len(by_path) - _FIELDS} more fields; --all shows them", "dim")
    if first.verb == "update" and not by_path:
        yield line("    only Towline's own annotations change", "dim")


def _field(field: Field, share: str, whole: bool) -> Iterator[Text]:
    if field.before and field.after and (texts := _texts(field.before, field.after)):
        yield line(f"    ~ {field.path}:") + line(share, "dim")
        changed = list(difflib.unified_diff(*texts, n=1, lineterm=""))[2:]
        for text in changed[: None if whole else _FIELDS]:
            yield line(f"        {text}", {"+": "green", "-": "red"}.get(text[0], "dim"))
        if len(changed) > _FIELDS and not whole:
            yield line(f"        and {len(changed) - _FIELDS} more lines; --all shows them", "dim")
        return
    before, after = (
        v if whole or not v else shorten(v, _VALUE_WIDTH) for v in (field.before, field.after)
    )
    if before is None:
        shown = line(f"    + {field.path}: {after}", "green")
    elif after is None:
        shown = line(f"    - {field.path}: {before}", "red")
    else:
        shown = Text.assemble(line(f"    ~ {field.path}: "), line(before, "red"), " -> ")
        shown += line(after, "green")
    yield shown + line(share, "dim")


def _texts(before: str, after: str) -> tuple[list[str], list[str]] | None:
    """The lines of both, if they are texts of several lines, such as a configuration file."""
    with contextlib.suppress(ValueError):  # a mask is not JSON
        old, new = json.loads(before), json.loads(after)
        if isinstance(old, str) and isinstance(new, str) and "\n" in old.strip() + new.strip():
            return old.split("\n"), new.split("\n")
    return None


def _remarks(heading: str, style: str, remarks: Sequence[Remark], whole: bool) -> Iterator[Text]:
    parents: dict[str, list[str]] = {}
    for remark in remarks:
        parents.setdefault(remark.message, []).append(remark.parent)
    if parents:
        yield line(f"{heading}:", style)
        for message, names in parents.items():
            yield line(f"  {message}")
            if any(names):
                yield line(f"    {', '.join(names) if whole else _some(names)}", "dim")
        yield Text()


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES:,} more" if len(names) > _NAMES else ""
    return ", ".join(names[:_NAMES]) + more


def _summary(found: Diff) -> Text:
    counts = Counter(change.verb for change in found.changes)
    parts = [line(f"{counts[v]:,} to {v}", _VERBS[v][1]) for v in _VERBS if counts[v]]
    if held := sum(change.held for change in found.changes):
        parts.append(line(f"{held:,} would be held", "bold yellow"))
    if found.failures:
        parts.append(line(f"{len(found.failures):,} would fail", "bold red"))
    parts = parts or [line("no changes")]
    if found.unknown:
        parts.append(line(f"{len(found.unknown):,} can't be predicted", "yellow"))
    return Text.assemble(
        f"{count(found.parents, 'parent')} compared: ", Text(", ").join(parts), "."
    )
