"""A process's settings. The command line fills them from flags and the environment."""

from dataclasses import dataclass, field

DEFAULT_NAMESPACE = "towline-system"
DEFAULT_NATS_URL = "nats://127.0.0.1:4222"
DEFAULT_REVISION = "dev"


@dataclass(frozen=True, kw_only=True)
class Settings:
    namespace: str = DEFAULT_NAMESPACE
    revision: str = DEFAULT_REVISION

    kubeconfig: str | None = None
    context: str | None = None
    api_rate: float = 2000
    watch_seconds: int = 30

    nats_url: str | None = field(default=None, repr=False)
    nats_user: str | None = None
    nats_password: str | None = field(default=None, repr=False)
    nats_password_file: str | None = None
    nats_creds: str | None = None
    nats_ca: str | None = None
    nats_cert: str | None = None
    nats_key: str | None = None

    http_host: str = "127.0.0.1"
    http_port: int | None = None
    drain_seconds: float = 20

    webhook_url: str | None = None
    webhook_listen: str | None = None
    webhook_certs: str | None = None
    webhook_cert_seconds: float = 90 * 86400
