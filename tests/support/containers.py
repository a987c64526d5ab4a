"""The sandbox's parts as containers, for `pytest --containers`, in docker-compose.yml's images.

The cluster is k3s with no node, given the sandbox's own users, audit policy and kubelet stand-in,
so tests see what they would in the sandbox. It needs a Docker engine on this machine.
"""

import contextlib
import dataclasses
import http.client
import json

import docker.errors
import pytest
import yaml
from testcontainers.core.container import DockerContainer

from tests.support.installation import ROOT
from tests.support.waiting import eventually
from towline.sandbox import Certificates, ControlPlane, Jaeger, NatsServer, Sandbox, free_port
from towline.sandbox.control_plane import _AUDIT_POLICY, _CONTROLLERS
from towline.sandbox.nats import MAX_PAYLOAD
from towline.sandbox.part import answers
from towline.sandbox.ports import HOST

_START_SECONDS = 180


class _Contained:
    """Each part is entered by itself, and has one container."""

    _container = None

    def _run(self, service, command, ports, **options):
        services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
        try:
            container = DockerContainer(services[service]["image"], command=command, **options)
        except docker.errors.DockerException as error:
            pytest.exit(f"--containers needs a Docker engine: {error}", returncode=2)
        # with_bind_ports would listen on every interface. A fixed port also outlasts a restart.
        container.ports = {f"{inner}/tcp": (HOST, outer) for inner, outer in ports.items()}
        container.with_volume_mapping(str(self.directory), "/sandbox", "rw")
        self._container = container.start()

    def _restart(self):
        self._container.get_wrapped_container().restart(timeout=0)

    def _stop(self):
        try:
            if self._container:
                self._container.stop()
        finally:
            super()._stop()


class ContainerControlPlane(_Contained, ControlPlane):
    def restart_api_server(self):
        self._restart()
        self._wait()

    def restart_controller_manager(self):
        """It is one process with the API server. Its collector finds new kinds within 30 s."""

    def _start(self):
        rows = (f"{token},{user},{user},system:masters\n" for user, token in self._tokens.items())
        (self.directory / "tokens.csv").write_text("".join(rows))
        quiet = [
            {"level": "None", "users": ["system:k3s-supervisor", "system:k3s-controller"]},
            {"level": "None", "userGroups": ["system:serviceaccounts:kube-system"]},
        ]
        policy = _AUDIT_POLICY | {"rules": quiet + _AUDIT_POLICY["rules"]}
        (self.directory / "audit-policy.json").write_text(json.dumps(policy))
        self.audit_log.touch()  # so that it is ours to read, not root's
        api_server = [
            "token-auth-file=/sandbox/tokens.csv",
            "enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
            "audit-policy-file=/sandbox/audit-policy.json",
            "audit-log-path=/sandbox/audit.log",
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
            f"--kube-controller-manager-arg=controllers={_CONTROLLERS}",
            *(f"--kube-apiserver-arg={each}" for each in api_server),
        ]
        self.port = free_port()
        self._run("kubernetes", command, {6443: self.port})

        def authority():
            found = self._container.exec(["cat", "/var/lib/rancher/k3s/server/tls/server-ca.crt"])
            return found.exit_code == 0 and found.output

        # Clients trust k3s's authority, and ours too, for the proxies that stand in front of it.
        ours = Certificates.create(self._workspace.folder("control-plane"))
        both = self.directory / "authorities.crt"
        both.write_bytes(ours.ca.read_bytes() + eventually(authority, _START_SECONDS))
        self.certificates = dataclasses.replace(ours, ca=both)
        self.kubeconfig = self.write_kubeconfig(self.directory / "kubeconfig")
        self._wait()

    def _wait(self):
        def serves(path):
            context = self.ssl_context()
            connection = http.client.HTTPSConnection(HOST, self.port, timeout=5, context=context)
            return answers(connection, path, Authorization=f"Bearer {self.unaudited_token}")

        account = "/api/v1/namespaces/default/serviceaccounts/default"
        eventually(lambda: serves("/readyz") and serves(account), _START_SECONDS)


class ContainerNats(_Contained, NatsServer):
    def kill(self):
        self._container.get_wrapped_container().kill()

    def restart(self):
        self._restart()
        self._wait()

    def _start(self):
        config = f"max_payload: {MAX_PAYLOAD}\nhttp_port: 8222\njetstream {{}}\n{self._config}\n"
        (self.directory / "nats.conf").write_text(config)
        self.port, self._monitor = free_port(), free_port()
        command = ["nats-server", "--config=/sandbox/nats.conf"]
        self._run("nats", command, {4222: self.port, 8222: self._monitor})
        self._wait()

    def _wait(self):
        _wait_for(self._monitor, "/healthz")


class ContainerJaeger(_Contained, Jaeger):
    def _start(self):
        ui, zipkin = free_port(), free_port()
        self._ports = {"query.http-server.host-port": ui, "collector.zipkin.host-port": zipkin}
        self._run("jaeger", None, {16686: ui, 9411: zipkin})
        _wait_for(ui, "/api/services")


class ContainerSandbox(Sandbox):
    def __init__(self, *, jaeger=False, **options):
        super().__init__(**options)
        self.cluster, self.nats = ContainerControlPlane(), ContainerNats()
        self.jaeger = ContainerJaeger() if jaeger else None
        self._parts = contextlib.ExitStack()

    def _start_parts(self, *parts):
        for part in parts:
            self._parts.enter_context(part)

    def _stop(self):
        with self._parts:
            super()._stop()


def _wait_for(port, path):
    eventually(
        lambda: answers(http.client.HTTPConnection(HOST, port, timeout=5), path), _START_SECONDS
    )
