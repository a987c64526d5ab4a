"""From the TARGET on a command line to the operators in it."""

import logging
import os
from pathlib import Path

from towline.authoring.model import DefinitionError
from towline.authoring.rollout import Rollout
from towline.engine.program import Program
from towline.generate.install import operator_crds
from towline.generate.sidecars import FUNCTION_TLS, FUNCTIONS, SOURCES, Functions
from towline.operators.operator import Operator, contents
from towline.operators.webhooks import Webhooks
from towline.protocol.errors import TowlineError
from towline.protocol.rollout import RolloutSpec
from towline.targets import build
from towline.targets.python import load_python

_DATA = (".yaml", ".yml", ".json")

_log = logging.getLogger("towline.targets")


def load(target: str, *, to_run: bool = True, offline: bool = False) -> list[Operator]:
    """Raises TowlineError, with the cause and where it is, for a target that can't be used.

    Unless it is `to_run`, it need not be possible to call its Crossplane functions from here.
    If it is only rendered `offline`, its Compositions' examples are not run to find their kinds.
    """
    return _load(target, to_run, offline, Functions())


def load_to_ship(target: str) -> tuple[list[Operator], Functions]:
    """With what its renderer needs for its Crossplane functions."""
    functions = Functions()
    return _load(target, False, False, functions), functions


def _load(target: str, to_run: bool, offline: bool, functions: Functions) -> list[Operator]:
    try:
        if _is_data(target):
            operators = _load_crossplane(target, to_run, offline, functions)
        else:
            operators = load_python(target)
        for program in programs(operators):
            program.check()
            program.build = build.in_pod(program.build)
        webhooks = Webhooks(operators)
    except DefinitionError as error:
        raise TowlineError(f"{target}: {error}") from None
    names = [program.name for program in programs(operators)]
    if not (names or webhooks):
        raise TowlineError(f"{target} has no controller; add one with operator.controller(...)")
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise TowlineError(f'{target} has two controllers called "{twice}"; rename an operator')
    return operators


def programs(operators: list[Operator]) -> list[Program]:
    return [program for operator in operators for program in contents(operator).programs]


def pace(operators: list[Operator], rollout: Rollout | None) -> list[Operator]:
    """Give every controller that rollout, if there is one."""
    for program in programs(operators):
        program.rollout = RolloutSpec.of(rollout) if rollout else None
    return operators


def with_schemas(operators: list[Operator]) -> list[Program]:
    """The programs, each told of the schema that its parents have under this release."""
    schemas = {
        (f"{spec['group']}/{version['name']}", spec["names"]["kind"]): version["schema"]
        for spec in (definition["spec"] for definition in operator_crds(operators))
        for version in spec["versions"]
        if "schema" in version
    }
    for program in programs(operators):
        parent = program.spec.parent
        found = schemas.get((parent.api_version, parent.kind), {})
        program.schema = found.get("openAPIV3Schema", {})
    return programs(operators)


def data_files(target: str) -> list[Path]:
    """The files of a Crossplane target, in order. A Python target has none."""
    path = Path(target)
    if not _is_data(target):
        return []
    if not path.is_dir():
        return [path]
    # A mounted ConfigMap holds each file twice: under "..<time>/", and as a link beside it.
    return sorted(
        each
        for each in path.rglob("*")
        if each.suffix.lower() in _DATA
        and each.is_file()
        and not any(part.startswith(".") for part in each.relative_to(path).parts)
    )


def _is_data(target: str) -> bool:
    path = Path(target)
    if not path.is_dir():
        return path.suffix.lower() in _DATA
    # A folder in the working directory may share its name with a module: shop/ beside shop.py.
    is_module = (path / "__init__.py").is_file() or Path(f"{target}.py").is_file()
    return not is_module


def _load_crossplane(
    target: str, to_run: bool, offline: bool, functions: Functions
) -> list[Operator]:
    from towline.crossplane.files import load_files
    from towline.crossplane.functions.runners import Runners, read_addresses
    from towline.crossplane.sources import shipping
    from towline.crossplane.sources.repository import Repository, read_mappings

    if not (path := Path(target)).exists():
        raise TowlineError(f"there is no file at {target}")
    notes: list[str] = []
    addresses = read_addresses(os.environ.get(FUNCTIONS, "").split(","))
    certificates = Path(folder) if (folder := os.environ.get(FUNCTION_TLS)) else None
    runners = Runners(addresses, certificates, to_run, functions)
    repository = Repository(path, read_mappings(os.environ.get(SOURCES, "").split(",")))
    loaded = load_files(
        path, data_files(target), repository, runners, notes.append, rehearse=not offline
    )
    if not (operators := loaded.operators):
        raise TowlineError(
            f"{target} holds no CompositeResourceDefinition or Composition; "
            "for an operator in Python, name its file"
        )
    functions.files, functions.beside = loaded.files, shipping.pack(loaded.found)
    sources = [text for code in loaded.found.code.values() for text in code.files.values()]
    digest = build.of_files(loaded.files, sources)
    for program in programs(operators):
        program.build = digest
    for note in notes:
        _log.warning("note: %s", note)
    return operators
