"""Guarantee 15: one small input for each way in which a child could differ from its render."""

import json

import pytest

from tests.support import verbatim
from tests.support.cluster import condition, uid
from tests.support.lab import at_rest, ours
from tests.support.verbatim import pod, workload
from tests.support.waiting import eventually
from tests.support.webhook import Webhook

DEPLOYMENT, DAEMON_SET, JOB = "apps/v1/Deployment", "apps/v1/DaemonSet", "batch/v1/Job"
SERVICE, MAP, CLAIM = "v1/Service", "v1/ConfigMap", "v1/PersistentVolumeClaim"
POLICY, ROLE = "networking.k8s.io/v1/NetworkPolicy", "rbac.authorization.k8s.io/v1/ClusterRole"
DISK = "synced.example.com/v1/Disk"
STRATEGIES = ["apply", "replace", "recreate"]
TCP, UDP = {"name": "tcp", "port": 53}, {"name": "udp", "port": 53, "protocol": "UDP"}
ADOPT = {"metadata": {"annotations": {"towline.dev/adopt": "Wrapper/x"}}}


@pytest.fixture(scope="module")
def wrappers(install_for_module, admin):
    admin.define(DISK, "disks")
    zone = {"type": "string", "x-kubernetes-validations": [{"rule": "self == oldSelf"}]}
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    size = {"type": "integer", "maximum": 9}
    tags = {"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set"}
    spec = anything | {"properties": {"zone": zone, "size": size, "backup": anything, "tags": tags}}
    where = "/spec/versions/0/schema/openAPIV3Schema/properties"
    patch = [{"op": "add", "path": where, "value": {"spec": spec}}]
    admin.patch("CustomResourceDefinition", "disks.synced.example.com", patch)
    kinds = [DEPLOYMENT, DAEMON_SET, JOB, SERVICE, MAP, CLAIM, POLICY, ROLE, DISK]
    towline = install_for_module(verbatim.TARGET, **verbatim.variables(kinds))
    return verbatim.Verbatim(towline)


def pod_spec(found):
    return found["spec"]["template"]["spec"]


def ports(found):
    return [(each["port"], each["protocol"]) for each in found["spec"]["ports"]]


@pytest.mark.parametrize(
    ("kind", "spec", "edit"),
    [
        (POLICY, {"podSelector": {}, "ingress": []}, {"ingress": [{}]}),
        (POLICY, {"podSelector": {}, "ingress": [{}]}, {"ingress": None}),
        (POLICY, {"podSelector": {}}, {"podSelector": {"matchLabels": {"a": "b"}}}),
        (DISK, {"features": {"backup": {}}}, {"features": {"backup": None}}),
        (DISK, {"readers": []}, {"readers": ["all"]}),
    ],
)
def test_guarantee_15_an_edit_of_a_value_with_no_scalar_is_undone(wrappers, kube, kind, spec, edit):
    before = wrappers.render(kube, kind, {"spec": spec})

    assert kube.patch(kind, "x", {"spec": edit})["spec"] != before["spec"]

    kube.wait(kind, "x", lambda found: found["spec"] == before["spec"], timeout=20)


def test_guarantee_15_the_order_of_a_list_is_restored(wrappers, kube):
    first = [{"name": name, "image": "busybox"} for name in ("migrate", "warm")]
    before = wrappers.render(kube, DEPLOYMENT, workload(pod(initContainers=first), replicas=0))
    path = "/spec/template/spec/initContainers"

    kube.patch(DEPLOYMENT, "x", [{"op": "move", "from": f"{path}/0", "path": f"{path}/1"}])

    kube.wait(DEPLOYMENT, "x", lambda found: found["spec"] == before["spec"], timeout=20)


