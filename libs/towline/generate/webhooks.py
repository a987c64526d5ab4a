"""What tells the API server to call a target's hooks. No certificate is in any of it."""

import math
from collections.abc import Iterator
from typing import Any

from towline.authoring.selector import Selector
from towline.generate.install import OPERATOR, Json
from towline.generate.kinds import Kinds
from towline.operators.hooks import AdmissionHook
from towline.operators.webhooks import Webhooks, short
from towline.protocol import marks
from towline.protocol.webhooks import CONFIGURATION_VERSION, CONFIGURATIONS, INSTALLATION, Endpoint

_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_MARGIN_SECONDS = 2
"""So that the renderer reports an overrun before the API server gives up."""


def _same(field: str) -> str:
    new, old = f"object.metadata.{field}", f"oldObject.metadata.{field}"
    return f"(has({new}) ? has({old}) && {new} == {old} : !has({old}))"


def _none_added(field: str, unless: str = "false") -> str:
    new, old = f"object.metadata.{field}", f"oldObject.metadata.{field}"
    return f"(!has({new}) || {new}.all(x, {unless} || has({old}) && x in {old}))"


# The API server decides this itself, so such an update passes while no renderer answers. Any other
# change in the same request is judged: dropping a finalizer is no way round a hook.
_ONLY_RELEASES = " && ".join(
    [
        "object.all(k, k == 'metadata' || k in oldObject && object[k] == oldObject[k])",
        "oldObject.all(k, k in object)",
        _same("labels"),
        _same("annotations"),
        _none_added("ownerReferences"),
        _none_added("finalizers", f"x.startsWith('{marks.FINALIZER_PREFIX}')"),
    ]
)
_UNLESS_IT_ONLY_RELEASES = {
    "name": "changes-more-than-finalizers",
    "expression": f"oldObject == null || !({_ONLY_RELEASES})",
}


def configurations(webhooks: Webhooks, endpoint: Endpoint, kinds: Kinds) -> list[Json]:
    """Both are given though one be empty, so that an apply removes the last hook of a role."""
    labels = {INSTALLATION: endpoint.namespace, OPERATOR: endpoint.name}
    documents = []
    for role, kind in CONFIGURATIONS.items():
        hooks = [hook for hook in webhooks.admission if hook.role == role]
        entries = [entry for hook in hooks for entry in _entries(hook, hooks, endpoint, kinds)]
        metadata = {"name": endpoint.configuration, "labels": dict(labels)}
        head = {"apiVersion": CONFIGURATION_VERSION, "kind": kind, "metadata": metadata}
        documents.append(head | ({"webhooks": entries} if entries else {}))
    return documents


def _entries(
    hook: AdmissionHook, all_hooks: list[AdmissionHook], endpoint: Endpoint, kinds: Kinds
) -> Iterator[Json]:
    facts = kinds[hook.kind.key]
    # The kind's other hooks follow in the path, for a renderer of another release: see `chosen`.
    others = [short(h.name) for h in all_hooks if h.kind.key == hook.kind.key and h is not hook]
    path = "/".join(["", hook.role, short(hook.name), *others])

    def entry(name: str, operations: list[str], fails: bool) -> Json:
        rule = {
            "apiGroups": [facts.group],
            "apiVersions": [hook.kind.api_version.rpartition("/")[2]],
            "operations": operations,
            "resources": [facts.plural],  # and so no subresource
            "scope": "*",
        }
        optional = {
            "objectSelector": _label_selector(hook.selector),
            "matchConditions": [dict(_UNLESS_IT_ONLY_RELEASES)] if "UPDATE" in operations else [],
        }
        return {
            "name": name,
            "admissionReviewVersions": ["v1"],
            "clientConfig": endpoint.client_config(path),
            "failurePolicy": "Fail" if fails else "Ignore",
            "matchPolicy": "Equivalent",
            "namespaceSelector": _namespace_selector(hook, endpoint.namespace),
            "rules": [rule],
            "sideEffects": "None",
            "timeoutSeconds": math.ceil(hook.timeout) + _MARGIN_SECONDS,
            **{key: value for key, value in optional.items() if value},
        }

    if writes := [each for each in hook.operations if each != "DELETE"]:
        yield entry(hook.name, writes, hook.denies_on_error)
    if "DELETE" in hook.operations:  # a dead renderer stops no deletion, unless that was asked for
        yield entry(f"delete.{hook.name}", ["DELETE"], hook.on_error == "deny")


def _namespace_selector(hook: AdmissionHook, own: str) -> Json:
    """A renderer's restart needs its own namespace, and the cluster's DNS and network."""
    spared = {own}
    if hook.cls is None and hook.denies_on_error and not hook.namespaces:
        spared.add("kube-system")
    terms = [("NotIn", sorted(spared)), *([("In", hook.namespaces)] if hook.namespaces else [])]
    listed = [{"key": _NAMESPACE_NAME, "operator": sign, "values": names} for sign, names in terms]
    return {"matchExpressions": listed}


def _label_selector(selector: Selector) -> dict[str, Any]:
    terms = [
        {"key": key, "operator": "NotIn" if negated else "In", "values": list(values)}
        if values
        else {"key": key, "operator": "DoesNotExist" if negated else "Exists"}
        for key, values, negated in selector._requirements
    ]
    return {"matchExpressions": terms} if terms else {}
