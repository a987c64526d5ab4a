"""The API server misbehaves, through a proxy or by itself."""

import asyncio
import itertools
import json
import socket
import sys
import time

import pytest
import yaml

from tests.support.bus import consumers
from tests.support.cluster import condition, resources, uid
from tests.support.lab import ANYWHERE, Lab, data, ours
from tests.support.proxy import ApiProxy
from tests.support.waiting import eventually
from towline.kube.client import Client
from towline.kube.errors import ApiError
from towline.kube.transport import Transport


@pytest.fixture(scope="module")
def proxy(sandbox):
    with ApiProxy(sandbox.cluster) as running:
        yield running


@pytest.fixture(scope="module")
def lab(install_for_module, admin, proxy, tmp_path_factory):
    kubeconfig = proxy.kubeconfig(tmp_path_factory.mktemp("proxy") / "kubeconfig")
    return Lab(install_for_module, admin, KUBECONFIG=kubeconfig, TOWLINE_WATCH_SECONDS=2)


def is_write(request):
    return request.method != "GET"


def service_account(kube, name, rules):
    """The token of a new ServiceAccount that may do that anywhere."""
    role = f"{kube.namespace}-{name}"
    kube.create("ServiceAccount", name)
    kube.create("ClusterRole", role, rules=rules)
    subject = {"kind": "ServiceAccount", "name": name, "namespace": kube.namespace}
    reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role}
    kube.create("ClusterRoleBinding", role, subjects=[subject], roleRef=reference)
    path = kube.path("ServiceAccount", name) + "/token"
    return kube.request("POST", path, {"spec": {}})["status"]["token"]


@pytest.mark.parametrize("fault", ["expired", "silent"])
def test_a_watch_that_expires_or_goes_silent_is_listed_again(lab, kube, proxy, fault):
    for name in ("edited", "deleted"):
        lab.make(kube, name, maps={"a": {"v": "1"}, "b": {}})
    lost = kube.get("ConfigMap", "edited-b")
    restarts = lab.towline.metric("watcher", "towline_watch_restarts_total", reason=fault)

    with proxy.silence_watches(new=True):
        kube.edit(lab.kit, "edited", maps={"a": {"v": "2"}})
        kube.delete("ConfigMap", "edited-b")
        kube.delete(lab.kit, "deleted")
        if fault == "expired":
            proxy.expire_watches().remove()
        data(kube, "edited-a", {"v": "2"})
        kube.wait("ConfigMap", "edited-b", lambda child: uid(child) != uid(lost))

    assert lab.towline.metric("watcher", "towline_watch_restarts_total", reason=fault) > restarts
    kube.wait_gone("ConfigMap", "deleted-a")


def test_a_child_made_and_unlabelled_in_a_gap_is_found_though_the_search_fails_at_first(
    lab, kube, proxy
):
    def children(request):
        return request.path.endswith("/configmaps")

    def search(request):
        return children(request) and request.query.get("labelSelector", "").startswith("!")

    def status(request):
        return is_write(request) and request.path.endswith("/kits/kit/status")

    with proxy.answer(500, search) as searches:
        with (
            proxy.silence_watches(children, new=True),
            proxy.answer(500, lambda request: children(request) and not request.is_watch),
            proxy.answer(500, status),
        ):
            kube.create(lab.kit, "kit", spec={"maps": {"a": {}}})
            kube.wait("ConfigMap", "kit-a")
            kube.edit(lab.kit, "kit", maps=None)
            kube.patch("ConfigMap", "kit-a", {"metadata": {"labels": None}})
            proxy.expire_watches(children).remove()
        searches.wait()
        lab.make(kube, "meanwhile", maps={"a": {}})

    kube.wait_gone("ConfigMap", "kit-a")


def test_a_restart_of_the_api_server_loses_nothing(lab, kube, sandbox):
    lab.make(kube, maps={"a": {"v": "1"}, "b": {}})
    watcher = lab.towline.one("watcher")

    watcher.freeze()
    try:
        kube.edit(lab.kit, "kit", maps={"a": {"v": "2"}})
        kube.delete("ConfigMap", "kit-b")
        sandbox.cluster.restart_api_server()
    finally:
        watcher.thaw()

    data(kube, "kit-a", {"v": "2"})
    kube.wait("ConfigMap", "kit-b")


