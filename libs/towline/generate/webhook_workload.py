"""What a renderer that serves hooks needs beside it: a Service, and someone to issue certificates.

The issuer is a Pod of its own. So the renderer keeps having no credentials, and no shared service
gains the right to edit webhook configurations.
"""

import copy
import re
from collections.abc import Sequence

from towline.generate.install import OPERATOR, Json
from towline.protocol.errors import TowlineError
from towline.protocol.names import token
from towline.protocol.webhooks import CONFIGURATIONS, Endpoint

CERTIFICATES = "/etc/towline/webhook"

_RBAC = "rbac.authorization.k8s.io"
_CERT_MANAGER = re.compile(r"(Issuer|ClusterIssuer)/([a-z0-9][-a-z0-9.]*)")


def expose(deployment: Json, endpoint: Endpoint, port: int) -> list[Json]:
    """Changes the renderer's Deployment in place, and gives what leads the API server to it."""
    spec = deployment["spec"]
    spec["strategy"] = {
        "type": "RollingUpdate",
        "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0},
    }
    pod = spec["template"]["spec"]
    container = pod["containers"][0]
    container["ports"].append({"name": "webhook", "containerPort": port})
    container["env"] += [
        {"name": "TOWLINE_WEBHOOK_LISTEN", "value": f"*:{port}"},
        {"name": "TOWLINE_WEBHOOK_CERTS", "value": CERTIFICATES},
    ]
    # Whole, and not by subPath, so that the kubelet brings each renewal.
    container["volumeMounts"].append(
        {"name": "webhook", "mountPath": CERTIFICATES, "readOnly": True}
    )
    pod["volumes"].append({"name": "webhook", "secret": {"secretName": endpoint.service}})

    metadata = deployment["metadata"] | {"name": endpoint.service}
    service = {
        "selector": spec["selector"]["matchLabels"],
        "ports": [{"name": "webhook", "port": 443, "targetPort": "webhook"}],
    }
    # The API server is no Pod, and its address differs from cluster to cluster.
    policy = {
        "podSelector": spec["selector"],
        "policyTypes": ["Ingress"],
        "ingress": [{"ports": [{"port": "webhook", "protocol": "TCP"}]}],
    }
    return [
        _document("v1", "Service", metadata, spec=service),
        _document("networking.k8s.io/v1", "NetworkPolicy", metadata, spec=policy),
    ]


def issuer(renderer: Json, endpoint: Endpoint, crds: Sequence[str], image: str) -> list[Json]:
    """`renderer` is the Deployment before `expose`, whose hardening and probes this shares."""
    name = token(f"towline-issuer-{endpoint.name}")
    selector = {"app.kubernetes.io/name": "towline-issuer", OPERATOR: endpoint.name}
    labels = renderer["metadata"]["labels"] | selector
    metadata = {"name": name, "namespace": endpoint.namespace, "labels": labels}

    theirs = copy.deepcopy(renderer["spec"]["template"]["spec"])
    container = theirs["containers"][0]
    wanted = ("TOWLINE_NAMESPACE", "TOWLINE_HTTP_HOST", "TOWLINE_HTTP_PORT")
    container |= {
        "image": image,
        "args": ["issuer", endpoint.name, *(f"--crd={crd}" for crd in crds)],
        "env": [each for each in container["env"] if each["name"] in wanted],
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}},
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    pod = {
        "serviceAccountName": name,
        "enableServiceLinks": False,
        "securityContext": theirs["securityContext"],
        "containers": [container],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    }
    deployment = {
        "replicas": 1,
        "selector": {"matchLabels": selector},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return [
        _document("v1", "ServiceAccount", metadata),
        *_rights(name, endpoint, crds),
        _document("apps/v1", "Deployment", metadata, spec=deployment),
    ]


def cert_manager(chosen: str, endpoint: Endpoint, injected: Sequence[Json]) -> list[Json]:
    """In place of the issuer. Annotates `injected` in place, for cert-manager's CA injector."""
    if not (match := _CERT_MANAGER.fullmatch(chosen)):
        raise TowlineError(
            f'cannot read --cert-manager "{chosen}"; write Issuer/NAME or ClusterIssuer/NAME'
        )
    for each in injected:
        source = f"{endpoint.namespace}/{endpoint.service}"
        each["metadata"].setdefault("annotations", {})["cert-manager.io/inject-ca-from"] = source
    metadata = {
        "name": endpoint.service,
        "namespace": endpoint.namespace,
        "labels": {OPERATOR: endpoint.name},
    }
    spec = {
        "dnsNames": [endpoint.host],
        "issuerRef": {"kind": match[1], "name": match[2]},
        "secretName": endpoint.service,
    }
    return [_document("cert-manager.io/v1", "Certificate", metadata, spec=spec)]


def _rights(account: str, endpoint: Endpoint, crds: Sequence[str]) -> list[Json]:
    """Each is by name. A watch by name, and an apply that creates, are checked by name too."""

    def rule(group: str, resources: list[str], names: Sequence[str], *more: str) -> Json:
        verbs = sorted(["get", "list", "patch", "watch", *more])
        return {
            "apiGroups": [group],
            "resources": resources,
            "resourceNames": list(names),
            "verbs": verbs,
        }

    plurals = [f"{kind.lower()}s" for kind in CONFIGURATIONS.values()]
    everywhere = [rule("admissionregistration.k8s.io", plurals, [endpoint.configuration])]
    if crds:
        everywhere.append(rule("apiextensions.k8s.io", ["customresourcedefinitions"], crds))
    at_home = [rule("", ["secrets"], [endpoint.service], "create")]

    name = f"towline:{endpoint.namespace}:{endpoint.name}:issuer"
    subjects = [{"kind": "ServiceAccount", "name": account, "namespace": endpoint.namespace}]
    documents = []
    for kind, where, rules in (
        ("ClusterRole", {}, everywhere),
        ("Role", {"namespace": endpoint.namespace}, at_home),
    ):
        metadata = {"name": name, **where, "labels": {OPERATOR: endpoint.name}}
        role = {"apiGroup": _RBAC, "kind": kind, "name": name}
        documents += [
            _document(f"{_RBAC}/v1", kind, metadata, rules=rules),
            _document(f"{_RBAC}/v1", f"{kind}Binding", metadata, roleRef=role, subjects=subjects),
        ]
    return documents


def _document(api_version: str, kind: str, metadata: Json, **fields: object) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
