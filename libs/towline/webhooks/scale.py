"""A write to the scale subresource, as the edit of the whole object that it is.

The API server shows a hook only the two Scale objects. The rest comes from the watcher's cache.
"""

import functools
from typing import Any

from towline.authoring.resource import Resource, resource_info
from towline.engine.fieldpath import get
from towline.generate.schemas.kubectl import scale_subresource
from towline.generate.schemas.tree import schema_tree
from towline.generate.schemas.versions import served_versions

Json = dict[str, Any]


@functools.cache
def replicas_paths(cls: type[Resource]) -> dict[str, list[str]]:
    """By apiVersion, the keys of the wanted replicas in each version that can be scaled."""
    versions = served_versions(resource_info(cls))
    found = {each.api_version: scale_subresource(schema_tree(each.cls)) for each in versions}
    return {key: paths["specReplicasPath"].split(".")[1:] for key, paths in found.items() if paths}


def replicas_of(scale: Json) -> int:
    return int(scale.get("spec", {}).get("replicas", 0))


def with_replicas(data: Json, path: list[str], replicas: int) -> Json:
    below = with_replicas(data.get(path[0]) or {}, path[1:], replicas) if path[1:] else replicas
    return data | {path[0]: below}


def only_replicas(edited: Json, mutated: Json, path: list[str]) -> int | None:
    """The replicas that a hook left, or None if it changed what a scale can't carry."""
    value = get(mutated, tuple(path))
    fits = type(value) is int and with_replicas(edited, path, value) == mutated
    return value if fits else None
