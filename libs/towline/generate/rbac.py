"""The least that each generic service must be allowed, for one operator's controllers.

A controller gives a set of grants, each one verb on one resource in one place. The sets are merged
and sorted into roles, so neither the order of declarations nor the hash seed shows in the result.
The renderer has no role. The right to read Controllers is the installation's own, in deploy/.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from towline.features.finished import once
from towline.generate.install import OPERATOR, Json
from towline.generate.kinds import Facts, Kinds
from towline.k8s.readiness import CLAIM, SILENT_WORKLOADS
from towline.protocol.controller import ANYWHERE, ControllerSpec
from towline.protocol.settings import DEFAULT_NAMESPACE

EVERYWHERE = ""

_RBAC = "rbac.authorization.k8s.io"
_ANCHORS = Facts("towline.dev", "anchors", True)
_AUTOSCALERS = Facts("autoscaling", "horizontalpodautoscalers", True)
_DEFINITIONS = Facts("apiextensions.k8s.io", "customresourcedefinitions", False)
_EVENTS = Facts("", "events", True)
_SECRETS = Facts("", "secrets", True)
_STORAGE_CLASSES = Facts("storage.k8s.io", "storageclasses", False)
_ESCALATIONS = {
    f"Role.{_RBAC}": ("escalate", ["roles"]),
    f"ClusterRole.{_RBAC}": ("escalate", ["clusterroles"]),
    f"RoleBinding.{_RBAC}": ("bind", ["roles", "clusterroles"]),
    f"ClusterRoleBinding.{_RBAC}": ("bind", ["clusterroles"]),
}


class Grant(NamedTuple):
    service: str
    namespace: str
    group: str
    resource: str
    verb: str


def hands_out_rights(spec: ControllerSpec) -> bool:
    return any(kind.key in _ESCALATIONS for kind in spec.children)


def grants(
    spec: ControllerSpec,
    kinds: Kinds,
    *,
    installation: str = DEFAULT_NAMESPACE,
    retired: Sequence[str] = (),
    escalate: bool = False,
) -> Iterator[Grant]:
    """`retired` are child kinds of earlier revisions, whose objects are still to be pruned."""
    parent = kinds[spec.parent.key]
    children = [kinds[kind.key] for kind in spec.children]
    prunable = [*children, *(kinds[key] for key in retired)]
    home = spec.namespaces or [EVERYWHERE]
    reach, readable = _scopes(spec)
    # The kinds whose objects may be where no owner reference can point at the parent.
    unreferenced = [
        kind
        for kind in prunable
        if spec.before_delete
        or (parent.namespaced is not False and (spec.child_namespaces or not kind.namespaced))
    ]

    yield from _allow("watcher", "list watch", parent, home)
    for kind in prunable:
        yield from _allow("watcher", "list watch", kind, reach)
    for related in spec.related:
        yield from _allow("watcher", "get list watch", kinds[related.key], readable)
    if any(kind.key == CLAIM for kind in spec.children):  # to tell when one is ready
        yield from _allow("watcher", "list watch", _STORAGE_CLASSES, home)
    if spec.status:  # to notice when the parents' CRD hides a field
        yield from _allow("watcher", "list watch", _DEFINITIONS, home)
    if any(kind.key in SILENT_WORKLOADS for kind in spec.children):
        yield from _allow("watcher", "list watch", _EVENTS, reach)

    yield from _allow("applier", "get", parent, home)
    # Any Job may turn out to have a TTL, and then its end is recorded on the parent.
    has_jobs = once.JOB in (*(kind.key for kind in spec.children), *retired)
    # A release that is rolled back leaves its finalizers behind.
    may_finalize = spec.finalizer or spec.status or retired
    if may_finalize or spec.patches_parent or unreferenced or has_jobs:
        yield from _allow("applier", "patch", parent, home)
    if children:  # for blockOwnerDeletion, where owner references are policed
        yield from _allow("applier", "update", parent, home, "/finalizers")
    for kind in children:
        yield from _allow("applier", "create patch", kind, reach)
    for kind in prunable:
        yield from _allow("applier", "get delete", kind, reach)
    for kind in prunable if spec.on_leave else ():
        yield from _allow("applier", "list", kind, reach)
    for patched in spec.patches or ():
        yield from _allow("applier", "get list patch", kinds[patched.key], reach)
    for deleted in spec.deletes or ():
        verb, subresource = ("create", "/eviction") if deleted.key == "Pod" else ("delete", "")
        yield from _allow("applier", verb, kinds[deleted.key], reach, subresource)
    for kind in unreferenced:
        yield from _allow("applier", "list", kind, reach)
    anchored = [installation] if parent.namespaced is False else home
    if unreferenced or spec.records:
        yield from _allow("applier", "get create delete", _ANCHORS, anchored)
    elif may_finalize:  # an earlier revision may have made some
        yield from _allow("applier", "get", _ANCHORS, anchored)
    if spec.records:
        yield from _allow("watcher", "list watch", _SECRETS, [installation])
        yield from _allow("applier", "get list create patch delete", _SECRETS, [installation])
    if any(kind.may_have_replicas and kind.namespaced is not False for kind in children):
        yield from _allow("applier", "list", _AUTOSCALERS, reach)
    for child in spec.children:
        if escalate and child.key in _ESCALATIONS:
            verb, plurals = _ESCALATIONS[child.key]
            for plural in plurals:
                yield from _allow("applier", verb, kinds[child.key]._replace(plural=plural), reach)

    if spec.status:
        yield from _allow("status-patcher", "patch", parent, home, "/status")
    noticeboard = ["default"] if parent.namespaced is False else home
    yield from _allow("status-patcher", "get create patch", _EVENTS, noticeboard)


def grants_to_undo(spec: ControllerSpec, kinds: Kinds, patched: Sequence[str]) -> Iterator[Grant]:
    """For the patches that an earlier revision left on objects of those kinds."""
    reach, readable = _scopes(spec)
    for key in patched:
        yield from _allow("watcher", "list watch", kinds[key], readable)
        yield from _allow("applier", "get list patch", kinds[key], reach)
        yield from _allow(
            "applier", "patch", kinds[spec.parent.key], spec.namespaces or [EVERYWHERE]
        )


def _scopes(spec: ControllerSpec) -> tuple[list[str], list[str]]:
    """Where it may write, and where it may read: the watcher's child_scope and related_scope."""
    anywhere = not spec.namespaces or ANYWHERE in spec.child_namespaces
    reach = [EVERYWHERE] if anywhere else [*spec.namespaces, *spec.child_namespaces]
    more = spec.related_namespaces or []
    return reach, [EVERYWHERE] if anywhere or ANYWHERE in more else [*reach, *more]


