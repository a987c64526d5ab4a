"""Taking objects in as an API server would: defaulted, checked, and given a namespace."""

import base64
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from towline import targets
from towline.authoring.model import to_cluster
from towline.authoring.request import Request
from towline.authoring.resource import Resource
from towline.documents import Document, read_documents
from towline.documents.schema import Schema, closest, defaulted, object_schema, problems
from towline.engine.program import Program
from towline.generate.install import operator_crds
from towline.k8s.builtin import CLUSTER_SCOPED
from towline.k8s.keys import group_of, key_defined_by, key_of
from towline.operators.operator import Operator
from towline.protocol.controller import KindRef, distinct
from towline.testing.admission import InvalidObject, OfflineHooks

Json = dict[str, Any]
Source: TypeAlias = Resource | Mapping[str, Any] | str | PathLike[str]
"""An object, or the path of a YAML or JSON file of them."""

_UID = "00000000-0000-0000-0000-000000000000"
_MAX_PROBLEMS = 20
_NAME = re.compile(r"[a-z0-9]+(?:(?:-+|\.)[a-z0-9]+)*")


__all__ = ["InvalidObject", "Json", "Kinds", "Source", "documents"]


def documents(sources: Source | Iterable[Source]) -> list[Document]:
    if isinstance(sources, str | PathLike):
        return read_documents(Path(sources))
    if isinstance(sources, Resource | Mapping):
        data = to_cluster(sources)
        return [Document(data, f"the {data.get('kind', 'object')}")]
    return [document for source in sources for document in documents(source)]


