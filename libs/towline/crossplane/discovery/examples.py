"""The composites to try a Composition on: the repository's examples, and one made from the XRD."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from towline.crossplane import crds
from towline.crossplane.catalog import Catalog
from towline.crossplane.decode import Json
from towline.crossplane.marks import CLAIM_NAME, CLAIM_NAMESPACE, RESOURCE_NAME
from towline.crossplane.sources.repository import Repository, walk
from towline.documents import Document, DocumentError, read_documents
from towline.documents.schema import defaulted
from towline.engine.fieldpath import get
from towline.k8s.keys import key_of

PLACEHOLDER = "placeholder"
"""Stands for a string that nobody gave. A kind that is made from it is no real one."""

_FOLDERS = ("examples", "example", "samples", "tests", "test")
_MOST = 30
"""Of one composite kind."""
_MAX_FILE_BYTES = 2**18
"""A larger file is a bundle of CRDs, or the like."""
_MAX_DEPTH = 12


class Examples:
    def __init__(self, documents: Sequence[Document], repository: Repository | None) -> None:
        """`documents` are those of the TARGET that are no XRD, Composition or Function."""
        self._given, self._repository = [each.data for each in documents], repository
        self._in_folder = functools.cache(_in_folder)

    def of(self, catalog: Catalog) -> tuple[list[Json], list[Json]]:
        """Composites of that kind, and the other objects, which their functions may require."""
        objects = list(self._given)
        if self._repository is not None:
            sources = (each.source for each in catalog.compositions.values())
            files = [Path(each.rpartition(", document")[0]) for each in sources]
            above = dict.fromkeys(each for file in files for each in self._repository.near(file))
            for folder in (each / name for each in above for name in _FOLDERS):
                objects += self._in_folder(folder)
        objects = [each for each in objects if _is_object(each)]
        composites: list[Json] = []
        for each in objects:
            if len(composites) < _MOST and (made := _as_composite(catalog, each)):
                composites += [made] * (made not in composites)
        if catalog.definition is not None:
            spec = _sample(get(catalog.definition.version.root, "properties.spec", {}), 0)
            sample: Json = {"apiVersion": catalog.kind.api_version, "kind": catalog.kind.kind}
            sample |= {"metadata": {"name": "sample"}, "spec": spec}
            if _is_object(sample):
                composites += filter(None, [_as_composite(catalog, sample)])
        # What was once rendered from an example must not pass for a child of each of them.
        loose = (e for e in objects if RESOURCE_NAME not in get(e, "metadata.annotations", {}))
        return composites, [each | {"metadata": _metadata(each)} for each in loose]


def _in_folder(folder: Path) -> list[Json]:
    found = []
    for file in walk(folder):
        is_data = file.suffix.lower() in (".yaml", ".yml", ".json") and file.is_file()
        if is_data and file.stat().st_size <= _MAX_FILE_BYTES:
            with contextlib.suppress(DocumentError):
                found += [each.data for each in read_documents(file)]
    return found


def _is_object(data: Json) -> bool:
    names = (get(data, path) for path in ("apiVersion", "kind", "metadata.name"))
    maps = (get(data, path, {}) for path in ("spec", "metadata.labels", "metadata.annotations"))
    return all(isinstance(each, str) for each in names) and all(isinstance(m, dict) for m in maps)


def _metadata(data: Json) -> Json:
    """The part that a render may look at, in the types that the API server would insist on."""
    given = data["metadata"]
    kept: Json = {key: str(given[key]) for key in ("name", "namespace") if given.get(key)}
    for section in ("labels", "annotations"):
        kept[section] = {key: str(value) for key, value in get(given, section, {}).items()}
    return kept


def _as_composite(catalog: Catalog, data: Json) -> Json | None:
    """With its XRD's defaults. A claim gives the composite that it would have."""
    definition, kind = catalog.definition, catalog.kind
    claims = definition and definition.spec.claim_names
    is_claim = bool(definition and claims and key_of(data) == definition.kind(claims).key)
    if not (is_claim or key_of(data) == kind.key):
        return None
    metadata: Json = _metadata(data) | {
        "uid": "00000000-0000-0000-0000-000000000000",
        "generation": 1,
    }
    name, namespace = metadata["name"], metadata.pop("namespace", None)
    spec = dict(get(data, "spec", {}))
    if is_claim:
        namespace = namespace or "default"
        metadata["labels"] = metadata["labels"] | {CLAIM_NAME: name, CLAIM_NAMESPACE: namespace}
        claim = {key: data[key] for key in ("apiVersion", "kind")}
        spec["claimRef"] = claim | {"name": name, "namespace": namespace}
    elif definition.namespaced if definition else namespace:
        metadata["namespace"] = namespace or "default"
    made = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": spec}
    return defaulted(made, crds.composite_schema(definition)) if definition else made


def _sample(schema: Json, depth: int) -> Any:
    """A value with every field set and every switch on, so that most branches are taken."""
    type_ = schema.get("type", "object")
    if type_ == "boolean":
        return True
    if type_ == "object":
        fields = schema.get("properties", {}) if depth < _MAX_DEPTH else {}
        return {key: _sample(each, depth + 1) for key, each in _schemas(fields)}
    if given := schema.get("default") or get(schema, ("enum", 0)):
        return given
    if type_ == "array":
        return [_sample(each, depth + 1) for _, each in _schemas({"": schema.get("items")})]
    return PLACEHOLDER if type_ == "string" else schema.get("minimum") or 1


def _schemas(fields: object) -> Iterator[tuple[str, Json]]:
    pairs = fields.items() if isinstance(fields, dict) else ()
    return ((key, each) for key, each in pairs if isinstance(each, dict))
