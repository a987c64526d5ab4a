"""What a Helm chart may see of the render that it is called in, and what its annotations say."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import msgspec

from towline.engine.errors import Explained
from towline.engine.render import Render
from towline.engine.snapshot import NotLookedUp
from towline.k8s.builtin import APIS_KIND, BUILT_IN_APIS, GROUPS, Apis
from towline.k8s.keys import ObjectKey, group_of, key_of, kind_key
from towline.k8s.readiness import RUN_TO_COMPLETION
from towline.protocol.messages import RelatedQuery
from towline.protocol.objects import TRIMMED

Json = dict[str, Any]

OBJECT = "towline.dev/helm-object"
"""An annotation: the release's namespace and name, and which of its objects this is."""
RUN = "towline.dev/helm-run"
"""An annotation: "install" or "upgrade", and a digest of the chart and its values."""

_HOOK = "helm.sh/hook"

_scope: ContextVar["ChartScope | None"] = ContextVar("towline_chart", default=None)


class ChartScope:
    """One call of a slot. `read` gains each live object that a chart's lookup is given."""

    def __init__(self, render: Render, slot: str, read: list[Json]) -> None:
        self.render = render
        self._slot = slot
        self.is_used = False
        self.shared: set[tuple[str, str]] = set()
        """The kind and name of each object from `crds/`."""
        self.untouched: set[ObjectKey] = set()
        """Live children that are not rendered, and must stay."""
        self._read = read

    def apis(self) -> Apis:
        """Raises NotLookedUp until the snapshot has everything that the chart might look up."""
        render, self.is_used = self.render, True
        served = render.answer(RelatedQuery("v1", APIS_KIND, ""))
        if render.missing:
            raise NotLookedUp("its related objects have not been looked up")
        if served:
            return msgspec.convert(served[0], Apis)
        declared = (*render.spec.children, *render.spec.related)  # there is no cluster to ask
        return BUILT_IN_APIS.including(
            (each.api_version, each.kind, not render.is_cluster_scoped(each.api_version, each.kind))
            for each in declared
            if group_of(each.api_version) not in GROUPS
        )

    def children(self) -> list[Json]:
        """Those that a chart made."""
        return self._bodies([k for k, v in self.render.children.items() if self._is_charts(v.body)])

    def child(self, identity: ObjectKey) -> Json | None:
        return self.render.child(identity)

    def is_own(self, identity: ObjectKey) -> bool:
        """Whether it is a child of this slot."""
        live = self.render.children.get(identity)
        return live is not None and live.slot == self._slot

    def find(self, key: ObjectKey) -> list[Json]:
        """The children and related objects that a lookup picks. An empty field picks any.

        A chart sees nothing else, since `tpl` lets whoever writes the values write lookups too.
        """

        def picks(namespace: str, name: str) -> bool:
            return key.namespace in ("", namespace) and key.name in ("", name)

        render, found = self.render, {}
        if key.group in GROUPS and (why := render.unavailable.get(key.kind_key)):
            raise Explained(why)
        for result in sorted(render.change.related, key=lambda each: not each.need.metadata_only):
            need = result.need
            is_asked = not need.name or picks(need.namespace, need.name)
            if is_asked and kind_key(need.api_version, need.kind) == key.kind_key:
                if result.error:
                    raise Explained(result.error)
                for each in map(msgspec.json.decode, result.bodies):
                    place = (each["metadata"].get("namespace", ""), each["metadata"]["name"])
                    found[place] = {"apiVersion": need.api_version, "kind": need.kind} | each
        ours = [i for i in render.children if i[:2] == key[:2] and picks(i.namespace, i.name)]
        found.update(zip((each[2:] for each in ours), self._bodies(ours), strict=True))
        objects = [each for place, each in sorted(found.items()) if picks(*place)]
        self._read += objects
        return objects

    def _bodies(self, identities: list[ObjectKey]) -> list[Json]:
        return list(filter(None, map(self.render.child, identities)))

    def _is_charts(self, body: bytes) -> bool:
        """One that was left out of the snapshot may be, and then reading it fails the slot."""
        return OBJECT.encode() in body or body == TRIMMED


def current() -> ChartScope | None:
    return _scope.get()


@contextlib.contextmanager
def scope(render: Render, slot: str, read: list[Json]) -> Iterator[ChartScope]:
    token = _scope.set(made := ChartScope(render, slot, read))
    try:
        yield made
    finally:
        _scope.reset(token)


def note(manifest: Mapping[str, Any], key: str) -> str:
    notes = manifest["metadata"].get("annotations")
    return str(notes.get(key) or "") if isinstance(notes, dict) else ""


def hook_events(manifest: Mapping[str, Any]) -> set[str]:
    return _listed(manifest, _HOOK)


def hook_weight(manifest: Mapping[str, Any]) -> int:
    """helm takes what is no number for 0."""
    weight = note(manifest, f"{_HOOK}-weight")
    return int(weight) if re.fullmatch(r"[-+]?[0-9]{1,18}", weight) else 0


def is_kept(manifest: Mapping[str, Any]) -> bool:
    return note(manifest, "helm.sh/resource-policy").strip().lower() == "keep"


def stays_as_hook(live: Mapping[str, Any], *, is_in_chart: bool) -> bool:
    """Whether a hook's object outlasts its run. Jobs and Pods of old names would only pile up."""
    is_work = key_of(live) in RUN_TO_COMPLETION
    return bool(hook_events(live)) and not goes_on_success(live) and (is_in_chart or not is_work)


def _listed(manifest: Mapping[str, Any], key: str) -> set[str]:
    return {each.strip().lower() for each in note(manifest, key).split(",")} - {""}


def goes_on_success(manifest: Mapping[str, Any]) -> bool:
    return "hook-succeeded" in _listed(manifest, f"{_HOOK}-delete-policy")
