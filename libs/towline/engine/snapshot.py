"""Reading a Change: the parent, its live children and the objects it looks up."""

import functools
from typing import Any

import msgspec

from towline.authoring.selector import Selector
from towline.authoring.signals import Wait
from towline.engine.errors import Explained
from towline.features.finished import once
from towline.features.finished.work import Ended
from towline.features.holds import history, stand_ins
from towline.k8s.keys import ObjectKey, kind_key
from towline.k8s.secrets import Scrubber, secret_values
from towline.protocol.controller import ANYWHERE, ControllerSpec
from towline.protocol.limits import MAX_RELATED, shorten
from towline.protocol.messages import Change, Entry, RelatedQuery
from towline.protocol.names import DNS_LABEL, is_path_segment
from towline.protocol.nesting import is_too_deep, why_too_deep
from towline.protocol.objects import TRIMMED, ObservedChild, status_of

_decode = msgspec.json.Decoder(dict[str, Any]).decode


class NotLookedUp(Wait):
    """The snapshot does not say whether that object exists. The render will be run again."""


class Unreadable(Explained):
    """An object is past a limit, so the snapshot does not hold it whole."""


class Snapshot:
    """Every object that it returns is a new copy, which the caller may change."""

    def __init__(self, change: Change, spec: ControllerSpec) -> None:
        body, self.finished = once.split(change.body)
        body, self.history = history.split(body)
        self.change = change if body is change.body else msgspec.structs.replace(change, body=body)
        self.spec = spec
        self.is_reset = body is not change.body and once.is_reset(change.body)
        self.ended: dict[str, Ended] = {}
        """By id, the work that the parent's history says has finished."""
        self.read: set[str] = set()
        """The slots whose children's changes matter to this render, Towline's own included."""
        self.needs: dict[RelatedQuery, None] = {}
        self.missing = False
        self.defined_kinds: dict[str, bool] = {}
        """By key, whether each kind whose CRD is being rendered is cluster-scoped."""
        self.read_parent_status = False
        self.lacked: dict[str, None] = {}
        """The slots and lookups that were read, though the snapshot had no room for them."""
        self.scrub = Scrubber()
        self.children = {child.identity: child for child in change.children}
        self.unavailable = change.unavailable
        self._found = {found.need: found for found in change.related}
        secrets = [c.body for c in change.children if c.identity[:2] == ("", "Secret")]
        secrets += [b for f in change.related if _holds_secrets(f.need) for b in f.bodies]
        if spec.parent.key == "Secret":
            secrets.append(change.body)
        for body in secrets:
            self.scrub.values.update(secret_values(_decode(body)))

    def parent(self) -> dict[str, Any]:
        return _decode(self.change.body)

    def clean(self, message: str) -> str:
        """Masked first, so that shortening can't leave half a secret."""
        return shorten(self.scrub(message)).encode(errors="replace").decode()

    @property
    def home(self) -> str:
        """The namespace that children and lookups default to."""
        return self.spec.home(self.change.parent.namespace, self.change.parent.name)

    def is_cluster_scoped(self, api_version: str, kind: str) -> bool:
        key = kind_key(api_version, kind)
        return key in self.change.cluster_scoped or self.defined_kinds.get(key, False)

    def is_resumed(self, probe: str) -> bool:
        """Whether it may have had a result that the parent's children and status still reflect."""
        if probe not in self.change.resumed:
            return False
        return not self.spec.status or "observedGeneration" in _decode(status_of(self.change.body))

    @functools.cached_property
    def entries(self) -> list[Entry]:
        """What `status.resources` says now."""
        try:
            listed = _decode(status_of(self.change.body)).get("resources", [])
            return msgspec.convert(listed, list[Entry])
        except msgspec.ValidationError:
            return []

    @functools.cached_property
    def stored(self) -> dict[str, str]:
        """The ends in the parent's annotation, of every slot, so a renamed one finds its own."""
        return {render: end for slot in self.finished.values() for render, end in slot.items()}

    def existing(self, slot: str) -> list[dict[str, Any]]:
        """The live children that a slot made earlier, by name."""
        self.read.add(slot)
        return [self.body_of(child) for child in self._by_slot.get(slot, ())]

    def child(self, identity: ObjectKey) -> dict[str, Any] | None:
        """The live child of that identity, whichever slot made it."""
        live = self.children.get(identity)
        if live is None:
            return None
        self.read.add(live.slot)
        return self.body_of(live)

    def body_of(self, child: ObservedChild) -> dict[str, Any]:
        """Raises Unreadable for one that the snapshot does not hold whole."""
        if child.body == TRIMMED and self.change.too_large:
            self.lacked[child.slot] = None
            raise Unreadable(self.change.too_large)
        return self._whole(child.body)

    def lookup(
        self, api_version: str, kind: str, which: str | Selector, namespace: str = ""
    ) -> list[dict[str, Any]]:
        """The related objects with that name or those labels. Raises NotLookedUp the first time.

        A change to the answer reconciles this parent.
        """
        return self.answer(self.query(api_version, kind, which, namespace, metadata_only=False))

    def is_in_doubt(self, need: RelatedQuery) -> bool:
        return self._found[need].in_doubt

    def answer(self, need: RelatedQuery) -> list[dict[str, Any]]:
        if need not in self.needs and len(self.needs) >= MAX_RELATED:
            raise Explained(f"one render may make at most {MAX_RELATED} lookups")
        self.needs[need] = None
        found = self._found.get(need)
        if found is None:
            self.missing = True
            raise NotLookedUp(f"{need.kind} {need.name or need.selector} has not been looked up")
        if found.error:
            if found.error == self.change.too_large:
                self.lacked[str(need)] = None
            raise Explained(found.error)
        return [self._whole(body) for body in found.bodies]

    def _whole(self, body: bytes) -> dict[str, Any]:
        """Nothing is rendered from a truncated object, but it may not hold up a deletion."""
        decoded = _decode(body)
        if is_too_deep(body) and not self.change.parent.deleting:
            metadata = decoded["metadata"]
            key = ObjectKey("", decoded["kind"], metadata.get("namespace", ""), metadata["name"])
            raise Unreadable(why_too_deep(key))
        return decoded

    def query(
        self,
        api_version: str,
        kind: str,
        which: str | Selector,
        namespace: str,
        metadata_only: bool,
    ) -> RelatedQuery:
        by_name = isinstance(which, str)
        if isinstance(which, Selector):
            namespace = namespace or which.namespace
        elif not is_path_segment(which):
            raise Explained(f"{which!r} is not a valid name for a {kind}")
        if self.is_cluster_scoped(api_version, kind) or (namespace == ANYWHERE and not by_name):
            namespace = ""
        elif not (namespace := namespace or self.home) and by_name:
            raise Explained(f'the parent has no namespace, so say "namespace/{which}"')
        if namespace and not DNS_LABEL.fullmatch(namespace):
            raise Explained(f"{namespace!r} is not a valid namespace")
        name, selector = (str(which), "") if by_name else ("", str(which))
        return RelatedQuery(api_version, kind, namespace, name, selector, metadata_only)

    @functools.cached_property
    def _by_slot(self) -> dict[str, list[ObservedChild]]:
        by_slot: dict[str, list[ObservedChild]] = {}
        seen = (stand_ins.as_seen(child, self.children) for child in self.children.values())
        for child in sorted(filter(None, seen), key=lambda each: each.identity):
            by_slot.setdefault(child.slot, []).append(child)
        return by_slot


def _holds_secrets(need: RelatedQuery) -> bool:
    return need.kind == "Secret" and not need.metadata_only