def test_retry_after_is_obeyed(lab, kube, proxy):
    def child_write(request):
        return is_write(request) and request.path.endswith(f"{kube.namespace}/configmaps/kit-a")

    with proxy.answer(429, child_write, retry_after=2, times=2):
        kit = lab.make(kube, maps={"a": {}})

    times = [request.time for request in proxy.requests if child_write(request)]
    assert len(times) == 3
    assert all(later - earlier > 1.9 for earlier, later in itertools.pairwise(times))
    assert condition(kit, "Synced")["status"] == "True" and kube.events("kit") == []


@pytest.mark.parametrize(
    "fault", [500, *(pytest.param(each, marks=pytest.mark.long) for each in (429, 503, "timeout"))]
)
def test_an_outage_loses_no_edit_and_deletes_nothing_wanted(lab, kube, proxy, fault):
    lab.make(kube, maps={"a": {"v": "1"}, "b": {}, "c": {}})
    kept = kube.get("ConfigMap", "kit-c")

    with proxy.hang() if fault == "timeout" else proxy.answer(fault) as rule:
        kube.edit(lab.kit, "kit", maps={"a": {"v": "2"}, "b": None})
        kube.create(lab.kit, "new", spec={"maps": {"a": {}}})
        eventually(lambda: rule.matched[-1].time - rule.matched[0].time > 10)

    kube.ready(lab.kit, "kit")
    kube.ready(lab.kit, "new")
    assert kube.get("ConfigMap", "kit-a")["data"] == {"v": "2"}
    assert kube.get("ConfigMap", "kit-b") is None
    assert kube.get("ConfigMap", "kit-c") == kept


def test_guarantee_2_a_flooded_and_a_failing_controller_do_not_hold_up_a_third(
    lab, kube, proxy, sandbox, audit
):
    towline = lab.towline
    with proxy.hold(lambda request: is_write(request) and "/flood-" in request.path):
        for index in range(20):
            kube.create(lab.broken, f"broken-{index}", spec={})
        for index in range(564):
            kube.create(lab.kit, f"flood-{index}", spec={"maps": {"a": {}}})
        queued = {"controller": "lab-kit", "hop": "watcher"}
        eventually(lambda: towline.metric("watcher", "towline_queue_depth", **queued) >= 500)
        kube.synced(lab.broken, "broken-0", status="False", says="every render fails")

        kube.create(lab.plain, "third", spec={})
        kube.ready(lab.plain, "third")

        assert towline.metric("watcher", "towline_queue_depth", **queued) >= 500
        kube.request("DELETE", kube.path(lab.kit))

    log = towline.one("renderer").log
    failures = [line for line in log.splitlines() if "every render fails" in line]
    (traced,) = [line for line in failures if "Traceback" in line]
    assert len(failures) >= 20 and "lab.py" in traced and "evaluation.py" not in traced

    for hop in ("RENDER", "APPLY", "STATUS"):
        found = consumers(sandbox.nats.url, f"TOWLINE_{hop}")
        subjects = [s for name, s in found.items() if name.startswith(towline.namespace)]
        assert sorted(s.split(".")[3] for s in subjects) == ["lab-broken", "lab-kit", "lab-plain"]
    assert kube.list("Lease", towline.namespace) == []
    assert not [
        request for request in ours(audit.since(), ANYWHERE) if request.resource == "leases"
    ]
    kube.request("DELETE", kube.path(lab.broken))


def test_a_missing_crd_and_a_forbidden_kind_are_named_and_heal(
    install, admin, kube, sandbox, tmp_path
):
    everything = {"apiGroups": ["*"], "verbs": ["*"]}
    allowed = "kits plains brokens buckets controllers anchors configmaps deployments clusterroles"
    names = [f"{name}{sub}" for name in allowed.split() for sub in ("", "/status", "/finalizers")]
    token = service_account(kube, "limited", [everything | {"resources": [*names, "events"]}])
    limited = sandbox.cluster.write_kubeconfig(tmp_path / "limited", token=token)
    lab = Lab(install, admin, (), buckets=False)
    lab.towline.install()
    for service in ("watcher", "renderer", "applier", "status-patcher"):
        lab.towline.start(service, KUBECONFIG=limited)

    kube.create(lab.kit, "kit", spec={"maps": {"a": {}}, "secret": {"k": "v"}, "bucket": True})

    kit = kube.synced(lab.kit, "kit", status="False")
    assert "has no kind Bucket" in resources(kit, "bucket")[0]["message"]
    assert "secrets is forbidden" in resources(kit, "secret")[0]["message"]
    assert kube.get("ConfigMap", "kit-a")
    where = lab.towline.namespace
    kube.synced("Controller", "lab-kit", status="False", says="is forbidden", namespace=where)

    admin.define(lab.bucket, "buckets")
    more = [{"op": "add", "path": "/rules/0/resources/-", "value": "secrets"}]
    kube.patch("ClusterRole", f"{kube.namespace}-limited", more)

    kube.synced(lab.kit, "kit")
    assert kube.get(lab.bucket, "kit") and kube.get("Secret", "kit")
    kube.ready("Controller", "lab-kit", namespace=where)


