"""The objects that renders look up.

Only what some parent needs is fetched and kept. A watch of metadata alone says when to fetch it
again, and for which parents, so the bodies of the cluster's other Secrets never come here.
"""

import asyncio
from collections.abc import Callable, Iterable

import msgspec

from towline.authoring.selector import Selector
from towline.k8s.builtin import APIS_KIND
from towline.k8s.keys import ObjectKey, kind_key
from towline.kube.client import Client
from towline.kube.errors import ApiError
from towline.kube.informer import Stream
from towline.protocol.controller import ControllerResource, distinct
from towline.protocol.limits import MAX_RELATED, MAX_RELATED_METADATA
from towline.protocol.messages import RelatedQuery, RelatedResult
from towline.protocol.objects import RawObject, metadata_of
from towline_services.watcher.caching.handler import EventHandler

_Address = tuple[str, str, str]
"""A kind's key, a namespace and a name. The name is "" for needs with a selector."""


class _Interest:
    def __init__(self, need: RelatedQuery) -> None:
        self.parents: set[str] = set()
        self.fetch: asyncio.Task[RelatedResult] | None = None
        self.members: set[ObjectKey] | None = None
        """What the selector picked, or None while that is not known."""
        try:
            self.selector = Selector(need.selector)
        except ValueError:
            self.selector = Selector()  # the API server will say what is wrong with it

    def concerns(self, stored: RawObject) -> bool:
        if self.members is None or stored.identity in self.members:
            return True
        return self.selector.matches(stored.meta.labels)


class Related:
    def __init__(
        self,
        controller: ControllerResource,
        client: Client,
        wake: Callable[[str], None],
        changed: Callable[[], None],
    ) -> None:
        self._spec = spec = controller.spec
        self._client = client
        self._wake = wake
        self._interests: dict[_Address, dict[RelatedQuery, _Interest]] = {}
        self.handlers = [
            _RelatedHandler(self, controller.metadata.name, stream, changed)
            for kind in distinct([*spec.related, *controller.former_patch_kinds])
            for where in controller.related_scope
            for stream in [Stream(kind.api_version, kind.kind, where, changes_only=True)]
        ]

    def use(
        self, parent_uid: str, before: Iterable[RelatedQuery], now: Iterable[RelatedQuery]
    ) -> None:
        wanted = set(now)
        for need in wanted:
            interests = self._interests.setdefault(_address(need), {})
            if need not in interests:
                interests[need] = _Interest(need)
            interests[need].parents.add(parent_uid)
        for need in set(before) - wanted:
            interests = self._interests[_address(need)]
            interests[need].parents.discard(parent_uid)
            if not interests[need].parents:
                del interests[need]
            if not interests:
                del self._interests[_address(need)]

    async def find(
        self, needs: Iterable[RelatedQuery], parent_namespace: str
    ) -> list[RelatedResult]:
        refused, fetches = [], []
        for need in needs:
            if why := self._refusal(need, parent_namespace):
                refused.append(RelatedResult(need, error=why))
                continue
            interest = self._interests[_address(need)][need]
            if interest.fetch is None:
                interest.fetch = asyncio.create_task(self._fetch(need, interest))
            fetches.append(interest.fetch)
        found = [f.result() if f.done() else await asyncio.shield(f) for f in fetches]
        if doubtful := {handler.key for handler in self.handlers if not handler.is_current}:
            found = [
                msgspec.structs.replace(each, in_doubt=_address(each.need)[0] in doubtful)
                for each in found
            ]
        return refused + found

    def finds_none(self, key: str, selectors: set[str]) -> bool:
        """Whether each of those selectors is known to pick no object of that kind."""
        if all(h.error and h.error.status == 404 for h in self.handlers if h.key == key):
            return True
        asked = [
            (need.selector, interest.members)
            for address, interests in self._interests.items()
            if address[0] == key
            for need, interest in interests.items()
            if need.selector in selectors
        ]
        return {each for each, _ in asked} == selectors and all(m == set() for _, m in asked)

    def notice(self, stored: RawObject) -> None:
        key, (_, _, namespace, name) = stored.identity.kind_key, stored.identity
        for address in {(key, namespace, name), (key, namespace, ""), (key, "", "")}:
            for interest in self._interests.get(address, {}).values():
                if interest.concerns(stored):
                    self._invalidate(interest)

    def doubt(self, key: str) -> None:
        """Changes to a kind may have been missed."""
        for address, interests in self._interests.items():
            for interest in interests.values() if address[0] == key else ():
                self._invalidate(interest)

    def _invalidate(self, interest: _Interest) -> None:
        interest.fetch = interest.members = None
        for uid in interest.parents:
            self._wake(uid)

    def _refusal(self, need: RelatedQuery, parent_namespace: str) -> str:
        if (key := kind_key(need.api_version, need.kind)) == APIS_KIND:
            return ""
        handlers = [handler for handler in self.handlers if handler.key == key]
        if not handlers:
            return f"the Controller does not list {key} among its related kinds"
        if problem := next((handler.problem for handler in handlers if handler.error), ""):
            return problem
        namespace = need.namespace or (
            "*" if handlers[0].kind and handlers[0].kind.namespaced else ""
        )
        if not self._spec.may_read(namespace, parent_namespace):
            return f'the controller may not look in the namespace "{namespace}"'
        return ""

    async def _fetch(self, need: RelatedQuery, interest: _Interest) -> RelatedResult:
        result, members = await fetch(self._client, need)
        if interest.fetch is asyncio.current_task():
            interest.members = members
            if members is None:  # no watch will say when to ask again
                interest.fetch = None
        return result


async def fetch(client: Client, need: RelatedQuery) -> tuple[RelatedResult, set[ObjectKey] | None]:
    """The answer to a lookup and, if it found objects, their keys."""
    try:
        if need.kind == APIS_KIND:
            return RelatedResult(need, [msgspec.json.encode(await client.discovery.apis())]), None
        objects = await _read(client, need)
    except ApiError as error:
        what = f"{need.kind} {need.name}".strip()
        return RelatedResult(need, error=f"cannot read {what}: {error}"), None
    bodies = [metadata_of(each) if need.metadata_only else each.body for each in objects]
    return RelatedResult(need, bodies), {e.identity for e in objects}


async def _read(client: Client, need: RelatedQuery) -> list[RawObject]:
    kind = await client.resolve(need.api_version, need.kind)
    if need.name:
        found = await client.get(kind, need.namespace, need.name)
        return [] if found is None else [found]
    objects, limit = [], MAX_RELATED_METADATA if need.metadata_only else MAX_RELATED
    async for stored in client.objects(
        kind, need.namespace, labels=need.selector, metadata_only=need.metadata_only
    ):
        objects.append(stored)
        if len(objects) > limit:
            remedy = "" if need.metadata_only else "; narrow it, or use metadata_only=True"
            raise ApiError(400, f"the selector picks more than {limit} objects{remedy}")
    return objects


def _address(need: RelatedQuery) -> _Address:
    return kind_key(need.api_version, need.kind), need.namespace, need.name


class _RelatedHandler(EventHandler):
    def __init__(
        self, related: Related, controller: str, stream: Stream, changed: Callable[[], None]
    ) -> None:
        super().__init__(controller, stream, changed)
        self._related = related

    def put(self, stored: RawObject) -> None:
        self._related.notice(stored)

    def remove(self, stored: RawObject) -> None:
        self._related.notice(stored)

    def listed(self) -> None:
        self._related.doubt(self.key)
        super().listed()
