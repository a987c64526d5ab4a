"""Each part of the authors' API beyond plain slots, and the traces that reconciles leave."""

import base64
import json
import secrets
import urllib.parse
import urllib.request
from types import SimpleNamespace

import pytest

from tests.support.cluster import condition, resources, uid, version
from tests.support.lab import at_rest, data, ours
from tests.support.waiting import eventually
from towline.sandbox import Jaeger

KINDS = ("Reader", "Account", "Release", "Shape", "Ticker", "Mirror")


@pytest.fixture(scope="module")
def jaeger():
    with Jaeger() as running:
        yield running


@pytest.fixture(scope="module")
def api(install_for_module, admin, jaeger, tmp_path_factory):
    only, world = f"only-{secrets.token_hex(3)}", tmp_path_factory.mktemp("world")
    admin.create("Namespace", only)
    group = f"{only}.example.com"
    towline = install_for_module(
        "tests/operators/service_api.py",
        API_GROUP=group,
        API_WORLD=world,
        API_ONLY=only,
        OTEL_BSP_SCHEDULE_DELAY=200,
        **jaeger.env,
    )
    kinds = {kind.lower(): f"{group}/v1/{kind}" for kind in KINDS}
    return SimpleNamespace(towline=towline, world=world, group=group, only=only, **kinds)


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def journal(api, kube):
    path = api.world / kube.namespace
    return path.read_text().splitlines() if path.exists() else []


def traces(jaeger, **tags):
    query = urllib.parse.urlencode({"service": "towline-watcher", "tags": json.dumps(tags)})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{jaeger.url}/api/traces?{query}") as response:
        return json.load(response)["data"] or []


def tree(trace):
    """Each span as (service, name, its parent's name)."""
    names = {span["spanID"]: span["operationName"] for span in trace["spans"]}
    return {
        (
            trace["processes"][span["processID"]]["serviceName"].removeprefix("towline-"),
            span["operationName"],
            names.get(span["references"][0]["spanID"]) if span["references"] else None,
        )
        for span in trace["spans"]
    }


def tags(span):
    return {tag["key"]: tag["value"] for tag in span["tags"]}


def test_one_reconcile_is_one_trace_through_four_services(api, kube, jaeger):
    kube.create(api.account, "a", spec={})
    root = "reconcile Account"
    expected = {
        ("watcher", root, None),
        ("renderer", "render", root),
        ("renderer", "step account", "render"),
        ("renderer", "open account", "step account"),
        ("applier", "apply", root),
        ("applier", "create ConfigMap", "apply"),
        ("applier", "create Secret", "apply"),
        ("status-patcher", "status", root),
    }

    def found():
        searched = traces(jaeger, controller="api-account", namespace=kube.namespace, name="a")
        return [trace for trace in searched if tree(trace) == expected]

    (trace,) = eventually(found)
    (write,) = (span for span in trace["spans"] if span["operationName"] == "create Secret")
    wanted = {"controller": "api-account", "namespace": kube.namespace, "name": "a"}
    assert tags(write).items() >= (wanted | {"generation": "1"}).items()
    lines = [json.loads(line) for line in api.towline.one("applier").log.splitlines()]
    assert any(line.get("trace_id", "").endswith(trace["traceID"]) for line in lines)


def test_a_trace_links_to_its_parents_annotation_and_a_nested_parent_to_its_writer(
    api, admin, jaeger, audit
):
    kube, cause, mark = admin.within(api.only), "4bf92f3577b34da6a3ce929d0e0e4736", audit.mark()
    annotations = {"tracing.k8s.io/traceparent": f"00-{cause}-00f067aa0ba902b7-01"}
    kube.create(api.ticker, "linked", metadata={"annotations": annotations}, spec={})

    kube.ready(api.ticker, "linked")
    written = kube.get(api.shape, "linked")["metadata"]["annotations"]
    writer = written["tracing.k8s.io/traceparent"].split("-")[1]
    outer = eventually(lambda: traces(jaeger, **{"link.trace_id": cause}))
    eventually(lambda: traces(jaeger, controller="api-shape", **{"link.trace_id": writer}))
    assert outer and writer != cause
    shape_writes = [w for w in ours(audit.writes(mark), api.only) if w.resource == "shapes"]
    assert len([write for write in shape_writes if not write.subresource]) == 1
    kube.delete(api.ticker, "linked")


