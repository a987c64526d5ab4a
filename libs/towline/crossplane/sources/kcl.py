"""A KCL program's files: its module, found by a path, OCI or Git reference, and what it imports.

Only what is imported and named is taken, since a provider's generated schemas run to megabytes.
"""

import contextlib
import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qs

from towline.crossplane.decode import Json, Mistake
from towline.crossplane.sources.code import MAIN, Code, Unrunnable
from towline.crossplane.sources.repository import Repository, absolute, flag, unversioned
from towline.engine.fieldpath import get

_MANIFEST = "kcl.mod"
_LOCATION = re.compile(
    r"(?:[a-z][a-z+]*://|git[@:]|[./]|\$\{|[-\w]+(?:\.[-\w]+)+/)\S*|[-\w./]+\.k|[-\w]+/[-\w./]*"
)
_IMPORT = re.compile(r"(?m)^[ \t]*import[ \t]+(\.*)([\w$.]+)")
_DOCSTRING = re.compile(r'(?ms)^[ \t]*r?""".*?"""')
_SCHEMA = re.compile(r"(?m)^schema +\$?(\w+)")
_OTHER_STATEMENT = re.compile(r"(?m)^(?!schema |import |#)\S")
_FILE_NAME = re.compile(r"""["']/?([-\w./]+\.\w+)["']""")
_HOSTED = re.compile(
    r"(?:git::)?(?:[a-z+]+://)?(?:git@)?[-\w]+(?:\.[-\w]+)+(?::\d+)?[:/][^/]+/"
    r"(?P<repository>[^/]+?)(?:\.git)?"
    r"(?:/(?:-/)?(?:blob|tree|raw)/(?P<ref>[^/]+))?(?:/+(?P<path>.*))?"
)
_MOVING = ("", "latest", "main", "master", "HEAD")
"""Tags and branches that stand for what the repository has now."""


def is_location(source: str) -> bool:
    return bool(_LOCATION.fullmatch(source.strip()))


@dataclass
class _Module:
    root: Path
    name: str
    files: dict[Path, str] = field(default_factory=dict)
    imports_itself: bool = False
    """By its own name, as another module would."""


