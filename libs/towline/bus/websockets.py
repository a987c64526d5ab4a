"""nats-py imports aiohttp if it can, for ws:// alone. That is a quarter of a service's start."""

import importlib
import sys

_OPTIONAL = ("aiohttp", "multidict")
_TRANSPORT = "nats.aio.transport"


def import_nats_without() -> None:
    if "aiohttp" not in sys.modules:
        sys.modules["aiohttp"] = None  # type: ignore[assignment]  # an import of it then fails
        try:
            transport = importlib.import_module(_TRANSPORT)
        finally:
            del sys.modules["aiohttp"]
        for name in _OPTIONAL:
            setattr(transport, name, _OnFirstUse(name))


class _OnFirstUse:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> object:
        return getattr(importlib.import_module(self._module), name)
