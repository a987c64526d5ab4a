"""What a pipeline may read: the composite, its live children, their Secrets, and other objects."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import msgspec

from towline.authoring.selector import Selector
from towline.authoring.signals import Wait
from towline.crossplane.controllers.parents import seen
from towline.crossplane.decode import Json
from towline.crossplane.marks import RESOURCE_NAME, USAGES
from towline.engine.fieldpath import get
from towline.engine.render import Render
from towline.engine.snapshot import NotLookedUp
from towline.k8s.fields import project
from towline.k8s.keys import ObjectKey, group_of, key_of, kind_key
from towline.protocol.controller import KindRef

K = TypeVar("K")
T = TypeVar("T")

SECRET_REFERENCE = ("spec", "writeConnectionSecretToRef")


class Observed:
    def __init__(self, render: Render, composite: Json, *, legacy: bool) -> None:
        self.render = render
        self.composite = composite
        self.legacy = legacy
        self.versions: list[str] = []
        """The resourceVersion of each object that has been looked up."""

    def names(self) -> list[str]:
        """Those under which something has been composed."""
        slots = {child.slot for child in self.render.children.values()}
        return sorted((slots | {_name(each) for each in self.render.existing("")}) - {""})

    def child(self, name: str, kind: KindRef | None = None) -> Json | None:
        found = self.render.existing(name)
        # One that Crossplane made, given to `towline render`, has only Crossplane's mark.
        found += [each for each in self.render.existing("") if _name(each) == name]
        found = [e for e in found if not kind or key_of(e) == kind.key]
        # An earlier release renamed children, and may have left two.
        newest = max(found, key=lambda e: get(e, "metadata.creationTimestamp", ""), default=None)
        return newest and seen(newest)

    def patched(self, live: Json, manifest: Json) -> Json:
        """The manifest, with the other fields that Towline last applied to that child.

        Applying that is like a merge patch, which takes no field away.
        """
        where = (get(live, "metadata.namespace", ""), live["metadata"]["name"])
        child = self.render.children[ObjectKey(group_of(live["apiVersion"]), live["kind"], *where)]
        sections = {key: get(live, ("metadata", key), {}) for key in ("labels", "annotations")}
        owned = msgspec.json.decode(child.applied or b"{}")
        return _with_owned(manifest, live | {"metadata": sections}, owned)

    def require_every_child(self) -> None:
        """A function would take a child that is not in the snapshot for one that does not exist."""
        for entry in get(self.composite, "status.resources", []):
            key = kind_key(get(entry, "apiVersion", ""), get(entry, "kind", ""))
            why = self.render.change.unavailable.get(key)
            if why and get(entry, "name") and key not in USAGES:  # they go with Crossplane
                raise Wait(why)

    def lookup(self, kind: KindRef, which: str | Selector, namespace: str = "") -> list[Json]:
        found = self.render.lookup(kind.api_version, kind.kind, which, namespace)
        self.versions += [get(each, "metadata.resourceVersion", "") for each in found]
        return found

    def secret(self, name: str, namespace: str) -> dict[str, str] | None:
        """Its data, in base64."""
        found = self.lookup(KindRef(api_version="v1", kind="Secret"), name, namespace)
        return dict(found[0].get("data") or {}) if found else None

    def connection_details(self, live: Json) -> Mapping[str, str]:
        name = get(live, (*SECRET_REFERENCE, "name"))
        namespace = get(live, "metadata.namespace") or get(live, (*SECRET_REFERENCE, "namespace"))
        if not (isinstance(name, str) and isinstance(namespace, str) and name and namespace):
            return {}
        return self.secret(name, namespace) or {}


def gather(keys: Iterable[K], find: Callable[[K], T]) -> dict[K, T]:
    """Goes on past what has not been looked up, so that one round trip brings it all."""
    found, unknown = {}, None
    for key in keys:
        try:
            found[key] = find(key)
        except NotLookedUp as error:
            unknown = error
    if unknown is not None:
        raise unknown
    return found


def _with_owned(manifest: Json, live: Json, owned: Json) -> Json:
    result = dict(manifest)
    for key, value in live.items():
        if (fields := owned.get(f"f:{key}")) is None:
            continue
        if key not in manifest:
            result[key] = project(value, fields)
        elif isinstance(value, dict) and isinstance(manifest[key], dict):
            result[key] = _with_owned(manifest[key], value, fields)
    return result


def _name(live: Json) -> str:
    return str(get(live, ("metadata", "annotations", RESOURCE_NAME), ""))
