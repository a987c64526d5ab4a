"""The Controller resource, which tells the three generic services what exists."""

import functools
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from towline.authoring.markers import Column, ListMap
from towline.authoring.model import Model
from towline.authoring.resource import Condition, Resource, resource
from towline.authoring.selector import Selector
from towline.k8s.keys import ObjectKey, group_of, kind_key
from towline.protocol import marks, records
from towline.protocol.rollout import ReleaseStatus, RolloutSpec

API_VERSION = "towline.dev/v1alpha1"
ANYWHERE = "*"

_selector = functools.lru_cache(maxsize=1024)(Selector)


class KindRef(Model):
    """A kind, at the version in which it is watched."""

    api_version: str
    kind: str

    @property
    def key(self) -> str:
        return kind_key(self.api_version, self.kind)


class ProbeSpec(Model):
    """A function that runs for each parent on a schedule of its own."""

    name: str
    every_seconds: Annotated[float, msgspec.Meta(gt=0)]
    timeout_seconds: Annotated[float, msgspec.Meta(gt=0)]


class ControllerSpec(Model):
    """What one controller may read and write. It is generated from the operator."""

    operator: str
    """The operator that the controller is part of."""
    parent: KindRef
    """The kind that it reconciles."""
    children: list[KindRef] = []
    """The only kinds that it may write."""
    related: list[KindRef] = []
    """The kinds that its renders may look up."""
    namespaces: list[str] = []
    """Where its parents are. Empty means everywhere."""
    child_namespaces: list[str] = []
    """Where else a namespaced parent's children may go. "*" means anywhere."""
    selector: str = ""
    """A label selector that its parents match."""
    revision: str = "dev"
    """Only renderers of this revision get its work."""
    resync_seconds: Annotated[float, msgspec.Meta(ge=0)] = 600
    """How often a settled parent is reconciled anyway. 0 means never."""
    attempt_seconds: Annotated[float, msgspec.Meta(gt=0)] = 60
    """How long one reconcile may take before it is given up and tried again."""
    shards: Annotated[int, msgspec.Meta(ge=1, le=64)] = 1
    """How many shares its parents are divided into, among the watchers."""
    status: bool = True
    """Whether Towline writes its parents' status."""
    finalizer: bool = False
    """Whether every parent needs a finalizer."""
    patches_parent: bool = False
    """Whether its renders may change the parent's own spec and metadata."""
    history: bool = False
    """Whether its parents' CRD has room for status.towlineHistory."""
    annotations: list[str] | None = None
    """Annotations that its parents have, each as "key" or "key=value"."""
    on_leave: Literal["delete"] | None = None
    """Whether a parent that stops matching is finalized, and its children deleted."""
    related_namespaces: list[str] | None = None
    """Where else a namespaced parent's renders may look. "*" means anywhere."""
    patches: list[KindRef] | None = None
    """The only related kinds that it may patch."""
    deletes: list[KindRef] | None = None
    """The only related kinds that it may delete."""
    records: bool | None = None
    """Whether it keeps records of its parents, in Secrets in the Controller's own namespace."""
    before_delete: bool | None = None
    """Whether its children must outlast a foreground delete, and so have no owner reference."""
    probes: list[ProbeSpec] | None = None
    """What the watcher has the renderers run, outside any reconcile."""
    rollout: RolloutSpec | None = None
    """How fast a release reaches its parents. With none, it reaches all at once."""

    @property
    def deletes_pods(self) -> bool:
        return any(kind.key == "Pod" for kind in self.deletes or ())

    def parent_key(self, namespace: str, name: str) -> ObjectKey:
        return ObjectKey(group_of(self.parent.api_version), self.parent.kind, namespace, name)

    def covers(self, namespace: str, name: str) -> bool:
        """Whether `namespaces` admits a parent. A Namespace counts as being in itself."""
        home = self.home(namespace, name)
        return not self.namespaces or not home or home in self.namespaces

    def serves(
        self, namespace: str, name: str, labels: Mapping[str, str], annotations: Mapping[str, str]
    ) -> bool:
        """Raises ValueError if the selector is not one."""
        for key, sign, value in (each.partition("=") for each in self.annotations or ()):
            if key not in annotations or (sign and annotations[key] != value):
                return False
        return self.covers(namespace, name) and _selector(self.selector).matches(labels)

    def home(self, namespace: str, name: str) -> str:
        """The namespace that a parent's children and lookups default to."""
        return name if self.parent.key == "Namespace" else namespace

    def reaches(self, namespace: str, parent_namespace: str) -> bool:
        if not namespace or namespace == parent_namespace:
            return True
        if namespace in self.child_namespaces or ANYWHERE in self.child_namespaces:
            return True
        return not parent_namespace and (not self.namespaces or namespace in self.namespaces)

    def reach(self, parent_namespace: str) -> list[str]:
        """Every namespace that `reaches` admits. "" is all of them."""
        homes = [parent_namespace] if parent_namespace else self.namespaces
        everywhere = not homes or ANYWHERE in self.child_namespaces
        return [""] if everywhere else sorted({*homes, *self.child_namespaces})

    def may_read(self, namespace: str, parent_namespace: str) -> bool:
        more = self.related_namespaces or ()
        return namespace in more or ANYWHERE in more or self.reaches(namespace, parent_namespace)

    def related_refusal(
        self, verb: Literal["patch", "delete"], target: ObjectKey, parent_namespace: str
    ) -> str:
        """Why this controller may not do that to a related object, or "" if it may."""
        kinds = self.patches if verb == "patch" else self.deletes
        if not any(kind.key == target.kind_key for kind in kinds or ()):
            return f"the Controller may not {verb} a {target.kind_key}; run `towline install` again"
        return self._out_of_reach(target, parent_namespace)

    def refusal(self, child: ObjectKey, parent_namespace: str) -> str:
        """Why this controller may not write that child, or "" if it may."""
        key = child.kind_key
        if not any(kind.kind == child.kind and kind.key == key for kind in self.children):
            return f"the Controller does not list {key} among its child kinds"
        return self._out_of_reach(child, parent_namespace)

    def _out_of_reach(self, child: ObjectKey, parent_namespace: str) -> str:
        if not self.reaches(child.namespace, parent_namespace):
            bounds = "the parent's namespace" if parent_namespace else "the controller's namespaces"
            return (
                f'{child} is outside {bounds}; add "{child.namespace}" '
                "to the controller's child_namespaces"
            )
        return ""