def test_a_related_object_reconciles_exactly_the_parents_that_use_it(api, kube, audit):
    kube.create("Secret", "unused", data={"k": encoded("never read")})
    mark = audit.mark()
    for name in ("one", "two"):
        kube.create(api.reader, name, spec={"secret": name})
        kube.ready(api.reader, name)
    at_rest_before = settled_reconciles(api, "api-reader")

    kube.patch("Secret", "unused", {"data": {"k": encoded("changed")}})
    kube.create("Secret", "one", data={"k": encoded("first")})

    kube.wait("Secret", "one-copy", lambda s: s["data"] == {"k": encoded("first")})
    assert settled_reconciles(api, "api-reader") - at_rest_before in (1, 2)  # and a second look
    kube.patch("Secret", "one", {"data": {"k": encoded("second")}})
    kube.wait("Secret", "one-copy", lambda s: s["data"] == {"k": encoded("second")})
    kube.delete("Secret", "one")
    kube.wait("Secret", "one-copy", lambda s: "data" not in s)
    reads = [r.name for r in ours(audit.since(mark), kube.namespace) if r.verb == "get"]
    assert "unused" not in reads and reads.count("two") == 1


def settled_reconciles(api, controller):
    counts = []

    def still():
        counts.append(api.towline.reconciles(controller=controller))
        return len(counts) > 12 and len(set(counts[-13:])) == 1

    eventually(still)
    return counts[-1]


def test_a_selector_follows_objects_as_they_enter_and_leave_it(api, kube):
    def peers(expected):
        kube.wait("Secret", "r-copy", lambda s: s["metadata"]["annotations"]["peers"] == expected)

    kube.create("ConfigMap", "a", metadata={"labels": {"tier": "web"}})
    kube.create(api.reader, "r", spec={"tier": "web"})
    peers("a")
    kube.create("ConfigMap", "b", metadata={"labels": {"tier": "web"}})
    peers("a,b")
    kube.patch("ConfigMap", "a", {"metadata": {"labels": {"tier": "db"}}})
    peers("b")


def test_only_a_cluster_scoped_parent_may_look_in_another_namespace(api, kube):
    kube.create(api.reader, "r", spec={"secret": "default/other"})
    kube.synced(api.reader, "r", status="False", says="only a cluster-scoped parent")

    spec = {"secret": f"{kube.namespace}/source", "value": kube.namespace}
    kube.create(api.mirror, kube.namespace, spec=spec)
    kube.ready(api.mirror, kube.namespace, status="False", says='"source" does not exist')
    kube.create("Secret", "source", data={"k": encoded("value")})
    kube.wait("Secret", kube.namespace, lambda s: s["data"] == {"k": encoded("value")})


def test_a_step_runs_after_the_finalizer_is_stored_and_its_result_is_injected(api, kube):
    kube.create(api.account, "a", spec={})

    account = kube.ready(api.account, "a")
    assert set(journal(api, kube)) == {"step  ['towline.dev/api-account']"}
    assert kube.get("ConfigMap", "a")["data"] == {"account": "client-a"}
    assert account["status"]["account"] == "client-a"
    assert condition(account, "Opened")["status"] == "True"
    eventually(lambda: len(journal(api, kube)) > 1)
    assert [event["reason"] for event in kube.events("a")] == ["Opened"]


def test_a_value_generated_once_survives_edits_and_the_loss_of_its_labels(api, kube):
    kube.create(api.account, "a", spec={})
    before = kube.wait("Secret", "a")

    kube.patch("Secret", "a", {"metadata": {"labels": None, "annotations": None}})
    kube.edit(api.account, "a", nonce=1)

    kube.wait("Secret", "a", lambda s: s["metadata"]["annotations"]["towline.dev/hash"])
    kube.ready(api.account, "a")
    assert kube.get("Secret", "a")["data"] == before["data"]


@pytest.mark.parametrize(
    ("mode", "type_", "says"),
    [
        ("wait", "Ready", 'step "account": the provider is busy'),
        ("hang", "Synced", 'step "account": it did not finish in 2 s'),
    ],
)
def test_a_step_that_waits_or_overruns_holds_only_its_dependents(api, kube, mode, type_, says):
    kube.create(api.account, "a", spec={"mode": mode})

    account = kube.wait_condition(api.account, "a", type_, "False", says)
    assert resources(account, "address")[0]["state"] == "Waiting"
    assert kube.get("Secret", "a") and not kube.get("ConfigMap", "a")
    eventually(lambda: len(journal(api, kube)) > 2)
    kube.edit(api.account, "a", mode="")
    kube.ready(api.account, "a")


