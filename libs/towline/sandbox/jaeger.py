"""Jaeger, with traces in memory. It takes Zipkin JSON, because the packaged version has no OTLP."""

import http.client

from towline.sandbox.binaries import find_binary
from towline.sandbox.part import Part, answers
from towline.sandbox.ports import HOST, free_port, on_free_ports

MAX_TRACES = 100_000

# Every listener, wanted or not: one that is left out binds its usual port on all interfaces.
_LISTENERS = (
    "admin.http.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "collector.zipkin.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
    "query.grpc-server.host-port",
    "query.http-server.host-port",
)


class Jaeger(Part):
    @property
    def url(self) -> str:
        """The UI. The query API is under /api."""
        return f"http://{HOST}:{self._ports['query.http-server.host-port']}"

    @property
    def zipkin_endpoint(self) -> str:
        return f"http://{HOST}:{self._ports['collector.zipkin.host-port']}/api/v2/spans"

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def env(self) -> dict[str, str]:
        """The standard OpenTelemetry variables that send a process's spans here."""
        return {
            "OTEL_TRACES_EXPORTER": "zipkin",
            "OTEL_EXPORTER_ZIPKIN_ENDPOINT": self.zipkin_endpoint,
        }

    def _start(self) -> None:
        on_free_ports(self._launch)

    def _launch(self) -> None:
        self._ports = {flag: free_port() for flag in _LISTENERS}
        flags = [f"--{flag}={HOST}:{port}" for flag, port in self._ports.items()]
        self._process = self._workspace.spawn(
            "jaeger",
            [find_binary("jaeger-all-in-one"), f"--memory.max-traces={MAX_TRACES}", *flags],
        )

        def serves(listener: str, path: str) -> bool:
            return answers(http.client.HTTPConnection(HOST, self._ports[listener], timeout=5), path)

        self._process.wait_until(
            lambda: (
                serves("admin.http.host-port", "/")
                and serves("query.http-server.host-port", "/api/services")
            )
        )
