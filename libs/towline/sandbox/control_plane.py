"""A real Kubernetes control plane with no nodes: etcd, the API server, the controller manager.

Three users share the `system:masters` group: the caller's, the controller manager's and the
sandbox's own. They differ only so that the audit log can leave the last two out.
"""

import http.client
import json
import secrets
import ssl
import subprocess
from pathlib import Path
from typing import Any

from towline.sandbox.binaries import find_binary
from towline.sandbox.certificates import Certificates, write_private
from towline.sandbox.part import Part, answers
from towline.sandbox.ports import HOST, free_port, on_free_ports
from towline.sandbox.workspace import Process

ADMIN = "towline-admin"
_CONTROLLER_MANAGER = "system:kube-controller-manager"
_SANDBOX = "system:towline-sandbox"

AUDIT_POLICY: dict[str, Any] = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["system:apiserver", _CONTROLLER_MANAGER, _SANDBOX]},
        {"level": "Metadata"},
    ],
}

# With no nodes, these would evict or collect the Pods. The short names work in every version.
CONTROLLERS = "*,-nodelifecycle,-podgc"


class ControlPlane(Part):
    port: int
    certificates: Certificates
    kubeconfig: Path

    def __init__(self, *, controller_manager: bool = True, audit: bool = False) -> None:
        self._with_controller_manager = controller_manager
        self._with_audit = audit
        self._tokens = {
            user: secrets.token_hex(16) for user in (ADMIN, _CONTROLLER_MANAGER, _SANDBOX)
        }
        self._processes: dict[str, Process] = {}

    @property
    def url(self) -> str:
        return f"https://{HOST}:{self.port}"

    @property
    def token(self) -> str:
        """The bearer token of the cluster's administrator."""
        return self._tokens[ADMIN]

    @property
    def unaudited_token(self) -> str:
        """An administrator's token whose requests stay out of the audit log."""
        return self._tokens[_SANDBOX]

    @property
    def ca_file(self) -> Path:
        return self.certificates.ca

    @property
    def audit_log(self) -> Path:
        """JSON lines. The file exists only with `audit=True`."""
        return self.directory / "audit.log"

    @property
    def pids(self) -> dict[str, int]:
        """Process ids, by the name of the program."""
        return {name: process.pid for name, process in self._processes.items()}

    def ssl_context(self) -> ssl.SSLContext:
        """A client's context that trusts this API server."""
        return ssl.create_default_context(cafile=self.ca_file)

    def write_kubeconfig(
        self, path: Path | str, *, token: str | None = None, server: str | None = None
    ) -> Path:
        """Write a kubeconfig for this cluster: by default direct, and as its administrator."""
        name = "towline-sandbox"
        cluster = {"server": server or self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": self.token if token is None else token}}],
        }
        return write_private(Path(path), json.dumps(config, indent=2) + "\n")

    def restart_api_server(self) -> None:
        """Kill the API server and wait for a new one, on the same port and with the same data."""
        self._processes["kube-apiserver"].kill()
        on_free_ports(self._start_api_server)

    def restart_controller_manager(self) -> None:
        """Return once a new controller manager's garbage collector knows every current kind.

        A running one looks for new CRDs only every 30 s, and no flag changes that.
        """
        if running := self._processes.get("kube-controller-manager"):
            running.kill()
        self._start_controller_manager()

    def _start(self) -> None:
        self._files = self._workspace.folder("control-plane")
        self.certificates = Certificates.create(self._files)
        write_private(self._files / "tokens.csv", self._token_file())
        (self._files / "audit-policy.json").write_text(json.dumps(AUDIT_POLICY))

        def start_api_server() -> None:
            self.port = free_port()
            self._start_api_server()

        on_free_ports(self._start_etcd)
        on_free_ports(start_api_server)
        self.kubeconfig = self.write_kubeconfig(self.directory / "kubeconfig")
        if self._with_controller_manager:
            self._start_controller_manager()

    def _token_file(self) -> str:
        return "".join(
            f"{key},{user},{user},system:masters\n" for user, key in self._tokens.items()
        )

    def _serves(self, path: str) -> bool:
        connection = http.client.HTTPSConnection(
            HOST, self.port, timeout=5, context=self.ssl_context()
        )
        return answers(connection, path, Authorization=f"Bearer {self.unaudited_token}")

    def _spawn(self, name: str, *flags: str) -> Process:
        self._processes[name] = self._workspace.spawn(name, [find_binary(name), *flags])
        return self._processes[name]

    def _start_etcd(self) -> None:
        self._etcd_url, peer_url = (f"https://{HOST}:{free_port()}" for _ in range(2))
        mutual_tls = [
            f"cert-file={self.certificates.server_cert}",
            f"key-file={self.certificates.server_key}",
            f"trusted-ca-file={self.certificates.ca}",
            "client-cert-auth",
        ]
        self._spawn(
            "etcd",
            f"--data-dir={self._files / 'etcd'}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            *(f"--{port}{flag}" for port in ("", "peer-") for flag in mutual_tls),
            # A lone member waits out part of an election before it serves.
            "--heartbeat-interval=50",
            "--election-timeout=250",
            *_etcd_accepts("--unsafe-no-fsync"),
            # An old etcd can't be asked for a watch's progress. Unless it volunteers it, the API
            # server's cache of a quiet kind looks stale, and a watch with no version gets 504.
            *_etcd_accepts("--experimental-watch-progress-notify-interval=2s"),
        ).wait_for_output("ready to serve client requests")

    def _start_api_server(self) -> None:
        certificates = self.certificates
        flags = [
            f"--etcd-servers={self._etcd_url}",
            f"--etcd-cafile={certificates.ca}",
            f"--etcd-certfile={certificates.client_cert}",
            f"--etcd-keyfile={certificates.client_key}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={certificates.server_cert}",
            f"--tls-private-key-file={certificates.server_key}",
            f"--client-ca-file={certificates.ca}",
            f"--token-auth-file={self._files / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={certificates.server_key}",
            f"--service-account-signing-key-file={certificates.server_key}",
            "--service-cluster-ip-range=10.96.0.0/14",
            "--allow-privileged",
        ]
        if not self._with_controller_manager:
            # Nothing would create the default ServiceAccount, without which no Pod is admitted.
            flags.append("--disable-admission-plugins=ServiceAccount")
        if self._with_audit:
            flags += [
                f"--audit-policy-file={self._files / 'audit-policy.json'}",
                f"--audit-log-path={self.audit_log}",
                "--audit-log-mode=blocking",
                "--audit-log-maxsize=1000000",  # MB: never rotate, as readers keep offsets
            ]
        self._spawn("kube-apiserver", *flags).wait_until(
            lambda: self._serves("/readyz") and self._serves("/api/v1/namespaces/default")
        )

    def _start_controller_manager(self) -> None:
        kubeconfig = self.write_kubeconfig(
            self._files / "controller-manager.kubeconfig", token=self._tokens[_CONTROLLER_MANAGER]
        )
        self._spawn(
            "kube-controller-manager",
            f"--kubeconfig={kubeconfig}",
            f"--controllers={CONTROLLERS}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
            f"--root-ca-file={self.ca_file}",
            f"--service-account-private-key-file={self.certificates.server_key}",
            # The default is under /usr/libexec, and is created if it is missing.
            f"--flex-volume-plugin-dir={self._files / 'volume-plugins'}",
        ).wait_for_output("Proceeding to collect garbage")


def _etcd_accepts(flag: str) -> list[str]:
    """The flag if this etcd knows it, else nothing. Its --help doesn't list them all."""
    probe = subprocess.run([find_binary("etcd"), flag, "--version"], capture_output=True)
    return [flag] if probe.returncode == 0 else []
