"""Running a Python function, with the request and response types of Crossplane's own SDK."""

import asyncio
import contextlib
import importlib
import inspect
import sys
import traceback
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from crossplane.function import response

from towline.authoring.signals import Fail
from towline.crossplane.functions import wire
from towline.crossplane.functions.messages import Response
from towline.crossplane.functions.worker import MAX_OUTPUT_BYTES, TOO_LARGE, Job

_SCRIPT = "the script"
_modules: dict[str, dict[str, ModuleType]] = {}
"""What each project's function has imported from its folder."""


def run(job: Job) -> Response:
    folder = job.options.get("folder", "")
    try:
        with _importing_from(folder):
            answer = _call(_load(job), wire.to_proto(job.data))
        if answer.ByteSize() > MAX_OUTPUT_BYTES:
            raise Fail(TOO_LARGE)
        return wire.from_proto(answer)
    except (Fail, MemoryError, RecursionError):
        raise
    except (Exception, SystemExit) as error:
        raise Fail(f"{_place(error, folder)}{type(error).__name__}: {error}") from None


def _load(job: Job) -> ModuleType:
    if entry := job.options.get("entry"):
        return importlib.import_module(entry.removesuffix(".py").replace("/", "."))
    # Afresh for each call, so that one composite leaves nothing behind for the next.
    module = sys.modules["script"] = ModuleType("script")
    exec(compile(job.source, _SCRIPT, "exec", dont_inherit=True), vars(module))
    return module


def _call(module: ModuleType, request: Any) -> Any:
    if hasattr(module, "FunctionRunner"):
        return _awaited(module.FunctionRunner().RunFunction(request, None))
    if not hasattr(module, "compose"):
        raise Fail("it must define compose(req, rsp)")
    answer = response.to(request)
    _awaited(module.compose(request, answer))
    return answer


def _awaited(result: Any) -> Any:
    return asyncio.run(result) if inspect.iscoroutine(result) else result


@contextlib.contextmanager
def _importing_from(folder: str) -> Iterator[None]:
    """Every project calls its package `function`, so each one's modules are put away after it."""
    if not folder:
        yield
        return
    path, own = list(sys.path), _modules.setdefault(folder, {})
    sys.path[:0] = [folder, f"{folder}/function"]
    before = set(sys.modules)
    sys.modules.update(own)
    try:
        yield
    finally:
        added = {name: sys.modules[name] for name in sys.modules.keys() - before}
        own.update((name, each) for name, each in added.items() if _is_in(folder, each))
        for name in own:
            sys.modules.pop(name, None)
        sys.path[:] = path


def _is_in(folder: str, module: ModuleType) -> bool:
    spec = getattr(module, "__spec__", None)
    places = (spec.origin, *(spec.submodule_search_locations or ())) if spec else ()
    return any(str(each).startswith(f"{folder}/") for each in places)


def _place(error: BaseException, folder: str) -> str:
    """The last line of the author's own that ran."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename == _SCRIPT or (folder and frame.filename.startswith(folder)):
            return f"line {frame.lineno} of {frame.filename.removeprefix(f'{folder}/function/')}: "
    return ""