class Program:
    """Gathers one program. `file` is its Composition's."""

    def __init__(self, repository: Repository, file: Path, dependencies: str) -> None:
        self._repository, self._file = repository, file
        self._modules: dict[str, _Module] = {}
        self._declared: dict[str, tuple[object, Path]] = {}
        self._imports: list[list[str]] = []
        """Those that are not in the importing module itself."""
        self._words: set[str] = set()
        """All that the files taken so far say."""
        self._unnamed: dict[Path, tuple[_Module, set[str]]] = {}
        """Imported files that hold only schemas, with their names, until one of those is used."""
        try:
            self._declare(tomllib.loads(dependencies), file)
        except tomllib.TOMLDecodeError as error:
            raise Mistake(f"spec.dependencies: {error}") from None

    def inline(self, source: str) -> Code | None:
        self._words.update(re.findall(r"\w+", source))
        self._imports += [_parts(name) for _, name in _IMPORT.findall(source)]
        self._follow_packages()
        return self._code([]) if self._modules else None

    def at(self, path: Path) -> Code:
        """The program in a file or a folder."""
        folder = path if path.is_dir() else path.parent
        above = (each for each in (folder, *folder.parents) if self._has_manifest(each))
        main = self._open("", next(above, folder))
        entries = [path]
        if path.is_dir():
            if not isinstance(listed := get(self._manifest(path), "profile.entries", []), list):
                raise Unrunnable(f"{self._repository.show(path / _MANIFEST)}: entries is no list")
            named = [absolute(path / re.sub(r"^\$\{KCL_MOD\}/", "", str(each))) for each in listed]
            entries = [file for each in named or [path] for file in _package_files(each)]
        if not entries:
            raise Unrunnable(f"{self._repository.show(path)} has no .k file")
        self._take(main, entries)
        self._follow_packages()
        return self._code(entries)

    def locate(self, reference: str) -> Path:
        """Raises Unrunnable unless it is mapped, or the repository has it at that version."""
        if mapped := self._repository.mapped(reference):
            return mapped
        query = parse_qs(reference.partition("?")[2])
        version = next((query[k][0] for k in ("tag", "ref", "commit", "branch") if k in query), "")
        bare, what = unversioned(reference), f"its source {reference}"
        if reference.startswith("oci://"):
            version = version or reference.partition("?")[0][len(bare) + 1 :]
            return self._published(what, reference, bare.rpartition("/")[2], version)
        if hosted := _HOSTED.fullmatch(bare):
            path, version = hosted["path"] or "", version or hosted["ref"] or ""
            if "raw.githubusercontent.com" in bare:
                version, _, path = path.removeprefix("refs/heads/").partition("/")
            here = absolute(self._repository.root / path)
            is_ours = self._repository.may_be(hosted["repository"]) and self._is_program(here)
            if is_ours and version not in _MOVING:
                raise self._other_version(what, reference, here)
            found = [here] * is_ours
        else:
            near = filter(self._is_program, self._repository.by_path(reference, self._file))
            found = [*near][:1] or [
                *filter(self._is_program, self._repository.by_ending(reference))
            ]
        return self._only(what, reference, found)

    def _published(self, what: str, reference: str, name: str, version: str) -> Path:
        """A module of the repository that was pushed to a registry under that name."""
        folders = [each.parent for each in self._repository.by_ending(_MANIFEST)]
        packages = dict.fromkeys(folders, None)
        for each in folders:
            with contextlib.suppress(Unrunnable):  # if it is the one, opening it says why
                packages[each] = get(self._manifest(each), "package")
        named = [f for f in folders if _name(get(packages[f], "name", "")) == _name(name)]
        named = named or [each for each in folders if _name(each.name) == _name(name)]
        wanted = version.removeprefix("v")
        versions = {f: str(get(packages[f], "version", "")).removeprefix("v") for f in named}
        found = [each for each in named if version in _MOVING or versions[each] == wanted]
        if named and not found:
            raise self._other_version(what, reference, named[0])
        return self._only(what, reference, found)

    def _only(self, what: str, reference: str, found: list[Path]) -> Path:
        if len(found) == 1:
            return found[0]
        choice = " or ".join(map(self._repository.show, found[:3]))
        why = f"may be {choice}" if found else "is not in the repository"
        raise Unrunnable(f"{what} {why}; say where it is with {flag(reference)}")

    def _other_version(self, what: str, reference: str, folder: Path) -> Unrunnable:
        """Other code than the cluster has run could change a live resource."""
        here = self._repository.show(folder)
        return Unrunnable(
            f"{what} may be another version than {here}; say where that version is with "
            f"{flag(reference)}, or use this one with {flag(reference, here)}"
        )

    def _is_program(self, path: Path) -> bool:
        return self._repository.holds(path) and bool(
            self._has_manifest(path) or _package_files(path)
        )

    def _has_manifest(self, folder: Path) -> bool:
        return self._repository.holds(folder / _MANIFEST)

    def _manifest(self, folder: Path) -> Json:
        if not self._has_manifest(folder):
            return {}
        try:
            return tomllib.loads(self._repository.read(folder / _MANIFEST))
        except tomllib.TOMLDecodeError as error:
            raise Unrunnable(f"{self._repository.show(folder / _MANIFEST)}: {error}") from None

    def _declare(self, dependencies: object, file: Path) -> None:
        for name, written in dependencies.items() if isinstance(dependencies, dict) else ():
            self._declared.setdefault(_name(name), (written, file))

    def _open(self, name: str, root: Path) -> _Module:
        manifest = self._manifest(root)
        self._declare(manifest.get("dependencies"), root / _MANIFEST)
        module = self._modules[name] = _Module(root, _name(get(manifest, "package.name", name)))
        return module

    def _take(self, module: _Module, files: list[Path]) -> None:
        """Those files, and all that they import from the same module."""
        pending = list(files)
        while pending:
            if (file := pending.pop()) in module.files:
                continue
            text = module.files[file] = self._repository.read(file)
            said = text if "${" in text else _DOCSTRING.sub("", text)
            self._words.update(re.findall(r"\w+", said))
            for dots, name in _IMPORT.findall(text):
                start = absolute(file / ("../" * len(dots))) if dots else module.root
                parts = _parts(name)
                inside = _package_files(start.joinpath(*parts))
                if not inside and parts[0] == module.name:
                    inside = _package_files(start.joinpath(*parts[1:]))
                    module.imports_itself |= bool(inside)
                pending += self._needed(module, inside)
                if not (inside or dots):
                    self._imports.append(parts)
                if parts == ["file"]:
                    self._take_data(module, file.parent, text)

    def _needed(self, module: _Module, package: list[Path]) -> list[Path]:
        """The files of an imported package to take at once. It can't be left with none."""
        texts = {
            file: _DOCSTRING.sub("", self._repository.read(file))
            for file in package
            if file not in module.files and file not in self._unnamed
        }
        for file, text in texts.items():
            self._unnamed[file] = (module, set(_SCHEMA.findall(text)))
        needed = [file for file, text in texts.items() if _OTHER_STATEMENT.search(text)]
        return needed or sorted(texts, key=lambda file: len(texts[file]))[:1]

    def _take_data(self, module: _Module, folder: Path, text: str) -> None:
        """The files that a program may read, as far as it names them."""
        for name in _FILE_NAME.findall(text):
            for path in (absolute(folder / name), absolute(module.root / name)):
                if path.suffix != ".k" and path.is_relative_to(module.root) and path.is_file():
                    module.files[path] = self._repository.read(path)

    def _follow_packages(self) -> None:
        """An import that nothing declares is one of KCL's own, or an error that KCL reports."""
        while True:
            known = {tuple(each) for each in self._imports if each[0] in self._declared}
            self._imports = [each for each in self._imports if each[0] not in self._declared]
            for name, *inside in sorted(known):
                package = self._modules.get(name) or self._open(name, self._dependency(name))
                files = _package_files(package.root.joinpath(*inside))
                self._take(package, self._needed(package, files))
            named = [file for file, (_, names) in self._unnamed.items() if names & self._words]
            for file in named:
                self._take(self._unnamed.pop(file)[0], [file])
            if not (known or named):
                return

    def _dependency(self, name: str) -> Path:
        written, file = self._declared[name]
        pins = (get(written, key) for key in ("version", "tag", "commit", "branch"))
        version = written if isinstance(written, str) else str(next(filter(None, pins), ""))
        reference, what = f"{name}:{version}".rstrip(":"), f'the KCL package "{name}"'
        urls = (str(get(written, key, "")) for key in ("oci", "git", "path"))
        for each in (reference, *filter(None, urls)):
            if mapped := self._repository.mapped(each):
                return mapped
        if not (path := str(get(written, "path", ""))):
            return self._published(what, reference, name, version)
        beside = [absolute(file.parent / path), *self._repository.by_path(path, file)]
        found = [each for each in beside if self._repository.holds(each)]
        return self._only(f"{what}, at {path},", reference, found[:1])

    def _code(self, entries: list[Path]) -> Code:
        files, packages, run = dict[str, str](), {}, []
        for name, module in self._modules.items():
            # An entry may be above the module's root.
            base = os.path.commonpath([module.root, *(each.parent for each in module.files)])
            place = Path(f"packages/{name}" if name else MAIN)
            texts = dict(module.files)
            if self._has_manifest(module.root):  # it marks the root, and must ask for no download
                texts[module.root / _MANIFEST] = f'[package]\nname = "{module.name}"\n'
            files |= {str(place / path.relative_to(base)): text for path, text in texts.items()}
            if name or module.imports_itself:
                packages[name or module.name] = str(place / module.root.relative_to(base))
            if not name:
                run = [str(place / each.relative_to(base)) for each in entries]
        return Code("kcl", dict(sorted(files.items())), run, packages)


def _name(written: object) -> str:
    return re.sub(r"\W", "_", str(written))


def _parts(imported: str) -> list[str]:
    return imported.replace("$", "").split(".")


def _package_files(path: Path) -> list[Path]:
    if path.is_dir():
        found = sorted(path.glob("*.k"))
        return [f for f in found if f.name[0] != "." and not f.name.endswith("_test.k")]
    file = path if path.suffix == ".k" else Path(f"{path}.k")
    return [file] if file.is_file() else []
