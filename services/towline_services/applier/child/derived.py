"""What the API server derived from an earlier render, and would not derive from this one.

It fills some fields in from others, once. No manager owns the result, so no apply removes it. Each
rule here names such fields. Taken into Towline's set, they go with the next apply, and the server
fills them in afresh. Defaults that are constants need no rule.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from towline.protocol.objects import ObservedChild
from towline_services.applier.child.managed import FieldPath, Managed, at, field_path
from towline_services.applier.gates.ownership import Json

Ours = Callable[[FieldPath], bool]
"""Whether Towline's last apply had that field."""


class Stale(NamedTuple):
    path: FieldPath
    source: FieldPath = ()
    """If Towline holds this field, `path` is only its alias, whoever seems to hold that."""
    explicit: Any = None
    """The fresh value, for a field of the spec that an update keeps unless it is given."""
    immutable: bool = False
    """No update changes it, and none is refused for trying."""


class Repairs(NamedTuple):
    reset: list[FieldPath]
    explicit: Json
    immutable: list[FieldPath]


def may_be_stale(manifest: Json, observed: ObservedChild) -> bool:
    """Whether it is worth reading the child's `managedFields`."""
    key = observed.identity.kind_key
    if key not in _RULES and key not in _POD_SPECS:
        return False

    def ours(path: FieldPath) -> bool:
        return at(msgspec.json.decode(observed.applied or b"{}"), path) is not None

    return bool(_suspects(key, manifest, msgspec.json.decode(observed.body), ours))


def _suspects(key: str, manifest: Json, live: Json, ours: Ours) -> list[Stale]:
    """Those that differ from a fresh create's. Another manager may yet turn out to hold them."""
    found: list[Stale] = []
    if rule := _RULES.get(key):
        found += rule(_dig(manifest, "spec"), _dig(live, "spec"), ours)
    if where := _POD_SPECS.get(key):
        new, old = _dig(manifest, where), _dig(live, where)
        found += _pod_spec(field_path(where), new, old, ours, frozen=key in ("Pod", "Job.batch"))
    return found


def repairs(key: str, manifest: Json, live: Managed) -> Repairs:
    def ours(path: FieldPath) -> bool:
        return bool(path) and at(live.ours, path) is not None

    result = Repairs([], {}, [])
    for stale in _suspects(key, manifest, live.body, ours):
        held = bool(live.holders(stale.path))
        if (stale.source and live.holders(stale.source) and not ours(stale.source)) or (
            held and not ours(stale.source)
        ):
            continue
        if stale.immutable:
            result.immutable.append(stale.path)
        elif stale.explicit is not None:
            result.explicit[stale.path[-1][2:]] = stale.explicit
        elif held or not ours(stale.path):
            result.reset.append(stale.path)
    return result


def _dig(value: Any, dotted: str) -> Json:
    for key in dotted.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _items(holder: Json, key: str) -> list[Json]:
    items = holder.get(key)
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []


def _pairs(
    path: FieldPath, new: Json, old: Json, key: str
) -> Iterator[tuple[FieldPath, Json, Json]]:
    """The items of a list that are both rendered and live, by name."""
    live = {each.get("name"): each for each in _items(old, key)}
    for each in _items(new, key):
        if isinstance(name := each.get("name"), str) and name in live:
            yield (*path, f"f:{key}", _step(name=name)), each, live[name]


def _step(**key: object) -> str:
    return f"k:{msgspec.json.encode(key, order='sorted').decode()}"


def _differs(new: Json, old: Json, key: str, fresh: Any) -> bool:
    return new.get(key) in (None, "", []) and key in old and old[key] != fresh


def _pull_policy(image: object) -> str:
    name, _, digest = str(image).rpartition("/")[2].partition("@")
    tag = name.partition(":")[2]
    return "Always" if tag == "latest" or not (tag or digest) else "IfNotPresent"


def _stale_pull_policy(new: Json, old: Json, image: str, policy: str) -> bool:
    """One that the old image does not account for came from an admission webhook."""
    fresh = _pull_policy(new.get(image, old.get(image)))
    return _differs(new, old, policy, fresh) and old[policy] == _pull_policy(old.get(image))


def _pod_spec(path: FieldPath, new: Json, old: Json, ours: Ours, frozen: bool) -> Iterator[Stale]:
    """`frozen` says that a reset is sure to be refused, so it is asked for only on firm grounds."""
    name, alias = (*path, "f:serviceAccountName"), (*path, "f:serviceAccount")
    account = new.get("serviceAccountName") or new.get("serviceAccount") or None
    if not new.get("serviceAccountName") and (not frozen or ours(name) or ours(alias)):
        if _differs(new, old, "serviceAccountName", account):
            yield Stale(name, source=alias)
        if _differs(new, old, "serviceAccount", account):
            yield Stale(alias, source=name)
    for key in ("containers", "initContainers"):
        for here, container, live in _pairs(path, new, old, key):
            if _stale_pull_policy(container, live, "image", "imagePullPolicy"):
                yield Stale((*here, "f:imagePullPolicy"))
            if old.get("hostNetwork") and not new.get("hostNetwork"):
                yield from _host_ports(here, container, live)
    for here, volume, live in _pairs(path, new, old, "volumes"):
        if "emptyDir" in live and "emptyDir" not in volume and len(volume) > 1:
            yield Stale((*here, "f:emptyDir"))
        image, before = _dig(volume, "image"), _dig(live, "image")
        if image and _stale_pull_policy(image, before, "reference", "pullPolicy"):
            yield Stale((*here, "f:image", "f:pullPolicy"))