@pytest.mark.long
def test_a_rotated_token_file_and_an_expired_exec_credential_are_renewed(
    install, admin, kube, sandbox, tmp_path
):
    anything = [{"apiGroups": ["*"], "verbs": ["*"], "resources": ["*"]}]
    token = tmp_path / "token"
    token.write_text(service_account(kube, "first", anything) + "\n")
    plugin = tmp_path / "plugin.py"
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    plugin.write_text(
        f"import json; token = open({str(token)!r}).read().strip()\n"
        f"print(json.dumps({answer} | {{'status': {{'token': token}}}}))"
    )
    command = {"apiVersion": answer["apiVersion"], "command": sys.executable, "args": [str(plugin)]}
    configs = {}
    for name, user in {"file": {"tokenFile": str(token)}, "exec": {"exec": command}}.items():
        config = yaml.safe_load(sandbox.kubeconfig.read_text())
        config["users"][0]["user"] = user
        configs[name] = tmp_path / name
        configs[name].write_text(json.dumps(config))
    lab = Lab(install, admin, ())
    towline = lab.towline.install()
    towline.start("renderer")
    for service, name in {"watcher": "file", "applier": "file", "status-patcher": "exec"}.items():
        towline.start(service, KUBECONFIG=configs[name])
    lab.make(kube, maps={"a": {}})

    token.write_text(service_account(kube, "second", anything))
    kube.delete("ServiceAccount", "first")

    def both_were_refused():
        kit = lab.edit(kube, maps={"a": {"v": str(next(values))}})
        assert condition(kit, "Synced")["status"] == "True"
        services = ("applier", "status-patcher")
        return all(towline.metric(s, "towline_api_requests_total", code=401) for s in services)

    values = itertools.count()
    eventually(both_were_refused)


def test_guarantee_11_an_error_that_quotes_a_secret_is_masked(lab, kube):
    password = f"s3cret'{kube.namespace}"
    lab.make(kube, secret={"password": password})
    stored = kube.get("Secret", "kit")["data"]["password"]
    emitted = []

    for quirk in ("raise-secret", "send-secret"):
        emitted.append(lab.edit(kube, quirk=quirk)["status"])
        assert "***" in condition({"status": emitted[-1]}, "Synced")["message"]

    events = eventually(lambda: kube.events("kit")[1] and kube.events("kit"))
    text = json.dumps([emitted, events]) + lab.towline.log
    assert "s3cret" not in text and stored not in text
    kube.delete(lab.kit, "kit")


def test_a_watch_that_is_cut_is_resumed_without_a_list(lab, kube, proxy):
    def children(request):
        return request.path == "/api/v1/configmaps"

    lab.make(kube, maps={"a": {}})
    began = time.time()

    def cut_one_that_has_settled():
        return proxy.cut_watches(lambda r: children(r) and 0.7 < time.time() - r.time < 1.5).matched

    eventually(cut_one_that_has_settled)
    kube.delete("ConfigMap", "kit-a")
    kube.wait("ConfigMap", "kit-a")

    lists = [r for r in proxy.requests if children(r) and r.time > began and not r.is_watch]
    assert [each.query for each in lists if each.query["limit"] != "1"] == []


