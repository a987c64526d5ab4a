"""A Python function's files: the one that is called, and those of its folder that it imports."""

import ast
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from towline.crossplane.sources.code import Code, Unrunnable
from towline.crossplane.sources.repository import Repository, absolute

ENTRIES = ("function/fn.py", "main.py")
"""In a project's function: one that has the SDK's FunctionRunner, or defines `compose`."""

_PACKAGE = "function"
_LIBRARIES = {*sys.stdlib_module_names, "crossplane", "google", "grpc", "pydantic", "structlog"}
_LIBRARIES |= {"typing_extensions", "yaml"}
"""What the `functions` extra brings. Another might be here, and not in the renderer's image."""


def check_script(script: str) -> None:
    """Raises Unrunnable unless a worker could run it."""
    tree = _parse(script, "the script")
    for _, name, required in _imports(tree):
        if required:
            _check_library(name, "the script")


def program(repository: Repository, entry: Path) -> Code:
    package, files, pending = entry.parent, dict[Path, str](), [entry]
    while pending:
        if (file := pending.pop()) in files:
            continue
        files[file], shown = repository.read(file), repository.show(file)
        for level, name, required in _imports(_parse(files[file], shown)):
            start = absolute(file / ("../" * level)) if level else package
            parts = name.split(".")[not level and name.partition(".")[0] == _PACKAGE :]
            found = [each for each in _modules(start, parts) if each.is_relative_to(package)]
            pending += found
            if required and parts and not (found or start.joinpath(parts[0]).is_dir()):
                if level:
                    raise Unrunnable(f'{shown} imports "{"." * level}{name}", which is not there')
                _check_library(name, shown)
    texts = {f"{_PACKAGE}/{path.relative_to(package)}": text for path, text in files.items()}
    return Code("python", dict(sorted(texts.items())), [f"{_PACKAGE}/{entry.name}"])


def _parse(text: str, name: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        why = getattr(error, "msg", "it can't be parsed")
        raise Unrunnable(f"line {getattr(error, 'lineno', 1)} of {name}: {why}") from None


def _imports(tree: ast.Module) -> Iterator[tuple[int, str, bool]]:
    """Each name that may be a module, with its leading dots, and whether it must be there."""
    guarded = (each for each in ast.walk(tree) if isinstance(each, ast.Try | ast.If))
    optional = {node for each in guarded for node in ast.walk(each)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, each.name, node not in optional) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            if node.module:
                yield node.level, node.module, node not in optional
            for each in node.names:
                yield node.level, f"{node.module or ''}.{each.name}".lstrip("."), False


def _modules(start: Path, parts: list[str]) -> Iterator[Path]:
    """The files that importing a name runs."""
    for count in range(1, len(parts) + 1):
        path = start.joinpath(*parts[:count])
        yield from (each for each in (path / "__init__.py", Path(f"{path}.py")) if each.is_file())


def _check_library(name: str, importer: str) -> None:
    if (top := name.partition(".")[0]) not in _LIBRARIES:
        raise Unrunnable(f'{importer} imports "{top}", which Towline\'s image lacks')
