"""Where the cluster is and who we are, from a kubeconfig or from inside a Pod.

kubernetes-asyncio reads the configuration and runs any credential plugin. Reading it all again is
how every kind of credential is renewed: a token file, an exec plugin, a client certificate.
"""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from towline.kube.loaders import loaders
from towline.protocol.errors import TowlineError


@dataclass(frozen=True)
class Credentials:
    server: str
    context: str | None
    authorization: str
    tls: ssl.SSLContext
    tls_material: tuple[object, ...]
    server_name: str | None
    proxy: str | None


async def load(kubeconfig: str | None, earlier: Credentials | None = None) -> Credentials:
    """With `earlier`, stay on its context: `kubectl config use-context` must not move us."""
    config, configuration = loaders()
    found = configuration()
    context = earlier.context if earlier else None
    in_cluster = not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ
    paths = kubeconfig or str(Path.home() / ".kube" / "config")
    if not in_cluster and not any(map(os.path.exists, paths.split(os.pathsep))):
        raise TowlineError(f"there is no kubeconfig at {paths}; set KUBECONFIG or --kubeconfig")
    try:
        if in_cluster:
            config.load_incluster_config(client_configuration=found)
        else:
            loader = await config.load_kube_config(
                paths, context, client_configuration=found, persist_config=False
            )
            context = loader.current_context["name"]
        files = (found.ssl_ca_cert, found.cert_file, found.key_file)
        material = (found.verify_ssl, *map(_content, files))
        tls = earlier.tls if earlier and earlier.tls_material == material else _tls(found)
    except Exception as error:  # the library raises whatever a malformed file makes it raise
        source = "the Pod's service account" if in_cluster else f"the kubeconfig {paths}"
        cause = getattr(error, "problem", None) or error  # a YAML error would quote the file
        raise TowlineError(f"cannot use {source}: {cause}") from None
    server = found.host.rstrip("/")
    if earlier and server != earlier.server:
        raise TowlineError(f"the kubeconfig now names {server}; restart to move to that cluster")
    authorization = found.api_key.get("BearerToken", "").strip()
    return Credentials(
        server, context, authorization, tls, material, found.tls_server_name, found.proxy
    )


def _content(path: str | None) -> bytes:
    return Path(path).read_bytes() if path else b""


def _tls(found: Any) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # older clusters' authorities fail it
    if not found.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    if found.cert_file:
        tls.load_cert_chain(found.cert_file, found.key_file)
    return tls
