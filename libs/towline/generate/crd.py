"""Resource classes as CustomResourceDefinitions.

A CRD's keys are sorted at every depth, so its bytes depend on what the types mean and not on how
they were spelled.
"""

import re
from collections.abc import Collection, Iterable
from typing import Any

from towline.authoring.model import DefinitionError
from towline.authoring.resource import ResourceInfo, resource_info
from towline.generate.schemas import kubectl
from towline.generate.schemas.node import Node, Schema
from towline.generate.schemas.status import add_towline_status, check_status
from towline.generate.schemas.tree import schema_tree
from towline.generate.schemas.versions import check_compatible, served_versions

_PROTECTED_GROUP = re.compile(r"(.*\.)?(k8s|kubernetes)\.io")


def crd(
    cls: type, *, towline_status: bool = True, converted: Collection[type] = ()
) -> dict[str, Any]:
    """Return the CRD of a `@resource` class with all its served versions.

    The classes in `converted` have converters, and so may have any shape. Raises DefinitionError
    for what the API server would refuse.
    """
    info = resource_info(cls)
    if _PROTECTED_GROUP.fullmatch(info.group):
        raise DefinitionError(
            f"{cls.__name__}: Kubernetes reserves the group {info.group}; use a domain of your own"
        )
    served = served_versions(info)
    trees = [schema_tree(version.cls) for version in served]
    for version, tree in zip(served, trees, strict=True):
        check_status(tree, towline_status=towline_status)
        if version.cls not in converted:
            check_compatible(tree, trees[0])
    names = {
        "kind": info.kind,
        "listKind": f"{info.kind}List",
        "plural": info.plural,
        "singular": info.singular,
        "shortNames": sorted({name for version in served for name in version.short_names}),
        "categories": sorted({name for version in served for name in version.categories}),
    }
    spec = {
        "group": info.group,
        "names": without_empty(names),
        "scope": "Namespaced" if info.namespaced else "Cluster",
        "versions": [
            _version(version, tree, storage=version is info)
            for version, tree in zip(served, trees, strict=True)
        ],
    }
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{info.plural}.{info.group}"},
        "spec": spec,
    }
    return with_towline_status(definition) if towline_status else _sorted_copy(definition)


def crds(
    classes: Iterable[type], *, towline_status: bool = True, converted: Collection[type] = ()
) -> list[dict[str, Any]]:
    """Return one CRD for each kind, by name. A class in another's `also_served` joins that CRD."""
    infos = sorted(map(resource_info, dict.fromkeys(classes)), key=lambda i: (i.group, i.version))
    merged = {entry for info in infos for entry in info.also_served}
    stored = [info for info in infos if info.cls not in merged]
    claims: dict[tuple[str, str], ResourceInfo] = {}
    for info in stored:
        for name in (info.kind, info.plural, info.singular, *info.short_names):
            first = claims.setdefault((info.group, name), info)
            if first is not info:
                raise DefinitionError(
                    f"{first.cls.__name__} ({first.api_version}) and {info.cls.__name__} "
                    f'({info.api_version}) are both called "{name}"; rename one or, if they are '
                    "versions of one kind, list the older in the stored one's also_served"
                )
    definitions = [
        crd(info.cls, towline_status=towline_status, converted=converted) for info in stored
    ]
    return sorted(definitions, key=lambda definition: definition["metadata"]["name"])


def with_towline_status(crd: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of any CRD with Towline's status and columns in every version."""
    result = _sorted_copy(crd)
    for version in result["spec"]["versions"]:
        add_towline_status(version)
    return _sorted_copy(result)


def _version(info: ResourceInfo, root: Node, *, storage: bool) -> Schema:
    warning = info.deprecated
    if warning is not None and not (
        isinstance(warning, str) and 0 < len(warning) <= 256 and warning.isprintable()
    ):
        raise root.error("deprecated is a warning to print", "give one line of 1 to 256 characters")
    subresources: Schema = {"status": {}} if "status" in root.schema["properties"] else {}
    if scale := kubectl.scale_subresource(root):
        subresources["scale"] = scale
    optional = {
        "additionalPrinterColumns": kubectl.printer_columns(root, info.columns),
        "selectableFields": kubectl.selectable_fields(root),
        "subresources": subresources,
        "deprecated": warning is not None,
        "deprecationWarning": warning,
    }
    return {
        "name": info.version,
        "served": True,
        "storage": storage,
        "schema": {"openAPIV3Schema": root.schema},
        **without_empty(optional),
    }


def without_empty(fields: Schema) -> Schema:
    return {name: value for name, value in fields.items() if value}


def _sorted_copy(fields: Schema) -> Schema:
    def copy(value: Any) -> Any:
        if isinstance(value, dict):
            return _sorted_copy(value)
        return [copy(item) for item in value] if isinstance(value, list) else value

    return {name: copy(fields[name]) for name in sorted(fields)}
