"""From a kind to its address, as the API server tells it."""

import asyncio
import functools
import math
import time
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from towline.k8s.builtin import GROUPS, Apis
from towline.k8s.keys import group_of
from towline.kube.errors import ApiError, NoRoute, UnknownKind, UnservedVersion
from towline.kube.transport import Transport

_FRESH_SECONDS = 1
_SURVEY_SECONDS = 30


class APIResource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    namespaced: bool
    has_status: bool = False

    def path(self, namespace: str = "", name: str = "") -> str:
        path = _root(self.api_version)
        if namespace and self.namespaced:
            path += f"/namespaces/{_segment(namespace)}"
        return f"{path}/{self.plural}/{_segment(name)}" if name else f"{path}/{self.plural}"


class _Resource(msgspec.Struct):
    name: str
    kind: str
    namespaced: bool


class _Resources(msgspec.Struct):
    resources: list[_Resource] | None = None


class _Version(msgspec.Struct, rename="camel"):
    group_version: str


class _Group(msgspec.Struct):
    name: str
    versions: list[_Version]


class _Groups(msgspec.Struct):
    groups: list[_Group]


class Discovery:
    """Remembers where each kind is served. It calls one missing only on the API server's word."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._kinds: dict[str, dict[str, APIResource]] = {}
        self._answers: dict[str, tuple[float, bytes | NoRoute]] = {}
        self._locks: dict[str, asyncio.Lock] = {}
        self._surveyed: dict[str, float] = {}

    async def resolve(self, api_version: str, kind: str) -> APIResource:
        """Raises UnknownKind. A kind that is missing is asked for again at most once a second."""
        known = self._kinds.get(api_version)
        return (known and known.get(kind)) or await self.confirm(api_version, kind)

    async def resolve_any(self, api_version: str, kind: str) -> APIResource:
        """The kind in that version or else in another, for finding and deleting its objects."""
        try:
            return await self.resolve(api_version, kind)
        except UnservedVersion as error:
            return await self.resolve(error.served, kind)

    async def confirm(self, api_version: str, kind: str) -> APIResource:
        """As `resolve`, but without trusting what was learnt earlier."""
        unrouted = None
        try:
            if found := (await self._kinds_in(api_version)).get(kind):
                return found
        except NoRoute as error:
            unrouted = error
        # A version that is not served has no route, so only the list of groups can tell.
        versions = await self._versions(group_of(api_version))
        if unrouted and api_version in versions:
            raise unrouted
        self._kinds.get(api_version, {}).pop(kind, None)
        for other in versions:
            if other != api_version and kind in await self._kinds_in(other):
                raise UnservedVersion(api_version, kind, other)
        raise UnknownKind(api_version, kind)

    async def apis(self) -> Apis:
        """All that is served. A new API version shows at once, and a new kind within 30 s."""
        version = msgspec.json.decode(await self._ask("/version"))["gitVersion"]
        groups = msgspec.json.decode(await self._ask("/apis"), type=_Groups).groups
        served = ["v1", *(v.group_version for each in groups for v in each.versions)]
        since = time.monotonic() - _SURVEY_SECONDS
        due = (each for each in served if self._surveyed.get(each, -math.inf) < since)
        await asyncio.gather(*map(self._survey, due))
        kinds = {each: self._kinds.get(each, {}).values() for each in served}
        return Apis(version, {v: {k.kind: k.namespaced for k in kinds[v]} for v in served})

    async def _survey(self, api_version: str) -> None:
        try:
            await self._kinds_in(api_version)
        except ApiError as error:
            is_down = error.status == 503 and group_of(api_version) not in GROUPS  # an extension
            if not (is_down or api_version in self._kinds):
                raise
        self._surveyed[api_version] = time.monotonic()

    async def _kinds_in(self, api_version: str) -> dict[str, APIResource]:
        listed = msgspec.json.decode(await self._ask(_root(api_version)), type=_Resources)
        names = {each.name for each in listed.resources or ()}
        self._kinds[api_version] = {
            each.kind: APIResource(
                api_version, each.kind, each.name, each.namespaced, f"{each.name}/status" in names
            )
            for each in listed.resources or ()
            if "/" not in each.name
        }
        return self._kinds[api_version]

    async def _versions(self, group: str) -> list[str]:
        if not group:
            return ["v1"]
        groups = msgspec.json.decode(await self._ask("/apis"), type=_Groups).groups
        return [v.group_version for each in groups if each.name == group for v in each.versions]

    async def _ask(self, path: str) -> bytes:
        async with self._locks.setdefault(path, asyncio.Lock()):
            asked, body = self._answers.get(path, (-math.inf, b""))
            if time.monotonic() - asked > _FRESH_SECONDS:
                try:
                    body = await self._transport.request("", "discover", "GET", path)
                except NoRoute as error:
                    body = error
                self._answers[path] = (time.monotonic(), body)
        if isinstance(body, NoRoute):
            raise body.with_traceback(None)
        return body


@functools.lru_cache
def _segment(name: str) -> str:
    """A name as part of a path. A server might redirect one that reads as a path of its own."""
    if name in (".", "..") or "/" in name:
        raise ApiError(400, f'"{name}" cannot be the name of an object or a namespace')
    return quote(name, safe="")


@functools.lru_cache
def _root(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"
