"""What RBAC must know of a kind, with no cluster to ask: its plural, its scope, whether it scales.

The target's own CRDs and Kubernetes' built-in kinds are known. Anyone else's kind is guessed,
unless the user has declared it, and the guess is remembered so that it can be reported.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from towline.authoring.plurals import guess_plural
from towline.generate.install import Json
from towline.k8s.builtin import CLUSTER_SCOPED, GROUPS
from towline.k8s.keys import key_defined_by
from towline.protocol.errors import TowlineError

_BUILT_IN_WITH_REPLICAS = {
    "Deployment.apps",
    "ReplicaSet.apps",
    "ReplicationController",
    "StatefulSet.apps",
}

_KEY = r"[A-Z][A-Za-z0-9]*(?:\.[a-z0-9][-a-z0-9.]*)?"
_DECLARATION = re.compile(rf"({_KEY})=([a-z][-a-z0-9]*):(Namespaced|Cluster)")


class Facts(NamedTuple):
    group: str
    plural: str
    namespaced: bool | None
    """None if it is not known."""
    may_have_replicas: bool = True


class Kinds:
    """Kinds go by their keys, such as "Deployment.apps" and "Secret"."""

    def __init__(self, definitions: Iterable[Json], declarations: Iterable[str] = ()) -> None:
        self._declared = dict(map(_from_declaration, declarations))
        self._defined = dict(map(_from_definition, definitions))
        self._asked: set[str] = set()
        self.guessed: dict[str, Facts] = {}

    def __getitem__(self, key: str) -> Facts:
        if not re.fullmatch(_KEY, key):
            raise TowlineError(f'"{key}" is not a kind; write it as Deployment.apps, or Secret')
        if key in self._defined:
            return self._defined[key]
        self._asked.add(key)
        if key in self._declared:
            return self._declared[key]
        kind, _, group = key.partition(".")
        if group in GROUPS:
            scales = key in _BUILT_IN_WITH_REPLICAS
            return Facts(group, guess_plural(kind), key not in CLUSTER_SCOPED, scales)
        return self.guessed.setdefault(key, Facts(group, guess_plural(kind), None))

    @property
    def unused(self) -> list[str]:
        """The declarations that have changed nothing so far."""
        return sorted(self._declared.keys() - self._asked)


def _from_declaration(text: str) -> tuple[str, Facts]:
    if not (match := _DECLARATION.fullmatch(text)):
        raise TowlineError(
            f'cannot read --kind "{text}"; write it as Mouse.example.com=mice:Namespaced, '
            "or with :Cluster"
        )
    key, plural, scope = match.groups()
    return key, Facts(key.partition(".")[2], plural, scope == "Namespaced")


def _from_definition(definition: Json) -> tuple[str, Facts]:
    spec = definition["spec"]
    schemas = (version["schema"]["openAPIV3Schema"] for version in spec["versions"])
    scales = any(_admits(schema, "spec", "replicas") for schema in schemas)
    facts = Facts(spec["group"], spec["names"]["plural"], spec["scope"] == "Namespaced", scales)
    return key_defined_by(definition), facts


def _admits(schema: Json, *path: str) -> bool:
    for name in path:
        if name not in schema.get("properties", {}):
            free = ("x-kubernetes-preserve-unknown-fields", "additionalProperties")
            return any(map(schema.get, free))
        schema = schema["properties"][name]
    return True