def test_guarantee_15_what_is_normalised_or_added_beside_costs_no_write(wrappers, kube, audit):
    container = {"env": [], "args": [], "resources": {"requests": {"cpu": 0.5}}}
    template = pod(container, hostNetwork=False, nodeSelector={}, volumes=[])
    template["metadata"]["annotations"] = {}
    wrappers.render(kube, DEPLOYMENT, workload(template, replicas=0, strategy={}))
    mark = audit.mark()
    added = {"containers/0/env": [{"name": "A"}], "../metadata/annotations": {"restarted": "now"}}
    for path, value in added.items():
        where = f"/spec/template/spec/{path}".replace("spec/../", "")
        kube.patch(DEPLOYMENT, "x", [{"op": "add", "path": where, "value": value}])

    assert wrappers.writes_at_rest(kube, audit) == []
    assert {w.resource for w in ours(audit.writes(mark), kube.namespace)} == {"wrappers"}


def test_guarantee_9_an_edit_between_the_snapshot_and_its_dry_run_is_not_taken_for_drift(
    wrappers, kube, audit
):
    towline = wrappers.towline
    wrappers.render(kube, DEPLOYMENT, workload(pod({"env": []}), replicas=0))
    at_rest(towline)
    mark, applier = audit.mark(), towline.one("applier")

    applier.freeze()
    try:
        env = "/spec/template/spec/containers/0/env"
        kube.patch(DEPLOYMENT, "x", [{"op": "add", "path": env, "value": [{"name": "A"}]}])
        eventually(lambda: towline.metric("watcher", "towline_queue_depth", hop="apply"))
        kube.patch(DEPLOYMENT, "x", {"spec": {"minReadySeconds": 1}})
    finally:
        applier.thaw()

    at_rest(towline)
    assert {w.resource for w in ours(audit.writes(mark), kube.namespace)} <= {"wrappers"}


def test_guarantee_15_an_empty_value_beside_a_large_one_costs_no_write(wrappers, kube, audit):
    wrappers.render(kube, MAP, {"data": {"a": ""}})

    kube.patch(MAP, "x", {"data": {"theirs": "x" * 20_000}})

    assert wrappers.writes_at_rest(kube, audit) == []