def test_fail_is_not_retried_until_an_input_changes(api, kube):
    kube.create(api.account, "a", spec={"mode": "fail"})
    kube.synced(api.account, "a", status="False", says="no such plan")

    kube.delete("Secret", "a")
    kube.wait("Secret", "a")
    assert len(journal(api, kube)) == 1

    kube.edit(api.account, "a", nonce=1)
    eventually(lambda: len(journal(api, kube)) == 2)


def test_requeue_runs_a_step_again(api, kube):
    kube.create(api.account, "a", spec={"mode": "requeue"})
    eventually(lambda: len(journal(api, kube)) > 5)
    kube.delete(api.account, "a")


def test_a_finalizer_holds_the_parent_and_is_given_a_vanished_input_as_last_seen(api, kube):
    kube.create("Secret", "login")
    kube.create(api.account, "a", spec={"secret": "login"})
    kube.ready(api.account, "a")
    busy = api.world / f"{kube.namespace}.busy"
    busy.touch()

    kube.delete("Secret", "login")
    kube.delete(api.account, "a")

    kube.ready(api.account, "a", status="False", says='finalizer "close": the account is in use')
    assert kube.get("ConfigMap", "a")
    busy.unlink()
    kube.wait_gone(api.account, "a")
    assert journal(api, kube)[-1] == "closed with a login"


def test_guarantee_11_a_secret_that_a_step_quotes_is_masked_everywhere(api, kube, jaeger):
    value = encoded("hunter2-" + kube.namespace)
    kube.create("Secret", "login", data={"password": value})
    kube.create(api.account, "a", spec={"secret": "login", "mode": "leak"})

    account = kube.synced(api.account, "a", status="False", says="PermissionError: *** was refused")

    def spans():
        found = traces(jaeger, namespace=kube.namespace)
        return "*** was refused" in json.dumps(found) and "log in" in json.dumps(found) and found

    eventually(lambda: len(kube.events("a")) == 2)
    emitted = json.dumps([account, kube.events("a"), eventually(spans)]) + api.towline.log
    assert "logging in with ***" in emitted and value not in emitted
    kube.delete(api.account, "a")


def test_after_waits_for_what_was_just_rendered_and_recreate_makes_a_new_job(api, kube):
    kube.create(api.release, "r", spec={"value": "v1"})
    data(kube, "r", {"version": "v1"})
    first = kube.get("Job", "r")
    kube.ready(api.release, "r", status="False", says="rollout has no data.approved yet")
    kube.patch("ConfigMap", "r", {"data": {"approved": "yes"}})
    kube.ready(api.release, "r")

    kube.edit(api.release, "r", value="v2", mode="hold")

    kube.ready(api.release, "r", status="False", says="rollout: migration is not ready yet")
    assert uid(kube.get("Job", "r")) != uid(first)
    assert kube.get("ConfigMap", "r")["data"]["version"] == "v1"
    kube.edit(api.release, "r", mode="")
    data(kube, "r", {"version": "v2", "approved": "yes"})


def test_recreate_deletes_nothing_when_the_new_child_would_be_refused(api, kube):
    kube.create(api.release, "r", spec={"value": "v1"})
    first = kube.wait("Job", "r")

    kube.edit(api.release, "r", value="v2", content={"backoffLimit": -1})

    kube.synced(api.release, "r", status="False", says="backoffLimit")
    assert uid(kube.get("Job", "r")) == uid(first)


def test_after_orders_deletion_in_reverse(api, kube):
    kube.create(api.release, "r", spec={"value": "v1"})
    kube.wait("ConfigMap", "r")
    kube.patch("ConfigMap", "r", {"metadata": {"finalizers": ["a.test/hold"]}})

    kube.delete(api.release, "r")

    kube.ready(api.release, "r", status="False", says="migration: it goes once rollout has gone")
    assert "deletionTimestamp" not in kube.get("Job", "r")["metadata"]
    kube.patch("ConfigMap", "r", {"metadata": {"finalizers": None}})
    kube.wait_gone(api.release, "r")
    assert kube.get("Job", "r") is None


def test_replace_removes_other_managers_fields_outside_metadata(api, kube):
    kube.create(api.shape, "s", spec={})
    kube.wait("ConfigMap", "s-exact")

    kube.patch("ConfigMap", "s-exact", {"data": {"x": "1"}, "metadata": {"labels": {"x": "1"}}})

    assert data(kube, "s-exact", {"ours": "1"})["metadata"]["labels"]["x"] == "1"


