"""What tells the API server to call a target's hooks. No certificate is in any of it."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

from towline.authoring.selector import Selector
from towline.generate.install import OPERATOR, Json
from towline.generate.kinds import Kinds
from towline.k8s.keys import group_of
from towline.operators.hooks import AdmissionHook
from towline.operators.webhooks import Webhooks, short
from towline.protocol import marks
from towline.protocol.webhooks import (
    CONFIGURATION_VERSION,
    CONFIGURATIONS,
    INSTALLATION,
    LOOKUP_SECONDS,
    Endpoint,
)

_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_MARGIN_SECONDS = 2
"""So that the renderer reports an overrun before the API server gives up."""


def _same(field: str) -> str:
    new, old = f"object.metadata.{field}", f"oldObject.metadata.{field}"
    return f"(has({new}) ? has({old}) && {new} == {old} : !has({old}))"


def _none_added(field: str, unless: str = "false") -> str:
    new, old = f"object.metadata.{field}", f"oldObject.metadata.{field}"
    return f"(!has({new}) || {new}.all(x, {unless} || has({old}) && x in {old}))"


def _same_annotations() -> str:
    """But for Towline's own, which pause a parent, approve a loss or record finished work."""
    free = f"k.startsWith('towline.dev/') || k == '{_LAST_APPLIED}'"
    both = ("object.metadata.annotations", "oldObject.metadata.annotations")
    return " && ".join(
        f"(!has({one}) || {one}.all(k, {free} || has({other}) && k in {other} "
        f"&& {one}[k] == {other}[k]))"
        for one, other in (both, both[::-1])
    )


# The API server decides this itself, so such an update passes while no renderer answers. Any other
# change in the same request is judged: dropping a finalizer is no way round a hook.
_ONLY_CONTROLS = " && ".join(
    [
        "object.all(k, k == 'metadata' || k in oldObject && object[k] == oldObject[k])",
        "oldObject.all(k, k in object)",
        _same("labels"),
        _same_annotations(),
        _none_added("ownerReferences"),
        _none_added("finalizers", f"x.startsWith('{marks.FINALIZER_PREFIX}')"),
    ]
)
_UNLESS_ONLY_CONTROLS = {
    "name": "changes-more-than-towlines-controls",
    "expression": f"oldObject == null || !({_ONLY_CONTROLS})",
}
_IF_IT_SCALES = {"name": "changes-the-replicas", "expression": "object.spec != oldObject.spec"}


def configurations(
    webhooks: Webhooks, endpoint: Endpoint, kinds: Kinds, definitions: Sequence[Json]
) -> list[Json]:
    """Both are given though they be empty, so that an apply removes the last hook of a role.

    `definitions` are the CRDs that are installed with them.
    """
    labels = {INSTALLATION: endpoint.namespace, OPERATOR: endpoint.name}
    documents = []
    for role, kind in CONFIGURATIONS.items():
        hooks = [hook for hook in webhooks.admission if hook.role == role]
        entries = [e for hook in hooks for e in _entries(hook, hooks, endpoint, kinds, definitions)]
        metadata = {"name": endpoint.configuration, "labels": dict(labels)}
        head = {"apiVersion": CONFIGURATION_VERSION, "kind": kind, "metadata": metadata}
        documents.append(head | ({"webhooks": entries} if entries else {}))
    return documents


def _entries(
    hook: AdmissionHook,
    all_hooks: list[AdmissionHook],
    endpoint: Endpoint,
    kinds: Kinds,
    definitions: Sequence[Json],
) -> Iterator[Json]:
    facts = kinds[hook.kind.key]
    # The kind's other hooks follow in the path, for a renderer of another release: see `chosen`.
    others = [short(h.name) for h in all_hooks if h.kind.key == hook.kind.key and h is not hook]
    path = "/".join(["", hook.role, short(hook.name), *others])
    rule = {
        "apiGroups": [facts.group],
        "apiVersions": [hook.kind.api_version.rpartition("/")[2]],
        "resources": [facts.plural],  # and so no subresource
        "scope": "*",
    }

    def entry(name: str, rule: Json, selector: Json, conditions: list[Json], more: int = 0) -> Json:
        optional = {"objectSelector": selector, "matchConditions": copy.deepcopy(conditions)}
        return {
            "name": name,
            "admissionReviewVersions": ["v1"],
            "clientConfig": endpoint.client_config(path),
            "failurePolicy": "Fail" if hook.denies_on_error else "Ignore",
            "matchPolicy": "Equivalent",
            "namespaceSelector": _namespace_selector(hook, endpoint.namespace),
            "rules": [copy.deepcopy(rule)],
            "sideEffects": "None",
            "timeoutSeconds": math.ceil(hook.timeout) + _MARGIN_SECONDS + more,
            **{key: value for key, value in optional.items() if value},
        }

    if writes := [each for each in hook.operations if each != "DELETE"]:
        conditions = [_UNLESS_ONLY_CONTROLS] if "UPDATE" in writes else []
        conditions += _unless_installing(hook, endpoint, definitions)
        selector = _label_selector(hook.selector)
        yield entry(hook.name, rule | {"operations": writes}, selector, conditions)
    if "DELETE" in hook.operations:
        deletes = rule | {"operations": ["DELETE"]}
        yield entry(f"delete.{hook.name}", deletes, _label_selector(hook.selector), [])
    if "UPDATE" in hook.operations and _scales(f"{facts.plural}.{facts.group}", definitions):
        scales = {"apiVersions": ["*"], "resources": [f"{facts.plural}/scale"]}
        scales["operations"] = ["UPDATE"]
        # A Scale has no labels, so the renderer applies the selector.
        yield entry(f"scale.{hook.name}", rule | scales, {}, [_IF_IT_SCALES], LOOKUP_SECONDS)


def _scales(name: str, definitions: Sequence[Json]) -> bool:
    crds = (each for each in definitions if each["metadata"]["name"] == name)
    return any("scale" in v.get("subresources", ()) for c in crds for v in c["spec"]["versions"])


def _unless_installing(
    hook: AdmissionHook, endpoint: Endpoint, definitions: Sequence[Json]
) -> list[Json]:
    """A hook must not block the release that would mend or remove it."""
    if hook.kind.key == "CustomResourceDefinition.apiextensions.k8s.io":
        ours = f"request.name in {sorted(each['metadata']['name'] for each in definitions)}"
    elif group_of(hook.kind.api_version) == "rbac.authorization.k8s.io":
        ours = f"request.name.startsWith('towline:{endpoint.namespace}:{endpoint.name}:')"
    else:
        return []
    return [{"name": "is-not-this-operators-own", "expression": f"!(has(request.name) && {ours})"}]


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
