"""NATS loses its memory, a node, or its manners."""

import http.server
import threading

import msgspec
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.bus import on_bus
from tests.support.installation import SERVICES
from tests.support.lab import Lab, data
from tests.support.proxy import TcpProxy
from tests.support.waiting import eventually
from towline.sandbox import Certificates, NatsCluster, NatsServer

BEFORE_THE_DEADLINE = 45


def edit_all(lab, kube, value, count=20):
    for index in range(count):
        kit = {"apiVersion": f"{lab.group}/v1", "kind": "Kit", "metadata": {"name": f"k{index}"}}
        kube.apply(kit | {"spec": {"maps": {"a": {"v": value}}}})


def converged(kube, value, count=20):
    def done():
        children = kube.list("ConfigMap", labelSelector="towline.dev/controller")
        return [child["data"] for child in children] == [{"v": value}] * count

    eventually(done, BEFORE_THE_DEADLINE)


@pytest.fixture(scope="module")
def bus():
    with NatsServer() as server:
        yield server


@pytest.fixture(scope="module")
def link(bus):
    with TcpProxy(bus.port) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def lab(install_for_module, admin, bus, link):
    return Lab(install_for_module, admin, NATS_URL=bus.url_at(link.port))


def test_guarantee_8_nats_restarts_empty_with_work_in_its_queues(lab, kube, bus):
    applier = lab.towline.one("applier")
    applier.freeze()
    try:
        edit_all(lab, kube, "1")
        eventually(lambda: lab.towline.metric("watcher", "towline_queue_depth", hop="apply"))
        bus.kill()
        for service in ("watcher", "renderer"):
            process = lab.towline.one(service)
            eventually(lambda: "cannot reach NATS" in process.http("/readyz")[1])  # noqa: B023
        edit_all(lab, kube, "2")
        bus.restart()
    finally:
        applier.thaw()

    converged(kube, "2")
    assert all(process.alive for process in lab.towline.processes)


def test_connections_that_are_cut_in_the_middle_of_work_lose_nothing(lab, kube, link):
    for value in "123":
        edit_all(lab, kube, value)
        link.cut()

    converged(kube, "3")


def test_guarantee_11_no_secret_reaches_the_disk_of_nats(lab, kube, bus):
    lab.make(kube, secret={"password": "never-on-disk"})
    lab.edit(kube)

    def storage():
        streams = on_bus(bus.url, lambda client: client.jetstream().streams_info())
        return [stream.config.storage for stream in streams]

    eventually(lambda: storage() == ["memory"] * 4)  # after a wipe, the claims may come back last
    files = [path.read_bytes() for path in bus.store_dir.rglob("*") if path.is_file()]
    assert not any(b"never-on-disk" in content for content in files)


def test_a_malformed_message_or_one_of_an_unknown_version_is_dropped_and_counted(lab, kube, bus):
    towline = lab.towline
    subjects = {
        "renderer": f"towline.render.{towline.namespace}.lab-kit.dev",
        "applier": f"towline.apply.{towline.namespace}.lab-kit",
        "status-patcher": f"towline.status.{towline.namespace}.lab-kit",
    }
    payloads = [b"", b"\xc1 not a message", b"\x91" * 100_000, msgspec.msgpack.encode({"v": 99})]

    async def publish(client):
        for subject in subjects.values():
            for payload in payloads:
                await client.jetstream().publish(subject, payload)

    on_bus(bus.url, publish)

    def counted():
        dropped = "towline_messages_dropped_total"
        return all(
            towline.metric(service, dropped, reason=reason) == count
            for service in subjects
            for reason, count in {"malformed": 3, "version": 1}.items()
        )

    eventually(counted)
    lab.make(kube, maps={"a": {}})


@pytest.mark.long
def test_one_node_of_three_dies(install, admin, kube):
    with NatsCluster(3) as cluster:
        lab = Lab(install, admin, NATS_URL=cluster.url)
        edit_all(lab, kube, "1")
        converged(kube, "1")
        info = on_bus(cluster.url, lambda client: client.jetstream().stream_info("TOWLINE_APPLY"))
        assert info.config.num_replicas == 3

        async def name(client):
            return client._server_info["server_name"]

        (leader,) = (s for s in cluster.servers if on_bus(s.url, name) == info.cluster.leader)
        edit_all(lab, kube, "2")
        leader.kill()
        edit_all(lab, kube, "3")

        converged(kube, "3")


def test_nats_over_tls_with_a_certificate_and_a_password(install, admin, kube, tmp_path):
    certificates = Certificates.create(tmp_path)
    config = f"""
        tls {{
          cert_file: "{certificates.server_cert}"
          key_file: "{certificates.server_key}"
          ca_file: "{certificates.ca}"
          verify: true
        }}
        authorization {{ user: towline, password: "open-sesame" }}
    """
    with NatsServer(config=config) as server:
        lab = Lab(
            install,
            admin,
            ("run",),
            NATS_URL=f"tls://127.0.0.1:{server.port}",
            NATS_CA=certificates.ca,
            NATS_CERT=certificates.client_cert,
            NATS_KEY=certificates.client_key,
            NATS_USER="towline",
            NATS_PASSWORD="open-sesame",
        )
        lab.make(kube, maps={"a": {}})

        stranger = lab.towline.start("renderer", NATS_PASSWORD="wrong-guess")
        eventually(lambda: "Authorization Violation" in stranger.http("/readyz")[1])
        assert "wrong-guess" not in stranger.log


def test_a_collector_that_hangs_stops_no_reconcile_and_otlp_reaches_one_that_works(
    install, admin, kube
):
    services = set()

    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for spans in ExportTraceServiceRequest.FromString(body).resource_spans:
                tags = {each.key: each.value.string_value for each in spans.resource.attributes}
                services.add(tags["service.name"])
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector,
        TcpProxy(collector.server_port) as proxy,
    ):
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{proxy.port}"
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": 50}
        lab = Lab(install, admin, ("run",), **variables)
        lab.make(kube, maps={"a": {}})
        eventually(lambda: services == {f"towline-{service}" for service in SERVICES})

        proxy.freeze()
        for value in "123":
            lab.edit(kube, maps={"a": {"v": value}})
            data(kube, "kit-a", {"v": value})

        assert lab.towline.one("run").stop() == 0
        collector.shutdown()
