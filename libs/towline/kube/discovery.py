"""From a kind to its address, as the API server tells it."""

import asyncio
import functools
import time
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from towline.kube.errors import ApiError, UnknownKind
from towline.kube.transport import Transport

_FRESH_SECONDS = 1


class APIResource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    namespaced: bool

    def path(self, namespace: str = "", name: str = "") -> str:
        path = _root(self.api_version)
        if namespace and self.namespaced:
            path += f"/namespaces/{quote(namespace, safe='')}"
        return f"{path}/{self.plural}/{quote(name, safe='')}" if name else f"{path}/{self.plural}"


class _Resource(msgspec.Struct):
    name: str
    kind: str
    namespaced: bool


class _Resources(msgspec.Struct):
    resources: list[_Resource] | None = None


class Discovery:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._kinds: dict[tuple[str, str], APIResource] = {}
        self._asked: dict[str, float] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def resolve(self, api_version: str, kind: str) -> APIResource:
        """Raises UnknownKind. A kind that is missing is asked for again at most once a second."""
        if found := self._kinds.get((api_version, kind)):
            return found
        async with self._locks.setdefault(api_version, asyncio.Lock()):
            stale = time.monotonic() - self._asked.get(api_version, -1e9) > _FRESH_SECONDS
            if stale and (api_version, kind) not in self._kinds:
                await self._ask(api_version)
        if found := self._kinds.get((api_version, kind)):
            return found
        raise UnknownKind(api_version, kind)

    def forget(self, api_version: str, kind: str) -> None:
        self._kinds.pop((api_version, kind), None)
        self._asked.pop(api_version, None)

    async def _ask(self, api_version: str) -> None:
        try:
            body = await self._transport.request("", "discover", "GET", _root(api_version))
        except ApiError as error:
            if error.status != 404:
                raise
            body = b"{}"
        self._asked[api_version] = time.monotonic()
        for each in msgspec.json.decode(body, type=_Resources).resources or ():
            if "/" not in each.name:
                found = APIResource(api_version, each.kind, each.name, each.namespaced)
                self._kinds[api_version, each.kind] = found


@functools.lru_cache
def _root(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"
