"""Loading a Python file or module, and saying in one line why one does not load."""

import contextlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from towline.authoring.model import DefinitionError
from towline.engine.errors import describe
from towline.operators.operator import Operator, contents
from towline.protocol.errors import TowlineError
from towline.targets import build


def load_python(target: str) -> list[Operator]:
    before = set(sys.modules)
    try:
        # Standard output may be YAML on its way to kubectl.
        with contextlib.redirect_stdout(sys.stderr):
            is_path = target.endswith(".py") or "/" in target
            module = _from_file(Path(target)) if is_path else _from_name(target)
    except TowlineError:
        raise
    except SyntaxError as error:
        where = f"{error.filename}, line {error.lineno}"
        raise TowlineError(f"cannot load {target}: {error.msg} ({where})") from None
    except (Exception, SystemExit) as error:
        said = describe(error)
        if isinstance(error, DefinitionError):
            said = said.partition(": ")[2]  # its type would add nothing
        raise TowlineError(f"cannot load {target}: {said}") from None
    found = {id(each): each for each in vars(module).values() if isinstance(each, Operator)}
    if not found:
        raise TowlineError(f'{target} holds no Operator; add operator = Operator("name")')
    digest = build.of_module(module, [m for name, m in sys.modules.items() if name not in before])
    for program in (p for operator in found.values() for p in contents(operator).programs):
        program.build = digest
    return list(found.values())


def _from_file(path: Path) -> ModuleType:
    # Under its own name, a file called operator.py would stand in for the standard library's.
    name = f"towline_target_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    if not path.is_file() or spec is None or spec.loader is None:
        raise TowlineError(f"there is no Python file at {path}")
    sys.path.append(str(path.resolve().parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Not from cached bytecode, which an edit within the same second would leave in force.
    exec(compile(path.read_bytes(), str(path.resolve()), "exec", dont_inherit=True), vars(module))
    return module


def _from_name(name: str) -> ModuleType:
    sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name is not None and f"{name}.".startswith(f"{error.name}."):
            raise TowlineError(f'there is no file or module called "{name}"') from None
        raise
