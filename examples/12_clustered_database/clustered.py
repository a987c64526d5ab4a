"""A clustered database that is upgraded, grown and repaired. README.md goes through it."""

import json
import os
import urllib.parse
import urllib.request
from typing import Annotated, Any

from lightkube.models import apps_v1, core_v1, policy_v1
from lightkube.models.meta_v1 import LabelSelector, ObjectMeta
from lightkube.resources.apps_v1 import StatefulSet
from lightkube.resources.batch_v1 import CronJob
from lightkube.resources.core_v1 import PersistentVolumeClaim, Pod, Service
from lightkube.resources.policy_v1 import PodDisruptionBudget

from towline import (
    Column,
    Condition,
    Manifest,
    Model,
    Operator,
    Quantity,
    Resource,
    Rule,
    Selector,
    Wait,
    resource,
)

ADMIN_URL = os.environ.get("ADMIN_URL", "http://{name}.{namespace}:8080")
ONLY_GROWS = Rule("!quantity(string(self)).isLessThan(quantity(string(oldSelf)))", "can't shrink")


class DbSpec(Model):
    version: str
    disk: Annotated[Quantity, ONLY_GROWS]
    groups: dict[str, int]
    """How many members each group has."""
    storage_class: str | None = None
    backups: bool = False


class DbStatus(Model):
    health: Annotated[str, Column()]
    conditions: list[Condition]


@resource("example.com/v1")
class Db(Resource):
    spec: DbSpec
    status: DbStatus | None = None


class Health(Model):
    color: str
    pods: list[str]  # the uids of those that were ready then


operator = Operator("clustered")
dbs = operator.controller(Db, ready_when=["Healthy", "Sized"])


@dbs.child(Service)
def service(db: Db) -> Service:
    return Service(spec=core_v1.ServiceSpec(clusterIP="None", selector=labels(db)))


@dbs.child(PodDisruptionBudget)
def budget(db: Db) -> PodDisruptionBudget:
    spec = policy_v1.PodDisruptionBudgetSpec(maxUnavailable=1, selector=selector(labels(db)))
    spec.unhealthyPodEvictionPolicy = "AlwaysAllow"
    return PodDisruptionBudget(spec=spec)


@dbs.child(StatefulSet, max_unavailable=1, strategy="recreate", orphan=True)
def groups(db: Db) -> list[StatefulSet]:
    """A claim template can't be changed, so a new size makes the set again around its Pods."""
    size = core_v1.VolumeResourceRequirements(requests={"storage": db.spec.disk})
    claim = core_v1.PersistentVolumeClaimSpec(["ReadWriteOnce"], resources=size)
    claim.storageClassName = db.spec.storage_class
    mounts = [core_v1.VolumeMount(name="data", mountPath="/data")]
    server = core_v1.Container("db", image=f"example/db:{db.spec.version}", volumeMounts=mounts)
    crash = {"sandbox.towline.dev/fail": "true"} if db.spec.version.endswith("-bad") else None

    def group(name: str, replicas: int) -> StatefulSet:
        own = labels(db) | {"group": name}
        metadata = ObjectMeta(labels=own, annotations=crash)
        spec = apps_v1.StatefulSetSpec(
            selector=selector(own),
            template=core_v1.PodTemplateSpec(metadata, core_v1.PodSpec(containers=[server])),
            replicas=replicas,
            serviceName=db.metadata.name,
            updateStrategy=apps_v1.StatefulSetUpdateStrategy(type="OnDelete"),
            volumeClaimTemplates=[
                PersistentVolumeClaim(metadata=ObjectMeta(name="data"), spec=claim)
            ],
        )
        return StatefulSet(metadata=ObjectMeta(name=f"{db.metadata.name}-{name}"), spec=spec)

    return [group(*each) for each in sorted(db.spec.groups.items())]