class ControllerStatus(Model):
    """Whether the controller is being served."""

    observed_generation: int = 0
    observed_spec: ControllerSpec | None = None
    """The spec of that generation. It stays in effect until a newer revision has a renderer."""
    conditions: Annotated[list[Condition], ListMap("type")] = []
    child_kinds: list[KindRef] = []
    """Every kind that may still have children, those of earlier revisions too."""
    patch_kinds: list[KindRef] | None = None
    """Every kind that may still carry its patches, those of earlier revisions too."""
    records: bool | None = None
    """Whether any records may be left, those of earlier revisions too."""
    namespaces: list[str] = []
    """Where parents may hold its finalizer, by earlier revisions too. "*" means anywhere."""
    release: ReleaseStatus | None = None
    """The code that renders now, and how far it has got."""


@resource(
    API_VERSION,
    kind="Controller",
    categories=["towline"],
    columns=[
        Column("Parent", path=".spec.parent.kind"),
        Column("Revision", path=".spec.revision"),
        Column("Synced", path='.status.conditions[?(@.type=="Synced")].status'),
        Column("Ready", path='.status.conditions[?(@.type=="Ready")].status'),
        Column("Why", path='.status.conditions[?(@.type=="Ready")].message'),
    ],
)
class ControllerResource(Resource):
    """One controller of a Towline operator."""

    spec: ControllerSpec
    status: ControllerStatus | None = None

    @property
    def release(self) -> ReleaseStatus | None:
        return self.status.release if self.status else None

    @property
    def in_effect(self) -> "ControllerResource":
        """The Controller that the services follow: as it was, until a new revision starts."""
        status = self.status
        if status is None or status.observed_spec is None or status.release is None:
            return self
        if not self.spec.revision != status.observed_spec.revision == status.release.revision:
            return self
        metadata = replace(self.metadata, generation=status.observed_generation)
        return replace(self, metadata=metadata, spec=status.observed_spec)

    @property
    def child_kinds(self) -> list[KindRef]:
        """The kinds rendered now, then those whose old children are still to be pruned."""
        return distinct([*self.spec.children, *(self.status.child_kinds if self.status else ())])

    @property
    def records(self) -> str:
        """The namespace of its records, or "" if it can have none."""
        may_have = self.spec.records or (self.status and self.status.records)
        return self.metadata.namespace if may_have else ""

    def is_record(self, child: ObjectKey) -> bool:
        return records.is_reserved(child) and child.namespace == self.records != ""

    @property
    def patch_kinds(self) -> list[KindRef]:
        """The kinds patched now, then those whose old patches are still to be undone."""
        recorded = self.status and self.status.patch_kinds
        return distinct([*(self.spec.patches or ()), *(recorded or ())])

    @property
    def former_patch_kinds(self) -> list[KindRef]:
        patched = {kind.key for kind in self.spec.patches or ()}
        return [kind for kind in self.patch_kinds if kind.key not in patched]

    @property
    def former_namespaces(self) -> list[str]:
        """Those that it no longer serves, but in which it still finalizes parents."""
        recorded = self.status.namespaces if self.status and self.spec.namespaces else []
        return sorted(set(recorded) - set(self.spec.namespaces))

    @property
    def parent_scope(self) -> list[str]:
        """The namespaces in which parents are watched. "" is all of them."""
        return [""] if self.spec.parent.key == "Namespace" else self._scope(())

    @property
    def child_scope(self) -> list[str]:
        """The namespaces in which children are watched. "" is all of them."""
        return self._scope(self.spec.child_namespaces)

    @property
    def related_scope(self) -> list[str]:
        return self._scope([*self.spec.child_namespaces, *(self.spec.related_namespaces or ())])

    def finalizers(self, present: Iterable[str], installed: Iterable[str]) -> list[str]:
        """Of the finalizers on a parent that it serves, those that are this controller's to remove.

        It inherits one whose Controller is not among those `installed`, as after a rename, if the
        name is its operator's and one more word. Any other may be another installation's:
        `net-policy-app` is not taken for a controller of the operator `net`.
        """
        theirs = {marks.finalizer(name) for name in installed if name != self.metadata.name}
        stem = marks.FINALIZER_PREFIX + self.spec.operator
        own = marks.finalizer(self.metadata.name)
        return [
            f for f in present if f == own or (f.rpartition("-")[0] == stem and f not in theirs)
        ]

    def _scope(self, more: Iterable[str]) -> list[str]:
        namespaces = {*self.spec.namespaces, *self.former_namespaces, *more}
        return [""] if not self.spec.namespaces or ANYWHERE in namespaces else sorted(namespaces)


