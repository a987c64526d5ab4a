"""The repository around a TARGET, and the folders that `--source` adds to it.

A Composition can name any path, and what is read may be put in a ConfigMap. So no file outside
those is read, not even through a link.
"""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from towline.crossplane.decode import Mistake
from towline.crossplane.sources.code import Unrunnable
from towline.documents.limits import MAX_BYTES

PROJECT_FILES = ("upbound.yaml", "crossplane-project.yaml")

_VERSION = re.compile(r"\?.*|[:@][-\w.:]+$")


def read_mappings(pairs: Iterable[str]) -> dict[str, Path]:
    mappings = {}
    for pair in filter(None, map(str.strip, pairs)):
        reference, _, folder = pair.rpartition("=")  # a reference may end in ?tag=1.0
        if not (reference and folder):
            raise Mistake(f'the source "{pair}": write it as REFERENCE=FOLDER')
        if not (path := absolute(Path(folder).expanduser())).exists():
            raise Mistake(f'the source "{pair}": there is no folder at {folder}')
        mappings[reference.rstrip("/")] = path
    return mappings


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps its own place


def unversioned(reference: str) -> str:
    return _VERSION.sub("", reference).rstrip("/")


def flag(reference: str, folder: object = "FOLDER") -> str:
    """The flag that maps a reference, as a shell would take it."""
    pair = f"{reference}={folder}"
    quoted = pair if re.fullmatch(r"[-\w./:@=+]+", pair) else "'" + pair.replace("'", "'\\''") + "'"
    return f"--source {quoted}"


def walk(folder: Path) -> Iterator[Path]:
    """The files under a folder that are not hidden, in the order of Go's WalkDir."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and name != "node_modules"]
        found += [Path(parent, name) for name in names if name[0] != "."]
    return iter(sorted(found))


class Repository:
    def __init__(self, target: Path, mappings: Mapping[str, Path]) -> None:
        target = absolute(target)
        self.root = _root(target if target.is_dir() else target.parent)
        self._mappings = mappings
        self.unused = set(mappings)
        """The mapped references that nothing has asked for."""
        self._bounds = [each.resolve() for each in (self.root, *mappings.values())]

    def near(self, file: Path) -> list[Path]:
        """The folders from a file's own up to the root."""
        return [each for each in absolute(file).parents if each.is_relative_to(self.root)]

    def mapped(self, reference: str) -> Path | None:
        """By the whole reference, else by one with no version, else by a leading part of that."""
        whole = unversioned(reference)
        parts = whole.split("/")
        leading = ("/".join(parts[:count]) for count in range(len(parts), 0, -1))
        for key in (reference.rstrip("/"), *leading):
            if key in self._mappings:
                self.unused.discard(key)
                return absolute(self._mappings[key] / whole[len(key) :].lstrip("/"))
        return None

    def holds(self, path: Path) -> bool:
        try:
            return any(map(path.resolve(strict=True).is_relative_to, self._bounds))
        except (OSError, ValueError, RuntimeError):  # absent, no valid path, or a loop of links
            return False

    def read(self, path: Path) -> str:
        if not (self.holds(path) and path.is_file()):
            raise Unrunnable(f"{self.show(path)} is no file in the repository")
        try:
            if path.stat().st_size > MAX_BYTES:
                raise Unrunnable(f"{self.show(path)} is larger than {MAX_BYTES >> 20} MiB")
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise Unrunnable(f"{self.show(path)} is not UTF-8") from None
        except OSError as error:
            raise Unrunnable(f"{self.show(path)} can't be read: {error.strerror}") from None

    def by_path(self, written: str, file: Path) -> Iterator[Path]:
        """What a path in a function's container may be here, the likeliest first.

        The image was built from, or had mounted, some folder whose path ends the same way.
        """
        parts = Path(written.lstrip("/")).parts
        starts = range(len(parts)) if written.startswith("/") else [0]
        for start in starts:
            found = (absolute(each.joinpath(*parts[start:])) for each in self.near(file))
            yield from filter(self.holds, found)

    def by_ending(self, written: str) -> list[Path]:
        """The files and folders, anywhere, that share the longest ending with a path."""
        parts, everything = Path(written.lstrip("/")).parts, self._everything
        for start in range(len(parts)):
            tail = parts[start:]
            if found := [each for each in everything if each.parts[-len(tail) :] == tail]:
                return sorted(found)
        return []

    def may_be(self, name: str) -> bool:
        """Whether this may be a clone of the Git repository of that name."""
        try:
            config = (self.root / ".git/config").read_text(errors="replace")
        except OSError:
            return True
        names = re.findall(r"(?m)^\s*url\s*=.*?([^/:\s]+?)(?:\.git)?/?\s*$", config)
        return not names or name in names

    def show(self, path: Path) -> str:
        return os.path.relpath(path)

    @functools.cached_property
    def _everything(self) -> set[Path]:
        files = list(walk(self.root))
        folders = {each for folder in {f.parent for f in files} for each in self.near(folder / "_")}
        return {*files, *folders} - {self.root}


def _root(folder: Path) -> Path:
    above = [folder, *folder.parents]
    for marks in ((".git",), PROJECT_FILES, ("crossplane.yaml",)):
        for each in above:
            if any(os.path.exists(each / mark) for mark in marks):  # noqa: PTH110 - never raises
                return each
    return next((each.parent for each in above[:3] if each.name == "apis"), folder)
