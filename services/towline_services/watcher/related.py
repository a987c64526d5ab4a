"""The objects that renders look up.

Only what some parent needs is fetched and kept. A watch of metadata alone says when to fetch it
again, and for which parents, so the bodies of the cluster's other Secrets never come here.
"""

import asyncio
from collections.abc import Callable, Iterable

from towline.authoring.selector import Selector
from towline.kube.client import Client
from towline.kube.errors import ApiError
from towline.kube.informer import Stream
from towline.protocol.controller import Controller
from towline.protocol.identity import Identity, kind_key
from towline.protocol.limits import MAX_RELATED
from towline.protocol.messages import Found, Need
from towline.protocol.objects import Stored
from towline_services.watcher.feed import Feed, child_scope

_Address = tuple[str, str, str]
"""A kind's key, a namespace and a name. The name is "" for needs with a selector."""


class _Interest:
    def __init__(self, need: Need) -> None:
        self.parents: set[str] = set()
        self.fetch: asyncio.Task[Found] | None = None
        self.members: set[Identity] | None = None
        """What the selector picked, or None while that is not known."""
        try:
            self.selector = Selector(need.selector)
        except ValueError:
            self.selector = Selector()  # the API server will say what is wrong with it

    def concerns(self, stored: Stored) -> bool:
        if self.members is None or stored.identity in self.members:
            return True
        return self.selector.matches(stored.meta.labels)


class Related:
    def __init__(
        self,
        controller: Controller,
        client: Client,
        wake: Callable[[str], None],
        changed: Callable[[], None],
    ) -> None:
        self._spec = spec = controller.spec
        self._client = client
        self._wake = wake
        self._interests: dict[_Address, dict[Need, _Interest]] = {}
        self.feeds = [
            _ChangeFeed(self, controller.metadata.name, stream, changed)
            for kind in spec.related
            for where in child_scope(spec)
            for stream in [Stream(kind.api_version, kind.kind, where, changes_only=True)]
        ]

    def use(self, parent_uid: str, before: Iterable[Need], now: Iterable[Need]) -> None:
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

    async def find(self, needs: Iterable[Need], parent_namespace: str) -> list[Found]:
        refused, fetches = [], []
        for need in needs:
            if why := self._refusal(need, parent_namespace):
                refused.append(Found(need, error=why))
                continue
            interest = self._interests[_address(need)][need]
            if interest.fetch is None:
                interest.fetch = asyncio.create_task(self._fetch(need, interest))
            fetches.append(interest.fetch)
        return refused + [f.result() if f.done() else await asyncio.shield(f) for f in fetches]

    def notice(self, stored: Stored) -> None:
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

    def _refusal(self, need: Need, parent_namespace: str) -> str:
        key = kind_key(need.api_version, need.kind)
        feeds = [feed for feed in self.feeds if feed.key == key]
        if not feeds:
            return f"the Controller does not list {key} among its related kinds"
        if problem := next(filter(None, (feed.problem for feed in feeds)), ""):
            return problem
        namespace = need.namespace or ("*" if feeds[0].kind and feeds[0].kind.namespaced else "")
        if not self._spec.reaches(namespace, parent_namespace):
            return f'the controller may not look in the namespace "{namespace}"'
        return ""

    async def _fetch(self, need: Need, interest: _Interest) -> Found:
        try:
            objects = await fetch(self._client, need)
        except ApiError as error:
            if interest.fetch is asyncio.current_task():
                interest.fetch = None
            return Found(need, error=f"cannot read {need.kind} {need.name}".strip() + f": {error}")
        if interest.fetch is asyncio.current_task():
            interest.members = {each.identity for each in objects}
        return Found(need, [each.body for each in objects])


async def fetch(client: Client, need: Need) -> list[Stored]:
    kind = await client.resolve(need.api_version, need.kind)
    if need.name:
        found = await client.get(kind, need.namespace, need.name)
        return [] if found is None else [found]
    objects = []
    async for stored in client.objects(kind, need.namespace, labels=need.selector):
        objects.append(stored)
        if len(objects) > MAX_RELATED:
            raise ApiError(400, f"the selector picks more than {MAX_RELATED} objects")
    return objects


def _address(need: Need) -> _Address:
    return kind_key(need.api_version, need.kind), need.namespace, need.name


class _ChangeFeed(Feed):
    def __init__(
        self, related: Related, controller: str, stream: Stream, changed: Callable[[], None]
    ) -> None:
        super().__init__(controller, stream, changed)
        self._related = related

    def put(self, stored: Stored) -> None:
        self._related.notice(stored)

    def remove(self, stored: Stored) -> None:
        self._related.notice(stored)

    def listed(self) -> None:
        self._related.doubt(self.key)
        super().listed()
