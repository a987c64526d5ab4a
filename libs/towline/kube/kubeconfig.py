"""Choosing a context from kubeconfig files by kubectl's rules, and refusing what kubectl refuses.

kubernetes-asyncio's own merge lets the last file's current-context win, where kubectl takes the
first, so it is given only the outcome. No message here quotes a credential.
"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import yaml
from msgspec import Struct, field

from towline.k8s import yaml_mistakes
from towline.protocol.errors import TowlineError


class KubeconfigError(TowlineError):
    """Says only the cause. `credentials.load` adds which files it was reading."""


class _Extension(Struct):
    name: str = ""
    extension: Any = None


class Cluster(Struct, rename="kebab", omit_defaults=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[_Extension] = []


class _Variable(Struct):
    name: str
    value: str = ""


class Exec(Struct, rename="camel"):
    command: str
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class AuthProvider(Struct):
    name: str = ""
    config: dict[str, str] = {}


class User(Struct, rename="kebab", omit_defaults=True):
    token: str = ""
    token_file: str = field(name="tokenFile", default="")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    as_user: str = field(name="as", default="")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None

    @property
    def has_certificate(self) -> bool:
        return bool(self.client_certificate or self.client_certificate_data)


class _Context(Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(Struct):
    """An item of any of the three lists."""

    name: str = ""
    cluster: Cluster = field(default_factory=Cluster)
    user: User = field(default_factory=User)
    context: _Context = field(default_factory=_Context)


class Kubeconfig(Struct, rename="kebab"):
    kind: Literal["Config"] = "Config"
    current_context: str = ""
    contexts: list[_Entry] = []
    clusters: list[_Entry] = []
    users: list[_Entry] = []


class Context(NamedTuple):
    name: str
    cluster: Cluster
    user: User
    namespace: str


def search_path(kubeconfig: str | None) -> str:
    return kubeconfig or str(Path.home() / ".kube" / "config")


def read_all(paths: str) -> list[Kubeconfig]:
    """Those of the files that exist, in order."""
    files = [Path(each) for each in paths.split(os.pathsep) if each and Path(each).exists()]
    found = []
    for path in files:
        try:
            found.append(parse(path.read_bytes(), path.absolute().parent))
        except (KubeconfigError, OSError) as error:
            cause = getattr(error, "strerror", error)
            raise KubeconfigError(f"{path}: {cause}" if len(files) > 1 else str(cause)) from None
    return found


def parse(content: bytes, folder: Path) -> Kubeconfig:
    """One file. Its relative paths start from `folder`, whichever file's context uses them."""
    try:
        first = next(yaml.load_all(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader)), None)
        config = msgspec.convert(_without_nulls(first or {}), Kubeconfig)
    except yaml.MarkedYAMLError as error:
        line, cause = yaml_mistakes.explain(error, content.decode("utf-8-sig", "replace"))
        raise KubeconfigError(f"line {line}: {cause}") from None
    except msgspec.ValidationError as error:
        raise KubeconfigError(str(error)) from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise KubeconfigError("it is not YAML in UTF-8") from None
    for section in ("contexts", "clusters", "users"):
        names = [entry.name for entry in getattr(config, section)]
        if len(set(names)) < len(names):
            raise KubeconfigError(f'two {section} are named "{max(names, key=names.count)}"')

    def resolved(path: str) -> str:
        return path and os.path.normpath(folder / path)

    for cluster in (entry.cluster for entry in config.clusters):
        cluster.certificate_authority = resolved(cluster.certificate_authority)
    for user in (entry.user for entry in config.users):
        user.token_file = resolved(user.token_file)
        user.client_certificate = resolved(user.client_certificate)
        user.client_key = resolved(user.client_key)
        if user.exec and os.sep in user.exec.command:  # a bare name is looked up on the PATH
            user.exec.command = resolved(user.exec.command)
    return config


def select(files: Sequence[Kubeconfig], name: str | None) -> Context:
    """The named context, else the current one. The first file to set anything wins it whole."""
    contexts = _by_name(file.contexts for file in files)
    name = name or next((file.current_context for file in files if file.current_context), "")
    if name not in contexts:
        problem = f'it has no context "{name}"' if name else "it has no current-context"
        choices = f"; give --context one of: {', '.join(sorted(contexts))}" if contexts else ""
        raise KubeconfigError(problem + choices)
    context = contexts[name].context
    clusters = _by_name(file.clusters for file in files)
    users = {"": _Entry()} | _by_name(file.users for file in files)
    for what, key, known in (("cluster", context.cluster, clusters), ("user", context.user, users)):
        if key not in known:
            raise KubeconfigError(f'the context "{name}" names the {what} "{key}", which is absent')
    cluster, user = clusters[context.cluster].cluster, users[context.user].user
    if problem := _cluster_problem(cluster):
        raise KubeconfigError(f'the cluster "{context.cluster}" {problem}')
    if problem := _user_problem(user):
        raise KubeconfigError(f'the user "{context.user}" {problem}')
    return Context(name, cluster, user, context.namespace or "default")


def _by_name(lists: Iterable[list[_Entry]]) -> dict[str, _Entry]:
    return {entry.name: entry for entries in reversed(list(lists)) for entry in entries}


def _cluster_problem(cluster: Cluster) -> str:
    if not cluster.server:
        return "has no server"
    if not cluster.server.startswith(("https://", "http://")):
        return "has a server that does not start with https://"
    if cluster.certificate_authority and cluster.certificate_authority_data:
        return "has both certificate-authority and certificate-authority-data; keep one"
    if cluster.insecure_skip_tls_verify and (
        cluster.certificate_authority or cluster.certificate_authority_data
    ):
        return "has both a certificate-authority and insecure-skip-tls-verify; keep one"
    return ""


def _user_problem(user: User) -> str:
    rivals = {
        "a token and a username": (user.token or user.token_file, user.username or user.password),
        "exec and an auth-provider": (user.exec, user.auth_provider),
        "client-certificate and its -data": (user.client_certificate, user.client_certificate_data),
        "client-key and its -data": (user.client_key, user.client_key_data),
    }
    if both := next((names for names, values in rivals.items() if all(values)), None):
        return f"has both {both}; keep one"
    if user.has_certificate and not (user.client_key or user.client_key_data):
        return "has a client-certificate but no client-key"
    if not user.as_user and (user.as_uid or user.as_groups or user.as_user_extra):
        return "has as-uid, as-groups or as-user-extra, but no user in as"
    return ""


def _without_nulls(value: Any) -> Any:
    """kubectl writes an empty list as null."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
