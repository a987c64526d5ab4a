"""Guarantee 15: what must go, or be made again, for a child to match its render."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.applier import desired, entry, observed, slot, whole
from towline.kube.errors import ApiError, Cause
from towline.protocol import marks
from towline_services.applier.child import collisions, derived, drift, recreate, takeover
from towline_services.applier.child.managed import Managed, describe, field_path, may_empty
from towline_services.applier.gates import refusals

PORT_80, PORT_81 = (f'k:{{"port":{number},"protocol":"TCP"}}' for number in (80, 81))
ROLE = "rbac.authorization.k8s.io/v1/ClusterRole"
POLICY = "networking.k8s.io/v1/NetworkPolicy"


def fields(*dotted):
    result = {}
    for each in dotted:
        node = result
        for step in field_path(each):
            node = node.setdefault(step, {})
    return result


def managed(*entries, kind="apps/v1/Deployment", **content):
    return Managed.decode(whole(kind, {"managedFields": entries}, **content))


def drift_of(kind, rendered, live, owned):
    version, _, name = kind.rpartition("/")
    notes = {"annotations": {marks.HASH: "h"}, "managedFields": [entry("towline", owned)]}
    manifest = {"apiVersion": version, "kind": name} | rendered
    return drift.find(manifest, desired(), observed(kind, notes, **live))


def test_an_edit_that_ownership_does_not_show_is_left_for_a_dry_run_to_settle():
    rendered, edited = {"spec": {"ingress": []}}, {"spec": {"ingress": [{}]}}
    others = fields("spec.podSelector")

    assert drift_of(POLICY, rendered, edited, others) == (
        "something else keeps changing spec.ingress",
        False,
    )
    assert drift_of(POLICY, rendered, {"spec": {}}, others) is None
    live = observed(**edited)
    assert drift.would_change(live, whole(spec={}))
    assert not drift.would_change(live, whole(metadata={"labels": {"a": "b"}}, **edited))


def test_the_rules_of_an_aggregated_role_are_no_drift():
    rendered = {"aggregationRule": {"a": 1}, "rules": []}
    live = rendered | {"rules": [{"verbs": ["get"]}]}

    assert drift_of(ROLE, rendered, live, fields("aggregationRule.a")) is None


def template(container=None, **spec):
    containers = [{"name": "app", "image": "a:1"} | (container or {})]
    return {"template": {"spec": {"containers": containers} | spec}}


def repairs(key, new, old, *entries):
    live = managed(entry("towline", fields("spec.other")), *entries, spec=old)
    found = derived.repairs(key, {"spec": new}, live)
    named = [describe(path).rpartition(".")[2] for path in (*found.reset, *found.immutable)]
    return named, bool(found.immutable), found.explicit


ADMIN = {"serviceAccountName": "admin", "serviceAccount": "admin"}
ROLLING = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%"}}
HOST_PORTS = [{"containerPort": 80, "hostPort": 80}, {"containerPort": 81}]
IMAGE = {"name": "v", "image": {"reference": "a", "pullPolicy": "Always"}}


@pytest.mark.parametrize(
    ("key", "new", "old", "reset"),
    [
        ("Deployment.apps", template(), template(**ADMIN), [*ADMIN]),
        ("Deployment.apps", template(serviceAccountName="b"), template(**ADMIN), []),
        pytest.param("Job.batch", template(), template(**ADMIN), [], id="set by admission"),
        (
            "Deployment.apps",
            template({"image": "a"}),
            template({"imagePullPolicy": "IfNotPresent"}),
            ["imagePullPolicy"],
        ),
        pytest.param(
            "Deployment.apps",
            template({"image": "a:2"}),
            template({"imagePullPolicy": "Always"}),
            [],
            id="set by AlwaysPullImages",
        ),
        (
            "DaemonSet.apps",
            template({"ports": [{"containerPort": 80}]}),
            template({"ports": HOST_PORTS}, hostNetwork=True),
            ["hostPort"],
        ),
        (
            "Deployment.apps",
            template(volumes=[{"name": "v", "secret": {}}, {"name": "new"}]),
            template(volumes=[{"name": "v", "emptyDir": {}}]),
            ["emptyDir"],
        ),
        (
            "Deployment.apps",
            template(volumes=[IMAGE | {"image": {"reference": "a:1"}}]),
            template(volumes=[IMAGE]),
            ["pullPolicy"],
        ),
        (
            "Deployment.apps",
            {"strategy": {"type": "Recreate"}},
            {"strategy": ROLLING},
            ["rollingUpdate"],
        ),
        ("Deployment.apps", {}, {"strategy": ROLLING}, []),
        ("Job.batch", {"parallelism": 2}, {"completions": 1}, ["completions"]),
        ("ReplicationController", {}, {"selector": {"a": "b"}}, ["selector"]),
        ("ReplicationController", {"selector": {"a": "c"}}, {"selector": {"a": "b"}}, []),
        (
            "NetworkPolicy.networking.k8s.io",
            {"egress": [{}]},
            {"policyTypes": ["Ingress"]},
            ["policyTypes"],
        ),
        ("NetworkPolicy.networking.k8s.io", {}, {"policyTypes": ["Ingress"]}, []),
        (
            "CustomResourceDefinition.apiextensions.k8s.io",
            {"names": {"kind": "A"}},
            {"names": {"kind": "A", "singular": "a", "listKind": "BList"}},
            ["listKind"],
        ),
        ("Service", {"type": "ExternalName"}, {"clusterIP": "None"}, []),
        ("Namespace", {}, {"finalizers": ["kubernetes"]}, []),
    ],
)
def test_what_was_derived_from_an_earlier_render_is_reset(key, new, old, reset):
    assert repairs(key, new, old) == (reset, False, {})


@pytest.mark.parametrize(
    ("key", "new", "old", "named"),
    [
        ("Service", {}, {"clusterIP": "None"}, "clusterIP"),
        ("Service", {"clusterIP": "None"}, {"clusterIP": "10.0.0.9"}, "clusterIP"),
        ("Namespace", {"finalizers": ["a"]}, {}, "finalizers"),
        ("CertificateSigningRequest.certificates.k8s.io", {"request": "b"}, {}, "request"),
    ],
)
def test_what_an_update_silently_keeps_is_named(key, new, old, named):
    assert repairs(key, new, old) == ([named], True, {})


def test_a_field_that_an_update_would_keep_is_given_its_fresh_value():
    old = {"clusterIP": "None", "ipFamilyPolicy": "RequireDualStack"}

    found = repairs("Service", {"clusterIP": "None", "selector": {"a": "b"}}, old)

    assert found == ([], False, {"ipFamilyPolicy": "SingleStack"})


def test_a_derived_field_stays_if_another_manager_set_it_or_its_source():
    theirs = entry("kubectl", fields("spec.template.spec.serviceAccountName"))

    assert repairs("Deployment.apps", template(), template(**ADMIN), theirs)[0] == []


def test_managed_fields_are_read_only_if_something_may_be_stale():
    live = observed(spec=template(**ADMIN))

    assert derived.may_be_stale({"spec": template()}, live)
    assert not derived.may_be_stale({"spec": template(**ADMIN)}, live)
    assert not derived.may_be_stale({}, observed("v1/ConfigMap"))


def colliding(live, manifest, is_valid):
    async def accepts(patch):
        return is_valid(patch)

    return asyncio.run(collisions.find(live, manifest, accepts))


def test_a_colliding_item_goes_whole_and_its_manager_is_named():
    item = {".": {}, "f:port": {}}
    live = managed(
        entry("towline", {"f:spec": {"f:type": {}}}),
        entry("kubectl-edit", {"f:spec": {"f:ports": {PORT_81: item}, "f:affinity": {}}}),
        spec={"type": "A", "ports": [{"port": 81, "protocol": "TCP"}], "affinity": "ClientIP"},
    )
    manifest = {"spec": {"type": "A", "ports": [{"port": 80}]}}

    paths = colliding(live, manifest, lambda patch: len(patch["spec"]["ports"]) == 1)

    assert collisions.explain(live, paths) == (
        'spec.ports[port=81,protocol="TCP"] (set by "kubectl-edit")'
    )
    assert live.taking(paths).others == fields("spec.affinity")


KEYS = st.sets(st.sampled_from("abcdefgh"))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(harmless=KEYS, harmful=KEYS)
def test_exactly_the_foreign_fields_that_collide_go(harmless, harmful):
    keys = sorted(harmless | harmful)
    theirs = entry("kubectl", fields(*(f"spec.extra.{key}" for key in keys)))
    live = managed(theirs, spec={"extra": dict.fromkeys(keys, 1)})

    def is_valid(patch):
        extra = patch.get("spec", {}).get("extra", {})
        return extra is None or harmful <= extra.keys()

    paths = colliding(live, {"spec": {}}, is_valid)

    assert sorted(map(describe, paths)) == [f"spec.extra.{key}" for key in sorted(harmful)]


def test_a_collision_is_found_beside_a_field_that_can_not_be_removed():
    live = managed(entry("kubectl", fields("spec.fixed", "spec.b")), spec={"fixed": 1, "b": 1})

    assert colliding(live, {"spec": {}}, lambda patch: patch.get("spec") == {"b": None}) == [
        field_path("spec.b")
    ]
    assert colliding(live, {"spec": {}}, lambda patch: False) == []


@pytest.mark.parametrize(
    "holder",
    [entry("kubelet", fields("spec.a")), entry("hpa", fields("spec.a"), subresource="scale")],
)
def test_what_the_cluster_wrote_is_never_taken_for_a_collision(holder):
    live = managed(holder, spec={"a": 1})

    assert colliding(live, {"spec": {}}, lambda patch: "spec" in patch) == []


def test_a_preview_removes_what_only_towline_held_and_merges_lists_by_key():
    ours = fields("spec.dropped", "spec.shared.mine")
    ours["f:spec"]["f:ports"] = {PORT_80: {".": {}, "f:port": {}}, PORT_81: {".": {}}}
    ports = [{"port": number, "protocol": "TCP"} for number in (80, 81)]
    spec = {"dropped": 1, "default": 1, "shared": {"mine": 1, "theirs": 1}, "ports": ports}
    live = managed(entry("towline", ours), entry("x", fields("spec.shared.theirs")), spec=spec)

    assert live.preview({"spec": {"ports": [{"port": 80, "name": "a"}]}}) == {
        "spec": {"dropped": None, "shared": {"mine": None}, "ports": [ports[0] | {"name": "a"}]}
    }
    assert describe(("f:finalizers", 'v:"a"')) == 'finalizers[="a"]'


def test_only_towlines_fields_are_removed_from_a_value_that_is_rendered_empty():
    ours = fields("spec.backup.mine", "spec.full.a", "spec.atomic")
    ours["f:spec"]["f:ports"] = {PORT_80: fields("tls.a")}
    port = {"port": 80, "protocol": "TCP"}
    spec = {"backup": {"mine": 1, "theirs": 1}, "full": {"a": 1}, "atomic": {"a": 1}}
    spec |= {"ports": [port | {"tls": {"a": 1}}]}
    entries = [entry("towline", ours), entry("x", fields("spec.backup.theirs"))]
    rendered = {"backup": {}, "full": {"b": 1}, "atomic": {}, "ports": [{"port": 80, "tls": {}}]}

    assert managed(*entries, spec=spec).emptying({"spec": rendered}) == {
        "spec": {"backup": {"mine": None}, "ports": [port | {"tls": {}}]}
    }
    live = observed(metadata={"managedFields": entries}, spec=spec)
    assert may_empty(desired(spec=rendered), live)
    assert not may_empty(desired(spec={"atomic": {}}), live)
    assert not may_empty(desired(spec=spec), live)


@pytest.mark.parametrize(
    ("kind", "content", "held", "taken"),
    [
        ("v1/PersistentVolumeClaim", {}, ["spec.volumeName", "spec.old"], ["spec.old"]),
        (ROLE, {}, ["rules"], ["rules"]),
        (ROLE, {"aggregationRule": {}}, ["rules", "aggregationRule"], ["aggregationRule"]),
        ("v1/Secret", {"type": "kubernetes.io/service-account-token"}, ["data", "type"], ["type"]),
    ],
)
def test_adopting_an_untracked_object_leaves_what_the_cluster_assigned(kind, content, held, taken):
    live = managed(entry("before-first-apply", fields(*held)), kind=kind, **content)

    assert takeover.take_over(live, "parent", adopt=True, replace=False).ours == fields(*taken)


def test_an_object_with_no_managed_fields_is_tracked_again():
    live = managed()

    assert takeover.may_apply(slot(), observed())
    assert takeover.tracking_apply(live)["metadata"] == {"uid": "child", "resourceVersion": "7"}
    assert takeover.take_over(live, "parent", adopt=False, replace=False).ours


def invalid(field, message):
    return ApiError(422, f"{field}: {message}", "Invalid", [Cause(message=message, field=field)])


def denied(status, message):
    return ApiError(status, f'admission webhook "immutable.test" denied the request: {message}')


@pytest.mark.parametrize(
    ("refusal", "may_help", "immutable"),
    [
        (invalid("spec.selector", "field is immutable"), True, True),
        (invalid("spec.zone", "failed rule: self == oldSelf"), True, False),
        (invalid("spec.zone", 'Invalid value: "immutable"'), True, False),
        (invalid("spec.clusterIPs", "provided IP is already allocated"), False, False),
        (invalid("metadata.uid", "field is immutable"), False, False),
        (denied(403, "spec.size is immutable"), True, True),
        (denied(422, "changes are frozen"), False, False),
        (denied(403, "use an immutable tag"), False, False),
        (denied(503, "spec.size is immutable"), False, False),
        (ApiError(403, "exceeded quota: immutable"), False, False),
        (ApiError(403, 'User "immutable" cannot patch it'), False, False),
    ],
)
def test_only_validation_or_a_word_of_immutability_can_recreate(refusal, may_help, immutable):
    assert (recreate.may_help(refusal), refusals.is_immutable(refusal)) == (may_help, immutable)


def test_a_refusal_comes_with_the_remedies_that_the_slot_has():
    assert 'strategy="recreate"' in recreate.remedy(slot(), observed(), "why")
    assert "recreate" not in recreate.remedy(slot(keep=True), observed(), "why")
    assert recreate.dead_end(observed(), "why").endswith("or mend this: why")
    assert recreate.would_be_created(ApiError(409, "", "AlreadyExists"))
    lasting = [refusals.is_lasting(ApiError(status, "")) for status in (422, 409, 503)]
    assert lasting == [True, False, False]
