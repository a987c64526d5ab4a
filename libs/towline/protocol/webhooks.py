"""Where a target's webhooks are served, and the names of what is kept in the cluster for them."""

import ipaddress
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from towline.protocol.errors import TowlineError
from towline.protocol.names import token

PORT = 9443
LOOPBACK_URL = f"https://127.0.0.1:{PORT}"

MAX_ADMISSION_BYTES = 16 * 1024 * 1024
"""One AdmissionReview: an object and its old self, each of which JSON's escapes may swell."""

MAX_CONVERSION_BYTES = 64 * 1024 * 1024
"""One ConversionReview, which may hold a whole page of a list."""

LOOKUP_SECONDS = 3
"""How long the review of a scale waits for the whole object."""

INSTALLATION = "towline.dev/installation"
"""A label on a webhook configuration, and on a CRD that is converted: neither has a namespace."""
CONVERTED_BY = "towline.dev/converted-by"
"""A label on such a CRD: the operator's name."""
MANAGER = "towline-issuer"
"""The field manager of the certificate's Secret, and of each caBundle."""

CONFIGURATIONS = {
    "mutate": "MutatingWebhookConfiguration",
    "validate": "ValidatingWebhookConfiguration",
}
CONFIGURATION_VERSION = "admissionregistration.k8s.io/v1"


class Endpoint(NamedTuple):
    """With no `url`, the renderers are behind a Service."""

    name: str
    namespace: str
    url: str | None = None

    @property
    def service(self) -> str:
        """The Secret has the same name."""
        return token(f"towline-webhook-{self.name}")

    @property
    def configuration(self) -> str:
        return f"{self.name}.{self.namespace}.towline.dev"

    @property
    def host(self) -> str:
        """What the certificate must name."""
        return address(self.url)[0] if self.url else f"{self.service}.{self.namespace}.svc"

    def client_config(self, path: str) -> dict[str, Any]:
        if self.url:
            return {"url": self.url.rstrip("/") + path}
        service = {"name": self.service, "namespace": self.namespace, "path": path, "port": 443}
        return {"service": service}

    def is_behind(self, client_config: Mapping[str, Any]) -> bool:
        """A CRD's may have been taken over by another installation, which has its own issuer."""
        if service := client_config.get("service"):
            return f"{service['name']}.{service['namespace']}.svc" == self.host
        return bool(self.url) and client_config["url"].startswith(self.client_config("/")["url"])


def address(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", 443 if parts.port is None else parts.port
        bare = url.rstrip("/").lower() == f"https://{parts.netloc}".lower() and not parts.username
        if bare and port and re.fullmatch(r"[-\w.:]+", host, re.ASCII):
            return host, port
    except ValueError:
        pass
    raise TowlineError(f"the webhook URL must be https://HOST:PORT, such as {LOOPBACK_URL}")


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
