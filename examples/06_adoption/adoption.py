"""Taking over a Deployment that kubectl, Helm or another operator made, with no restart.

Apply legacy.yaml, then sample.yaml. The Site fails, and says that the Deployment is not its own.
Hand it over, and the fields that only the old tool set are removed:

    kubectl annotate deployment blog towline.dev/adopt=Site/blog

Then set `maxReplicas`. The render stops setting `replicas`, and the live count stays as it is
until the autoscaler changes it.
"""

from towline import Manifest, Model, Operator, Resource, resource


class SiteSpec(Model):
    image: str
    replicas: int = 1
    max_replicas: int | None = None


@resource("example.com/v1")
class Site(Resource):
    spec: SiteSpec


operator = Operator("sites")
sites = operator.controller(Site)


@sites.child("apps/v1", "Deployment")
def deployment(site: Site) -> Manifest:
    """Its name, selector and Pod are those of legacy.yaml, so no Pod is replaced."""
    labels = {"app": site.metadata.name}
    pod = {"containers": [{"name": "web", "image": site.spec.image}]}
    return {
        "spec": {
            "replicas": None if site.spec.max_replicas else site.spec.replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }
    }


@sites.child("autoscaling/v2", "HorizontalPodAutoscaler")
def autoscaler(site: Site) -> Manifest | None:
    if site.spec.max_replicas is None:
        return None
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": site.metadata.name}
    return {"spec": {"scaleTargetRef": target, "maxReplicas": site.spec.max_replicas}}
