"""Which files a step runs: those that its input names, or its function's folder in a project."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from towline.crossplane.decode import Json, need
from towline.crossplane.sources import kcl, python
from towline.crossplane.sources.code import Code, Language, StepName, Unrunnable
from towline.crossplane.sources.repository import PROJECT_FILES, Repository, absolute, flag, walk
from towline.documents import Document, DocumentError, read_documents
from towline.engine.fieldpath import get

_TEMPLATE_SUFFIXES = (".gotmpl", ".tmpl")
_IS_A_FUNCTIONS_TEMPLATE = re.compile(r"setResourceNameAnnotation|gotemplating\.fn|\.observed\b")


class Finder:
    """This one knows of no file, as when the documents came from elsewhere than a folder."""

    def __init__(self) -> None:
        self.found: dict[str, Code] = {}
        """By the key of the step."""

    def find(
        self, step: StepName, function: str, language: Language | None, given: Json | None
    ) -> Code | None:
        """None if the input has it all, or the function is no project's. Raises Unrunnable."""
        return self.found.get(step.key)


class RepositoryFinder(Finder):
    def __init__(
        self, repository: Repository, documents: Sequence[Document], note: Callable[[str], None]
    ) -> None:
        super().__init__()
        self._repository, self._documents, self._note = repository, documents, note

    def find(
        self, step: StepName, function: str, language: Language | None, given: Json | None
    ) -> Code | None:
        file = absolute(Path(step.source.rpartition(", document")[0]))
        code, is_inline = None, language and (get(given, "source") or get(given, "script"))
        if language == "kcl" and (source := str(get(given, "spec.source", "")).strip()):
            program = kcl.Program(self._repository, file, str(get(given, "spec.dependencies", "")))
            if kcl.is_location(source):
                code = program.at(self._chosen(step, source, program.locate(source)))
            else:
                code = program.inline(source)
        elif language == "go" and get(given, "source") == "FileSystem":
            folder = need(get(given, "fileSystem.dirPath"), "fileSystem.dirPath")
            code = self._templates(step, str(folder), function, file)
        elif not is_inline and (own := self._embedded(function, file)):
            code = self._in_folder(own, file)
        if code is not None:
            self.found[step.key] = code
        return code

    def _chosen(self, step: StepName, reference: str, path: Path) -> Path:
        """Say so where the place was worked out, and is not the one that is written."""
        if not (self._repository.mapped(reference) or reference.startswith(".")):
            where = f'{step.source}: Composition "{step.composition}": step "{step.step}"'
            self._note(f"{where}: {reference} is read from {self._repository.show(path)}")
        return path

    def _templates(self, step: StepName, folder: str, function: str, file: Path) -> Code:
        repository = self._repository
        if mapped := repository.mapped(folder):
            return self._go(mapped)
        if mounted := next(self._mounted(function, folder), None):
            return Code("go", mounted, sorted(mounted))

        def suits(path: Path) -> bool:
            """A Helm chart has a folder called templates too."""
            if file.is_relative_to(path) or not repository.holds(path):
                return False
            try:
                return any(map(_IS_A_FUNCTIONS_TEMPLATE.search, self._go(path).files.values()))
            except Unrunnable:
                return False

        near = next(filter(suits, repository.by_path(folder, file)), None)
        found = [near] if near else [*filter(suits, repository.by_ending(folder))]
        if len(found) == 1:
            return self._go(self._chosen(step, folder, found[0]))
        if not found and (embedded := self._embedded(function, file)):
            return self._go(embedded)
        choice = " or ".join(map(repository.show, found[:3]))
        why = f"may be {choice}" if found else "are not in the repository"
        raise Unrunnable(f"its templates in {folder} {why}; say where they are with {flag(folder)}")

    def _mounted(self, function: str, folder: str) -> Iterator[dict[str, str]]:
        """The ConfigMap that the function's DeploymentRuntimeConfig mounts there."""
        for package in self._named("Function", function):
            name = get(package, "spec.runtimeConfigRef.name", "default")
            for config in self._named("DeploymentRuntimeConfig", name):
                pod = get(config, "spec.deploymentTemplate.spec.template.spec")
                names = [
                    get(mount, "name")
                    for container in _items(pod, "containers")
                    for mount in _items(container, "volumeMounts")
                    if str(get(mount, "mountPath")).strip("/") == folder.strip("/")
                ]
                for volume in (v for v in _items(pod, "volumes") if get(v, "name") in names):
                    for found in self._named("ConfigMap", get(volume, "configMap.name")):
                        if isinstance(data := found.get("data"), dict):
                            keys = [get(item, "key") for item in _items(volume, "configMap.items")]
                            yield {k: str(v) for k, v in data.items() if k in keys or not keys}

    def _named(self, kind: str, name: object) -> list[Json]:
        found = (each.data for each in self._documents if each.data.get("kind") == kind)
        return [each for each in found if get(each, "metadata.name") == name]

    def _embedded(self, function: str, file: Path) -> Path | None:
        """A project's function is named after the project's repository and its own folder."""
        if mapped := self._repository.mapped(function):
            return mapped
        for above in self._repository.near(file):
            project = _project(above)
            parent = above / str(get(project, "spec.paths.functions", "functions"))
            if not (self._repository.holds(parent) and parent.is_dir()):
                continue
            folders = sorted(each for each in parent.iterdir() if each.is_dir())
            pushed = str(get(project, "spec.repository", "")).partition("/")[2]
            found = [f for f in folders if function in (f.name, _label(f"{pushed}_{f.name}"))]
            if not (found or self._named("Function", function)):  # it was pushed somewhere else
                found = [each for each in folders if function.endswith(_label(each.name) or "/")]
            if found:
                return max(found, key=lambda each: len(each.name))
        return None

    def _in_folder(self, folder: Path, file: Path) -> Code:
        if any(folder.glob("*.k")) or (folder / "kcl.mod").is_file():
            return kcl.Program(self._repository, file, "").at(folder)
        for entry in (folder / name for name in python.ENTRIES):
            if entry.is_file():
                return python.program(self._repository, entry)
        if not (folder / "go.mod").is_file() and any(
            each.suffix in _TEMPLATE_SUFFIXES for each in walk(folder)
        ):
            return self._go(folder)
        raise Unrunnable(f"{self._repository.show(folder)} is not KCL, Python or Go templates")

    def _go(self, path: Path) -> Code:
        base, files = (path, list(walk(path))) if path.is_dir() else (path.parent, [path])
        texts = {str(each.relative_to(base)): self._repository.read(each) for each in files}
        if not texts:
            raise Unrunnable(f"{self._repository.show(path)} holds no template")
        return Code("go", texts, list(texts))


def _items(holder: object, path: str) -> list[object]:
    found = get(holder, path)
    return found if isinstance(found, list) else []


def _project(folder: Path) -> Json:
    for name in PROJECT_FILES:
        try:
            return next((each.data for each in read_documents(folder / name)), {})
        except DocumentError:
            continue
    return {}


def _label(name: str) -> str:
    """The name that Crossplane's package manager gives a package, which drops any `_`."""
    return re.sub(r"[^-a-z0-9]", "", re.sub(r"[./:]", "-", name[:63])).strip("-")
