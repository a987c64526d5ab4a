"""An operator whose parents say how it should behave, and misbehave.

Each test module gives it a LAB_GROUP of its own, so that no installation sees another's parents.
"""

import os
import threading
import time
import uuid

from towline import (
    Fail,
    FreeForm,
    Manifest,
    Model,
    Observed,
    Operator,
    Resource,
    Wait,
    resource,
)

GROUP = os.environ.get("LAB_GROUP", "lab.example.com")
FLAVOUR = os.environ.get("LAB_FLAVOUR", "")
LONG_SLOT = "s" * 253


class KitSpec(Model):
    nonce: int = 0
    maps: dict[str, dict[str, str]] = {}
    many: int = 0
    padding: int = 0
    secret: dict[str, str] | None = None
    deployment: FreeForm | None = None
    extra: list[FreeForm] = []
    kept: bool = False
    role: bool = False
    bucket: bool = False
    policy: str = "ok"
    quirk: str = ""


class KitStatus(Model):
    maps: int = 0
    arn: str | None = None


@resource(f"{GROUP}/v1")
class Kit(Resource):
    spec: KitSpec
    status: KitStatus | None = None


class PlainSpec(Model):
    value: str = ""


@resource(f"{GROUP}/v1")
class Plain(Resource):
    spec: PlainSpec


@resource(f"{GROUP}/v1")
class Broken(Resource):
    spec: PlainSpec


operator = Operator("lab")
kits = operator.controller(
    Kit,
    child_namespaces=os.environ.get("LAB_FAR", "").split(),
    shards=int(os.environ.get("LAB_SHARDS", "1")),
    render_timeout=float(os.environ.get("LAB_TIMEOUT", "10")),
)
plains = operator.controller(Plain)
brokens = operator.controller(Broken)


def named(parent, suffix, **fields):
    return {"metadata": {"name": f"{parent.metadata.name[:200]}-{suffix}"}, **fields}


@kits.child("v1", "ConfigMap")
def maps(kit: Kit) -> list[Manifest]:
    flavour = {"flavour": FLAVOUR} if FLAVOUR else {}
    padding = {"padding": "x" * kit.spec.padding} if kit.spec.padding else {}
    wanted = kit.spec.maps | {str(index): padding for index in range(kit.spec.many)}
    return [named(kit, key, data=data | flavour) for key, data in wanted.items()]


@kits.child("v1", "Secret")
def secret(kit: Kit) -> Manifest | None:
    return None if kit.spec.secret is None else {"stringData": kit.spec.secret}


if FLAVOUR != "no-deployments":

    @kits.child("apps/v1", "Deployment")
    def deployment(kit: Kit) -> Manifest | None:
        if kit.spec.deployment is None:
            return None
        labels = {"kit": kit.metadata.name}
        container = {"name": "app", "image": "nginx"} | kit.spec.deployment
        template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
        return {"spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}}


@kits.child("v1", "ConfigMap")
def extra(kit: Kit) -> list[Manifest]:
    return kit.spec.extra


@kits.child("v1", "ConfigMap", keep=True)
def kept(kit: Kit) -> Manifest | None:
    return named(kit, "kept") if kit.spec.kept else None


@kits.child("rbac.authorization.k8s.io/v1", "ClusterRole")
def role(kit: Kit) -> Manifest | None:
    return named(kit, kit.metadata.namespace) if kit.spec.role else None


@kits.child(f"{GROUP}/v1", "Bucket")
def bucket(kit: Kit) -> Manifest | None:
    return {"spec": {"tags": {"team": "a"}}} if kit.spec.bucket else None


@kits.child("v1", "ConfigMap")
def policy(kit: Kit, bucket: Observed | None) -> Manifest | None:
    if bucket is None:
        return None
    arn = bucket["status"]["arn"]
    match kit.spec.policy:
        case "raise":
            raise RuntimeError("the policy is out of order")
        case "refused":
            return named(kit, "policy", data={"not a key": arn})
        case "mistyped":
            return named(kit, "policy", data={"arn": 5})
        case "wait":
            raise Wait("the moon is not full")
        case "fail":
            raise Fail("no such policy")
    return named(kit, "policy", data={"arn": arn})


@kits.child("v1", "ConfigMap")
def quirk(kit: Kit, secret: Observed | None) -> Manifest | None:
    password = (kit.spec.secret or {}).get("password")
    match kit.spec.quirk:
        case "random":
            return named(kit, "quirk", data={"value": uuid.uuid4().hex})
        case "clock":
            return named(kit, "quirk", data={"value": time.strftime("%X")})
        case "block":
            threading.Event().wait()
        case "spin":
            while True:
                pass
        case "exit":
            raise SystemExit(3)
        case "raise-secret":
            raise ValueError(f"cannot log in with {password!r} or {secret['data']['password']}")
        case "send-secret":
            return named(kit, "quirk", data={f"key {password}": ""})
    return None


@kits.child("v1", "ConfigMap", slot=LONG_SLOT)
def long_slot(kit: Kit) -> Manifest | None:
    return {} if kit.spec.quirk == "long" else None


@kits.status
def status(kit: Kit, maps: list[Observed], bucket: Observed | None) -> KitStatus:
    if kit.spec.quirk == "status-raises":
        raise RuntimeError("no status today")
    if kit.spec.quirk == "status-mistyped":
        return KitStatus(maps="several")
    arn = bucket.at("status", "arn", default=None) if bucket else None
    return KitStatus(maps=len(maps), arn=arn)


@plains.child("v1", "ConfigMap")
def plain(parent: Plain) -> Manifest:
    return named(parent, "plain", data={"value": parent.spec.value})


@brokens.child("v1", "ConfigMap")  # noqa: RET503  It forgets to return, on purpose.
def broken(parent: Broken) -> Manifest:
    if parent.spec.value == "remember":
        return named(parent, "broken")
    if parent.spec.value != "forget":
        raise RuntimeError("every render fails")
