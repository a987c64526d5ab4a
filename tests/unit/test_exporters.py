"""The standard OpenTelemetry variables, judged by what reaches a collector."""

import http.server
import json
import os
import threading

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from towline.protocol.errors import TowlineError
from towline.telemetry import exporters
from towline.telemetry.tracing import exporter_names


@pytest.fixture
def export(monkeypatch):
    """Sends one span under those variables. Returns each request's content type and body."""
    received = []

    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append((self.headers["Content-Type"], body))
            self.send_response(200)
            self.end_headers()

    def run(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"OTEL_{name}", value)
        provider = exporters.make_provider("towline-watcher", exporter_names(), scrubbed=False)
        provider.get_tracer("tests").start_span("one", attributes={"long": "x" * 500}).end()
        provider.shutdown()
        return received

    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "otlp")
    with http.server.HTTPServer(("127.0.0.1", 0), Collector) as server:
        for kind in ("OTLP", "ZIPKIN"):
            address = f"http://127.0.0.1:{server.server_port}"
            monkeypatch.setenv(f"OTEL_EXPORTER_{kind}_ENDPOINT", address)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield run
        server.shutdown()


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({}, "towline-watcher"),
        ({"SERVICE_NAME": ""}, "towline-watcher"),
        ({"SERVICE_NAME": "shop"}, "shop"),
        ({"RESOURCE_ATTRIBUTES": "team=a,service.name=shop"}, "shop"),
        ({"RESOURCE_ATTRIBUTES": "service.name=other", "SERVICE_NAME": "shop"}, "shop"),
    ],
)
def test_a_standard_variable_names_the_service(export, variables, name):
    ((_, body),) = export(**variables)
    (spans,) = ExportTraceServiceRequest.FromString(body).resource_spans
    tags = {each.key: each.value.string_value for each in spans.resource.attributes}
    assert (tags["service.name"], tags["towline.service"]) == (name, "towline-watcher")


@pytest.mark.parametrize("name", ["zipkin", "zipkin_json", " Zipkin_JSON ,zipkin,"])
def test_zipkin_answers_to_both_its_names_and_keeps_long_tags(export, name):
    ((content_type, body),) = export(TRACES_EXPORTER=name)
    assert content_type == "application/json" and len(json.loads(body)[0]["tags"]["long"]) == 500


def test_any_installed_exporter_is_found_by_its_entry_point(export, tmp_path, monkeypatch, capsys):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(
        "[opentelemetry_traces_exporter]\nmine = my_exporter:Mine\nbroken = my_exporter:Absent\n"
    )
    (tmp_path / "my_exporter.py").write_text(
        "from opentelemetry.sdk.trace.export import SpanExporter\n"
        "class Mine(SpanExporter):\n"
        "    def export(self, spans): print('exported', spans[0].name)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    assert len(export(TRACES_EXPORTER="mine,otlp_proto_http")) == 1
    assert "exported one" in capsys.readouterr().out
    with pytest.raises(TowlineError, match="cannot start the exporter broken"):
        export(TRACES_EXPORTER="broken")


@pytest.mark.parametrize(
    ("variables", "says"),
    [
        ({"EXPORTER_OTLP_PROTOCOL": "http/json"}, "install opentelemetry-exporter-otlp-json-http"),
        ({"EXPORTER_OTLP_TRACES_PROTOCOL": "http"}, 'TRACES_PROTOCOL is "http"; use one of'),
        ({"TRACES_EXPORTER": "jaeger"}, 'has "jaeger"; install it, or use one of .*zipkin_json'),
    ],
)
def test_what_cannot_be_sent_as_asked_is_refused(export, variables, says):
    with pytest.raises(TowlineError, match=says):
        export(**variables)