@pytest.mark.parametrize("strategy", ["apply", "replace"])
def test_guarantee_15_an_aggregated_cluster_role_costs_no_write(wrappers, kube, audit, strategy):
    name, rules = kube.namespace, [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    kube.create(ROLE, f"{name}-part", metadata={"labels": {"part-of": name}}, rules=rules)
    selectors = {"clusterRoleSelectors": [{"matchLabels": {"part-of": name}}]}
    mark = audit.mark()

    wrappers.render(kube, ROLE, {"aggregationRule": selectors, "rules": []}, strategy, name)
    kube.wait(ROLE, name, lambda role: role["rules"] == rules)
    wrappers.writes_at_rest(kube, audit, name)

    assert len([write for write in ours(audit.writes(mark), "") if write.name == name]) == 1


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_guarantee_15_a_dropped_service_account_takes_its_alias_with_it(wrappers, kube, strategy):
    admin = workload(pod(serviceAccountName="admin"), replicas=0)
    before = wrappers.render(kube, DEPLOYMENT, admin, strategy)

    after = wrappers.render(kube, DEPLOYMENT, workload(replicas=0), strategy)

    assert not {"serviceAccountName", "serviceAccount"} & pod_spec(after).keys()
    assert uid(after) == uid(before)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_guarantee_15_a_default_of_the_old_strategy_goes_with_it(wrappers, kube, strategy):
    before = wrappers.render(kube, DEPLOYMENT, workload(replicas=0), strategy)

    recreating = workload(replicas=0, strategy={"type": "Recreate"})
    after = wrappers.render(kube, DEPLOYMENT, recreating, strategy)

    assert (after["spec"]["strategy"], uid(after)) == ({"type": "Recreate"}, uid(before))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_guarantee_15_a_value_that_is_rendered_empty_stays(wrappers, kube, audit, strategy):
    full = {"backup": {"daily": True}, "tags": ["a"], "free": {"a": 1}}
    empty = {"backup": {}, "tags": [], "free": {}}
    before = wrappers.render(kube, DISK, {"spec": full}, strategy)

    after = wrappers.render(kube, DISK, {"spec": empty}, strategy)

    assert (after["spec"], uid(after)) == (empty, uid(before))
    assert wrappers.writes_at_rest(kube, audit) == []
    for context in ({"runAsUser": 1}, {}):
        manifest = workload(pod({"securityContext": context}), replicas=0)
        after = wrappers.render(kube, DEPLOYMENT, manifest, strategy)
        assert pod_spec(after)["containers"][0]["securityContext"] == context


def test_guarantee_15_emptying_a_value_that_the_server_drops_is_one_rollout(wrappers, kube):
    wrappers.render(kube, DEPLOYMENT, workload(pod(nodeSelector={"a": "b"}), replicas=0))
    emptied = workload(pod({"image": "nginx:2"}, nodeSelector={}), replicas=0)

    after = wrappers.render(kube, DEPLOYMENT, emptied)

    assert (after["metadata"]["generation"], "nodeSelector" in pod_spec(after)) == (2, False)


def test_guarantee_15_a_refused_reset_of_a_derived_field_can_be_undone(wrappers, kube):
    spec = {"template": pod(restartPolicy="Never"), "suspend": True}
    before = wrappers.render(kube, JOB, {"spec": spec})

    wrappers.refused(kube, JOB, {"spec": spec | {"parallelism": 2}}, says="spec.completions")

    assert wrappers.render(kube, JOB, {"spec": spec})["spec"] == before["spec"]


def test_guarantee_15_a_service_can_not_become_headless_in_place(wrappers, kube):
    wrappers.render(kube, SERVICE, {"spec": {"ports": [TCP], "ipFamilyPolicy": "PreferDualStack"}})
    headless = {"spec": {"ports": [TCP], "clusterIP": "None"}}

    wrappers.refused(kube, SERVICE, headless, says="undo the change")

    assert wrappers.render(kube, SERVICE, headless, "recreate")["spec"]["clusterIP"] == "None"


def test_guarantee_15_a_derived_value_that_someone_has_set_stays(wrappers, kube):
    wrappers.render(kube, DEPLOYMENT, workload(pod({"image": "nginx"}), replicas=0))
    path = "/spec/template/spec/containers/0/imagePullPolicy"
    for policy in ("Never", "Always"):
        kube.patch(DEPLOYMENT, "x", [{"op": "replace", "path": path, "value": policy}])

    after = wrappers.render(kube, DEPLOYMENT, workload(replicas=0))

    assert pod_spec(after)["containers"][0]["imagePullPolicy"] == "Always"


def test_guarantee_15_what_no_update_changes_is_reported_or_recreated(wrappers, kube, audit):
    headless, plain = {"spec": {"clusterIP": "None", "ports": [TCP]}}, {"spec": {"ports": [TCP]}}
    before = wrappers.render(kube, SERVICE, headless)

    message = wrappers.refused(kube, SERVICE, plain, says="spec.clusterIP")

    assert 'strategy="recreate"' in message
    assert wrappers.writes_at_rest(kube, audit) == []
    assert uid(wrappers.render(kube, SERVICE, headless)) == uid(before)
    assert wrappers.render(kube, SERVICE, plain, "recreate")["spec"]["clusterIP"] != "None"


@pytest.mark.parametrize("strategy", ["apply", "recreate"])
def test_guarantee_15_a_hand_edit_that_collides_goes_and_is_named(wrappers, kube, strategy):
    before = wrappers.render(kube, SERVICE, {"spec": {"ports": [{"port": 80}]}}, strategy)
    edit = {"spec": {"ports": [{"port": 81}], "sessionAffinity": "ClientIP"}}

    path = f"{kube.path(SERVICE, 'x')}?fieldManager=kubectl-edit"
    kube.request("PATCH", path, edit, "application/merge-patch+json")

    after = kube.wait(SERVICE, "x", lambda found: ports(found) == [(80, "TCP")], timeout=20)
    assert (uid(after), after["spec"]["sessionAffinity"]) == (uid(before), "ClientIP")
    (event,) = eventually(lambda: kube.events("x"))
    assert 'spec.ports[port=81,protocol="TCP"] (set by "kubectl-edit")' in event["message"]
    assert "sessionAffinity" not in event["message"]


def test_guarantee_15_of_two_foreign_items_only_the_one_that_collides_goes(wrappers, kube):
    wrappers.render(kube, SERVICE, {"spec": {"ports": [{"name": "http", "port": 80}]}})

    kube.edit(SERVICE, "x", ports=[{"name": "http", "port": 81}, {"name": "admin", "port": 90}])

    expected = [(80, "TCP"), (90, "TCP")]
    kube.wait(SERVICE, "x", lambda found: sorted(ports(found)) == expected, timeout=20)


def test_guarantee_15_an_invalid_render_takes_no_foreign_field_with_it(wrappers, kube, audit):
    wrappers.render(kube, MAP, {"data": {"a": "1"}})
    kube.patch(MAP, "x", {"data": {"theirs": "1"}})

    wrappers.refused(kube, MAP, {"data": {"not a key": "1"}}, says="not a key")

    assert wrappers.writes_at_rest(kube, audit) == []
    assert wrappers.render(kube, MAP, {"data": {"a": "2"}})["data"] == {"a": "2", "theirs": "1"}


def test_guarantee_15_an_item_that_leaves_a_key_to_its_default_returns(wrappers, kube):
    wrappers.render(kube, SERVICE, {"spec": {"ports": [TCP, UDP]}})

    kube.patch(SERVICE, "x", [{"op": "remove", "path": "/spec/ports/0"}])

    kube.wait(SERVICE, "x", lambda found: ports(found) == [(53, "TCP"), (53, "UDP")], timeout=20)


def test_guarantee_15_a_rule_of_a_crd_can_call_for_recreating(wrappers, kube):
    before = wrappers.render(kube, DISK, {"spec": {"zone": "a"}}, "recreate")

    wrappers.refused(kube, DISK, {"spec": {"zone": "b", "size": 10}}, "recreate", says="spec.size")
    assert uid(kube.get(DISK, "x")) == uid(before)

    after = wrappers.render(kube, DISK, {"spec": {"zone": "b"}}, "recreate")
    assert (after["spec"], uid(after) != uid(before)) == ({"zone": "b"}, True)


@pytest.mark.parametrize(
    ("code", "message", "recreated"),
    [
        (403, "spec.size is immutable", True),
        (400, "Disk's size field is Immutable once set", True),
        (422, "changes are frozen until Monday", False),
        (403, 'the size "immutable" is not offered', False),
        (503, "cannot tell whether the field is immutable", False),
    ],
)
def test_guarantee_15_a_webhook_recreates_only_by_saying_immutable(
    wrappers, kube, tmp_path, code, message, recreated
):
    before = wrappers.render(kube, DISK, {"spec": {"size": 1}}, "recreate")

    with Webhook(kube, tmp_path, DISK, "x", code, message):
        if recreated:
            wrappers.render(kube, DISK, {"spec": {"size": 2}}, "recreate")
        else:
            wrappers.refused(kube, DISK, {"spec": {"size": 2}}, "recreate", says=message)
        assert (uid(kube.get(DISK, "x")) != uid(before)) is recreated


def test_guarantee_15_an_old_child_that_a_finalizer_holds_is_not_synced(wrappers, kube):
    wrappers.render(kube, DISK, {"spec": {"zone": "a"}}, "recreate")
    kube.patch(DISK, "x", {"metadata": {"finalizers": ["a.test/hold"]}})

    wrappers.refused(kube, DISK, {"spec": {"zone": "b"}}, "recreate", says="its finalizers")
    kube.patch(DISK, "x", {"metadata": {"finalizers": None}})

    kube.synced(wrappers.parent, "x")
    assert kube.get(DISK, "x")["spec"] == {"zone": "b"}
    assert "Warning" not in {event["type"] for event in kube.events("x")}


def test_guarantee_15_a_quota_never_recreates(wrappers, kube):
    before = wrappers.render(kube, SERVICE, {"spec": {"ports": [TCP]}}, "recreate")
    kube.create("ResourceQuota", "q", spec={"hard": {"services.nodeports": "0"}})
    kube.wait("ResourceQuota", "q", lambda quota: quota["status"]["used"])
    exposed = {"spec": {"ports": [TCP], "type": "NodePort"}}

    wrappers.refused(kube, SERVICE, exposed, "recreate", says="exceeded quota")

    assert uid(kube.get(SERVICE, "x")) == uid(before)


def test_guarantee_15_a_daemon_set_that_updates_on_delete_is_ready(wrappers, kube):
    on_delete = {"updateStrategy": {"type": "OnDelete"}}
    node = kube.namespace
    kube.create("v1/Node", node, metadata={"labels": {"for": node}})
    anywhere = {"nodeSelector": {"for": node}, "tolerations": [{"operator": "Exists"}]}
    try:
        wrappers.render(kube, DAEMON_SET, workload(pod(**anywhere), **on_delete))
        kube.wait(DAEMON_SET, "x", lambda found: found["status"]["numberAvailable"] == 1)

        wrappers.render(kube, DAEMON_SET, workload(pod({"image": "b"}, **anywhere), **on_delete))

        kube.ready(wrappers.parent, "x", timeout=20)
        assert "updatedNumberScheduled" not in kube.get(DAEMON_SET, "x")["status"]
    finally:
        kube.delete("v1/Node", node)


def untrack(kube, kind):
    found = kube.patch(kind, "x", {"metadata": {"managedFields": [{}]}})
    assert "managedFields" not in found["metadata"]
    return found


def test_guarantee_15_adopting_an_untracked_object_removes_what_is_not_rendered(wrappers, kube):
    kube.create(MAP, "x", metadata={"labels": {"by": "helm"}}, data={"a": "0", "old": "1"})
    before = untrack(kube, MAP)
    kube.patch(MAP, "x", ADOPT)

    after = wrappers.render(kube, MAP, {"data": {"a": "1"}})

    assert (after["data"], uid(after)) == ({"a": "1"}, uid(before))
    assert "by" not in after["metadata"]["labels"]


@pytest.mark.parametrize("strategy", ["apply", "replace"])
def test_guarantee_15_an_untracked_claim_keeps_its_volume(wrappers, kube, audit, strategy):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    kube.create(CLAIM, "x", spec=spec | {"volumeName": "bound", "storageClassName": "standard"})
    untrack(kube, CLAIM)
    kube.patch(CLAIM, "x", ADOPT)

    after = wrappers.render(kube, CLAIM, {"spec": spec}, strategy)

    assert after["spec"]["volumeName"] == "bound"
    assert wrappers.writes_at_rest(kube, audit) == []


def test_guarantee_15_a_child_that_lost_its_managed_fields_still_loses_a_dropped_field(
    wrappers, kube
):
    wrappers.render(kube, MAP, {"data": {"a": "1", "b": "2"}})
    kube.patch(MAP, "x", {"data": {"theirs": "1"}})
    untrack(kube, MAP)
    kube.wait(MAP, "x", lambda found: "f:a" in json.dumps(found["metadata"]["managedFields"]))

    assert wrappers.render(kube, MAP, {"data": {"a": "1"}})["data"] == {"a": "1", "theirs": "1"}


def test_guarantee_15_a_field_that_something_keeps_changing_is_not_synced(wrappers, kube):
    wrappers.render(kube, MAP, {"data": {"a": "1"}})

    def fight():
        kube.patch(MAP, "x", {"data": {"a": "theirs"}})
        return condition(kube.get(wrappers.parent, "x"), "Synced")["status"] == "False"

    eventually(fight, 30)
    kube.wait(MAP, "x", lambda found: found["data"] == {"a": "1"})
    kube.synced(wrappers.parent, "x")