class Kinds:
    """What some operators know of kinds, from their CRDs and Programs alone."""

    def __init__(self, operators: Sequence[Operator]) -> None:
        self.programs = targets.programs(list(operators))
        self.hooks = OfflineHooks(operators)
        self.crds = {key_defined_by(crd): crd for crd in operator_crds(operators)}
        defined = (key for key, crd in self.crds.items() if crd["spec"]["scope"] == "Cluster")
        self.cluster_scoped = {*CLUSTER_SCOPED, *defined}
        self._open = any(program.has_open_kinds for program in self.programs)
        self.parents = {program.spec.parent.key: program.spec.parent for program in self.programs}

    def admit(
        self,
        document: Document,
        namespace: str,
        *,
        whole: bool,
        hooks: bool = True,
        old: Json | None = None,
        request: Request | None = None,
    ) -> Json:
        """With `whole`, the CRD's schema and the hooks apply. Without, a sketch is enough."""
        data = self._placed(document, namespace, whole=whole)
        key, request = key_of(data), request or Request()
        hooks = whole and hooks and key in self.hooks.kinds
        if hooks:
            if key in self.crds:  # the API server checks it only once it has been mutated
                data = defaulted(data, self._schema(document, key))
            data = self.hooks.run("mutate", document, request, data, old) or data
        if whole and key in self.crds:
            data = self._by_crd(Document(data, document.source), key)
        if hooks:
            self.hooks.run("validate", document, request, data, old)
        if whole and (key in self.parents or key in self.crds):
            data["metadata"].setdefault("uid", _UID)
            data["metadata"].setdefault("generation", 1)
        return data

    def _placed(self, document: Document, namespace: str, *, whole: bool) -> Json:
        data = _checked(document, object_schema())
        key, metadata = key_of(data), data["metadata"]
        # A parent is its own home. Any other object is seen from the parent's.
        home = metadata.get("namespace", "") if whole else namespace
        presumed = (key in each.presumed_cluster_scoped(home) for each in self.programs)
        unplaced = not (home or metadata.get("namespace")) and "." in group_of(data["apiVersion"])
        if key in self.cluster_scoped or (
            key not in self.crds and (any(presumed) or (unplaced and self._open))
        ):
            metadata.pop("namespace", None)
        else:
            metadata["namespace"] = metadata.get("namespace") or namespace or "default"
        if key == "Secret" and isinstance(strings := data.pop("stringData", None), dict):
            encoded = {k: base64.b64encode(str(v).encode()).decode() for k, v in strings.items()}
            data["data"] = {**data["data"], **encoded} if data.get("data") else encoded
        return data

    @property
    def served(self) -> list[KindRef]:
        hooked = (hook.kind for hook in self.hooks.webhooks.admission)
        return distinct([*self.parents.values(), *hooked])

    def earlier(self, data: Json, observed: Sequence[Document]) -> Json | None:
        """The same object among the observed, in the same version."""
        for document in observed:
            found = self.admit(document, data["metadata"].get("namespace", ""), whole=False)
            if _identity(found) == _identity(data):
                if key_of(found) in self.crds:
                    found = defaulted(found, self._schema(document, key_of(found)))
                return self.hooks.convert(document, found, data["apiVersion"])
        return None

    def program_for(self, parent: Json) -> Program | None:
        metadata = parent["metadata"]
        for program in self.programs:
            spec = program.spec
            where = (metadata.get("namespace", ""), metadata.get("name", ""))
            if spec.parent.key == key_of(parent) and spec.serves(
                *where, metadata.get("labels", {}), metadata.get("annotations", {})
            ):
                return program
        return None

    def is_read(self, data: Json) -> bool:
        return self._open or self.is_listed(data)

    def is_listed(self, data: Json) -> bool:
        specs = (program.spec for program in self.programs)
        return any(k.key == key_of(data) for spec in specs for k in (*spec.children, *spec.related))

    def refuse_near_miss(self, document: Document) -> None:
        """An object that nothing reads, and that is nearly a parent, has been misspelt."""
        version, kind = document.data["apiVersion"], document.data["kind"]
        if self.is_listed(document.data) or key_of(document.data) in self.crds:
            return
        for parent in self.parents.values():
            same_group = group_of(version) == group_of(parent.api_version) != ""
            if same_group and (group_of(version), kind) == ("core.oam.dev", "Application"):
                raise InvalidObject(
                    f"{document.source}: this Application is KubeVela's, and OAM in Towline means "
                    "core.oam.dev/v1alpha2: Components and an ApplicationConfiguration"
                )
            if kind == parent.kind or (same_group and closest(kind, [parent.kind])):
                raise InvalidObject(
                    f"{document.source}: there is no {kind} in {version}; "
                    f"did you mean apiVersion: {parent.api_version}, kind: {parent.kind}?"
                )

    def stored_version(self, key: str) -> str:
        if key in self.parents:
            return self.parents[key].api_version
        spec = self.crds[key]["spec"]
        return next(f"{spec['group']}/{v['name']}" for v in spec["versions"] if v["storage"])

    def _schema(self, document: Document, key: str) -> Schema:
        version, stored = document.data["apiVersion"], self.stored_version(key)
        if (schema := object_schema(self.crds[key], version)) is None:
            raise InvalidObject(f"{document.source}: {version} is not served; use {stored}")
        return schema

    def _by_crd(self, document: Document, key: str) -> Json:
        crd, version = self.crds[key], document.data["apiVersion"]
        stored, schema = self.stored_version(key), self._schema(document, key)
        data = _checked(document, schema)
        name = data["metadata"]["name"]
        if len(name) > 253 or not _NAME.fullmatch(name):
            raise InvalidObject(
                f"{document.source}: metadata.name is {name!r}; "
                "use up to 253 lower-case letters, digits, - and ."
            )
        if version != stored:
            schema = object_schema(crd, stored) or schema
            data = defaulted(self.hooks.convert(document, data, stored), schema, prune=True)
        return data


def _identity(data: Json) -> tuple[str, str, str]:
    return key_of(data), data["metadata"].get("namespace", ""), data["metadata"]["name"]


def _checked(document: Document, schema: Schema | None) -> Json:
    assert schema is not None
    # A status is not the user's to write, so the server does not check one that comes this way.
    given = {key: value for key, value in document.data.items() if key != "status"}
    data: Json = defaulted(given, schema)
    if found := list(itertools.islice(problems(data, schema), _MAX_PROBLEMS)):
        listed = found[0] if len(found) == 1 else "".join(f"\n  {each}" for each in found)
        raise InvalidObject(f"{document.source}: {listed}".replace(": \n", ":\n", 1))
    if isinstance(status := document.data.get("status"), dict):
        data["status"] = status
    return data
