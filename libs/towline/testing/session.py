"""Towline's asynchronous client behind plain calls. Its loop has a thread, so async tests work."""

import asyncio
import contextlib
import threading
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

from towline.kube.catalog import Catalog
from towline.kube.cluster import connect
from towline.protocol.settings import Settings

T = TypeVar("T")


class Session:
    def __init__(self, kubeconfig: Path) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="towline-testing", daemon=True)
        self._thread.start()
        self._stack = contextlib.AsyncExitStack()
        opening = connect(Settings(kubeconfig=str(kubeconfig)), "towline-testing")
        self.client = self.call(self._stack.enter_async_context(opening))
        self.catalog = Catalog(self.client)

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def close(self) -> None:
        self.call(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            self._loop.run_forever()
