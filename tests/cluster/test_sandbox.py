"""The sandbox, and the proxies and audit reader that other tests put around it."""

import asyncio
import contextlib
import http.client
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import nats
import pytest

from tests.support.audit import Audit
from tests.support.proxy import ApiProxy, TcpProxy
from towline.sandbox import (
    Certificates,
    NatsCluster,
    NatsServer,
    Sandbox,
    SandboxError,
    find_binary,
    free_port,
)
from towline.sandbox.pods import FAIL, HOLD

CONFIGMAPS = "/api/v1/namespaces/default/configmaps"
PODS = "/api/v1/namespaces/default/pods"
CONTAINERS = [{"name": "main", "image": "example"}]


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Api:
    """A client with nothing between the test and HTTP."""

    def __init__(self, cluster, port=None, token=None):
        self.port = port or cluster.port
        self.token = token or cluster.token
        self.context = cluster.ssl_context()

    @contextmanager
    def open(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        connection = http.client.HTTPSConnection(
            "localhost", self.port, context=self.context, timeout=60
        )
        with closing(connection):
            connection.request(
                method, path, body and json.dumps(body), {**headers, "User-Agent": "test"}
            )
            with connection.getresponse() as response:
                yield response

    def send(self, method, path, body=None):
        with self.open(method, path, body) as response:
            return json.load(response)

    def get(self, path):
        return self.send("GET", path)

    def absent(self, path):
        return self.get(path).get("code") == 404

    def create(self, path, body=None, **metadata):
        name = f"t-{uuid.uuid4().hex[:8]}"
        made = self.send("POST", path, {"metadata": {"name": name, **metadata}, **(body or {})})
        assert made["kind"] != "Status", made
        return f"{path}/{name}"

    def watch(self, path):
        version = self.get(path)["metadata"]["resourceVersion"]
        return self.open("GET", f"{path}?watch=true&resourceVersion={version}")


@pytest.fixture(scope="module")
def box():
    with Sandbox(jaeger=True, audit=True) as sandbox:
        yield sandbox


@pytest.fixture
def api(box):
    return Api(box.cluster)


@pytest.fixture
def proxy(box):
    with ApiProxy(box.cluster) as proxy:
        yield proxy


@pytest.fixture
def proxied(box, proxy):
    return Api(box.cluster, proxy.port)


def phase(api, pod):
    return api.get(pod)["status"]["phase"]


def test_kubectl_works_with_the_environment_directly_and_through_the_proxy(box, proxy, tmp_path):
    for kubeconfig in (box.env["KUBECONFIG"], proxy.kubeconfig(tmp_path / "kubeconfig")):
        names = subprocess.check_output(
            [find_binary("kubectl"), "get", "namespaces", "-o=name"],
            env={**os.environ, "KUBECONFIG": str(kubeconfig), "HOME": str(tmp_path)},
        )
        assert b"namespace/default" in names


def test_every_server_listens_on_loopback_only(box):
    sockets = set()
    for pid in [*box.cluster.pids.values(), box.nats.pid, box.jaeger.pid]:
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                sockets.add(str(descriptor.readlink()))
    addresses = {
        row[1].partition(":")[0]
        for table in Path("/proc/net").glob("[tu][cd]p*")
        for row in map(str.split, table.read_text().splitlines()[1:])
        if f"socket:[{row[9]}]" in sockets
    }
    assert addresses == {"0100007F"}


def test_workloads_become_ready_and_jobs_complete(api):
    def workload(app, **pod):
        template = {"metadata": {"labels": {"app": app}}, "spec": {"containers": CONTAINERS, **pod}}
        selector = {} if pod else {"replicas": 2, "selector": {"matchLabels": {"app": app}}}
        return {"spec": {"template": template, **selector}}

    deployment = api.create("/apis/apps/v1/namespaces/default/deployments", workload("a"))
    stateful = api.create("/apis/apps/v1/namespaces/default/statefulsets", workload("b"))
    job = api.create("/apis/batch/v1/namespaces/default/jobs", workload("c", restartPolicy="Never"))

    until(lambda: api.get(deployment)["status"].get("availableReplicas") == 2)
    until(lambda: api.get(stateful)["status"].get("readyReplicas") == 2)
    until(lambda: api.get(job)["status"].get("completionTime"))


def test_a_held_pod_is_pending_until_the_annotation_goes(api):
    held = api.create(PODS, {"spec": {"containers": CONTAINERS}}, annotations={HOLD: ""})
    later = api.create(PODS, {"spec": {"containers": CONTAINERS}})
    until(lambda: phase(api, later) == "Running")
    assert phase(api, held) == "Pending"

    api.send("PATCH", held, {"metadata": {"annotations": {HOLD: None}}})
    until(lambda: phase(api, held) == "Running")


def test_a_pod_told_to_fail_fails_or_crash_loops_as_its_restart_policy_says(api):
    def pod(policy):
        spec = {"containers": CONTAINERS, "initContainers": [{"name": "init", "image": "example"}]}
        return api.create(PODS, {"spec": {**spec, "restartPolicy": policy}}, annotations={FAIL: ""})

    once, always = pod("Never"), pod("Always")
    until(lambda: phase(api, once) == "Failed")
    until(lambda: "CrashLoopBackOff" in str(api.get(always)["status"]))

    api.send("PATCH", always, {"metadata": {"annotations": {FAIL: None}}})
    until(lambda: api.get(always)["status"]["containerStatuses"][0]["ready"])


def test_a_terminating_pod_on_a_node_goes(api):
    pod = api.create(PODS, {"spec": {"containers": CONTAINERS, "nodeName": "nowhere"}})
    until(lambda: phase(api, pod) == "Running")
    api.send("DELETE", pod)
    until(lambda: api.absent(pod))


def test_a_service_account_token_is_accepted_and_rbac_applies_to_it(box, api):
    account = api.create("/api/v1/namespaces/default/serviceaccounts")
    token = api.send("POST", f"{account}/token", {"spec": {}})["status"]["token"]
    assert Api(box.cluster, token=token).get(CONFIGMAPS)["code"] == 403


def test_a_watch_with_no_resource_version_works(api):
    api.create(CONFIGMAPS)  # moves etcd's revision past that of the namespaces' cache
    with api.open("GET", "/api/v1/namespaces?watch=true") as watch:
        assert json.loads(watch.readline())["type"] == "ADDED"


def test_a_restarted_controller_manager_collects_the_children_of_a_new_kind(box, api):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Thing", "plural": "things"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    api.create(crds, {"spec": spec}, name="things.example.com")
    until(lambda: "example.com" in str(api.get("/apis")))
    box.cluster.restart_controller_manager()

    kind = {"apiVersion": "example.com/v1", "kind": "Thing"}
    parent = api.create("/apis/example.com/v1/namespaces/default/things", kind)
    metadata = api.get(parent)["metadata"]
    owner = {**kind, "name": metadata["name"], "uid": metadata["uid"]}
    child = api.create(CONFIGMAPS, ownerReferences=[owner])
    api.send("DELETE", parent)
    until(lambda: api.absent(child))


def test_the_audit_log_holds_the_callers_requests_and_none_of_the_sandboxs_own(box, api):
    audit = Audit(box.cluster.audit_log)
    mark = audit.mark()
    api.create(f"{CONFIGMAPS}?dryRun=All")
    pod = api.create(PODS, {"spec": {"containers": CONTAINERS}})
    until(lambda: phase(api, pod) == "Running")

    [write] = until(lambda: audit.writes(mark))
    assert (write.verb, write.resource, write.code) == ("create", "pods", 201)
    assert (write.namespace, write.name) == ("default", pod.rpartition("/")[2])
    assert [entry.resource for entry in audit.since(mark) if entry.dry_run] == ["configmaps"]
    assert {(entry.user, entry.user_agent) for entry in audit.since(mark)} == {
        ("towline-admin", "test")
    }


def test_jaeger_returns_a_span_sent_to_its_zipkin_endpoint(box):
    def request(url, method, body=None):
        _, _, address, path = url.split("/", 3)
        with closing(http.client.HTTPConnection(address)) as connection:
            connection.request(method, f"/{path}", body, {"Content-Type": "application/json"})
            return connection.getresponse().read()

    trace = uuid.uuid4().hex
    span = {
        "traceId": trace,
        "id": trace[:16],
        "name": "reconcile",
        "timestamp": time.time_ns() // 1000,
        "duration": 1,
        "localEndpoint": {"serviceName": "test"},
    }
    request(box.env["OTEL_EXPORTER_ZIPKIN_ENDPOINT"], "POST", json.dumps([span]))
    until(lambda: b"reconcile" in request(f"{box.jaeger.url}/api/traces/{trace}", "GET"))


def test_the_proxy_answers_for_the_api_server_until_the_rule_is_removed(proxy, proxied):
    with (
        proxy.answer(429, lambda request: request.path == CONFIGMAPS, retry_after=2),
        proxied.open("GET", CONFIGMAPS) as response,
    ):
        assert response.headers["Retry-After"] == "2"
        assert json.load(response)["reason"] == "TooManyRequests"
        assert proxied.get(PODS)["kind"] == "PodList"
    proxied.get(f"{CONFIGMAPS}?limit=1")

    assert [request.status for request in proxy.requests] == [429, 200, 200]
    assert (proxy.requests[-1].query, proxy.requests[-1].user_agent) == ({"limit": "1"}, "test")


def test_a_hung_request_never_arrives(api, proxy, proxied):
    with ThreadPoolExecutor() as pool, proxy.hang() as rule:
        attempt = pool.submit(proxied.create, CONFIGMAPS, name="hung")
        rule.wait()
    assert isinstance(attempt.exception(), OSError)
    assert api.absent(f"{CONFIGMAPS}/hung")


def test_a_held_request_arrives_on_release_even_if_its_client_has_gone(api, proxy):
    target = api.create(CONFIGMAPS)
    rule = proxy.hold()
    with closing(http.client.HTTPSConnection("localhost", proxy.port, context=api.context)) as gone:
        gone.request("DELETE", target, headers={"Authorization": f"Bearer {api.token}"})
        rule.wait()
    assert not api.absent(target)
    rule.release()
    until(lambda: api.absent(target))


def test_a_watch_streams_through_the_proxy_then_goes_silent_then_expires(api, proxy, proxied):
    with proxied.watch(CONFIGMAPS) as watch, api.watch(CONFIGMAPS) as direct:
        api.create(CONFIGMAPS, {"data": {"large": "x" * 900_000}})
        assert watch.readline() == direct.readline()

        proxy.silence_watches()
        api.create(CONFIGMAPS)
        direct.readline()
        proxy.expire_watches()
        [event] = map(json.loads, watch)
        assert (event["type"], event["object"]["code"]) == ("ERROR", 410)


def test_the_proxy_ends_a_watch_whose_client_has_gone(proxy, proxied):
    with proxied.watch(CONFIGMAPS):
        assert len(proxy.watches) == 1
    until(lambda: not proxy.watches)


def test_the_proxy_closes_with_requests_in_progress(proxy, proxied):
    with proxied.watch(CONFIGMAPS), ThreadPoolExecutor() as pool:
        rule = proxy.hold()
        attempt = pool.submit(proxied.get, PODS)
        rule.wait()
        proxy.close()
    assert isinstance(attempt.exception(), OSError)


def test_the_tcp_proxy_freezes_cuts_and_refuses(box):
    with TcpProxy(box.nats.port) as proxy:
        address = ("127.0.0.1", proxy.port)
        proxy.freeze()
        with socket.create_connection(address, timeout=0.2) as client:
            with pytest.raises(TimeoutError):
                client.recv(1)
            client.settimeout(60)
            proxy.resume()
            assert client.recv(65536).startswith(b"INFO")
            proxy.cut()
            assert client.recv(1) == b""

        proxy.refuse()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
        proxy.resume()
        with socket.create_connection(address) as client:
            assert client.recv(4) == b"INFO"


def test_data_and_the_kubelet_stand_in_survive_an_api_server_restart(box, api):
    kept = api.create(CONFIGMAPS)
    before = box.cluster.pids["kube-apiserver"]
    box.cluster.restart_api_server()

    assert not running(before)
    assert not api.absent(kept)
    pod = api.create(PODS, {"spec": {"containers": CONTAINERS}})
    until(lambda: phase(api, pod) == "Running")


def with_nats(url, use, **options):
    async def main():
        async with await nats.connect(url, allow_reconnect=False, **options) as client:
            return await use(client)

    return asyncio.run(main())


def test_etcd_serves_only_a_client_with_the_sandboxs_certificate(box):
    def read(port, path, context):
        with contextlib.closing(
            http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=30)
        ) as etcd:
            etcd.request("GET", path)
            return etcd.getresponse().status

    files, known = box.cluster.certificates, box.cluster.ssl_context()
    known.load_cert_chain(files.client_cert, files.client_key)
    flags = Path(f"/proc/{box.cluster.pids['etcd']}/cmdline").read_text()
    ports = re.findall(r"--listen-\w+-urls=https://127.0.0.1:(\d+)", flags)
    assert len(ports) == 2
    for port in map(int, ports):
        assert read(port, "/version", known) == 200
        with pytest.raises((OSError, http.client.HTTPException)):
            read(port, "/version", box.cluster.ssl_context())


