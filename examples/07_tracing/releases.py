"""Following one release from the pipeline that made it down to each region.

A Release that is annotated `tracing.k8s.io/traceparent` links its reconcile to that trace. Each
Rollout is a child and a parent, so its reconcile links to the one that wrote it. The span that the
step starts is nested in the reconcile's trace.
"""

import hashlib

from opentelemetry import trace

from towline import Context, Manifest, Model, Operator, Resource, resource

tracer = trace.get_tracer("releases")


class RolloutSpec(Model):
    region: str
    artifact: str


@resource("delivery.example.com/v1")
class Rollout(Resource):
    spec: RolloutSpec


class ReleaseSpec(Model):
    version: str
    regions: list[str]


@resource("delivery.example.com/v1")
class Release(Resource):
    spec: ReleaseSpec


operator = Operator("delivery")
releases = operator.controller(Release)
rollouts = operator.controller(Rollout)


@releases.step
async def artifact(release: Release, ctx: Context) -> str:
    """Stands in for asking a registry which digest a tag names."""
    with tracer.start_as_current_span("resolve tag", attributes={"tag": release.spec.version}):
        digest = hashlib.sha256(release.spec.version.encode()).hexdigest()
    ctx.requeue(300)  # a tag can move, and no watch would say so
    return f"sha256:{digest}"


@releases.child("delivery.example.com/v1", "Rollout")
def regions(release: Release, artifact: str) -> list[Manifest]:
    return [
        {
            "metadata": {"name": f"{release.metadata.name}-{region}"},
            "spec": RolloutSpec(region=region, artifact=artifact),
        }
        for region in release.spec.regions
    ]


@rollouts.child("v1", "ConfigMap")
def pin(rollout: Rollout) -> Manifest:
    return {"data": {"region": rollout.spec.region, "artifact": rollout.spec.artifact}}
