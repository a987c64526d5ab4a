"""A digest of an operator's code and files, which is the same wherever they are put.

It covers the files in the target's folder, the author's other modules that it imports, the files
that those name, and the versions of the libraries that they import. Towline's own version is left
out, so that upgrading it is no release.
"""

import ast
import collections
import contextlib
import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from towline.generate.renderer import POD_TEMPLATE
from towline.protocol.names import digest

_LEFTOVERS = ("__pycache__", ".pyc", ".egg-info", ".log", ".out", "~")
"""What running or editing an operator leaves in its folder."""
_MAX_FILES = 2000
_MAX_BYTES = 64 * 1024 * 1024
"""These two are for one folder."""
_MAX_FILE_BYTES = 16 * 1024 * 1024
"""Of the rest of a file, only its length counts."""
_TOWLINE = ("towline", "towline_services")


def of_files(paths: Iterable[Path], texts: Iterable[str] = ()) -> str:
    """`texts` are of more files, which have been read already."""
    return digest(sorted([*map(_content, paths), *map(digest, texts)]))[:12]


def of_module(target: ModuleType, imported: Iterable[ModuleType]) -> str:
    """`imported` are the modules that loading the target added."""
    paths = (sysconfig.get_path(name) for name in ("purelib", "platlib"))
    sites = sorted({*paths, *site.getsitepackages(), site.getusersitepackages()})
    theirs = tuple(f"{each}/" for each in (*sites, sysconfig.get_path("stdlib")))
    package = target.__name__.partition(".")[0]
    files = {Path(target.__file__)} if target.__file__ else set()
    if package in _TOWLINE:
        return of_files(path for each in files for path in each.parent.glob("*.py"))
    for module in imported:
        names = getattr(module, "__dict__", {})  # a library may put anything in sys.modules
        top, file = names.get("__name__", "").partition(".")[0], names.get("__file__")
        if file and top not in _TOWLINE and (top == package or not file.startswith(theirs)):
            files.add(Path(file))
    nodes = [(path, node) for path in files for node in _nodes(path)]
    named = {found for path, node in nodes for found in _named(node, path.parent)}
    homes = vars(sys.modules.get(package, target)).get("__path__") or [
        Path(each).parent for each in [target.__file__] if each and not each.startswith(theirs)
    ]
    beside = {path: str(path.relative_to(home)) for home in homes for path in _files_in(Path(home))}
    libraries = {name for _, node in nodes for name in _imports(node)}
    versions = {
        found.name
        for name in libraries - {*_TOWLINE, *sys.stdlib_module_names}
        for folder in sites
        for found in Path(folder).glob(f"{name}-*.dist-info")
    }
    contents = sorted((name, _content(path)) for path, name in beside.items())
    elsewhere = {each.resolve() for each in files | named} - {each.resolve() for each in beside}
    return digest(contents, of_files(elsewhere), sorted(versions))[:12]


def in_pod(build: str) -> str:
    """The same code is another build in a Pod of another template: its environment may differ."""
    template = os.environ.get(POD_TEMPLATE)
    return digest(build, template)[:12] if template else build


def _nodes(path: Path) -> Iterator[ast.AST]:
    with contextlib.suppress(OSError, SyntaxError, ValueError):  # a compiled module has no source
        yield from ast.walk(ast.parse(path.read_bytes()))


def _imports(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [each.name.partition(".")[0] for each in node.names]
    absolute = isinstance(node, ast.ImportFrom) and not node.level and node.module
    return [absolute.partition(".")[0]] if absolute else []


def _named(node: ast.AST, folder: Path) -> Iterator[Path]:
    """A template is often read only in a render, so it is found by its name in the code."""
    if not (isinstance(node, ast.Constant) and isinstance(text := node.value, str)):
        return
    if not text.strip("./") or text.startswith("/") or len(text) > 200 or "\n" in text:
        return
    with contextlib.suppress(OSError, ValueError):
        if (path := folder / text).is_dir():
            yield from _files_in(path)
        elif path.is_file() and _counts(path):
            yield path


def _files_in(folder: Path) -> Iterator[Path]:
    """The nearest first, up to the limits, since the folder may be a home directory."""
    waiting, entries, size = collections.deque([folder]), 0, 0
    while waiting:
        with contextlib.suppress(OSError):
            for path in filter(_counts, sorted(waiting.popleft().iterdir())):
                if (entries := entries + 1) > _MAX_FILES or size > _MAX_BYTES:
                    return
                if path.is_file():
                    size += min(path.stat().st_size, _MAX_FILE_BYTES)
                    yield path
                elif path.is_dir() and not (path / "pyvenv.cfg").exists():
                    waiting.append(path)


def _counts(path: Path) -> bool:
    return not (path.name.startswith(".") or path.name.endswith(_LEFTOVERS))


def _content(path: Path) -> str:
    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(_MAX_FILE_BYTES).replace(b"\r\n", b"\n")
        return hashlib.sha256(start).hexdigest() + (f"+{path.stat().st_size}" * bool(file.read(1)))
    return ""