def test_nats_refuses_a_client_without_its_password(box):
    with socket.create_connection(("127.0.0.1", box.nats.port), 30) as raw:
        raw.sendall(b"CONNECT {}\r\n")
        with raw.makefile("rb") as answers:
            assert answers.readlines()[1] == b"-ERR 'Authorization Violation'\r\n"


def test_nats_restarts_empty_on_the_same_port():
    with NatsServer() as server:
        url = server.url
        with_nats(url, lambda client: client.jetstream().add_stream(name="on-disk"))
        server.restart()
        assert with_nats(url, lambda client: client.jetstream().streams_info()) == []


def test_a_nats_cluster_takes_a_replicated_stream_and_takes_back_a_killed_server():
    with NatsCluster(3) as cluster:
        stream = with_nats(
            cluster.url.split(","),
            lambda client: client.jetstream().add_stream(name="everywhere", num_replicas=3),
        )
        assert stream.config.num_replicas == 3
        first = cluster.servers[0]
        first.kill()
        assert not running(first.pid)
        first.restart()
        assert running(first.pid)


def test_the_certificates_pass_strict_mutual_tls(tmp_path):
    files = Certificates.create(tmp_path)
    context = ssl.create_default_context(cafile=files.ca)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.load_cert_chain(files.client_cert, files.client_key)
    config = f"""tls {{
        cert_file: "{files.server_cert}", key_file: "{files.server_key}"
        ca_file: "{files.ca}", verify: true
    }}"""

    async def max_payload(client):
        return client.max_payload

    with NatsServer(config=config) as server:
        assert with_nats(server.url, max_payload, tls=context) == 8 * 1024 * 1024


