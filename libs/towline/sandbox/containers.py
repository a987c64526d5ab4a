"""The sandbox's parts as containers, in docker-compose.yml's images, through testcontainers.

The cluster is k3s with no node, given the sandbox's own users and kubelet stand-in, so it behaves
as the programs do. The Docker engine must publish ports on this machine's loopback.
"""

import contextlib
import dataclasses
import http.client
import json
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient

from towline.sandbox.binaries import say
from towline.sandbox.certificates import Certificates
from towline.sandbox.control_plane import AUDIT_POLICY, CONTROLLERS, ControlPlane
from towline.sandbox.errors import SandboxError
from towline.sandbox.jaeger import Jaeger
from towline.sandbox.nats import MAX_PAYLOAD, NatsServer
from towline.sandbox.part import Part, answers
from towline.sandbox.ports import HOST, free_port
from towline.sandbox.workspace import START_TIMEOUT

IMAGES = {
    "kubernetes": "rancher/k3s:v1.34.3-k3s1",
    "nats": "nats:2.11.15-alpine3.22",
    "jaeger": "jaegertracing/jaeger:2.11.0",
}

_one_at_a_time = threading.Lock()
"""testcontainers starts its reaper on first use, and not safely from several threads."""


def engine_problem() -> str:
    """Why no container can be started, or ""."""
    try:
        with contextlib.closing(DockerClient(timeout=10).client) as client:
            client.ping()
    except Exception as error:  # the client passes on the errors of each library beneath it
        return f"no Docker engine answers: {error}"
    return ""


class _Contained(Part):
    def _run(
        self,
        image: str,
        command: list[str],
        ports: Mapping[int, int],
        files: Mapping[str, str],
        **options: Any,
    ) -> None:
        """`files` are copied to /sandbox: an engine in a virtual machine may not share ours."""
        self._image = image
        try:
            with _one_at_a_time:
                say(f"Starting {image} in Docker. The first time, this pulls it.")
                container = self._container = DockerContainer(image, **options)
                self._workspace.defer(container.stop)
                container.with_command(command)
                # with_bind_ports would listen on every interface. A fixed port outlasts a restart.
                bound: Any = {f"{inner}/tcp": (HOST, outer) for inner, outer in ports.items()}
                container.ports = bound
                for name, text in files.items():
                    container.with_copy_into_container(text.encode(), f"/sandbox/{name}")
                container.start()
        except Exception as error:
            raise SandboxError(f"cannot start {image} in Docker: {error}") from error

    def _restart(self) -> None:
        self._container.get_wrapped_container().restart(timeout=0)

    def _wait_until(self, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        running = self._container.get_wrapped_container()
        while True:
            running.reload()
            if running.status == "exited" or time.monotonic() > deadline:
                tail = running.logs(tail=20).decode(errors="replace")
                raise SandboxError(f"{self._image} did not start. The end of its log:\n{tail}")
            if ready():
                return
            time.sleep(0.25)

    def _wait_for(self, port: int, path: str) -> None:
        self._wait_until(lambda: answers(http.client.HTTPConnection(HOST, port, timeout=5), path))


class ContainerControlPlane(_Contained, ControlPlane):
    def restart_api_server(self) -> None:
        self._restart()
        self._wait_until(self._ready)

    def restart_controller_manager(self) -> None:
        """It is one process with the API server. Its collector finds new kinds within 30 s."""

    def _start(self) -> None:
        files = {"tokens.csv": self._token_file()}
        api_server = [
            "token-auth-file=/sandbox/tokens.csv",
            "enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
        ]
        volumes = []
        if self._with_audit:
            quiet = [
                {"level": "None", "users": ["system:k3s-supervisor", "system:k3s-controller"]},
                {"level": "None", "userGroups": ["system:serviceaccounts:kube-system"]},
            ]
            policy = AUDIT_POLICY | {"rules": [*quiet, *AUDIT_POLICY["rules"]]}
            files["audit-policy.json"] = json.dumps(policy)
            self.audit_log.touch()  # so that it is ours to read, not root's
            volumes = [(str(self.directory), "/audit", "rw")]
            api_server += [
                "audit-policy-file=/sandbox/audit-policy.json",
                f"audit-log-path=/audit/{self.audit_log.name}",
                "audit-log-mode=blocking",
                "audit-log-maxsize=1000000",
            ]
        command = [
            "server",
            "--disable-agent",
            "--disable-scheduler",
            "--disable-cloud-controller",
            "--disable-helm-controller",
            "--disable=coredns,local-storage,metrics-server,servicelb,traefik",
            "--egress-selector-mode=disabled",
            f"--kube-controller-manager-arg=controllers={CONTROLLERS}",
            *(f"--kube-apiserver-arg={each}" for each in api_server),
        ]
        self.port = free_port()
        self._run(IMAGES["kubernetes"], command, {6443: self.port}, files, volumes=volumes)
        self._wait_until(self._authority)

        # Clients trust k3s's authority, and ours too, for the proxies that stand in front of it.
        ours = Certificates.create(self._workspace.folder("control-plane"))
        both = self.directory / "authorities.crt"
        both.write_bytes(ours.ca.read_bytes() + self._authority())
        self.certificates = dataclasses.replace(ours, ca=both)
        self.kubeconfig = self.write_kubeconfig(self.directory / "kubeconfig")
        self._wait_until(self._ready)

    def _authority(self) -> bytes:
        found = self._container.exec(["cat", "/var/lib/rancher/k3s/server/tls/server-ca.crt"])
        return b"" if found.exit_code else bytes(found.output)

    def _ready(self) -> bool:
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        return self._serves("/readyz") and self._serves(account)


class ContainerNats(_Contained, NatsServer):
    def kill(self) -> None:
        self._container.get_wrapped_container().kill()

    def restart(self) -> None:
        self._restart()
        self._wait_for(self._monitor, "/healthz")

    def _start(self) -> None:
        config = f"max_payload: {MAX_PAYLOAD}\nhttp_port: 8222\njetstream {{}}\n"
        config += f"{self._authorization}\n{self._config}\n"
        self.port, self._monitor = free_port(), free_port()
        command = ["nats-server", "--config=/sandbox/nats.conf"]
        ports = {4222: self.port, 8222: self._monitor}
        self._run(IMAGES["nats"], command, ports, {"nats.conf": config})
        self._wait_for(self._monitor, "/healthz")


class ContainerJaeger(_Contained, Jaeger):
    def _start(self) -> None:
        ui, zipkin = free_port(), free_port()
        self._ports = {"query.http-server.host-port": ui, "collector.zipkin.host-port": zipkin}
        self._run(IMAGES["jaeger"], [], {16686: ui, 9411: zipkin}, {})
        self._wait_for(ui, "/api/services")
