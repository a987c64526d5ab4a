"""docker-compose.yml, as Compose reads it, with its commands run as local processes."""

import http.server
import json
import subprocess
import threading
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.installation import ROOT, SERVICES, clean_env
from tests.support.waiting import eventually
from tests.support.workloads import Processes, http_get, relocate
from towline.sandbox import find_binary, free_port

WEB_APP = "example.com/v1/WebApp"


def config(*more_files, **variables):
    files = [f"--file={each}" for each in ("docker-compose.yml", *more_files)]
    command = [find_binary("docker-compose"), *files, "config", "--format=json"]
    done = subprocess.run(
        command, cwd=ROOT, env=clean_env(**variables), text=True, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.fixture(scope="module")
def services():
    return config()


@pytest.fixture
def collector():
    """An OTLP/HTTP receiver, as the sandbox's Jaeger has none: its port, and who has sent spans."""
    senders = set()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            assert self.path == "/v1/traces"
            for spans in ExportTraceServiceRequest.FromString(body).resource_spans:
                found = {each.key: each.value for each in spans.resource.attributes}
                senders.add(found["service.name"].string_value)
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, senders
        server.shutdown()


def test_images_are_pinned_and_ports_bind_to_loopback(services):
    for name, service in services.items():
        assert service["image"].partition(":")[2].lstrip("v")[0].isdigit(), name
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", [])), name


def test_each_service_waits_for_its_dependencies_to_be_healthy_or_done(services):
    for service in services.values():
        for name, dependency in service.get("depends_on", {}).items():
            wanted = "healthy" if "healthcheck" in services[name] else "completed_successfully"
            assert dependency["condition"] == f"service_{wanted}"


def test_whatever_stays_up_is_restarted(services):
    for name, service in services.items():
        assert ("healthcheck" in service) == (service.get("restart") == "unless-stopped"), name


@pytest.mark.parametrize(("variables", "port"), [({}, 14443), ({"CLUSTER_PORT": 7000}, 7000)])
def test_the_cluster_avoids_docker_desktops_port_and_can_be_given_another(variables, port):
    cluster = config(**variables)["kubernetes"]
    assert [(p["published"], p["target"]) for p in cluster["ports"]] == [(str(port), port)]
    assert f"--https-listen-port={port}" in cluster["command"]


def test_nothing_stops_a_service_from_being_scaled(services):
    for name in SERVICES:
        assert not {"container_name", "ports", "network_mode"} & services[name].keys()


def test_the_renderer_has_no_kubeconfig(services):
    assert [each["target"] for each in services["renderer"]["volumes"]] == ["/app"]


def test_it_can_be_pointed_at_another_operator_and_cluster(tmp_path):
    services = config(
        "deploy/compose.own-cluster.yml",
        CLUSTER_KUBECONFIG=tmp_path / "kubeconfig",
        OPERATOR_DIR=tmp_path,
        OPERATOR_TARGET="mine.py",
        OPERATOR_IMAGE="mine:1",
    )

    assert "kubernetes" not in services
    assert services["kubeconfig"]["volumes"][0]["source"] == str(tmp_path / "kubeconfig")
    for name in ("install", "renderer"):
        assert (services[name]["image"], services[name]["command"]) == ("mine:1", [name, "mine.py"])
        assert services[name]["volumes"][-1]["source"] == str(tmp_path)


def test_its_commands_run_the_example_with_three_appliers(services, kube, collector, tmp_path):
    cluster, (otlp, senders) = kube.control_plane, collector
    client, monitor = free_port(), free_port()
    addresses = {
        "nats:4222": f"127.0.0.1:{client}",
        "--port=4222": f"--port={client}",
        "8222": monitor,
        "jaeger:4318": f"127.0.0.1:{otlp}",
        "//kubernetes:": "//localhost:",
        '"/data"': f'"{tmp_path}/data"',
    }
    # What the kubernetes service would have written. Its copy names it by another name.
    stand_ins = {"kubeconfig": tmp_path / "kube", str(ROOT / ".compose"): tmp_path / "host"}
    for folder in stand_ins.values():
        folder.mkdir()
    cluster.write_kubeconfig(tmp_path / "host/kubeconfig.yaml")

    def start(name, command=None, port=None):
        service = services[name]
        mounts = {v["target"]: stand_ins.get(v["source"], v["source"]) for v in service["volumes"]}
        workdir = mounts.pop("/app", None)
        if name == "nats":  # one file includes the other, by a relative path
            for target, source in mounts.items():
                mounts[target] = tmp_path / Path(target).name
                mounts[target].write_text(relocate(Path(source).read_text(), addresses))
        places = addresses | {k: v for k, v in mounts.items() if Path(k).suffix}
        places |= {f"{k}/": f"{v}/" for k, v in mounts.items() if not Path(k).suffix}
        env = service.get("environment", {}) | {"TOWLINE_NAMESPACE": f"{kube.namespace}-towline"}
        env |= {"OTEL_BSP_SCHEDULE_DELAY": "100", "no_proxy": "127.0.0.1"}
        if "TOWLINE_HTTP_PORT" in env:
            env["TOWLINE_HTTP_PORT"] = str(port)
        of_image = ["towline"] if service["image"].startswith("towline:") else []
        command = command or [*(service.get("entrypoint") or of_image), *service["command"]]
        return processes.start(command, env, places, workdir)

    def healthy(name, port):
        return start(name, services[name]["healthcheck"]["test"][1:], port).wait() == 0

    with Processes(tmp_path) as processes:
        nats_health = relocate(services["nats"]["healthcheck"]["test"][-1], addresses)
        processes.wait_for(start("nats"), lambda: http_get(nats_health))
        assert start("kubeconfig").wait() == 0, processes.log
        assert f"https://localhost:{cluster.port}" in (tmp_path / "kube/config").read_text()
        assert start("install").wait() == 0, processes.log
        assert not healthy("watcher", free_port())
        replicas = [(name, free_port()) for name in (*SERVICES, "applier", "applier")]
        started = [start(name, port=port) for name, port in replicas]
        for process, (name, port) in zip(started, replicas, strict=True):
            processes.wait_for(
                process, lambda port=port: http_get(f"http://127.0.0.1:{port}/readyz")
            )
            assert healthy(name, port)

        kube.create(WEB_APP, "shop", spec={"image": "nginx"})
        kube.ready(WEB_APP, "shop")
        eventually(lambda: senders == {f"towline-{name}" for name in SERVICES})
        assert "iolation" not in processes.log
