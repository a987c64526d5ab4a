"""What makes two objects the same object."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


@functools.lru_cache(maxsize=1024)
def kind_key(api_version: str, kind: str) -> str:
    """`Deployment.apps`, or `Secret`: a kind, whatever its version."""
    group = group_of(api_version)
    return f"{kind}.{group}" if group else kind


def key_of(manifest: Mapping[str, Any]) -> str:
    return kind_key(manifest["apiVersion"], manifest["kind"])


def key_defined_by(crd: Mapping[str, Any]) -> str:
    return f"{crd['spec']['names']['kind']}.{crd['spec']['group']}"


class ObjectKey(NamedTuple):
    group: str
    kind: str
    namespace: str
    name: str

    @property
    def kind_key(self) -> str:
        return f"{self.kind}.{self.group}" if self.group else self.kind

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}"


def identity_of(manifest: Mapping[str, Any]) -> ObjectKey:
    metadata, group = manifest["metadata"], group_of(manifest["apiVersion"])
    return ObjectKey(group, manifest["kind"], metadata.get("namespace", ""), metadata["name"])
