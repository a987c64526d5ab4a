"""Running a kubeconfig's credential plugin as kubectl runs it.

kubernetes-asyncio's runner passes no cluster, and hides the plugin's prompts until it has ended.
"""

import asyncio
import base64
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from towline.kube.kubeconfig import Cluster, Exec, KubeconfigError

_EXTENSION = "client.authentication.k8s.io/exec"
_MARGIN = timedelta(minutes=2)
"""More than the time between two renewals, so that no credential lapses in use."""


class ExecStatus(Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, Meta(tz=True)] | None = None

    @property
    def expiring(self) -> bool:
        end = self.expiration_timestamp
        return end is not None and end < datetime.now(UTC) + _MARGIN


class _ExecCredential(Struct, rename="camel"):
    api_version: str
    status: ExecStatus


async def run(plugin: Exec, cluster: Cluster) -> ExecStatus:
    name = f"the exec plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and bool(sys.stdin and sys.stdin.isatty())
    if plugin.interactive_mode == "Always" and not interactive:
        raise KubeconfigError(f"{name} has interactiveMode: Always, and there is no terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    env = os.environ | {each.name: each.value for each in plugin.env}
    env["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=env,
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except OSError as error:
        hint = plugin.install_hint.strip()
        raise KubeconfigError(f"cannot run {name}: {error.strerror}\n{hint}".strip()) from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise KubeconfigError(f"{name} ended with status {process.returncode}")
    return _status(output, plugin.api_version, name)


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    info: dict[str, Any] = msgspec.to_builtins(cluster)
    if path := info.pop("certificate-authority", None):
        info["certificate-authority-data"] = base64.b64encode(Path(path).read_bytes()).decode()
    info.pop("extensions", None)
    info["config"] = next((e.extension for e in cluster.extensions if e.name == _EXTENSION), None)
    return info


def _status(output: bytes, api_version: str, name: str) -> ExecStatus:
    try:
        answer = msgspec.json.decode(output, type=_ExecCredential)
    except msgspec.DecodeError as error:
        raise KubeconfigError(f"{name} printed no ExecCredential: {error}") from None
    status = answer.status
    if answer.api_version != api_version:
        raise KubeconfigError(f"{name} answered in {answer.api_version}, not in {api_version}")
    if bool(status.client_certificate_data) != bool(status.client_key_data):
        raise KubeconfigError(f"{name} gave only one of a certificate and its key")
    if not (status.token or status.client_key_data):
        raise KubeconfigError(f"{name} gave neither a token nor a certificate")
    return status
