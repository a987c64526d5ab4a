"""kubernetes-asyncio's configuration loaders and single models, without the rest of it.

Importing any part of that package imports every generated model and API: 0.55 s and 40 MB in each
service. The loaders use none of it, so private copies of their modules are run instead. They never
enter `sys.modules`, and an operator that imports the real package, at any moment, gets all of it.
"""

import builtins
import functools
import importlib.util
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_PACKAGE = "kubernetes_asyncio"
_CLIENT = SimpleNamespace(ApiClient=object, Configuration=object)
"""All that the loaders import from the generated client. They are handed an object to fill in."""
_OPENID = SimpleNamespace(OpenIDRequestor=object)
"""It would import aiohttp, to refresh a token that Towline leaves to kubectl."""


@functools.cache
def config_module(name: str) -> Any:
    """A private copy of `kubernetes_asyncio.config.<name>`."""
    return _load("config", name)


@functools.cache
def client_model(name: str) -> Any:
    """A private copy of the model of that name, in any case. None if there is none."""
    if (module := _model_modules().get(name.lower())) is None:
        return None
    members = vars(_load("client", "models", module))
    return next(value for key, value in members.items() if key.lower() == name.lower())


@functools.cache
def _model_modules() -> dict[str, str]:
    paths = _root().glob("client/models/*.py")
    return {path.stem.replace("_", ""): path.stem for path in paths}


def _root() -> Path:
    package = importlib.util.find_spec(_PACKAGE)
    assert package and package.origin
    return Path(package.origin).parent


def _load(*names: str) -> Any:
    path = _root().joinpath(*names).with_suffix(".py")
    spec = importlib.util.spec_from_file_location(".".join([_PACKAGE, *names]), path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
    spec.loader.exec_module(module)
    return module


def _import(name: str, *arguments: Any) -> Any:
    if name in (f"{_PACKAGE}.client", f"{_PACKAGE}.client.configuration"):
        return _CLIENT
    if name == f"{_PACKAGE}.config.openid":
        return _OPENID
    if name.startswith(f"{_PACKAGE}.config."):
        return config_module(name.rpartition(".")[2])
    return builtins.__import__(name, *arguments)