def test_a_server_that_dies_at_start_is_reported_with_its_log():
    server = NatsServer(config="no_such_setting: 1")
    with pytest.raises(SandboxError, match=r"(?s)nats exited.*no_such_setting"), server:
        pass
    assert not server.directory.exists()


def test_a_port_that_was_taken_meanwhile_is_given_up_for_another(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        taken = squatter.getsockname()[1]
        ports = iter([taken, free_port()])
        monkeypatch.setattr("towline.sandbox.nats.free_port", lambda: next(ports))
        with NatsServer() as server:
            assert server.port != taken


OWNER = """
import signal, sys
from towline.sandbox import {part}
signal.signal(signal.SIGINT, signal.default_int_handler)
with {part}() as part:
    print("up", flush=True)
    sys.stdin.read()
    raise RuntimeError
"""


@contextmanager
def owner_of(part, temp):
    with subprocess.Popen(
        [sys.executable, "-c", OWNER.format(part=part)],
        env={**os.environ, "TMPDIR": str(temp)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as owner:
        yield owner


def children_of(pid):
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                children.append(int(stat.parent.name))
    return children


@pytest.mark.parametrize("ending", ["exception", "SIGINT", "SIGTERM", "SIGKILL"])
def test_nothing_is_left_however_the_owner_ends(ending, tmp_path):
    with owner_of("NatsServer", tmp_path) as owner:
        assert owner.stdout.readline() == b"up\n"
        children = children_of(owner.pid)
        assert len(children) == 2  # the server and the janitor
        assert all(os.getsid(pid) == pid for pid in children)  # out of a terminal's reach
        if ending == "exception":
            owner.stdin.close()
        else:
            os.killpg(owner.pid, signal.Signals[ending])
        owner.wait()
    until(lambda: not any(map(running, children)) and not any(tmp_path.iterdir()))


@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_nothing_is_left_when_the_owner_ends_during_the_start(ending, tmp_path):
    with owner_of("Sandbox", tmp_path) as owner:
        until(lambda: any(log.stat().st_size for log in tmp_path.glob("*/kube-apiserver.log")))
        children = children_of(owner.pid)
        os.killpg(owner.pid, signal.Signals[ending])
        owner.wait()
    until(lambda: not any(map(running, children)) and not any(tmp_path.iterdir()))
