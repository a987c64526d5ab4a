"""kubernetes-asyncio's configuration loaders, without the rest of it.

Importing any part of that package imports every generated model and API: more CPU than a thousand
reconciles' renders, and more memory than the rest of a service. The loaders use none of it. So they
are imported beneath empty stand-ins for the two packages above them, and all of it is then taken
out of `sys.modules`, which leaves the real package whole for an operator that wants it.
"""

import functools
import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any

_PACKAGE = "kubernetes_asyncio"


@functools.cache
def loaders() -> tuple[Any, Any]:
    """The `config` package, and the `Configuration` class that it fills in."""
    theirs = _take_out()
    try:
        _stand_in(_PACKAGE)
        client = _stand_in(f"{_PACKAGE}.client")
        configuration = importlib.import_module(f"{_PACKAGE}.client.configuration").Configuration
        vars(client).update(Configuration=configuration, ApiClient=object)
        return importlib.import_module(f"{_PACKAGE}.config"), configuration
    finally:
        _take_out()
        sys.modules.update(theirs)


def _stand_in(name: str) -> ModuleType:
    spec = importlib.util.find_spec(name)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    return module


def _take_out() -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]
    return {name: sys.modules.pop(name) for name in names}