@resource(API_VERSION)
class Anchor(Resource):
    """Stands in for children that can have no owner reference, to witness an orphan delete."""


def distinct(kinds: Iterable[KindRef]) -> list[KindRef]:
    """One version of each kind: the first."""
    first: dict[str, KindRef] = {}
    for kind in kinds:
        first.setdefault(kind.key, kind)
    return list(first.values())


def share_parents(one: ControllerSpec, other: ControllerSpec) -> bool:
    if one.parent.key != other.parent.key:
        return False
    if one.namespaces and other.namespaces and not set(one.namespaces) & set(other.namespaces):
        return False
    values = dict(each.split("=", 1) for each in one.annotations or () if "=" in each)
    for key, sign, value in (each.partition("=") for each in other.annotations or ()):
        if sign and values.get(key, value) != value:
            return False
    return Selector(one.selector).overlaps(Selector(other.selector))


def refusals(controllers: Iterable[ControllerResource]) -> dict[str, str]:
    """The Controllers that may not run, with why. Of two for the same parents, the older runs."""
    refused: dict[str, str] = {}
    running: list[ControllerResource] = []
    by_age = sorted(controllers, key=lambda c: (c.metadata.creation_timestamp, c.metadata.name))
    for controller in by_age:
        try:
            Selector(controller.spec.selector)
        except ValueError as error:
            refused[controller.metadata.name] = str(error)
            continue
        rival = next((c for c in running if share_parents(c.spec, controller.spec)), None)
        if rival is None:
            running.append(controller)
        else:
            refused[controller.metadata.name] = (
                f'the Controller "{rival.metadata.name}" already serves these '
                f"{controller.spec.parent.kind} objects; uninstall it, or keep the two apart "
                "with namespaces or selectors"
            )
    return refused