def test_a_trait_reshapes_its_slot_and_fails_it(api, kube):
    kube.create(api.shape, "s", spec={})
    before = kube.wait("ConfigMap", "s-exact")
    assert before["metadata"]["labels"]["kind"] == "ConfigMap"

    kube.edit(api.shape, "s", mode="bad-trait")

    kube.synced(api.shape, "s", status="False", says='slot "exact": ValueError: the trait broke')
    assert version(kube.get("ConfigMap", "s-exact")) == version(before)


def test_adoption_takes_over_in_place_and_makes_the_old_fields_removable(api, kube):
    container = {"name": "c", "image": "nginx", "env": [{"name": "OLD", "value": "1"}]}
    template = {"metadata": {"labels": {"app": "x"}}, "spec": {"containers": [container]}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "x"}}, "template": template}
    metadata = {"labels": {"by": "helm"}, "finalizers": ["a.test/hold"]}
    theirs = kube.create("Deployment", "s", metadata=metadata, spec=spec)
    kube.create(api.shape, "s", spec={"content": {"replicas": 0}})
    kube.synced(api.shape, "s", status="False", says="towline.dev/adopt=Shape/s")

    kube.patch("Deployment", "s", {"metadata": {"annotations": {"towline.dev/adopt": "Shape/s"}}})

    parent = kube.ready(api.shape, "s")
    adopted = kube.get("Deployment", "s")
    assert uid(adopted) == uid(theirs)
    assert adopted["metadata"]["ownerReferences"][0]["uid"] == uid(parent)
    assert adopted["metadata"]["finalizers"] == ["a.test/hold"]
    assert "by" not in adopted["metadata"]["labels"]
    assert "towline.dev/adopt" not in adopted["metadata"]["annotations"]
    assert "env" not in adopted["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize(("autoscaled", "left"), [(True, 3), (False, 1)])
def test_dropping_replicas_keeps_the_count_only_for_an_autoscaler(api, kube, autoscaled, left):
    kube.create(api.shape, "s", spec={"content": {"replicas": 3}})
    kube.synced(api.shape, "s")
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "s" if autoscaled else "t"}
    kube.create("HorizontalPodAutoscaler", "h", spec={"scaleTargetRef": target, "maxReplicas": 9})

    kube.edit(api.shape, "s", content={"replicas": None, "minReadySeconds": 1})

    kube.synced(api.shape, "s")
    assert kube.get("Deployment", "s")["spec"]["replicas"] == left


def test_a_paused_parent_says_so_and_nothing_is_written_until_it_resumes(api, kube):
    kube.create(api.shape, "s", spec={})
    kube.ready(api.shape, "s")
    kube.patch(api.shape, "s", {"metadata": {"annotations": {"towline.dev/paused": "true"}}})
    kube.wait_condition(api.shape, "s", "Paused")

    kube.delete("ConfigMap", "s-exact")
    settled_reconciles(api, "api-shape")

    assert kube.get("ConfigMap", "s-exact") is None
    kube.patch(api.shape, "s", {"metadata": {"annotations": None}})
    kube.wait("ConfigMap", "s-exact")
    kube.wait(api.shape, "s", lambda s: not condition(s, "Paused"))


def test_a_kind_that_others_define_is_served_by_label_and_its_status_left_alone(api, kube):
    name = kube.namespace
    kube.patch("Namespace", name, {"metadata": {"labels": {"tenant": api.group, "pods": "7"}}})

    kube.wait("ResourceQuota", name, lambda quota: quota["spec"]["hard"] == {"pods": "7"})
    assert kube.get("Namespace", name)["status"] == {"phase": "Active"}


def test_a_controller_keeps_to_its_namespaces_and_resyncs_without_writing(api, admin, kube, audit):
    kube.create(api.ticker, "outside", spec={})
    admin.create(api.ticker, "inside", api.only, spec={})
    admin.ready(api.ticker, "inside", namespace=api.only)
    mark, before = audit.mark(), api.towline.reconciles(controller="api-ticker")

    eventually(lambda: api.towline.reconciles(controller="api-ticker") > before + 3)

    assert ours(audit.writes(mark), api.only) == []
    assert "status" not in kube.get(api.ticker, "outside")
    admin.delete(api.ticker, "inside", api.only)


def test_lifespan_hooks_run_at_start_up_and_shutdown(api):
    at_rest(api.towline)
    assert (api.world / "lifespan").read_text() == "started"

    assert api.towline.one("renderer").stop() == 0

    assert (api.world / "lifespan").read_text() == "stopped"
    api.towline.start("renderer")
