"""`towline adopt`: finding the objects that block parents, and offering each to its parent.

It only annotates. The applier does the adopting, as it does when a user annotates by hand.
"""

import asyncio
import enum
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from typing import NamedTuple

import msgspec

from towline.k8s.keys import ObjectKey, kind_key
from towline.kube.catalog import Catalog
from towline.kube.client import Client
from towline.kube.errors import tolerating
from towline.protocol import marks
from towline.protocol.controller import ControllerResource
from towline.protocol.errors import TowlineError
from towline.protocol.names import token
from towline.protocol.objects import RawObject, as_parent, owner_of
from towline_services.admin import parents
from towline_services.admin.summary import controller_trouble, parent_state
from towline_services.admin.terminal import count
from towline_services.applier.gates.ownership import Owner

_PATIENCE_SECONDS = 40
_SETTLE_SECONDS = 3
"""How long a parent that has adopted gets to find the next object in its way."""
_WHAT_CHANGES = (
    "An adopted object gets the rendered fields, and loses the others that people have set. "
    "A Secret keeps the keys that are not rendered."
)


class Origin(enum.Enum):
    ORPHANED = "its parent no longer exists"
    UNMARKED = "it has no marks of a parent that is gone"
    OWNED = "it is the child of another parent, so it is left"
    CONTESTED = "several parents want it; name one as KIND/NAME"


class Request(NamedTuple):
    kind: str
    name: str
    namespace: str
    """Empty for all."""
    unmarked: bool
    yes: bool


class Blocker(NamedTuple):
    found: RawObject
    parent: ObjectKey
    offer: str
    origin: Origin


def origin_of(found: RawObject, living: Collection[str] | None) -> Origin:
    """`living` has the uids of the parents of the controller that its marks name, if any."""
    meta = found.meta
    marked = meta.annotations.get(marks.OWNER, "").partition("/")[0]
    if living is None or not marked:
        return Origin.UNMARKED
    if owner_of(found) in living:
        return Origin.OWNED
    another = meta.controller is not None and meta.controller.uid != marked
    return Origin.UNMARKED if another or marked in living else Origin.ORPHANED


