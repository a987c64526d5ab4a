"""From the TARGET on a command line to the operators in it."""

from pathlib import Path

from towline.authoring.model import DefinitionError
from towline.engine.program import Program
from towline.operators.operator import Operator, contents
from towline.protocol.errors import TowlineError
from towline.targets.python import load_python

_DATA = (".yaml", ".yml", ".json")


def load(target: str) -> list[Operator]:
    """Raises TowlineError, with the cause and where it is, for a target that can't be used."""
    try:
        operators = load_python(target)
        for program in programs(operators):
            program.check()
    except DefinitionError as error:
        raise TowlineError(f"{target}: {error}") from None
    names = [program.name for program in programs(operators)]
    if not names:
        raise TowlineError(f"{target} has no controller; add one with operator.controller(...)")
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise TowlineError(f'{target} has two controllers called "{twice}"; rename an operator')
    return operators


def programs(operators: list[Operator]) -> list[Program]:
    return [program for operator in operators for program in contents(operator).programs]


def data_files(target: str) -> list[Path]:
    """The files of a Crossplane target, in order. A Python target has none."""
    path = Path(target)
    if not path.is_dir():
        return [path] if path.suffix.lower() in _DATA and path.is_file() else []
    if (path / "__init__.py").is_file():
        return []
    # A mounted ConfigMap holds each file twice: under "..<time>/", and as a link beside it.
    return sorted(
        each
        for each in path.rglob("*")
        if each.suffix.lower() in _DATA
        and each.is_file()
        and not any(part.startswith(".") for part in each.relative_to(path).parts)
    )
