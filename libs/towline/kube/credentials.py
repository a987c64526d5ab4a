"""Where the cluster is and who we are, from a kubeconfig or from inside a Pod.

kubernetes-asyncio turns the chosen context into a token and TLS files. Reading it all again is how
every kind of credential is renewed: a token file, an exec plugin, a client certificate.
"""

import base64
import json
import os
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import load_kube_config_from_dict
from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader
from yarl import URL

from towline.k8s.tls import client_context
from towline.kube import exec_plugin, kubeconfig
from towline.kube.curl import Route
from towline.kube.exec_plugin import ExecStatus
from towline.kube.kubeconfig import AuthProvider, Cluster, Context, KubeconfigError, User
from towline.kube.proxies import proxy_for
from towline.protocol.errors import TowlineError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_IN_POD = ""
"""The name of the context that a Pod's service account stands for."""


@dataclass(frozen=True, repr=False)
class Credentials:
    context: Context
    server: str
    headers: list[tuple[str, str]]
    route: Route
    from_plugin: ExecStatus | None

    @cached_property
    def header_lines(self) -> list[bytes]:
        return [f"{name}: {value}".encode() for name, value in self.headers]

    @property
    def destination(self) -> str:
        name, user = self.context.name, self.context.user.as_user
        source = "the Pod's service account" if name == _IN_POD else f'the context "{name}"'
        return f"{source} at {self.server}" + (f', as "{user}"' if user else "")


async def load(
    paths: str | None,
    context: str | None = None,
    earlier: Credentials | None = None,
    *,
    refused: bool = False,
) -> Credentials:
    """With `earlier`, stay on its context: `kubectl config use-context` must not move us.

    `refused` says that the server has turned `earlier` down, so a plugin's answer is not reused.
    """
    name = earlier.context.name if earlier else context or None
    source = f"the kubeconfig {kubeconfig.search_path(paths)}"
    try:
        files = [] if name == _IN_POD else kubeconfig.read_all(kubeconfig.search_path(paths))
        chosen = paths or name or any(file.current_context for file in files)
        if not chosen and os.environ.get("KUBERNETES_SERVICE_HOST"):
            source = "the Pod's service account"
            found = _in_pod(earlier)
        elif files:
            found = await _in_context(kubeconfig.select(files, name), earlier, refused)
        else:
            found = None
    except Exception as error:  # the library raises whatever a malformed value makes it raise
        raise TowlineError(f"cannot use {source}: {error}") from None
    if found is None:
        where = kubeconfig.search_path(paths)
        raise TowlineError(f"there is no kubeconfig at {where}; set KUBECONFIG or --kubeconfig")
    if earlier and found.server != earlier.server:
        raise TowlineError(
            f"the kubeconfig now names {found.server}; restart to move to that cluster"
        )
    return found


def _in_pod(earlier: Credentials | None) -> Credentials:
    loaded = Configuration()
    token, authority = str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt")
    InClusterConfigLoader(token, authority).load_and_set(loaded)
    file = SERVICE_ACCOUNT / "namespace"
    namespace = file.read_text().strip() if file.exists() else "default"
    return _assemble(
        Context(_IN_POD, Cluster(str(loaded.host)), User(), namespace), loaded, earlier
    )


async def _in_context(context: Context, earlier: Credentials | None, refused: bool) -> Credentials:
    user, from_plugin = context.user, None
    static: dict[str, Any] = msgspec.to_builtins(
        msgspec.structs.replace(user, exec=None, auth_provider=None)
    )
    if not context.cluster.server.startswith("https://"):
        static = {}  # kubectl sends no credential in the clear
    elif user.token_file:
        static.pop("token", None)
    elif user.auth_provider and not user.token:
        static["token"] = _id_token(user.auth_provider)
    elif user.exec and not (user.token or user.username or user.has_certificate):
        if earlier and earlier.context == context and not refused:
            from_plugin = earlier.from_plugin
        if from_plugin is None or from_plugin.expiring:
            from_plugin = await exec_plugin.run(user.exec, context.cluster)
        static = {"token": from_plugin.token or ""}
        if from_plugin.client_certificate_data and from_plugin.client_key_data:
            static["client-certificate-data"] = _base64(from_plugin.client_certificate_data)
            static["client-key-data"] = _base64(from_plugin.client_key_data)
    only = {
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": msgspec.to_builtins(context.cluster)}],
        "users": [{"name": "it", "user": static}],
    }
    loaded = Configuration()
    await load_kube_config_from_dict(only, "it", loaded)
    return _assemble(context, loaded, earlier, from_plugin)


def _assemble(
    context: Context,
    loaded: Configuration,
    earlier: Credentials | None,
    from_plugin: ExecStatus | None = None,
) -> Credentials:
    cluster = context.cluster
    server = URL(cluster.server)
    headers = _impersonation(context.user)
    if authorization := loaded.api_key.get("BearerToken", "").strip():
        headers.append(("Authorization", authorization))
    if broken := next((name for name, value in headers if not value.isprintable()), None):
        raise KubeconfigError(f"the value for the header {broken} holds a control character")
    files = (loaded.ssl_ca_cert, loaded.cert_file, loaded.key_file)
    address = f"{server.origin()}{server.raw_path.rstrip('/')}"
    authority, certificate, key = map(_content, files)
    route = Route(
        URL(address, encoded=True),
        cluster.tls_server_name,
        proxy_for(server, cluster.proxy_url, os.environ),
        authority,
        certificate,
        key,
        insecure=cluster.insecure_skip_tls_verify,
        compress=not cluster.disable_compression,
    )
    if earlier is None or earlier.route != route:
        client_context(*files)  # refuses a broken file now, while any earlier ones still work
    return Credentials(context, address, headers, route, from_plugin)


def _impersonation(user: User) -> list[tuple[str, str]]:
    pairs = [("User", user.as_user), ("Uid", user.as_uid)]
    pairs += [("Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        pairs += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    return [(f"Impersonate-{name}", value) for name, value in pairs if value]


def _id_token(provider: AuthProvider) -> str:
    """A refresh is left to kubectl: it spends the refresh token, and the next must be stored."""
    if provider.name != "oidc":
        raise KubeconfigError(
            f'the auth-provider "{provider.name}" has left kubectl; use that cloud\'s exec plugin'
        )
    token = provider.config.get("id-token", "")
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        valid = claims["exp"] > time.time()
    except (LookupError, TypeError, ValueError):
        valid = False
    if not valid:
        raise KubeconfigError(
            "the oidc auth-provider's id-token is absent or has expired; "
            "run any kubectl command to refresh it, or use an exec plugin such as kubelogin"
        )
    return token


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _content(path: str | None) -> bytes:
    return Path(path).read_bytes() if path else b""
