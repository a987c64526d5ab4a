"""A web app: a ConfigMap, a Deployment, a Service and, if asked for, an autoscaler."""

from typing import Annotated

from towline import Column, ListMap, Manifest, Model, Observed, Operator, Resource, resource


class EnvVar(Model):
    name: str
    value: str


EnvVars = Annotated[list[EnvVar], ListMap("name")]


class WebAppSpec(Model):
    image: str
    replicas: int = 1
    """How many Pods run. With maxReplicas, the fewest."""
    max_replicas: int | None = None
    """If set, an autoscaler decides how many Pods run."""
    port: int = 8080
    env: EnvVars = []
    settings: dict[str, str] = {}
    """Files for /etc/app."""


class WebAppStatus(Model):
    ready_replicas: Annotated[int, Column("Pods")] = 0


@resource("example.com/v1", short_names=["wa"])
class WebApp(Resource):
    """A stateless web server."""

    spec: WebAppSpec
    status: WebAppStatus | None = None


operator = Operator("shop")
webapps = operator.controller(WebApp)


@webapps.child("v1", "ConfigMap")
def settings(app: WebApp) -> Manifest:
    return {"data": app.spec.settings}


@webapps.child("apps/v1", "Deployment")
def deployment(app: WebApp) -> Manifest:
    labels = {"app": app.metadata.name}
    container = {
        "name": "app",
        "image": app.spec.image,
        "ports": [{"containerPort": app.spec.port}],
        "env": app.spec.env,
        "resources": {"requests": {"cpu": "100m"}},
        "volumeMounts": [{"name": "settings", "mountPath": "/etc/app"}],
    }
    pod = {
        "containers": [container],
        "volumes": [{"name": "settings", "configMap": {"name": app.metadata.name}}],
    }
    return {
        "spec": {
            # A key whose value is None is left out, here for the autoscaler to set.
            "replicas": None if app.spec.max_replicas else app.spec.replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }
    }


@webapps.child("v1", "Service")
def service(app: WebApp) -> Manifest:
    ports = [{"port": 80, "targetPort": app.spec.port}]
    return {"spec": {"selector": {"app": app.metadata.name}, "ports": ports}}


@webapps.child("autoscaling/v2", "HorizontalPodAutoscaler")
def autoscaler(app: WebApp) -> Manifest | None:
    if app.spec.max_replicas is None:
        return None
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": app.metadata.name}
    return {
        "spec": {
            "scaleTargetRef": target,
            "minReplicas": app.spec.replicas,
            "maxReplicas": app.spec.max_replicas,
        }
    }


@webapps.status
def status(app: WebApp, deployment: Observed | None) -> WebAppStatus:
    ready = deployment.at("status", "readyReplicas", default=0) if deployment else 0
    return WebAppStatus(ready_replicas=ready)
