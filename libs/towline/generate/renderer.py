"""The workload that runs one target's renderer beside the installation in deploy/.

It shares that installation's settings and the labels that its NetworkPolicies select, and has a
NATS user of its own. A target that is data, not code, is shipped in a ConfigMap for the stock
image to run.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from towline.generate.install import OPERATOR, Json
from towline.generate.sidecars import Functions
from towline.protocol import logins
from towline.protocol.errors import TowlineError
from towline.protocol.names import token

DATA_DIRECTORY = "/etc/towline/target"
POD_TEMPLATE = "TOWLINE_POD_TEMPLATE"
"""The variable that tells a renderer which template its Pod was made from."""

_LOGIN_DIRECTORY = "/etc/towline/nats"
_MAX_CONFIG_MAP = 1024 * 1024
_PORT = 8080
_RBAC = "rbac.authorization.k8s.io"
_TEMPLATE_HASH = "metadata.labels['pod-template-hash']"


class Source(NamedTuple):
    """TARGET as the renderer's container sees it, and the files that must be mounted for it."""

    target: str
    files: dict[str, str]


def source(
    target: str, data_files: Sequence[Path] = (), beside: Mapping[str, str] | None = None
) -> Source:
    """A Python file is expected in the image's working directory, and a module on its path.

    `beside` has the text of more files, by their path in the target's folder.
    """
    given = Path(os.path.abspath(target))  # noqa: PTH100 - a link keeps its own name
    if not data_files:
        return Source(given.name if target.endswith(".py") or "/" in target else target, {})
    root = given if given.is_dir() else given.parent
    files = dict(beside or {})
    for path in data_files:
        try:
            relative = Path(os.path.abspath(path)).relative_to(root)  # noqa: PTH100
            text = files[relative.as_posix()] = path.read_text(encoding="utf-8")
        except (OSError, ValueError) as error:
            raise TowlineError(f"cannot put {path} in a ConfigMap: {error}") from None
        if _holds_a_secret(text):
            raise TowlineError(
                f"{path} holds a Secret, which a ConfigMap would expose; move it out"
            )
    if (size := sum(len(text.encode()) for text in files.values())) > _MAX_CONFIG_MAP:
        raise TowlineError(
            f"{target} is {size:,} bytes, and a ConfigMap holds {_MAX_CONFIG_MAP:,}; "
            "copy it into an image, and say where with --target-in-image"
        )
    inside = DATA_DIRECTORY if given.is_dir() else f"{DATA_DIRECTORY}/{given.name}"
    return Source(inside, dict(sorted(files.items())))


def _holds_a_secret(text: str) -> bool:
    """Loading the target passes over such a document, but its file would be shipped whole."""
    try:
        documents = [
            each for each in yaml.load_all(text, yaml.BaseLoader) if isinstance(each, dict)
        ]
    except yaml.YAMLError:  # JSON that is indented with tabs
        return re.search(r'"kind"\s*:\s*"Secret"', text) is not None
    documents += [item for each in documents for item in each.get("items") or []]
    return any(isinstance(each, dict) and each.get("kind") == "Secret" for each in documents)


def workload(
    operator: str,
    code: Source,
    functions: Functions,
    *,
    namespace: str,
    image: str,
    revision: str,
    replicas: int,
) -> list[Json]:
    name = token(f"towline-renderer-{operator}")
    selector = {"app.kubernetes.io/name": "towline-renderer", OPERATOR: operator}
    labels = selector | {
        "app.kubernetes.io/component": "service",
        "app.kubernetes.io/part-of": "towline",
    }

    def document(api_version: str, kind: str, **fields: object) -> Json:
        metadata = {"name": name, "namespace": namespace, "labels": labels}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    container = _container(code.target, namespace, image, revision, functions.port(_PORT))
    pod = _pod(name, container, selector)
    user = logins.renderer(operator)
    _log_in(pod, user)
    functions.add_to(pod)
    # NATS's own Pod makes the login's Secret. It may touch no Secret that is not named to it.
    rule = {"apiGroups": [""], "resources": ["secrets"], "resourceNames": [logins.secret(user)]}
    documents = [
        document("v1", "ServiceAccount", automountServiceAccountToken=False),
        document(f"{_RBAC}/v1", "Role", rules=[rule | {"verbs": ["create", "get", "patch"]}]),
        document(
            f"{_RBAC}/v1",
            "RoleBinding",
            roleRef={"apiGroup": _RBAC, "kind": "Role", "name": name},
            subjects=[{"kind": "ServiceAccount", "name": logins.ACCOUNT, "namespace": namespace}],
        ),
    ]
    if code.files:
        # File by file: a whole ConfigMap's folder holds each file twice, and changes under a Pod.
        keys = {path: token(path) for path in code.files}
        pod["volumes"].append({"name": "target", "configMap": {"name": name}})
        container["volumeMounts"] += [
            {"name": "target", "mountPath": f"{DATA_DIRECTORY}/{path}", "subPath": key}
            for path, key in keys.items()
        ]
        data = {keys[path]: text for path, text in code.files.items()}
        documents.append(document("v1", "ConfigMap", data=data))

    deployment = {
        "replicas": replicas,
        "selector": {"matchLabels": selector},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    budget = {
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": {"matchLabels": selector},
    }
    return [
        *documents,
        document("apps/v1", "Deployment", spec=deployment),
        document("policy/v1", "PodDisruptionBudget", spec=budget),
    ]


def _log_in(pod: Json, user: str) -> None:
    (container,) = pod["containers"]
    container["env"] += [
        {"name": "NATS_USER", "value": user},
        {"name": "NATS_PASSWORD_FILE", "value": f"{_LOGIN_DIRECTORY}/password"},
        {"name": "NATS_CA", "value": f"{_LOGIN_DIRECTORY}/ca.crt"},
    ]
    mount = {"name": "nats", "mountPath": _LOGIN_DIRECTORY, "readOnly": True}
    container["volumeMounts"].append(mount)
    pod["volumes"].append({"name": "nats", "secret": {"secretName": logins.secret(user)}})


def _pod(account: str, container: Json, selector: dict[str, str]) -> Json:
    return {
        "serviceAccountName": account,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "runAsGroup": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "topologySpreadConstraints": [
            {
                "maxSkew": 1,
                "topologyKey": "kubernetes.io/hostname",
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": selector},
            }
        ],
        "containers": [container],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    }


def _container(target: str, namespace: str, image: str, revision: str, port: int) -> Json:
    def probe(path: str, **timing: int) -> Json:
        return {"httpGet": {"path": path, "port": "http"}, "timeoutSeconds": 5, **timing}

    return {
        "name": "towline",
        "image": image,
        "command": ["towline"],
        "args": ["renderer", target],
        "envFrom": [{"configMapRef": {"name": "towline-settings"}}],
        "env": [
            {"name": "TOWLINE_NAMESPACE", "value": namespace},
            {"name": "TOWLINE_REVISION", "value": revision},
            {"name": POD_TEMPLATE, "valueFrom": {"fieldRef": {"fieldPath": _TEMPLATE_HASH}}},
            {"name": "TOWLINE_HTTP_HOST", "value": "*"},
            {"name": "TOWLINE_HTTP_PORT", "value": str(port)},
        ],
        "ports": [{"name": "http", "containerPort": port}],
        "startupProbe": probe("/healthz", periodSeconds=2, failureThreshold=60),
        "livenessProbe": probe("/healthz", failureThreshold=6),
        "readinessProbe": probe("/readyz", periodSeconds=5),
        "resources": {
            "requests": {"cpu": "50m", "memory": "96Mi"},
            "limits": {"memory": "512Mi"},
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
