"""Several served versions of a kind, and what those that have no converters must share.

Without conversion the API server only rewrites `apiVersion`, and prunes each object to the stored
version's schema. So another version may leave out optional fields and may validate more strictly,
but whatever it accepts has to be kept by the stored schema and decode as the stored class.
"""

from dataclasses import replace

from towline.authoring.model import DefinitionError
from towline.authoring.resource import ResourceInfo, resource_info
from towline.generate.schemas.node import (
    INT_OR_STRING,
    LIST_MAP_KEYS,
    LIST_TYPE,
    PRESERVE_UNKNOWN,
    Node,
)


def served_versions(stored: ResourceInfo) -> list[ResourceInfo]:
    """The stored version, then the others by name."""
    versions = {stored.version: stored}
    for entry in stored.also_served:
        if isinstance(entry, str):
            other = replace(stored, version=entry)
        else:
            other = resource_info(entry)
            _check_same_kind(stored, other)
        if versions.setdefault(other.version, other) is not other:
            raise DefinitionError(
                f"{stored.cls.__name__}: version {other.version} is served twice; "
                "remove it from also_served"
            )
    return sorted(versions.values(), key=lambda info: (info is not stored, info.version))


def check_compatible(other: Node, stored: Node) -> None:
    """Refuse a version whose objects would lose data or be unreadable once stored."""
    remedy = "make them agree, or add an @operator.convert each way"
    if stored.schema.get(PRESERVE_UNKNOWN) and stored.json_type is None:
        return
    for keyword in ("type", INT_OR_STRING, LIST_TYPE, LIST_MAP_KEYS):
        if other.schema.get(keyword) != stored.schema.get(keyword):
            raise other.error(f"its {keyword} differs from that of {stored.where}", remedy)
    for name in stored.schema.get("required", ()):
        defaulted = "default" in other.schema.get("properties", {}).get(name, {})
        if name not in other.schema.get("required", ()) and not defaulted:
            raise other.error(f"{stored.where} requires {name}, and this does not", remedy)
    if stored.schema.get(PRESERVE_UNKNOWN) is None and other.schema.get(PRESERVE_UNKNOWN):
        raise other.error(f"{stored.where} would drop its unknown fields", remedy)
    counterparts = {child.name: child for child in stored.children}
    for child in other.children:
        if counterpart := counterparts.get(child.name) or counterparts.get("*"):
            check_compatible(child, counterpart)
        elif not stored.schema.get(PRESERVE_UNKNOWN):
            raise child.error(f"{stored.where} has no such field, so it would be dropped", remedy)


def _check_same_kind(stored: ResourceInfo, other: ResourceInfo) -> None:
    where = f"{other.cls.__name__} is served beside {stored.cls.__name__}"
    for name in ("group", "kind", "plural", "singular", "namespaced"):
        if getattr(other, name) != getattr(stored, name):
            option = "scope" if name == "namespaced" else name
            raise DefinitionError(
                f"{where} but has another {option}; give both the same {option} in @resource"
            )
    if other.also_served:
        raise DefinitionError(
            f"{where} but has its own also_served; list every version on {stored.cls.__name__}"
        )
