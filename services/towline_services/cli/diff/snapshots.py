"""One controller's parents and children, listed once, as its watcher would hold them."""

import asyncio
import math
import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec

from towline.authoring.selector import Selector
from towline.documents.schema import defaulted, object_schema
from towline.kube.client import Client
from towline.kube.errors import ApiError, UnknownKind, tolerating
from towline.protocol import marks
from towline.protocol.controller import ControllerResource
from towline.protocol.keys import ObjectKey
from towline.protocol.messages import SCHEMA, Change, Memo, RelatedQuery, RelatedResult, Ticket
from towline.protocol.names import token
from towline.protocol.objects import ObservedChild, RawObject, as_child, as_parent
from towline.protocol.secrets import secret_values
from towline_services.watcher.handler import child_scope
from towline_services.watcher.related import fetch


class Snapshots:
    """`crds` are the new revision's, by the key of their kind."""

    def __init__(
        self,
        client: Client,
        controller: ControllerResource,
        crds: Mapping[str, Mapping[str, Any]],
        served: Collection[str],
    ) -> None:
        self.client = client
        self.controller = controller
        self.parents: list[RawObject] = []
        self._children: dict[str, dict[ObjectKey, ObservedChild]] = {}
        self._crds = crds
        self._nested = [kind.key for kind in controller.child_kinds if kind.key in served]
        self._cluster_scoped = [k for k, crd in crds.items() if crd["spec"]["scope"] == "Cluster"]
        self._unavailable: dict[str, str] = {}
        self._found: dict[RelatedQuery, asyncio.Task[RelatedResult]] = {}
        self._secrets: dict[str, asyncio.Task[list[str]]] = {}

    async def load(self, only: str | None) -> None:
        spec, client = self.controller.spec, self.client
        try:
            kind = await client.resolve(spec.parent.api_version, spec.parent.kind)
        except UnknownKind:
            return
        places = [n for n in spec.namespaces if only in (None, n)] if spec.namespaces else [only]
        for namespace in places if kind.namespaced or not only else ():
            async for parent in client.objects(kind, namespace or ""):
                if Selector(spec.selector).matches(parent.meta.labels):
                    self.parents.append(parent)
        for each in spec.related:
            with tolerating(404):
                if not (await client.resolve(each.api_version, each.kind)).namespaced:
                    self._cluster_scoped.append(each.key)
        scope = [only, *spec.child_namespaces] if only else child_scope(spec)
        label = f"{marks.CONTROLLER}={token(self.controller.metadata.name)}"
        for each in self.controller.child_kinds if self.parents else ():
            try:
                kind = await client.resolve(each.api_version, each.kind)
            except UnknownKind as error:
                self._unavailable[each.key] = f"cannot watch {each.key}: {error}"
                continue
            if not kind.namespaced:
                self._cluster_scoped.append(each.key)
            for namespace in scope if kind.namespaced and "*" not in scope else [""]:
                async for stored in client.objects(kind, namespace, labels=label):
                    child = as_child(stored)
                    self._children.setdefault(child.owner, {})[child.identity] = child

    def children(self, parent: RawObject) -> dict[ObjectKey, ObservedChild]:
        return dict(self._children.get(parent.meta.uid, {}))

    def change(self, parent: RawObject, children: Iterable[ObservedChild]) -> Change:
        spec, body = self.controller.spec, parent.body
        crd = self._crds.get(spec.parent.key)
        if crd and (schema := object_schema(crd, parent.api_version)):
            # The server fills in the new CRD's defaults whenever it reads a stored object.
            body = msgspec.json.encode(defaulted(msgspec.json.decode(body), schema, prune=True))
        name = self.controller.metadata.name
        return Change(
            schema=SCHEMA,
            ticket=Ticket(name, 0, spec.revision, "", 0, time.time(), math.inf),
            parent=as_parent(parent.meta),
            memo=Memo(),
            body=body,
            status_applied=parent.meta.applied("status"),
            children=list(children),
            cluster_scoped=self._cluster_scoped,
            unavailable=self._unavailable,
            nested=self._nested,
        )

    async def find(self, need: RelatedQuery) -> RelatedResult:
        if need not in self._found:
            self._found[need] = asyncio.create_task(self._fetch(need))
        return await self._found[need]

    async def secrets(self, namespace: str) -> list[str]:
        """The values of every Secret there that we may read."""
        if namespace not in self._secrets:
            self._secrets[namespace] = asyncio.create_task(self._list_secrets(namespace))
        return await self._secrets[namespace]

    async def _fetch(self, need: RelatedQuery) -> RelatedResult:
        try:
            return RelatedResult(need, [each.body for each in await fetch(self.client, need)])
        except ApiError as error:
            return RelatedResult(
                need, error=f"cannot read {need.kind} {need.name}".strip() + f": {error}"
            )

    async def _list_secrets(self, namespace: str) -> list[str]:
        values: list[str] = []
        with tolerating(403):
            async for each in self.client.objects(
                await self.client.resolve("v1", "Secret"), namespace
            ):
                values += secret_values(msgspec.json.decode(each.body))
        return values
