"""Which proxy leads to the API server, by kubectl's rules.

The standard library's differ: they send loopback to the proxy, and know no range in NO_PROXY.
"""

import contextlib
import ipaddress
from collections.abc import Mapping

from yarl import URL

from towline.kube.kubeconfig import KubeconfigError


def proxy_for(server: URL, proxy_url: str, environ: Mapping[str, str]) -> URL | None:
    """The cluster's `proxy-url` if it has one, else what the environment says."""

    def variable(name: str) -> str:
        return environ.get(name) or environ.get(name.lower(), "")

    source, text = "proxy-url", proxy_url
    if not text:
        source = f"{server.scheme.upper()}_PROXY"
        text = variable(source)
        direct = ["localhost", "127.0.0.0/8", "::1", *variable("NO_PROXY").lower().split(",")]
        if not text or any(_matches(entry.strip(), server) for entry in direct):
            return None
    try:
        proxy = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        raise KubeconfigError(f"{source} is not a URL") from None
    if proxy.scheme not in ("http", "https", "socks5", "socks5h") or not proxy.host:
        raise KubeconfigError(f"{source} is a {proxy.scheme} proxy; use http, https or socks5")
    return proxy


def _matches(entry: str, server: URL) -> bool:
    host = server.host or ""
    if entry == "*":
        return True
    name, _, port = entry.rpartition(":")
    if port.isdecimal() and (":" not in name or name.endswith("]")):
        if int(port) != server.port:
            return False
        entry = name.strip("[]")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = entry.removeprefix("*")
        return bool(domain) and (host == domain or host.endswith(f".{domain.removeprefix('.')}"))
    with contextlib.suppress(ValueError):
        return address in ipaddress.ip_network(entry, strict=False)
    return False
