"""From the TARGET on a command line to the operators in it."""

from towline.authoring.model import DefinitionError
from towline.engine.program import Program
from towline.operators.operator import Operator, contents
from towline.protocol.errors import TowlineError
from towline.targets.python import load_python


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
