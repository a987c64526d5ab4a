"""W: each parent yields a ConfigMap, a Deployment, a headless Service, an HPA, and its status."""

from typing import Any

Json = dict[str, Any]

GROUP = "bench.example.com"
NAMESPACE = "default"

KINDS = {
    "ConfigMap": ("v1", "configmaps"),
    "Deployment": ("apps/v1", "deployments"),
    "Service": ("v1", "services"),
    "HorizontalPodAutoscaler": ("autoscaling/v2", "horizontalpodautoscalers"),
}


def path(api_version: str, plural: str, name: str = "") -> str:
    root = "apis" if "/" in api_version else "api"
    return f"/{root}/{api_version}/namespaces/{NAMESPACE}/{plural}/{name}".rstrip("/")


def parent_path(kind: str, name: str = "") -> str:
    return path(f"{GROUP}/v1", f"{kind.lower()}s", name)


def config_map(greeting: str) -> Json:
    return {"data": {"greeting": greeting}}


def deployment(name: str, image: str) -> Json:
    labels = {"app": name}
    container = {"name": "app", "image": image, "ports": [{"containerPort": 8080}]}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    return {"spec": {"selector": {"matchLabels": labels}, "template": template}}


def service(name: str) -> Json:
    return {"spec": {"clusterIP": "None", "selector": {"app": name}, "ports": [{"port": 80}]}}


def autoscaler(name: str) -> Json:
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
    return {"spec": {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 3}}


def children(parent: Json) -> list[tuple[str, Json]]:
    """The path and whole manifest of each child, for those who do Towline's part themselves."""
    name, spec = parent["metadata"]["name"], parent["spec"]
    owner = {key: parent[key] for key in ("apiVersion", "kind")}
    owner |= {"name": name, "uid": parent["metadata"]["uid"], "controller": True}
    metadata = {"name": name, "ownerReferences": [owner]}
    bodies = [
        config_map(spec["greeting"]),
        deployment(name, spec["image"]),
        service(name),
        autoscaler(name),
    ]
    return [
        (
            path(*KINDS[kind], name),
            {"apiVersion": KINDS[kind][0], "kind": kind, "metadata": metadata} | body,
        )
        for kind, body in zip(KINDS, bodies, strict=True)
    ]
