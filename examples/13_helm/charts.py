"""An operator around a Helm chart. It needs `helm` on the PATH.

Unlike a Helm release, what it makes is repaired when it drifts.
"""

from pathlib import Path

from towline import Manifest, Model, Operator, Resource, helm, resource

CHART = Path(__file__).with_name("chart")


class CacheSpec(Model):
    """These are the chart's values. One that is None is left to the chart."""

    replicas: int = 1
    max_memory: str | None = None


@resource("charts.example.com/v1")
class Cache(Resource):
    spec: CacheSpec


operator = Operator("charts")
caches = operator.controller(Cache)


@caches.children(kinds=[("apps/v1", "Deployment"), ("v1", "Service"), ("v1", "ConfigMap")])
def chart(cache: Cache) -> list[Manifest]:
    metadata = cache.metadata
    return helm.template(CHART, cache.spec, name=metadata.name, namespace=metadata.namespace)