def roles(granted: Iterable[Grant], operator: str, installation: str) -> list[Json]:
    """A role and its binding for each service and place: a ClusterRole only for EVERYWHERE."""
    distinct = set(granted)
    places: dict[tuple[str, str], list[Grant]] = defaultdict(list)
    for grant in sorted(distinct):
        if grant.namespace == EVERYWHERE or grant._replace(namespace=EVERYWHERE) not in distinct:
            places[grant.service, grant.namespace].append(grant)

    documents: list[Json] = []
    for (service, namespace), here in places.items():
        kind = "Role" if namespace else "ClusterRole"
        name = f"towline:{installation}:{operator}:{service}"
        where = {"namespace": namespace} if namespace else {}
        metadata = {"name": name, **where, "labels": {OPERATOR: operator}}
        role: Json = {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata}
        account = {"kind": "ServiceAccount", "name": f"towline-{service}"}
        binding = role | {
            "kind": f"{kind}Binding",
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
            "subjects": [account | {"namespace": installation}],
        }
        documents += [role | {"rules": _rules(here)}, binding]
    return documents


def _allow(
    service: str, verbs: str, kind: Facts, namespaces: Sequence[str], subresource: str = ""
) -> Iterator[Grant]:
    # A kind of unknown scope gets the narrower grant. If that is wrong, its Controller says so.
    for namespace in [EVERYWHERE] if kind.namespaced is False else namespaces:
        for verb in verbs.split():
            yield Grant(service, namespace, kind.group, kind.plural + subresource, verb)


def _rules(granted: Iterable[Grant]) -> list[Json]:
    """One rule for the resources of a group that have the same verbs."""
    verbs: dict[tuple[str, str], list[str]] = defaultdict(list)
    for grant in granted:
        verbs[grant.group, grant.resource].append(grant.verb)
    resources: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for (group, resource), allowed in verbs.items():
        resources[group, tuple(allowed)].append(resource)
    return [
        {"apiGroups": [group], "resources": names, "verbs": list(allowed)}
        for (group, allowed), names in resources.items()
    ]
