"""One controller's parents and children, listed once, as its watcher would hold them."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec

from towline.documents.schema import defaulted, object_schema
from towline.features.rollout.record import record_of, scope
from towline.k8s.keys import ObjectKey
from towline.k8s.secrets import secret_values
from towline.kube.errors import UnknownKind, tolerating
from towline.protocol import marks
from towline.protocol.controller import ControllerResource
from towline.protocol.messages import Change, RelatedQuery, RelatedResult
from towline.protocol.names import token
from towline.protocol.objects import ObservedChild, RawObject, as_child, owner_of
from towline.protocol.rollout import Release
from towline.protocol.snapshot import KindFacts, build_snapshot, local_ticket, observe_parent
from towline_services.admin.takeover.preview import Preview
from towline_services.watcher.caching.related import fetch


class Snapshots:
    """`crds` are the new revision's, by the key of their kind."""

    def __init__(
        self,
        client: Preview,
        controller: ControllerResource,
        crds: Mapping[str, Mapping[str, Any]],
        served: Collection[str],
        build: str,
    ) -> None:
        self.client = client
        self.controller = controller
        self.parents: list[RawObject] = []
        self.leaving: set[str] = set()
        """The uids of those among them that would be finalized for no longer matching."""
        self._children: dict[str, dict[ObjectKey, ObservedChild]] = {}
        self._crds = crds
        record = record_of(controller, build)
        self._release = Release(
            record.stamp, build, same_scope=record.scope == scope(controller.spec)
        )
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
        places = [only] if only else self.controller.parent_scope
        for namespace in places if kind.namespaced else () if only else [""]:
            async for parent in client.objects(kind, namespace):
                self._add(parent)
        await self._load_children(only)

    async def load_one(self, parent: RawObject) -> None:
        """Only that parent, as it is given, if this controller would serve or finalize it."""
        self._add(parent)
        own = f",{marks.PARENT_UID}={parent.meta.uid}"
        await self._load_children(parent.meta.namespace or None, own)

    def _add(self, parent: RawObject) -> None:
        spec, meta = self.controller.spec, parent.meta
        if spec.serves(meta.namespace, meta.name, meta.labels, meta.annotations):
            self.parents.append(self.client.parent(parent))
        elif spec.on_leave and marks.finalizer(self.controller.metadata.name) in meta.finalizers:
            self.parents.append(parent)
            self.leaving.add(meta.uid)

    async def _load_children(self, only: str | None, more_labels: str = "") -> None:
        spec, client = self.controller.spec, self.client
        for each in (*spec.related, *self.controller.former_patch_kinds):
            with tolerating(404):
                if not (await client.resolve(each.api_version, each.kind)).namespaced:
                    self._cluster_scoped.append(each.key)
        places = [only, *spec.child_namespaces] if only else self.controller.child_scope
        label = f"{marks.CONTROLLER}={token(self.controller.metadata.name)}{more_labels}"
        for each in self.controller.child_kinds if self.parents else ():
            try:
                kind = await client.resolve(each.api_version, each.kind)
            except UnknownKind as error:
                self._unavailable[each.key] = f"cannot watch {each.key}: {error}"
                continue
            if not kind.namespaced:
                self._cluster_scoped.append(each.key)
            for namespace in places if kind.namespaced and "*" not in places else [""]:
                async for stored in client.objects(kind, namespace, labels=label):
                    child = as_child(stored)
                    self._children.setdefault(child.owner, {})[child.identity] = child
        if self.parents and (home := self.controller.records):
            async for stored in client.objects(
                await client.resolve("v1", "Secret"), home, labels=label
            ):
                self._children.setdefault(owner_of(stored), {})[stored.identity] = as_child(stored)

    def children(self, parent: RawObject) -> dict[ObjectKey, ObservedChild]:
        adopted = {each.identity: as_child(each) for each in self.client.children(parent)}
        return adopted | self._children.get(parent.meta.uid, {})

    def change(self, parent: RawObject, children: Iterable[ObservedChild]) -> Change:
        spec, body = self.controller.spec, parent.body
        crd = self._crds.get(spec.parent.key)
        if crd and (schema := object_schema(crd, parent.api_version)):
            # The server fills in the new CRD's defaults whenever it reads a stored object.
            body = msgspec.json.encode(defaulted(msgspec.json.decode(body), schema, prune=True))
        ticket = local_ticket(self.controller.metadata.name, spec.revision)
        observed = msgspec.structs.replace(observe_parent(parent), body=body)
        once_patched = self.controller.former_patch_kinds
        kinds = KindFacts(self._cluster_scoped, self._unavailable, self._nested, once_patched)
        kinds = kinds._replace(records=self.controller.records)
        change = build_snapshot(ticket, observed, children, kinds)
        change.release = self._release
        # No probe is run, and what takes one must not be shown as if it had no result.
        change.resumed = [probe.name for probe in spec.probes or ()]
        return change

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
        return (await fetch(self.client, need))[0]

    async def _list_secrets(self, namespace: str) -> list[str]:
        values: list[str] = []
        with tolerating(403):
            async for each in self.client.objects(
                await self.client.resolve("v1", "Secret"), namespace
            ):
                values += secret_values(msgspec.json.decode(each.body))
        return values