class Adoption:
    def __init__(
        self,
        client: Client,
        controllers: Sequence[ControllerResource],
        installation: str,
        request: Request,
        say: Callable[[str], None],
    ) -> None:
        self._client = client
        self._everyone = controllers
        self._controllers = [c for c in controllers if c.metadata.namespace == installation]
        self._request = request
        self._say = say
        self._living: dict[tuple[str, str], set[str]] = {}
        self._pending = 0
        self._kind_key = ""
        if not self._controllers:
            raise TowlineError(f"there is no Controller in {installation}; run `towline install`")

    async def run(self) -> bool:
        """Whether everything that was offered has been adopted."""
        request = self._request
        if request.kind:
            served = {each.spec.parent.key for each in self._controllers}
            kind = await Catalog(self._client).find(request.kind, served)
            self._kind_key = kind_key(kind.api_version, kind.kind)
            if not kind.namespaced:
                self._request = request._replace(namespace="")
        blockers = await self._find()
        for each in blockers:
            self._say(f"{each.found.identity} blocks {each.parent}: {each.origin.value}")
        if any(map(self._is_eligible, blockers)):
            self._say(_WHAT_CHANGES)
        adopted, whole = await self._hand_over(blockers) if request.yes else (0, True)
        if request.yes:
            blockers = await self._find()
            self._say(f"{count(adopted, 'object')} adopted.")
        elif eligible := sum(map(self._is_eligible, blockers)):
            self._say(f"Add --yes to hand over {count(eligible, 'object')}.")
        elif not blockers:
            self._say(
                "Nothing blocks a parent" + (request.namespace and " in ") + request.namespace
            )
        if not request.unmarked and (rest := sum(b.origin is Origin.UNMARKED for b in blockers)):
            self._say(f"Add --unmarked to include {count(rest, 'object')} without such marks.")
        if self._pending:
            self._say(f"Not reconciled yet, and so not counted: {count(self._pending, 'parent')}.")
        for controller in self._controllers:
            if why := controller_trouble(controller):
                self._say(f'The Controller "{controller.metadata.name}" is not ready: {why}')
        return whole

    def _is_eligible(self, blocker: Blocker) -> bool:
        return blocker.origin is Origin.ORPHANED or (
            blocker.origin is Origin.UNMARKED and self._request.unmarked
        )

    async def _hand_over(self, blockers: list[Blocker]) -> tuple[int, bool]:
        """A slot that waited for an adopted object may be blocked in turn: hence the rounds."""
        listed = {each.found.identity for each in blockers}
        offered: set[ObjectKey] = set()
        before: set[ObjectKey] = set()
        changed = time.monotonic()
        while True:
            eligible = [each for each in blockers if self._is_eligible(each)]
            for each in eligible:
                if each.found.identity not in listed:
                    listed.add(each.found.identity)
                    self._say(f"{each.found.identity} blocks {each.parent}: {each.origin.value}")
                await self._offer(each)
            left = {each.found.identity for each in eligible}
            offered |= left
            if left != before:
                before, changed = left, time.monotonic()
            patience = _PATIENCE_SECONDS if left or self._pending else _SETTLE_SECONDS
            if not (offered or self._pending) or time.monotonic() - changed > patience:
                if left:
                    self._say(f"Offered, but not adopted yet: {count(len(left), 'object')}.")
                return len(offered - left), not left
            await asyncio.sleep(1)
            blockers = await self._find()

    async def _offer(self, blocker: Blocker) -> None:
        found, meta = blocker.found, blocker.found.meta
        if meta.annotations.get(marks.ADOPT) != blocker.offer:
            kind = await self._client.resolve(found.api_version, found.identity.kind)
            metadata = {"uid": meta.uid, "resourceVersion": meta.resource_version}
            patch = {"metadata": metadata | {"annotations": {marks.ADOPT: blocker.offer}}}
            with tolerating(404, 409):  # the next round judges it afresh
                await self._client.patch(kind, meta.namespace, meta.name, patch)

    async def _find(self) -> list[Blocker]:
        self._living, self._pending = {}, 0
        blockers, seen, request = [], False, self._request
        for controller in self._controllers:
            if self._kind_key not in ("", controller.spec.parent.key):
                continue
            with tolerating(404):
                async for parent in parents.parents_of(self._client, controller, request.namespace):
                    if request.name in ("", parent.meta.name):
                        seen = True
                        blockers += [each async for each in self._blockers_of(controller, parent)]
        if request.name and not seen:
            where = request.namespace and f" in the namespace {request.namespace}"
            raise TowlineError(f"no Controller serves a {request.kind}/{request.name}{where}")
        wanted_by = Counter(each.found.identity for each in blockers)
        return [
            each._replace(origin=Origin.CONTESTED) if wanted_by[each.found.identity] > 1 else each
            for each in sorted(blockers, key=lambda each: (each.parent, each.found.identity))
        ]

    async def _blockers_of(
        self, controller: ControllerResource, parent: RawObject
    ) -> AsyncIterator[Blocker]:
        if parent.meta.deletion_timestamp:
            return
        if controller.spec.status:
            body = msgspec.json.decode(parent.body)
            self._pending += parent_state(body)[0] == "Pending"
            entries = parents.entries_of(body.get("status"))
            suspects = [entry.child for entry in entries if entry.state == "Failed" and entry.name]
        else:
            record = await parents.record_of(self._client, controller, parent)
            suspects = record.blocked if record else []
        owner = Owner(controller.metadata.name, controller.spec.parent, as_parent(parent.meta))
        for child in suspects:
            with tolerating(404):
                kind = await self._client.resolve(child.api_version, child.identity.kind)
                found = await self._client.get(kind, *child.identity[2:])
                if found and owner_of(found) != owner.uid and not found.meta.deletion_timestamp:
                    origin = origin_of(found, await self._living_parents(found))
                    yield Blocker(found, parent.identity, owner.offer(found.identity), origin)

    async def _living_parents(self, child: RawObject) -> set[str] | None:
        """Those that could be its parent, served or not."""
        meta = child.meta
        name = meta.annotations.get(marks.CONTROLLER) or meta.labels.get(marks.CONTROLLER)
        makers = [each.spec for each in self._everyone if token(each.metadata.name) == name]
        living: set[str] = set()
        for spec in makers:
            where = (spec.parent.key, "" if spec.child_namespaces else meta.namespace)
            if where not in self._living:
                self._living[where] = set()
                with tolerating(404):
                    kind = await self._client.resolve(spec.parent.api_version, spec.parent.kind)
                    listed = self._client.objects(kind, where[1], metadata_only=True)
                    self._living[where] = {each.meta.uid async for each in listed}
            living |= self._living[where]
        return living if makers else None
