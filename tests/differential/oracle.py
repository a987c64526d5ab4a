"""What a live object should be: the API server's answer to a dry run of creating it afresh.

It shares no code with Towline's own reading of `managedFields`.
"""

import json

from tests.support.cluster import Refused, split

HAND = "by-hand"
ELSEWHERE = "oracle"
"""The namespace of the dry runs, in which no name is taken."""

_ALLOCATED = {"clusterIPs", "healthCheckNodePort", "nodePort"}
_GENERATED = ("towline.dev/", "controller-uid", "job-name", "deprecated.daemonset")


def fresh(kube, kind, manifest):
    """None if it would be refused."""
    version, short = split(kind)
    metadata = manifest.get("metadata", {}) | {"name": "fresh"}
    # A Job that has no labels is given its template's, but a child always has some.
    metadata["labels"] = metadata.get("labels", {}) | {"towline.dev/controller": "any"}
    body = manifest | {"apiVersion": version, "kind": short, "metadata": metadata}
    try:
        return kube.request("POST", f"{kube.path(kind, '', ELSEWHERE)}?dryRun=All", body)
    except Refused as refusal:
        if refusal.status != 422:
            raise
        return None


def mismatches(kube, kind, manifest, live):
    """Where `live` is not what `manifest` gives, together with what was added to it by hand."""
    rendered = manifest
    for entry in live["metadata"]["managedFields"]:
        if entry["manager"] == HAND:
            manifest = _with_additions(manifest, live, entry["fieldsV1"])
    expected = fresh(kube, kind, manifest)
    if expected is None:
        return [f"the render and what was added by hand are not valid together: {manifest}"]
    alone = expected if manifest is rendered else fresh(kube, kind, rendered)
    return list(_differences(_content(expected), _content(live), _content(alone), ""))


def _with_additions(rendered, live, fields):
    """The render wins wherever it says anything. None means that it says nothing here."""
    if not fields.keys() - {"."}:
        return rendered if rendered is not None else type(live)() if fields else live
    if isinstance(live, dict):
        result = dict(rendered or {})
        for key, value in live.items():
            if f"f:{key}" in fields:
                result[key] = _with_additions(result.get(key), value, fields[f"f:{key}"])
        return result
    result = list(rendered or [])
    for place, item in enumerate(live):
        for step, below in fields.items():
            if step.startswith("k:") and _has_key(item, key := json.loads(step[2:])):
                found = [i for i, each in enumerate(result) if _has_key(each, key)]
                if found:
                    result[found[0]] = _with_additions(result[found[0]], item, below)
                else:
                    result.insert(place, _with_additions(None, item, below))
    return result


def _has_key(item, key):
    return ({"protocol": "TCP"} | item).items() >= key.items()


def _content(body):
    metadata = {key: body["metadata"].get(key, {}) for key in ("labels", "annotations")}
    return _without_assigned({**body, "metadata": metadata, "status": None})


def _without_assigned(value):
    if isinstance(value, list):
        tokens = (
            i for i in value if isinstance(i, dict) and "kube-api-access" in i.get("name", "")
        )
        skipped = list(tokens)
        return [_without_assigned(item) for item in value if item not in skipped]
    if not isinstance(value, dict):
        return value
    return {
        key: item == "None" if key == "clusterIP" else _without_assigned(item)
        for key, item in value.items()
        if key not in _ALLOCATED and not any(part in key for part in _GENERATED)
    }


def _differences(expected, live, alone, path):
    """`alone` is from the render alone: what it derives may outlast a hand edit of the source."""
    if isinstance(expected, dict) and isinstance(live, dict):
        alone = alone if isinstance(alone, dict) else expected
        for key in sorted(expected.keys() | live.keys()):
            values = (each.get(key) for each in (expected, live, alone))
            yield from _differences(*values, f"{path}.{key}")
    elif isinstance(expected, list) and isinstance(live, list) and len(expected) == len(live):
        alone = alone if isinstance(alone, list) and len(alone) == len(live) else expected
        for place, values in enumerate(zip(expected, live, alone, strict=True)):
            yield from _differences(*values, f"{path}[{place}]")
    elif live not in (expected, alone):
        yield f"{path} is {json.dumps(live)}, not {json.dumps(expected)}"
