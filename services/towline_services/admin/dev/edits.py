"""The edits that `towline dev` reloads for: to the target's folder, a sample, or what it reads."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import watchfiles

from towline_services.admin.dev.reads import Reads

_SOURCES = (".py", ".yaml", ".yml", ".json", ".cue")


def edits(target: str, samples: Sequence[Path], reads: Reads) -> Iterator[list[str]]:
    """Yields the edited files' names, or none five times a second."""
    path, usual = Path(target).resolve(), watchfiles.DefaultFilter()
    root = path if path.is_dir() else path.parent if path.is_file() else Path.cwd()
    named = {each.resolve() for each in samples}

    def watched(file: Path) -> bool:
        if file in named:
            return True
        if not file.is_relative_to(root) or file.suffix.lower() not in _SOURCES:
            return False
        inside = file.relative_to(root)
        hidden = any(part.startswith((".", "towline-sandbox-")) for part in inside.parts)
        return not hidden and usual(watchfiles.Change.modified, str(inside))

    for changes in watchfiles.watch(
        root,
        *{each.parent for each in named if not each.is_relative_to(root)},
        watch_filter=lambda _, name: watched(Path(name)),
        rust_timeout=200,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    ):
        files = {each for each in reads.changed() if not watched(each.resolve())}
        files |= {Path(name) for _, name in changes if not reads.wrote(Path(name))}
        yield sorted({each.name for each in files})
