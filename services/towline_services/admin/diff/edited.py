"""An object as applying an edited file would leave it, whichever tool applies it.

A field that the file lacks goes if its author set it, and stays if a controller did. The author is
kubectl, and any other manager of a field that the file sets, such as Argo CD or Flux.
"""

import functools
import re
from typing import Any

from towline.documents.compare import merged
from towline.k8s.fields import FieldSet
from towline.protocol import marks
from towline.protocol.objects import content_of

Json = dict[str, Any]

MARKS = ("labels", "annotations")

_ADDED_BY_A_TOOL = re.compile(
    r"(?:kubectl\.kubernetes\.io|argocd\.argoproj\.io|\w+\.toolkit\.fluxcd\.io|meta\.helm\.sh)/.*"
    r"|app\.kubernetes\.io/(?:instance|managed-by)"
)
"""Labels and annotations that come with each apply, and are in nobody's file."""


def as_edited(live: Json, written: Json) -> Json:
    """`live` has its managedFields. Of the metadata, only labels and annotations can change."""
    metadata = written["metadata"]
    wanted = content_of(written)
    authors, others = list[FieldSet](), list[FieldSet]()
    for entry in live["metadata"].get("managedFields", []):
        manager, fields = entry.get("manager", ""), entry.get("fieldsV1", {})
        # A file with a uid came from `kubectl get`, so it had every field before its edit.
        is_author = "uid" in metadata or manager.startswith("kubectl") or _sets(fields, wanted)
        is_controller = manager.startswith(marks.MANAGER) or entry.get("subresource")
        (authors if is_author and not is_controller else others).append(fields)
    wanted["metadata"] = {}
    for section in MARKS:
        now = live["metadata"].get(section, {})
        added = {key: value for key, value in now.items() if _ADDED_BY_A_TOOL.fullmatch(key)}
        wanted["metadata"][section] = added | (metadata.get(section) or {})
    mine, theirs = (functools.reduce(merged, each, FieldSet()) for each in (authors, others))
    kept = _without(live, mine, theirs, wanted)
    kept["metadata"] = live["metadata"] | {key: kept["metadata"].get(key, {}) for key in MARKS}
    edited: Json = merged(kept, wanted)
    return edited


def _sets(fields: FieldSet, value: Any) -> bool:
    """Whether a field set has any leaf of that value."""
    if not (isinstance(value, dict) and _has_keys(fields)):
        return not isinstance(value, dict) or not fields
    owned = (key for key in value if f"f:{key}" in fields)
    return any(_sets(fields[f"f:{key}"], value[key]) for key in owned)


def _has_keys(fields: FieldSet) -> bool:
    return any(step.startswith("f:") for step in fields)


def _without(live: Json, mine: FieldSet, theirs: FieldSet, wanted: Json) -> Json:
    """`live`, less what only the authors hold and `wanted` does not have."""
    kept = {}
    for key, value in live.items():
        own, other = mine.get(f"f:{key}"), theirs.get(f"f:{key}")
        if own is None:
            kept[key] = value
        elif isinstance(value, dict) and own and (other is not None or key in wanted):
            inside = wanted.get(key)
            kept[key] = _without(
                value, own, other or {}, inside if isinstance(inside, dict) else {}
            )
        elif other is not None:
            kept[key] = value
    return kept