@dbs.child(CronJob, after_created=[groups])
def backups(db: Db) -> Manifest | None:
    """It is first made once the database is up, but can be turned off while that is down."""
    backup = core_v1.Container("backup", image="example/backup", args=[db.metadata.name])
    job = {"template": {"spec": core_v1.PodSpec(containers=[backup], restartPolicy="Never")}}
    spec = {"schedule": "@daily", "jobTemplate": {"spec": job}}
    return {"spec": spec} if db.spec.backups else None


@dbs.related(Pod)
def pods(db: Db) -> Selector:
    return Selector(labels(db))


@dbs.related(PersistentVolumeClaim)
def claims(db: Db) -> Selector:
    return Selector(labels(db))


@dbs.patch(claims)
def grow(db: Db, claim: PersistentVolumeClaim) -> Manifest | None:
    """Only a bound claim can be resized."""
    return {"spec": {"resources": {"requests": {"storage": db.spec.disk}}}} if size(claim) else None


@dbs.probe(every=float(os.environ.get("HEALTH_SECONDS", 10)), timeout=5)
def health(db: Db, pods: list[Pod]) -> Health:
    return Health(color=admin(db, "GET", "health"), pods=ready(pods))


@dbs.step(once_per=lambda db: db.spec.version)
def snapshot(db: Db, pods: list[Pod]) -> str:
    if not ready(pods):
        raise Wait("no member is up")
    return str(admin(db, "POST", f"snapshots/{db.spec.version}"))


@dbs.delete(pods)
def stale(
    db: Db, pods: list[Pod], groups: list[StatefulSet], health: Health, snapshot: str
) -> list[Pod]:
    """One Pod at a time, and only once the cluster has been seen healthy with all of these."""
    whole = len(ready(pods)) == sum(db.spec.groups.values()) and health.pods == ready(pods)
    return outdated(pods, groups)[-1:] if whole and health.color == "green" else []


@dbs.delete(pods)
def broken(db: Db, pods: list[Pod], groups: list[StatefulSet]) -> list[Pod]:
    """An outdated Pod that is down serves no one. Replacing it is what completes a rollback."""
    return [pod for pod in outdated(pods, groups) if not ready([pod])]


@dbs.status
def status(db: Db, health: Health | None, claims: list[PersistentVolumeClaim]) -> DbStatus:
    color = health.color if health else "unknown"
    small = any(Quantity(found) < db.spec.disk for found in map(size, claims) if found)
    conditions = [
        Condition(type="Healthy", status="True" if color == "green" else "False", reason=color),
        Condition(type="Sized", status="False" if small else "True", reason="Measured"),
    ]
    return DbStatus(health=color, conditions=conditions)


def labels(db: Db) -> dict[str, str]:
    return {"db": db.metadata.name}


def selector(labels: dict[str, str]) -> LabelSelector:
    return LabelSelector(matchLabels=labels)


def size(claim: Any) -> str | None:
    return claim.status.capacity["storage"] if claim.status.phase == "Bound" else None


def ready(pods: list[Any]) -> list[str]:
    live = (pod for pod in pods if not pod.metadata.deletionTimestamp)
    up = ((pod, c) for pod in live for c in pod.status.conditions or () if c.type == "Ready")
    return [pod.metadata.uid for pod, condition in up if condition.status == "True"]


def outdated(pods: list[Any], groups: list[Any]) -> list[Pod]:
    seen = (each for each in groups if each.status.observedGeneration == each.metadata.generation)
    latest = {each.spec.selector.matchLabels["group"]: each.status.updateRevision for each in seen}
    runs = (
        (p, p.metadata.labels["group"], p.metadata.labels["controller-revision-hash"]) for p in pods
    )
    return [pod for pod, group, revision in runs if latest.get(group, revision) != revision]


def admin(db: Db, method: str, path: str) -> Any:
    url = ADMIN_URL.format(name=db.metadata.name, namespace=db.metadata.namespace)
    request = urllib.request.Request(f"{url}/{urllib.parse.quote(path)}", method=method)
    with urllib.request.urlopen(request, timeout=5) as response:
        return json.load(response)
