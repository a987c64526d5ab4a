"""A replicated Valkey that is upgraded, grown and repaired. README.md goes through it."""

import os
from typing import Annotated, Any

import members
from lightkube.models import apps_v1, core_v1, policy_v1
from lightkube.models.meta_v1 import LabelSelector, ObjectMeta
from lightkube.resources.apps_v1 import StatefulSet
from lightkube.resources.batch_v1 import CronJob
from lightkube.resources.core_v1 import PersistentVolumeClaim, Pod, Secret, Service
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

ONLY_GROWS = Rule("!quantity(string(self)).isLessThan(quantity(string(oldSelf)))", "can't shrink")


class DbSpec(Model):
    version: str
    disk: Annotated[Quantity, ONLY_GROWS]
    groups: dict[str, int]
    """How many members each group has: one primary, and its replicas."""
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


@dbs.child(Secret)
def login(db: Db, login: Secret | None) -> Secret:
    return Secret(stringData={"password": members.password(login)})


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
    pod = core_v1.PodSpec(containers=[members.server(db.metadata.name, db.spec.version)])
    crash = {"sandbox.towline.dev/fail": "true"} if db.spec.version.endswith("-bad") else None

    def group(name: str, replicas: int) -> StatefulSet:
        own = labels(db) | {"group": name}
        spec = apps_v1.StatefulSetSpec(
            selector=selector(own),
            template=core_v1.PodTemplateSpec(ObjectMeta(labels=own, annotations=crash), pod),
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
    primaries = (f"{db.metadata.name}-{each}-0.{db.metadata.name}" for each in db.spec.groups)
    backup = members.container(db.metadata.name, db.spec.version, members.DUMP, *primaries)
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
def health(db: Db, pods: list[Pod], login: Secret) -> Health:
    green = whole(db, pods) and all(members.in_step(pod, login) for pod in pods)
    return Health(color="green" if green else "red", pods=ready(pods))


@dbs.step(once_per=lambda db: db.spec.version)
def snapshot(db: Db, pods: list[Pod], login: Secret) -> str:
    if not whole(db, pods):
        raise Wait("a member is down")
    for pod in pods:
        members.dump(pod, login)
    return f"before-{db.spec.version}.rdb"


@dbs.delete(pods)
def stale(
    db: Db, pods: list[Pod], groups: list[StatefulSet], health: Health, snapshot: str
) -> list[Pod]:
    """One Pod at a time, and only once the cluster has been seen healthy with all of these."""
    safe = whole(db, pods) and health.pods == ready(pods) and health.color == "green"
    return outdated(pods, groups)[-1:] if safe else []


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


def whole(db: Db, pods: list[Pod]) -> bool:
    return len(ready(pods)) == len(pods) == sum(db.spec.groups.values())


def outdated(pods: list[Any], groups: list[Any]) -> list[Pod]:
    seen = (each for each in groups if each.status.observedGeneration == each.metadata.generation)
    latest = {each.spec.selector.matchLabels["group"]: each.status.updateRevision for each in seen}
    runs = (
        (p, p.metadata.labels["group"], p.metadata.labels["controller-revision-hash"]) for p in pods
    )
    return [pod for pod, group, revision in runs if latest.get(group, revision) != revision]
