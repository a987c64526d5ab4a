"""`Resource` and `@resource`: a Model that is a Kubernetes kind.

The decorator checks the names as the API server would and records them on the class. There is no
registry. A subclass is not its base's kind: it needs a decorator of its own.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, TypeVar

import msgspec

from towline.authoring.markers import Column
from towline.authoring.model import DefinitionError, Model, from_cluster
from towline.authoring.plurals import guess_plural
from towline.authoring.shapes import fields_of

R = TypeVar("R", bound="Resource")

_LABEL = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_GROUP = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+")


class OwnerReference(Model):
    """An object that this one belongs to."""

    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool = False


class ObjectMeta(Model, omit_defaults=True):
    """An object's metadata. The namespace is "" at cluster scope."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    owner_references: list[OwnerReference] = []


class Condition(Model):
    """One aspect of an object's state."""

    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str = ""
    last_transition_time: datetime | None = None
    observed_generation: int | None = None


class Resource(Model):
    """The base of a custom resource. Subclasses add `spec` and, if they like, `status`."""

    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)


@dataclass(frozen=True, kw_only=True)
class ResourceInfo:
    """What `@resource` was told about a class."""

    cls: type[Resource]
    group: str
    version: str
    kind: str
    plural: str
    singular: str
    namespaced: bool
    short_names: tuple[str, ...]
    categories: tuple[str, ...]
    columns: tuple[Column, ...]
    also_served: tuple[str | type[Resource], ...]
    deprecated: str | None

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}"

    @cached_property
    def status_type(self) -> Any:
        """The Model that `status` holds, without None, aliases or markers; None if it has none."""
        # Lazy, because the annotation may name a class that is defined further down the file.
        return next((f.shape.model for f in fields_of(self.cls) if f.name == "status"), None)


def resource(
    api_version: str,
    /,
    *,
    kind: str | None = None,
    plural: str | None = None,
    singular: str | None = None,
    short_names: Sequence[str] = (),
    categories: Sequence[str] = (),
    scope: Literal["Namespaced", "Cluster"] = "Namespaced",
    columns: Sequence[Column] = (),
    also_served: Sequence[str | type[Resource]] = (),
    deprecated: str | None = None,
) -> Callable[[type[R]], type[R]]:
    """Make a Resource class the kind of its name in "group/version".

    `also_served` lists more versions of the kind: a version's name serves this same schema, and a
    decorated class serves its own. This class is the one stored, and the one a controller takes.
    `deprecated` is a warning for clients that use this version.
    """
    if not isinstance(api_version, str):
        raise DefinitionError('@resource needs a group and version: @resource("example.com/v1")')

    def decorate(cls: type[R]) -> type[R]:
        if not (isinstance(cls, type) and issubclass(cls, Resource)):
            raise DefinitionError(
                f"{cls.__name__} is not a Resource; write class {cls.__name__}(Resource)"
            )
        if scope not in ("Namespaced", "Cluster"):
            raise DefinitionError(
                f'{cls.__name__}: scope is {scope!r}; use "Namespaced" or "Cluster"'
            )
        lists = {"short_names": short_names, "categories": categories, "also_served": also_served}
        for option, value in lists.items():
            if isinstance(value, str):
                raise DefinitionError(
                    f'{cls.__name__}: {option} takes a list; write {option}=["{value}"]'
                )
        group, _, version = api_version.partition("/")
        name = kind or cls.__name__
        info = ResourceInfo(
            cls=cls,
            group=group,
            version=version,
            kind=name,
            plural=plural or guess_plural(name),
            singular=singular or name.lower(),
            namespaced=scope == "Namespaced",
            short_names=tuple(sorted(set(short_names))),
            categories=tuple(sorted(set(categories))),
            columns=tuple(columns),
            also_served=tuple(also_served),
            deprecated=deprecated,
        )
        _check_names(info, api_version)
        cls.__towline_resource__ = info  # type: ignore[attr-defined]
        cls.__towline_type_meta__ = {"apiVersion": api_version, "kind": name}
        return cls

    return decorate


def resource_info(cls: type) -> ResourceInfo:
    """Return what `@resource` recorded for `cls`."""
    info = vars(cls).get("__towline_resource__") if isinstance(cls, type) else None
    if not isinstance(info, ResourceInfo):
        raise DefinitionError(
            f"{getattr(cls, '__name__', cls)} has no group and version; "
            'make it a Resource decorated with @resource("example.com/v1")'
        )
    return info


def decode_resource(data: bytes, cls: type[R]) -> R:
    """Decode a stored object. Raises msgspec.ValidationError unless only its status is at fault.

    Towline writes its own status fields before the author's function has ever succeeded, and an
    earlier revision may have written others. Neither may stop the reconcile that would mend it.
    """
    try:
        return from_cluster(data, cls)
    except msgspec.ValidationError:
        fields = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        if fields.pop("status", None) is None:
            raise
    return from_cluster(msgspec.json.encode(fields), cls)


def _check_names(info: ResourceInfo, api_version: str) -> None:
    owner = info.cls.__name__
    if not _GROUP.fullmatch(info.group) or not info.version:
        raise DefinitionError(
            f'{owner}: "{api_version}" is not a lower-case domain with a dot, then a version; '
            'write it like "example.com/v1"'
        )
    names = [
        ("version", info.version),
        *(("version", version) for version in info.also_served if isinstance(version, str)),
        ("kind", info.kind.lower()),
        ("list kind", f"{info.kind.lower()}list"),
        ("plural", info.plural),
        ("singular", info.singular),
        *(("short name", name) for name in info.short_names),
        *(("category", name) for name in info.categories),
    ]
    for role, name in names:
        if not _LABEL.fullmatch(name):
            raise DefinitionError(
                f'{owner}: Kubernetes refuses the {role} "{name}"; use up to 63 lower-case '
                "letters, digits and hyphens, starting with a letter"
            )
    if len(f"{info.plural}.{info.group}") > 253:
        raise DefinitionError(f"{owner}: plural and group pass 253 characters; shorten the group")
