"""From the children that a pipeline desires to slots: their names, marks and readiness."""

import contextlib
import functools

import msgspec

from towline.authoring.signals import Fail, Wait
from towline.crossplane import connection, marks
from towline.crossplane.composition import Composition
from towline.crossplane.controllers import usages
from towline.crossplane.controllers.parents import is_serving
from towline.crossplane.controllers.status import unsynced
from towline.crossplane.controllers.usages import Usage
from towline.crossplane.decode import Json
from towline.crossplane.observed import Observed
from towline.crossplane.pipeline import Desired, Draft
from towline.engine.errors import Explained
from towline.engine.fieldpath import get, type_name, write
from towline.engine.inherited import generated_name
from towline.engine.snapshot import Unreadable
from towline.k8s.keys import ObjectKey, key_of, kind_key
from towline.k8s.readiness import READY, Readiness
from towline.protocol.controller import KindRef
from towline.protocol.names import digest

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
        self._usages: dict[str, Usage] = {}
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
                    draft.suspend(refusals[draft.kind.key])
        for slot, draft in drafts.items():
            try:
                self._complete(slot, draft)
            except (Wait, Fail, Explained) as error:
                draft.suspend(error)
        self._honour_usages()
        verdict = self._desired.verdict
        # A wait would also put off pruning, so while there is some the children bear the news.
        if verdict is not None and verdict != READY and not (self._unwanted and drafts):
            render.suspend("the composite", Wait(verdict.message))
            verdict = None
        references = (self._put(slot, draft, verdict) for slot, draft in drafts.items())
        return [reference for reference in references if reference]

    @functools.cached_property
    def _unwanted(self) -> dict[str, Json]:
        """By slot, the live children that no step desires."""
        drafts, found = self._desired.children, dict[str, Json]()
        for name in sorted(set(self._observed.names()) - {connection.SLOT, *drafts}):
            found[name] = {}
            with contextlib.suppress(Unreadable):  # pruning is how a parent gets small again
                found[name] = self._observed.child(name) or {}
        moved = [draft.live for draft in drafts.values()]
        return {name: live for name, live in found.items() if live not in moved}

    def _complete(self, slot: str, draft: Draft) -> None:
        if draft.live is None and (other := self._observed.child(slot)):
            if draft.kind is not None:
                # Crossplane would leave the old one, or refuse. It would never delete it.
                what = f"{key_of(other)} {other['metadata']['name']}"
                raise Fail(
                    f"it is the {what}, and can't become a {draft.kind.key}; "
                    "give the new one another resource name, or delete the old one"
                )
            draft.live = other
        if draft.suspended is not None or draft.kind is None:
            return
        if self._composition.calls:
            _check_metadata(draft.manifest)
            draft.manifest.pop("status", None)
        if draft.live is not None and not self._composition.is_pipeline:
            # Crossplane writes this form by a merge patch.
            draft.manifest = self._observed.patched(draft.live, draft.manifest)
        self._mark(slot, draft.manifest, draft.kind)
        self._name(slot, draft, draft.kind)

    def _honour_usages(self) -> None:
        drafts, render = self._desired.children, self._render
        wanted = {slot: (d.live or {}) if d.suspended else d.manifest for slot, d in drafts.items()}
        everyone = wanted | self._unwanted
        if not any(map(usages.is_usage, everyone.values())):
            render.output.after = usages.stored_order(render)
            return
        self._usages = {u.slot: u for u in usages.resolve(everyone) if u.slot in drafts}
        order = usages.order(list(self._usages.values()))
        render.output.after = usages.stored_order(render) | order
        for slot in order.keys() & drafts.keys():
            if not (drafts[slot].suspended or render.offline):
                used = msgspec.json.encode(order[slot]).decode()
                write(drafts[slot].manifest, ("metadata", "annotations", marks.USES), used)
        for usage in self._usages.values():
            user_goes = usage.by and drafts.keys().isdisjoint(usage.by)
            if drafts.keys().isdisjoint(usage.of) and not user_goes:
                why = Wait(f'no step desires it, but the Usage "{usage.slot}" says it is in use')
                for slot in usage.of:
                    render.suspend(slot, why, everyone[slot]["apiVersion"], everyone[slot]["kind"])
        if is_serving(render):
            if order:
                render.has_finalizer()  # or the garbage collector would delete them all at once
            for slot, live in self._unwanted.items():
                if usages.is_usage(live) and not get(live, "metadata.deletionTimestamp"):
                    self._unlabel(slot, live)

    def _unlabel(self, slot: str, usage: Json) -> None:
        """Crossplane keeps a deleted Usage that has this label until its `by` has gone too.

        So the label goes first, and the next render prunes the Usage.
        """
        label = ("metadata", "labels", marks.COMPOSITE)
        if not get(usage, label):
            return
        names = {key: usage["metadata"].get(key) for key in ("name", "namespace")}
        manifest = self._observed.patched(usage, {"metadata": names})
        # An apply can't remove what is another manager's, and an empty label does as well.
        write(manifest, label, None if get(manifest, label) else "")
        going = Readiness("Waiting", "no longer wanted; it goes once it has lost its label")
        self._render.put(
            slot, usage["apiVersion"], usage["kind"], [manifest], ready=lambda _: going
        )

    def _put(self, slot: str, draft: Draft, verdict: Readiness | None) -> Json:
        render, usage = self._render, self._usages.get(slot)
        api_version, kind = (get(draft.live, key, "") for key in ("apiVersion", "kind"))
        if draft.kind is not None:
            api_version, kind = draft.kind.api_version, draft.kind.kind
        if usage is not None and kind_key(api_version, kind) in render.unavailable:
            if not usage.unmet:
                return {}  # with no Crossplane there is nobody to write it for
            draft.suspend(Wait(usage.unmet))

        def ready(live: Json) -> Readiness:
            state = verdict or draft.readiness(live)
            if state == READY:
                return state
            if usage is not None and verdict is None:
                return Readiness("Waiting", usage.unmet) if usage.unmet else READY
            return unsynced(live) or state

        name, namespace = (get(draft.live, ("metadata", key)) for key in ("name", "namespace"))
        try:
            if draft.suspended is not None:
                raise draft.suspended
            result = render.put(
                slot, api_version, kind, [draft.manifest], ready=ready, inputs=self._inputs(slot)
            )
            _, _, namespace, name = result.wanted[0].identity
        except (Wait, Fail, Explained) as error:
            render.suspend(slot, error, api_version, kind)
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
        """A child that exists keeps its name, since another name is another cloud resource."""
        metadata, parent = draft.manifest["metadata"], self._render.change.parent
        live = get(draft.live, "metadata", {})
        if live:
            metadata.update(name=live["name"], namespace=live.get("namespace"))
        elif (kept := self._taken_over.get(slot)) and kept.kind_key == kind.key:
            metadata.update(name=kept.name, namespace=kept.namespace)
        prefix = str(metadata.pop("generateName", None) or parent.name)
        metadata["name"] = metadata.get("name") or generated_name(prefix, parent.uid, slot)
        metadata["namespace"] = parent.namespace or metadata.get("namespace")


def _check_metadata(manifest: Json) -> None:
    """An unquoted number or `true` is the commonest slip in a template."""
    for section in ("labels", "annotations"):
        entries = get(manifest, ("metadata", section), {})
        for key, value in entries.items() if isinstance(entries, dict) else ():
            if not isinstance(value, str | None):
                raise Fail(f"metadata.{section}[{key}] is {type_name(value)}; make it a string")
