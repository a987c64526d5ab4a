"""Making what a slot returned into a whole, plain manifest, or saying why it can't be one."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any

from towline.authoring.model import to_cluster
from towline.authoring.observed import Manifest
from towline.engine.errors import Explained
from towline.protocol import marks
from towline.protocol.limits import MAX_CHILDREN, MAX_DEPTH, MAX_UNPACKED_BYTES
from towline.protocol.names import DNS_LABEL, is_path_segment

# A manifest built from a live object brings these along. They are the API server's to set.
_SERVER_SET = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
)
_SCALARS = frozenset({str, int, bool})


def drain(returned: Iterable[Any]) -> list[Any]:
    """What a function returned or yields, as a list. One that yields too much is stopped."""
    if not isinstance(returned, Iterator):
        return list(returned)
    items, size = [], 0
    for each in returned:
        items.append(each)
        size += len(repr(each))
        if len(items) > MAX_CHILDREN:
            raise Explained(f"it yields more than {MAX_CHILDREN} objects, which is the limit")
        if size > MAX_UNPACKED_BYTES:
            raise Explained(
                f"it yields more than {MAX_UNPACKED_BYTES >> 20} MiB, which is the limit"
            )
    return items


def plain(value: Any, depth: int = 0) -> Any:
    """A copy in JSON's own types. A key whose value is None is left out."""
    if depth > MAX_DEPTH:
        raise Explained(f"it is nested more than {MAX_DEPTH} deep, or holds itself")
    if isinstance(value, dict):
        return {
            key if type(key) is str else _key(key): (
                item if type(item) in _SCALARS else plain(item, depth + 1)
            )
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, (list, tuple)):
        return [item if type(item) in _SCALARS else plain(item, depth + 1) for item in value]
    try:
        converted = to_cluster(value)
    except TypeError as error:
        raise Explained(f"it holds a value that JSON cannot: {error}") from None
    return plain(converted, depth) if isinstance(converted, dict | list) else converted


def complete(
    returned: Any, api_version: str, kind: str, name: str, namespace: str | None
) -> Manifest:
    """Fill in the defaults. `namespace` is None for a kind that has none."""
    manifest = plain(returned)
    if not isinstance(manifest, dict):
        raise Explained(f"a manifest is a dict, not {type(returned).__name__}")
    for key, declared in (("apiVersion", api_version), ("kind", kind)):
        if (given := manifest.pop(key, declared)) != declared:
            raise Explained(f'its {key} is "{given}", but the slot declares "{declared}"')
    metadata = _metadata(manifest.pop("metadata", {}), name, namespace)
    if (api_version, kind) == ("v1", "Secret"):
        _fold_string_data(manifest)
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **manifest}


def _key(key: object) -> str:
    converted = to_cluster(key)
    if type(converted) not in (str, int):
        raise Explained(f"it has the key {key!r}; a key must be a string")
    return str(converted)


def _metadata(given: Any, name: str, namespace: str | None) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise Explained(f"metadata is a dict, not {type(given).__name__}")
    if "generateName" in given and "name" not in given:
        raise Explained("generateName would make a new child on every retry; give it a name")
    metadata = {"name": name} | {k: v for k, v in given.items() if k not in _SERVER_SET}
    if not isinstance(metadata["name"], str) or not is_path_segment(metadata["name"]):
        raise Explained(f"{metadata['name']!r} is not a valid name")
    if namespace is None:
        metadata.pop("namespace", None)
    else:
        chosen = metadata["namespace"] = metadata.get("namespace") or namespace
        if not chosen:
            raise Explained("it needs metadata.namespace, since its parent has none")
        if not isinstance(chosen, str) or not DNS_LABEL.fullmatch(chosen):
            raise Explained(f"{chosen!r} is not a valid namespace")
    for section in ("labels", "annotations"):
        entries = metadata.get(section, {})
        if not isinstance(entries, dict):
            raise Explained(f"metadata.{section} is a dict, not {type(entries).__name__}")
        for key in list(entries):
            if key in marks.RESERVED or key.startswith(marks.PATCHED_BY):
                del entries[key]
    references = metadata.get("ownerReferences", [])
    if not isinstance(references, list) or not all(isinstance(r, dict) for r in references):
        raise Explained("metadata.ownerReferences is a list of dicts")
    if any(reference.get("controller") for reference in references):
        raise Explained("Towline sets the controller owner reference; leave it out")
    return metadata


def _fold_string_data(secret: Manifest) -> None:
    """A key dropped from stringData would stay in data for ever, so only data is applied."""
    strings, data = secret.pop("stringData", {}), secret.get("data", {})
    if not isinstance(strings, dict) or not isinstance(data, dict):
        raise Explained("a Secret's data and stringData are dicts")
    for key, value in strings.items():
        if not isinstance(value, str):
            raise Explained(f"stringData.{key} is a string, not {type(value).__name__}")
        secret.setdefault("data", data)[key] = base64.b64encode(value.encode()).decode()
