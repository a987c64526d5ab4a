"""Reading a parent's tree from the API server."""

import asyncio
import json
from typing import Any
from urllib.parse import urlencode

import msgspec

from towline.authoring.selector import Selector
from towline.features import patches
from towline.k8s.keys import kind_key
from towline.k8s.readiness import condition, readiness
from towline.kube.client import Client
from towline.kube.errors import tolerating
from towline.protocol import marks, records
from towline.protocol.controller import ControllerResource
from towline.protocol.messages import Entry
from towline.protocol.objects import RawObject, owner_of
from towline.status.conditions import by_type
from towline_services.admin import finalizers, parents
from towline_services.admin.explain.live import recheck
from towline_services.admin.summary import controller_trouble, parent_state

_EVENTS = 10
_EXAMINED = 20
"""Children of one parent that are not ready, and whose Pods and Events are looked at."""
_MAX_DEPTH = 10
_OUTDATED = "a child has changed since its status was written"
_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job")


class Node(msgspec.Struct, rename="camel", omit_defaults=True):
    api_version: str
    kind: str
    namespace: str
    name: str
    state: str
    message: str = ""
    slot: str = ""
    conditions: list[dict[str, Any]] = []
    warnings: list[str] = []
    notes: list[str] = []
    children: list["Node"] = []


class Event(msgspec.Struct):
    time: str
    type: str
    reason: str
    object: str
    message: str
    count: int


class Explanation(msgspec.Struct):
    tree: Node
    events: list[Event]
    traces: str | None


