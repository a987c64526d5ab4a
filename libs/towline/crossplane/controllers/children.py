"""From the children that a pipeline desires to slots: their names, marks and readiness."""

import msgspec

from towline.authoring.signals import Fail, Wait
from towline.crossplane import connection, marks
from towline.crossplane.composition import Composition
from towline.crossplane.decode import Json
from towline.crossplane.observed import Observed
from towline.crossplane.pipeline import Desired, Draft
from towline.engine.errors import Explained
from towline.engine.fieldpath import get, type_name, write
from towline.engine.inherited import generated_name
from towline.protocol.controller import KindRef
from towline.protocol.keys import ObjectKey
from towline.protocol.messages import Readiness
from towline.protocol.names import digest
from towline.protocol.readiness import READY

MAX_DEPTH = 10
"""Composites inside composites, where a function makes them."""


def taken_over(composite: Json) -> dict[str, ObjectKey]:
    """By slot, the children that Crossplane made for a composite."""
    text = get(composite, ("metadata", "annotations", marks.TAKEN_OVER), "{}")
    try:
        return msgspec.json.decode(text, type=dict[str, ObjectKey])
    except msgspec.DecodeError as error:
        raise Explained(f"the annotation {marks.TAKEN_OVER} has been damaged: {error}") from None


class Children:
    def __init__(self, composition: Composition, observed: Observed, desired: Desired) -> None:
        self._composition = composition
        self._observed = observed
        self._desired = desired
        self._render = render = observed.render
        parent = render.parent()
        self._taken_over = taken_over(parent)
        depth = get(parent, ("metadata", "annotations", marks.DEPTH), "")
        self._depth = int(depth) if depth.isdecimal() and len(depth) < 9 else 0
        lives = {name: draft.live for name, draft in desired.children.items() if draft.live}
        # A template may give a new random value each time. It is slowed only if its own writes
        # are no new input, so here children count by their status, and not for themselves.
        self._statuses = {
            name: int(digest(name, live["metadata"].get("uid"), live.get("status")), 16)
            for name, live in lives.items()
        }
        self._all_statuses = sum(self._statuses.values())
        if composition.calls:
            self._shared = digest(render.inputs(), observed.versions)
        else:
            self._shared = render.inputs([parent, *lives.values()])

    @property
    def inputs(self) -> str:
        """A digest of what the pipeline read, but for the composite's own status."""
        return self._inputs("")

    def put(self) -> list[Json]:
        """Give each slot its result, and return the entries of `resourceRefs`."""
        drafts, render = self._desired.children, self._render
        if self._composition.calls:
            made = [(draft.kind, draft.manifest) for draft in drafts.values() if draft.kind]
            refusals = self._composition.kinds.refusals(render, made)
            for draft in drafts.values():
                if draft.kind and draft.kind.key in refusals:
                    draft.hold(refusals[draft.kind.key])
        verdict = self._desired.verdict
        if verdict is not None and verdict != READY:
            # A wait would also put off pruning, so while there is some the children bear the news.
            unwanted = set(self._observed.names()) - {*drafts, connection.SLOT}
            if not (unwanted and drafts):
                render.hold("the composite", Wait(verdict.message))
                verdict = None
        references = (self._put(slot, draft, verdict) for slot, draft in drafts.items())
        return [reference for reference in references if reference]

    def _put(self, slot: str, draft: Draft, verdict: Readiness | None) -> Json:
        render = self._render
        if draft.kind is None:
            draft.live = self._observed.child(slot)
        api_version, kind = (get(draft.live, key, "") for key in ("apiVersion", "kind"))
        if draft.kind is not None:
            api_version, kind = draft.kind.api_version, draft.kind.kind

        def ready(live: Json) -> Readiness:
            return verdict or draft.readiness(live)

        name, namespace = (get(draft.live, ("metadata", key)) for key in ("name", "namespace"))
        try:
            if draft.held is not None:
                raise draft.held
            assert draft.kind is not None
            if self._composition.calls:
                _check_metadata(draft.manifest)
                draft.manifest.pop("status", None)
            self._mark(slot, draft.manifest, draft.kind)
            self._name(slot, draft, draft.kind)
            result = render.put(
                slot, api_version, kind, [draft.manifest], ready=ready, inputs=self._inputs(slot)
            )
            _, _, namespace, name = result.wanted[0].identity
        except (Wait, Fail, Explained) as error:
            render.hold(slot, error, api_version, kind)
        reference = {"apiVersion": api_version, "kind": kind, "name": name, "namespace": namespace}
        return {key: value for key, value in reference.items() if value}

    def _inputs(self, slot: str) -> str:
        if not self._composition.calls:
            return self._shared
        return digest(self._shared, hex(self._all_statuses - self._statuses.get(slot, 0)))

    def _mark(self, slot: str, manifest: Json, kind: KindRef) -> None:
        write(manifest, ("metadata", "annotations", marks.RESOURCE_NAME), slot)
        for label in (marks.COMPOSITE, marks.CLAIM_NAME, marks.CLAIM_NAMESPACE):
            if value := get(self._observed.composite, ("metadata", "labels", label)):
                write(manifest, ("metadata", "labels", label), value)
        if kind.key in self._render.change.nested and (self._composition.calls or self._depth):
            if self._depth >= MAX_DEPTH:
                raise Fail(f"composites may be nested {MAX_DEPTH} deep; does this one never end?")
            write(manifest, ("metadata", "annotations", marks.DEPTH), str(self._depth + 1))

    def _name(self, slot: str, draft: Draft, kind: KindRef) -> None:
        """A patch may rename a child. As in Crossplane, a function may not."""
        metadata, parent = draft.manifest["metadata"], self._render.change.parent
        live = get(draft.live, "metadata", {})
        if self._composition.calls and live:
            metadata.update(name=live["name"], namespace=live.get("namespace"))
        elif (kept := self._taken_over.get(slot)) and kept.kind_key == kind.key:
            metadata.update(name=kept.name, namespace=kept.namespace)
        prefix = str(metadata.pop("generateName", None) or parent.name)
        metadata["name"] = (
            metadata.get("name") or live.get("name") or generated_name(prefix, parent.uid, slot)
        )
        metadata["namespace"] = (
            parent.namespace or metadata.get("namespace") or live.get("namespace")
        )


def _check_metadata(manifest: Json) -> None:
    """An unquoted number or `true` is the commonest slip in a template."""
    for section in ("labels", "annotations"):
        entries = get(manifest, ("metadata", section), {})
        for key, value in entries.items() if isinstance(entries, dict) else ():
            if not isinstance(value, str | None):
                raise Fail(f"metadata.{section}[{key}] is {type_name(value)}; make it a string")