def _host_ports(path: FieldPath, container: Json, live: Json) -> Iterator[Stale]:
    """Before Kubernetes 1.28, hostNetwork gave each port of a template a hostPort."""
    given = [port.get("hostPort") for port in _items(container, "ports")]
    for port in _items(live, "ports"):
        if port.get("hostPort") == (number := port["containerPort"]) and number not in given:
            step = _step(containerPort=number, protocol=port.get("protocol", "TCP"))
            yield Stale((*path, "f:ports", step, "f:hostPort"))


def _rolling(key: str, *types: str) -> Callable[[Json, Json, Ours], Iterator[Stale]]:
    """`types` are those of the strategy under `key` that are given a `rollingUpdate`."""

    def rule(new: Json, old: Json, _: Ours) -> Iterator[Stale]:
        strategy, live = _dig(new, key), _dig(old, key)
        if strategy.get("type", "") not in types and _differs(
            strategy, live, "rollingUpdate", None
        ):
            yield Stale(field_path(f"spec.{key}.rollingUpdate"))

    return rule


def _job(new: Json, old: Json, _: Ours) -> Iterator[Stale]:
    def defaults(spec: Json, has_parallelism: bool) -> Json:
        return {
            "completions": None if has_parallelism else 1,
            "backoffLimit": 2**31 - 1 if "backoffLimitPerIndex" in spec else 6,
            "podReplacementPolicy": "Failed"
            if "podFailurePolicy" in spec
            else "TerminatingOrFailed",
        }

    earlier = defaults(old, False)
    for key, fresh in defaults(new, "parallelism" in new).items():
        if _differs(new, old, key, fresh) and old[key] == earlier[key]:
            yield Stale(field_path(f"spec.{key}"))


def _replication_controller(new: Json, old: Json, _: Ours) -> Iterator[Stale]:
    labels = "template.metadata.labels"
    if not new.get("selector") and old.get("selector") != _dig(new, labels):
        yield Stale(field_path("spec.selector"))


def _network_policy(new: Json, old: Json, _: Ours) -> Iterator[Stale]:
    if _differs(
        new, old, "policyTypes", ["Ingress", "Egress"] if new.get("egress") else ["Ingress"]
    ):
        yield Stale(field_path("spec.policyTypes"))


def _service(new: Json, old: Json, ours: Ours) -> Iterator[Stale]:
    def is_headless(spec: Json) -> bool:
        return spec.get("clusterIP") == "None" or spec.get("clusterIPs") == ["None"]

    def family_policy(spec: Json) -> str:
        return (
            "RequireDualStack" if is_headless(spec) and not spec.get("selector") else "SingleStack"
        )

    if new.get("type") == "ExternalName":
        return
    if old.get("clusterIP") and is_headless(old) != is_headless(new):
        yield Stale(field_path("spec.clusterIP"), immutable=True)
    policy, fresh = field_path("spec.ipFamilyPolicy"), family_policy(new)
    if _differs(new, old, "ipFamilyPolicy", fresh) and (
        ours(policy) or old["ipFamilyPolicy"] == family_policy(old)
    ):
        yield Stale(policy, explicit=fresh)


def _definition(new: Json, old: Json, _: Ours) -> Iterator[Stale]:
    names, live = _dig(new, "names"), _dig(old, "names")
    kind = str(names.get("kind", ""))
    for key, fresh in (("singular", kind.lower()), ("listKind", f"{kind}List")):
        if _differs(names, live, key, fresh):
            yield Stale(field_path(f"spec.names.{key}"))


def _signing_request(new: Json, old: Json, _: Ours) -> Iterator[Stale]:
    for key in ("request", "signerName", "usages", "expirationSeconds"):
        if (new.get(key) or None) != old.get(key):
            yield Stale(field_path(f"spec.{key}"), immutable=True)


def _namespace(new: Json, old: Json, _: Ours) -> Iterator[Stale]:
    rendered = new.get("finalizers")
    if isinstance(rendered, list) and any(f not in old.get("finalizers", ()) for f in rendered):
        yield Stale(field_path("spec.finalizers"), immutable=True)


_RULES: dict[str, Callable[[Json, Json, Ours], Iterator[Stale]]] = {
    "CertificateSigningRequest.certificates.k8s.io": _signing_request,
    "CustomResourceDefinition.apiextensions.k8s.io": _definition,
    "DaemonSet.apps": _rolling("updateStrategy", "", "RollingUpdate"),
    "Deployment.apps": _rolling("strategy", "", "RollingUpdate"),
    "Job.batch": _job,
    "Namespace": _namespace,
    "NetworkPolicy.networking.k8s.io": _network_policy,
    "ReplicationController": _replication_controller,
    "Service": _service,
    "StatefulSet.apps": _rolling("updateStrategy", ""),
}
_POD_SPECS = {
    "CronJob.batch": "spec.jobTemplate.spec.template.spec",
    "DaemonSet.apps": "spec.template.spec",
    "Deployment.apps": "spec.template.spec",
    "Job.batch": "spec.template.spec",
    "Pod": "spec",
    "PodTemplate": "template.spec",
    "ReplicaSet.apps": "spec.template.spec",
    "ReplicationController": "spec.template.spec",
    "StatefulSet.apps": "spec.template.spec",
}