class Reader:
    def __init__(self, client: Client, controllers: list[ControllerResource] | None) -> None:
        self._client = client
        self._controllers = controllers
        self._served = {controller.spec.parent.key for controller in controllers or ()}
        self._events: list[Event] = []

    async def explain(self, parent: RawObject, jaeger_url: str | None) -> Explanation:
        tree = await self._parent(parent, ())
        events = sorted(self._events, key=msgspec.structs.astuple)[-_EVENTS:]
        tags = {"kind": tree.kind, "namespace": tree.namespace, "name": tree.name}
        wanted = json.dumps({k: v for k, v in tags.items() if v}, separators=(",", ":"))
        query = urlencode({"service": "towline-watcher", "tags": wanted})
        link = f"{jaeger_url.rstrip('/')}/search?{query}" if jaeger_url else None
        return Explanation(tree, events, link)

    async def _parent(self, parent: RawObject, above: tuple[str, ...]) -> Node:
        body = msgspec.json.decode(parent.body)
        status = body["status"] if isinstance(body.get("status"), dict) else {}
        controller = self._controller_of(parent)
        node = Node(parent.api_version, *parent.identity[1:], *parent_state(body))
        node.conditions = list(by_type(status.get("conditions")).values())
        if controller is not None and not controller.spec.status:
            entries = await self._by_label(parent, controller)
            behind = next((each.state for each in entries if each.state != "Ready"), "Ready")
            state, message = await self._read_record(node, parent, controller) or (behind, "")
            if node.state == "Deleting":
                node.message = message
            elif node.state != "Paused":
                unknown = state == "Ready" and controller_trouble(controller)
                node.state, node.message = "Pending" if unknown else state, message
        else:
            served = controller is not None and not controller_trouble(controller)
            entries = await recheck(self._client, parent, parents.entries_of(status), served=served)
        if controller is not None:
            if why := controller_trouble(controller):
                node.warnings.append(
                    f'its Controller "{controller.metadata.name}" is not ready: {why}'
                )
        elif self._controllers is not None:
            node.warnings.append(self._why_unserved(parent))
            if not condition(status, "Synced"):
                now = readiness(body)
                node.state, node.message = now.state, now.message
        if self._controllers is not None:
            node.warnings += finalizers.warnings(parent, self._controllers)
        if parent.meta.deletion_timestamp:
            node.warnings.append(f"held by the finalizers {', '.join(parent.meta.finalizers)}")
        await self._read_events(parent, warnings_only=False)
        node.notes = await self._notes(parent, status, controller)
        path = (*above, parent.meta.uid)
        examined = {id(e) for e in [e for e in entries if e.state != "Ready"][:_EXAMINED]}
        reads = (self._child(entry, path, id(entry) in examined) for entry in entries)
        node.children = list(await asyncio.gather(*reads))
        if node.state == "Ready" and {each.state for each in node.children} - {"Ready", "Skipped"}:
            node.state, node.message = "Pending", _OUTDATED
        return node

    async def _child(self, entry: Entry, above: tuple[str, ...], examine: bool) -> Node:
        where = (entry.api_version, entry.kind, entry.namespace, entry.name)
        node = Node(*where, entry.state, entry.message, entry.slot)
        if records.is_external(entry.child.identity):
            name = records.describe(entry.child.identity).removeprefix("the external ")
            return Node("", records.EXTERNAL, "", name, entry.state, entry.message, entry.slot)
        key = kind_key(entry.api_version, entry.kind)
        maybe_parent = key in self._served or (
            self._controllers is None and "." in entry.api_version
        )
        if not entry.name or not (examine or maybe_parent):
            return node
        with tolerating(403, 404):
            kind = await self._client.resolve(entry.api_version, entry.kind)
            live = await self._client.get(kind, entry.namespace, entry.name)
            if live is None or owner_of(live) != above[-1]:
                return node
            body = msgspec.json.decode(live.body)
            is_parent = self._controller_of(live) is not None or parents.entries_of(
                body.get("status")
            )
            if is_parent and live.meta.uid not in above and len(above) < _MAX_DEPTH:
                nested = await self._parent(live, above)
                nested.slot = entry.slot
                if entry.state in ("Failed", "Waiting"):  # what its own status can't know
                    nested.state, nested.message = entry.state, entry.message
                return nested
            await self._read_events(live, warnings_only=True)
            if entry.kind in _WORKLOADS:
                node.warnings = await self._pod_troubles(body)
        return node

    def _controller_of(self, parent: RawObject) -> ControllerResource | None:
        return next((c for c in self._controllers or () if parents.serves(c, parent)), None)

    async def _read_record(
        self, node: Node, parent: RawObject, controller: ControllerResource
    ) -> tuple[str, str] | None:
        """The state of a parent with no status, if it has failed or waits."""
        with tolerating(403):
            record = await parents.record_of(self._client, controller, parent)
            return (record.state, record.message) if record and record.state != "Ready" else None
        node.warnings.append("only its Events say whether it failed, and you may not read them")
        return "Pending", ""

    async def _notes(
        self, parent: RawObject, status: dict[str, Any], controller: ControllerResource | None
    ) -> list[str]:
        """What it has done besides making children."""
        latest = {each.get("step"): each for each in status.get("completedSteps") or ()}
        notes = [
            f'step "{s}" has run for {e.get("key")}: {e.get("result")}' for s, e in latest.items()
        ]
        if controller is None:
            return notes
        spec, patched = controller.spec, {parent.identity: parent}
        label = patches.label(spec.operator, parent.meta.uid)
        for each in spec.patches or ():
            with tolerating(403, 404):
                kind = await self._client.resolve(each.api_version, each.kind)
                for place in spec.reach(parent.meta.namespace) if kind.namespaced else [""]:
                    found = self._client.objects(kind, place, labels=label, metadata_only=True)
                    patched |= {live.identity: live async for live in found}
        lines = [
            f'patch "{each.function}" sets {", ".join([*each.added, *each.overwritten])} on {key}'
            for key, live in patched.items()
            for each in patches.records(live.meta.uid, live.meta.annotations, label).values()
        ]
        more = [f"and {len(lines) - _EXAMINED:,} more patches"] * (len(lines) > _EXAMINED)
        return [*notes, *lines[:_EXAMINED], *more]

    def _why_unserved(self, parent: RawObject) -> str:
        kind, owner = parent.identity.kind, parent.meta.controller
        if parent.identity.kind_key in self._served:
            return f"no Controller serves this {kind}: it is outside their namespaces or selectors"
        if owner is not None:
            return f"it is a child; try `towline explain {owner.kind}/{owner.name}`"
        return f"no Controller serves {kind} objects; has `towline install` been run?"

    async def _by_label(self, parent: RawObject, controller: ControllerResource) -> list[Entry]:
        """The children of a kind that others define, whose status can't list them."""
        entries, label = [], f"{marks.PARENT_UID}={parent.meta.uid}"
        for each in controller.child_kinds:
            with tolerating(403, 404):
                kind = await self._client.resolve(each.api_version, each.kind)
                async for child in self._client.objects(kind, labels=label):
                    if owner_of(child) == parent.meta.uid:
                        now = readiness(msgspec.json.decode(child.body))
                        slot = child.meta.annotations.get(marks.SLOT, "")
                        where = (child.api_version, *child.identity[1:])
                        entries.append(Entry(slot, now.state, *where, now.message))
        return [each for each in entries if not records.is_reserved(each.child.identity)]

    async def _read_events(self, about: RawObject, *, warnings_only: bool) -> None:
        fields = f"involvedObject.uid={about.meta.uid}" + ",type=Warning" * warnings_only
        with tolerating(403):
            kind = await self._client.resolve("v1", "Event")
            async for each in self._client.objects(kind, about.meta.namespace, fields=fields):
                event = msgspec.json.decode(each.body)
                time = event.get("lastTimestamp") or event.get("eventTime")
                self._events.append(
                    Event(
                        time or event["metadata"]["creationTimestamp"],
                        event.get("type", ""),
                        event.get("reason", ""),
                        f"{about.identity.kind}/{about.meta.name}",
                        event.get("message", ""),
                        event.get("count") or 1,
                    )
                )

    async def _pod_troubles(self, workload: dict[str, Any]) -> list[str]:
        """The answer to "why is it not ready?" is mostly in a Pod."""
        labels = workload.get("spec", {}).get("selector", {}).get("matchLabels")
        if not isinstance(labels, dict) or not labels:
            return []
        kind, namespace = await self._client.resolve("v1", "Pod"), workload["metadata"]["namespace"]
        troubles: dict[str, str] = {}
        async for pod in self._client.objects(kind, namespace, labels=str(Selector(labels))):
            status = msgspec.json.decode(pod.body).get("status", {})
            scheduled = condition(status, "PodScheduled")
            causes = [scheduled] if scheduled.get("status") == "False" else []
            for each in (
                *status.get("initContainerStatuses", ()),
                *status.get("containerStatuses", ()),
            ):
                state = each.get("state", {})
                ended = state.get("terminated", {})
                causes.append(state.get("waiting") or (ended if ended.get("exitCode") else {}))
            for cause in (each for each in causes if each.get("reason")):
                said = ": ".join(filter(None, (cause["reason"], cause.get("message"))))
                troubles.setdefault(cause["reason"], f"Pod {pod.meta.name}: {said}")
        return list(troubles.values())
