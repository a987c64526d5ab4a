"""A digest of an operator's code and files, which is the same wherever they are put.

It covers the target, the modules of the author's that it imports, the templates that those name,
and the versions of the libraries that they import. Towline's own version is left out, so that
upgrading it is no release.
"""

import ast
import contextlib
import hashlib
import itertools
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from towline.protocol.names import digest

_TEMPLATES = (".yaml", ".yml", ".json", ".tpl", ".tmpl", ".j2", ".jinja", ".jinja2", ".tgz")
_MAX_FILES = 2000
"""Of one folder that the code names."""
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
    libraries = {name for _, node in nodes for name in _imports(node)}
    versions = {
        found.name
        for name in libraries - {*_TOWLINE, *sys.stdlib_module_names}
        for folder in sites
        for found in Path(folder).glob(f"{name}-*.dist-info")
    }
    return digest(of_files(files | named), sorted(versions))[:12]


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
        path = folder / text
        found = itertools.islice(path.rglob("*"), _MAX_FILES) if path.is_dir() else [path]
        for each in found:
            hidden = any(part.startswith(".") for part in each.relative_to(path).parts)
            if each.suffix in _TEMPLATES and not hidden and each.is_file():
                yield each


def _content(path: Path) -> str:
    with contextlib.suppress(OSError):
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    return ""