def test_a_proxys_own_404_is_not_taken_for_an_absent_object(lab, kube, proxy):
    names = [f"kit-{index}" for index in range(12)]
    for name in names:
        kube.create(lab.kit, name, spec={"role": True})
    for name in names:
        kube.synced(lab.kit, name)
    orphaned = names[:6]

    with proxy.lose_routes(0.4, lambda request: not request.is_watch) as rule:
        for name in names:
            kube.delete(lab.kit, name, cascade="Orphan" if name in orphaned else "Background")
        rule.wait(20)

    for name in names:
        kube.wait_gone(lab.kit, name)
    left = [name for name in names if kube.get("ClusterRole", f"{name}-{kube.namespace}")]
    assert left == orphaned


def test_a_version_that_is_withdrawn_does_not_make_its_objects_absent(kube, sandbox):
    group = f"{kube.namespace}.example.com"
    kube.define(f"{group}/v1/Plan", "plans")
    kube.create(f"{group}/v1/Plan", "gold")
    (v1,) = kube.get("CustomResourceDefinition", f"plans.{group}")["spec"]["versions"]
    moved = {"spec": {"versions": [v1 | {"served": False}, v1 | {"name": "v2", "storage": False}]}}

    async def error_of(client, kind):
        async with asyncio.timeout(30):
            while True:
                try:
                    assert await client.get(kind, kube.namespace, "gold")
                except ApiError as error:
                    if not error.passing:
                        return error
                await asyncio.sleep(0.1)

    async def main():
        async with Transport(str(sandbox.kubeconfig), "tests") as transport:
            client = Client(transport)
            kind = await client.resolve(f"{group}/v1", "Plan")
            assert await client.get(kind, kube.namespace, "silver") is None

            kube.patch("CustomResourceDefinition", f"plans.{group}", moved)
            error = await error_of(client, kind)
            assert error.status != 404 and f"serves Plan in {group}/v2" in str(error)
            newer = await client.resolve_any(f"{group}/v1", "Plan")
            assert await client.get(newer, kube.namespace, "gold")

    asyncio.run(main())


def test_one_kinds_429_stalls_nothing_else_and_its_message_is_shown(lab, kube, proxy):
    def buckets(request):
        return "/buckets" in request.path

    said = "storage is (re)initializing"
    with proxy.answer(429, buckets, retry_after=30, message=said) as rule:
        proxy.expire_watches(buckets).remove()
        rule.wait()
        kube.create(lab.kit, "needy", spec={"bucket": True})
        kube.synced(lab.kit, "needy", status="False", says=said)
        kube.create(lab.plain, "plain", spec={})
        kube.ready(lab.plain, "plain")
        kube.create(lab.kit, "kit", spec={"maps": {"a": {}}})
        kube.synced(lab.kit, "kit")
        proxy.expire_watches(lambda request: request.path.endswith("/configmaps")).remove()
        kube.delete("ConfigMap", "plain-plain")
        kube.wait("ConfigMap", "plain-plain")
        assert time.time() < rule.matched[0].time + 30, "they waited for the pause to end"
    kube.delete(lab.kit, "needy")


@pytest.mark.long
def test_a_write_may_take_as_long_as_two_webhooks_that_do_not_answer(lab, kube):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        hook = {
            "clientConfig": {"url": f"https://127.0.0.1:{mute.getsockname()[1]}"},
            "rules": [
                {
                    "operations": ["CREATE"],
                    "apiGroups": [""],
                    "apiVersions": ["v1"],
                    "resources": ["secrets"],
                }
            ],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": kube.namespace}},
            "failurePolicy": "Ignore",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        kind = "admissionregistration.k8s.io/v1/MutatingWebhookConfiguration"
        kube.create(kind, kube.namespace, webhooks=[hook | {"name": f"{n}.a.dev"} for n in "ab"])
        lab.make(kube)
        began = time.monotonic()
        kit = lab.edit(kube, secret={"k": "v"})
        kube.delete(kind, kube.namespace)

    assert time.monotonic() - began > 19, "the webhooks were not called"
    assert condition(kit, "Synced")["status"] == "True" and kube.get("Secret", "kit")


def test_a_watcher_that_is_cut_off_does_not_report_its_controllers_as_ready(lab, proxy):
    def ready():
        gauge = {"controller": "lab-kit", "condition": "Ready"}
        return lab.towline.metric("watcher", "towline_controller_condition", **gauge)

    eventually(ready)
    with proxy.answer(502):
        eventually(lambda: not ready(), timeout=30)
        assert "towline_controller_condition{" in lab.towline.one("watcher").http("/metrics")[1]
    eventually(ready)
