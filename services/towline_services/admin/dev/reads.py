"""Which files an operator reads, so that `towline dev` can reload when one of them changes.

Watching the whole folder would miss a template beside it, and would reload without end for a log or
a file that a step writes. So the operator's process notes what it opens or lists, by Python's audit
events, and `dev` looks at those.
"""

import contextlib
import importlib.util
import json
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import towline
import towline_services

_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "os.mkdir", "os.remove", "os.rename"})
_WRITING = os.O_WRONLY | os.O_RDWR

State = list[Any]
"""A file's time and size, a folder's names, or nothing for what is absent."""


@contextlib.contextmanager
def recording(log: Path) -> Iterator[None]:
    """Append a line to `log` for each path that this process reads or writes meanwhile."""
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    libraries += [site.getusersitepackages(), *towline.__path__, *towline_services.__path__]
    ignored = tuple(f"{each}/" for each in (*libraries, "/dev", "/proc", "/sys", log.parent))
    noted: set[tuple[str, bool]] = set()
    output = log.open("ab", buffering=0)

    def note(given: Any, written: bool) -> None:
        path = os.path.abspath(os.fsdecode(given))  # noqa: PTH100 - a link may be moved
        if (path, written) not in noted and not f"{path}/".startswith(ignored):
            noted.add((path, written))  # first, since looking at a folder is an event too
            output.write(json.dumps([path, None if written else _state(path)]).encode() + b"\n")

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or output.closed:
            return
        with contextlib.suppress(OSError, TypeError, ValueError):  # a descriptor is no path
            caller = sys._getframe(1).f_globals.get("__name__", "")
            if access := _access(event, arguments, caller):
                note(*access)

    sys.addaudithook(hook)
    with output:
        yield


def _access(event: str, arguments: tuple[Any, ...], caller: str) -> tuple[Any, bool] | None:
    """The path that an audit event is about, and whether it is written."""
    importing = caller.startswith(("importlib._", "importlib.metadata"))
    if event == "open":
        path, _, flags = arguments
        written = bool(flags & _WRITING)
        if importing and not written and str(path).endswith(".pyc"):
            path = importlib.util.source_from_cache(path)
        return path, written
    if event in ("os.listdir", "os.scandir"):
        return None if importing else (arguments[0] or ".", False)
    return arguments[1 if event == "os.rename" else 0], True


def _is_scratch(name: str) -> bool:
    return name.startswith((".", "#")) or name.endswith("~") or name == "__pycache__"


def _state(path: str) -> State:
    with contextlib.suppress(OSError):
        if Path(path).is_dir():
            return sorted(e.name for e in Path(path).iterdir() if not _is_scratch(e.name))
        found = Path(path).stat()
        return [found.st_mtime_ns, found.st_size]
    return []


class Reads:
    """The other end of `log`. A path that the operator has ever written is no input."""

    def __init__(self, log: Path) -> None:
        log.touch()
        self.log = log
        self._offset = 0
        self._states: dict[str, State] = {}
        self._written: set[str] = set()

    def changed(self) -> set[Path]:
        """What has been edited, made or removed since it was read, or since the last call."""
        self._catch_up()
        changed = set()
        for path, before in self._states.items():
            if (now := _state(path)) != before:
                self._states[path] = now
                names = {each for each in {*before} ^ {*now} if isinstance(each, str)}
                changed |= {str(Path(path, name)) for name in names} or {path}
        self._catch_up()  # a write is noted before it is made
        return set(map(Path, changed - self._written))

    def wrote(self, path: Path) -> bool:
        return str(path) in self._written

    def _catch_up(self) -> None:
        with self.log.open("rb") as log:
            log.seek(self._offset)
            *lines, _ = log.read().split(b"\n")
        self._offset += sum(len(line) + 1 for line in lines)
        for path, state in map(json.loads, lines):
            if state is None:
                self._written.add(path)
            else:
                self._states.setdefault(path, state)
