"""Pools of workers, one Deployment for each queue.

It shows traits, `ready=`, a condition of the author's own, and a namespace limit. To hold one
Pool still while you work on its children by hand, annotate it `towline.dev/paused=true`.
"""

import os
from typing import Annotated

from towline import (
    Condition,
    ListMap,
    Manifest,
    Model,
    Observed,
    Operator,
    Resource,
    resource,
)


class Queue(Model):
    name: str
    workers: int = 1


class PoolSpec(Model):
    image: str
    queues: Annotated[list[Queue], ListMap("name")]
    team: str
    ship_logs: bool = False


class PoolStatus(Model):
    conditions: list[Condition] = []


@resource("example.com/v1")
class Pool(Resource):
    spec: PoolSpec
    status: PoolStatus | None = None


operator = Operator("workers")
pools = operator.controller(Pool, namespaces=os.environ.get("POOL_NAMESPACES", "default").split())


def working(deployment: Observed) -> int:
    return int(deployment.at("status", "availableReplicas", default=0))


@pools.child("v1", "ServiceAccount")
def identity(pool: Pool) -> Manifest:
    return {}


@pools.child("apps/v1", "Deployment", ready=lambda live: working(live) > 0)
def workers(pool: Pool) -> list[Manifest]:
    """A queue is served once one worker is up, so that counts as ready."""
    deployments = []
    for queue in pool.spec.queues:
        labels = {"pool": pool.metadata.name, "queue": queue.name}
        container = {"name": "worker", "image": pool.spec.image, "args": [queue.name]}
        pod = {"serviceAccountName": pool.metadata.name, "containers": [container]}
        spec = {
            "replicas": queue.workers,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }
        name = f"{pool.metadata.name}-{queue.name}"
        deployments.append({"metadata": {"name": name}, "spec": spec})
    return deployments


@pools.trait()
def team_label(pool: Pool, child: Manifest) -> Manifest:
    """With no slot named, a trait reshapes every child."""
    child["metadata"].setdefault("labels", {})["team"] = pool.spec.team
    return child


@pools.trait(workers)
def log_shipper(pool: Pool, child: Manifest) -> Manifest:
    if pool.spec.ship_logs:
        sidecar = {"name": "logs", "image": "fluent/fluent-bit:3.2"}
        child["spec"]["template"]["spec"]["containers"].append(sidecar)
    return child


@pools.status
def status(pool: Pool, workers: list[Observed]) -> PoolStatus:
    have, want = sum(map(working, workers)), sum(queue.workers for queue in pool.spec.queues)
    full = Condition(
        type="FullStrength",
        status="True" if have >= want else "False",
        reason="Counted",
        message=f"{have} of {want} workers are up",
    )
    return PoolStatus(conditions=[full])
