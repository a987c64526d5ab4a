"""The flags that fill in Settings. Each has an environment variable."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import click

from towline.authoring.rollout import Rollout
from towline.protocol.names import DNS_LABEL
from towline.protocol.settings import Settings
from towline.protocol.webhooks import address
from towline.telemetry import logs

Command = Callable[..., Any]
Option = Callable[[Command], Command]

_DEFAULTS = Settings()
_FIELDS = {field.name for field in dataclasses.fields(Settings)}


def _option(flag: str, field: str, envvar: str, help: str, **more: Any) -> Option:
    default = getattr(_DEFAULTS, field, None)
    return click.option(
        flag,
        field,
        envvar=envvar,
        default=default,
        show_default=default is not None,
        show_envvar=True,
        help=help,
        **more,
    )


def check_namespace(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value is not None and not DNS_LABEL.fullmatch(value):
        raise click.BadParameter(f"{value!r} is not a valid namespace")
    return value


_FILE = click.Path(exists=True, dir_okay=False)

INSTALLATION = [
    _option(
        "--towline-namespace",
        "namespace",
        "TOWLINE_NAMESPACE",
        "The installation's namespace.",
        callback=check_namespace,
    )
]
REVISION = [_option("--revision", "revision", "TOWLINE_REVISION", "The operator's revision.")]
CLUSTER = [
    _option("--kubeconfig", "kubeconfig", "KUBECONFIG", "Else ~/.kube/config, else the Pod's."),
    _option("--context", "context", "TOWLINE_CONTEXT", "A context in it, if not the current one."),
]
TUNING = [
    _option(
        "--api-rate",
        "api_rate",
        "TOWLINE_API_RATE",
        "Requests a second to the API server; 0 for no limit.",
        type=click.FloatRange(min=0),
    ),
    _option(
        "--watch-seconds",
        "watch_seconds",
        "TOWLINE_WATCH_SECONDS",
        "How often a watch is renewed, and so how soon a silent one is noticed.",
        type=click.IntRange(min=1),
    ),
]
NATS = [
    _option("--nats-url", "nats_url", "NATS_URL", "One or more URLs, with commas between."),
    _option("--nats-user", "nats_user", "NATS_USER", "A user name."),
    _option("--nats-password", "nats_password", "NATS_PASSWORD", "Its password."),
    _option(
        "--nats-password-file",
        "nats_password_file",
        "NATS_PASSWORD_FILE",
        "Or a file that holds it, which is read at each login.",
        type=_FILE,
    ),
    _option("--nats-creds", "nats_creds", "NATS_CREDS", "A credentials file.", type=_FILE),
    _option("--nats-ca", "nats_ca", "NATS_CA", "The server's authority, for TLS.", type=_FILE),
    _option("--nats-cert", "nats_cert", "NATS_CERT", "A client certificate.", type=_FILE),
    _option("--nats-key", "nats_key", "NATS_KEY", "Its key.", type=_FILE),
]
SERVING = [
    _option(
        "--http-port",
        "http_port",
        "TOWLINE_HTTP_PORT",
        "Serve /healthz, /readyz and /metrics on this port.",
        type=click.IntRange(1, 65535),
    ),
    _option(
        "--http-host",
        "http_host",
        "TOWLINE_HTTP_HOST",
        "The address to serve them on; * for every IPv4 and IPv6 one.",
        callback=lambda _, __, host: "" if host == "*" else host,
    ),
    _option(
        "--drain-seconds",
        "drain_seconds",
        "TOWLINE_DRAIN_SECONDS",
        "How long work in hand gets to finish after SIGTERM.",
        type=click.FloatRange(min=0),
    ),
    _option(
        "--log-level",
        "log_level",
        "TOWLINE_LOG_LEVEL",
        "Default: info.",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    ),
    _option(
        "--log-format",
        "log_format",
        "TOWLINE_LOG_FORMAT",
        "Default: text at a terminal, else json.",
        type=click.Choice(["json", "text"]),
    ),
]


def _check_url(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value is not None:
        address(value)
    return value


_CERTS = _option(
    "--webhook-certs",
    "webhook_certs",
    "TOWLINE_WEBHOOK_CERTS",
    "The folder of the webhooks' tls.crt and tls.key.",
    metavar="FOLDER",
)
_URL = _option(
    "--webhook-url",
    "webhook_url",
    "TOWLINE_WEBHOOK_URL",
    "Outside a cluster, where the API server calls the webhooks: https://HOST:PORT.",
    callback=_check_url,
)
LISTENING = [
    _option(
        "--webhook-listen",
        "webhook_listen",
        "TOWLINE_WEBHOOK_LISTEN",
        "Where to serve the webhooks, if not at their URL; *:PORT for every address.",
        metavar="HOST:PORT",
    )
]
WEBHOOKS = [_URL, _CERTS, *LISTENING]
ISSUING = [
    _URL,
    _CERTS,
    _option(
        "--webhook-cert-seconds",
        "webhook_cert_seconds",
        "TOWLINE_WEBHOOK_CERT_SECONDS",
        "How long a webhook certificate lasts. It is renewed half-way.",
        type=click.FloatRange(10, 10 * 365 * 86400),
    ),
]


def _export(_: click.Context, option: click.Parameter, value: str | tuple[str, ...] | None) -> None:
    if value:
        os.environ[str(option.envvar)] = value if isinstance(value, str) else ",".join(value)


class _Pairs(click.types.StringParamType):
    envvar_list_splitter = ","


def with_functions(command: click.Command) -> click.Command:
    """These reach `targets.load` by the environment, so also in the processes that `dev` starts."""
    shared: dict[str, Any] = {"callback": _export, "expose_value": False, "show_envvar": True}
    command = click.option(
        "--source",
        envvar="TOWLINE_SOURCES",
        metavar="REFERENCE=FOLDER",
        type=_Pairs(),
        multiple=True,
        help="Where a Crossplane step's source is, if not in the repository. May be repeated.",
        **shared,
    )(command)
    command = click.option(
        "--function-tls",
        envvar="TOWLINE_FUNCTION_TLS",
        metavar="FOLDER",
        help="Call them with mutual TLS: it has tls.crt, tls.key and ca.crt.",
        **shared,
    )(command)
    return click.option(
        "--function",
        envvar="TOWLINE_FUNCTIONS",
        metavar="NAME=HOST:PORT",
        type=_Pairs(),
        multiple=True,
        help="Where a Crossplane function listens. May be repeated.",
        **shared,
    )(command)


allow_data_loss = click.option(
    "--allow-data-loss",
    is_flag=True,
    help="Apply a CRD even if it drops or retypes a field in use, or drops a stored version.",
)


def with_rollout(command: Command) -> Command:
    """The command gets `rollout`, to give to `targets.pace`."""

    @functools.wraps(command)
    def run(*arguments: Any, batch: str | None, patience: float | None, **given: Any) -> Any:
        if patience is not None and batch is None:
            raise click.UsageError("--rollout-timeout goes with --rollout")
        seconds = Rollout.timeout if patience is None else patience
        rollout = None if batch is None else Rollout(batch, seconds)
        return command(*arguments, rollout=rollout, **given)

    timeout = click.option(
        "--rollout-timeout",
        "patience",
        type=float,
        metavar="SECONDS",
        help=f"How long a batch has to be Ready again. Default: {Rollout.timeout}.",
    )
    batch = click.option(
        "--rollout",
        "batch",
        metavar="BATCH",
        help="Pace releases, by a count or a share of parents such as 10%, in every controller.",
    )
    return batch(timeout(run))


def with_settings(*groups: list[Option]) -> Option:
    """Add those flags to a command, which gets their values as its first argument, a Settings."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> Any:
            logs.configure(given.pop("log_level", None) or "info", given.pop("log_format", None))
            fields = {name: given.pop(name) for name in _FIELDS & given.keys()}
            return command(Settings(**fields), **given)

        decorated: Command = run
        for option in reversed([option for group in groups for option in group]):
            decorated = option(decorated)
        return decorated

    return decorate
