"""Many ways to have data to lose. BUILD["uses"] picks some, and its other keys make releases."""

import base64
import os
import secrets
from pathlib import Path

import towline
from towline import Manifest, Model, Observed, Operator, Resource, Selector, Wait, resource

BUILD = {}
HOME, USES = BUILD.get("home", "hoards"), BUILD.get("uses", "").split()
GROUP = f"{BUILD.get('group', 'hoards')}.example.com/v1"
OUTSIDE = Path(BUILD.get("outside", "."))
MOST = int(os.environ.get("MOST", BUILD.get("most", 9)))
NO_ROLE, NO_MOTTO = (BUILD.get("dropped") == field for field in ("role", "motto"))


class Guest(Model):
    name: str


class GuestWithRole(Guest):
    role: str | None = None


class SmallSpec(Model):
    disks: int = 2
    size: str = "1Gi"
    type: str = "Opaque"
    note: str = ""
    guests: list[Guest if NO_ROLE else GuestWithRole] = []


class Spec(SmallSpec):
    motto: str | None = None


@resource(GROUP)
class Hoard(Resource):
    spec: SmallSpec if NO_MOTTO else Spec


@resource(GROUP)
class Cellar(Resource):
    spec: SmallSpec


operator = Operator(HOME)
# The first release of Towline, which has no Rollout, runs this too.
PACE = {"rollout": towline.Rollout(**BUILD["rollout"])} if "rollout" in BUILD else {}
hoards = operator.controller(Hoard, namespaces=[HOME], **PACE, **BUILD.get("scope", {}))
CLAIM = {"ready": lambda _: True}


def claim(size="1Gi"):
    return {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}


def claims(parent, count):
    names = (f"{parent.metadata.name}-{index}" for index in range(count))
    return [{"metadata": {"name": name}, "spec": claim()} for name in names]


@hoards.child("v1", "ConfigMap", ready=lambda live: live["data"]["image"] != "bad")
def server(hoard: Hoard) -> Manifest:
    return {"data": {"note": hoard.spec.note, "image": BUILD.get("image", "good")}}


if "retire" in USES:
    hoards.retire("v1", "PersistentVolumeClaim")

if "disks" in USES:

    @hoards.child("v1", "PersistentVolumeClaim", precious=BUILD.get("precious"), **CLAIM)
    def disks(hoard: Hoard) -> list[Manifest]:
        return claims(hoard, min(hoard.spec.disks, MOST))


if "layout" in USES:

    @hoards.child("v1", "ConfigMap")
    def layout(hoard: Hoard) -> Manifest:
        name, count = f"{hoard.metadata.name}-layout", min(hoard.spec.disks, MOST)
        return {"metadata": {"name": name}, "data": {"disks": str(count)}}

    @hoards.child("v1", "PersistentVolumeClaim", **CLAIM)
    def laid_out(hoard: Hoard, layout: Observed) -> list[Manifest]:
        return claims(hoard, int(layout["data"]["disks"]))


if "tenants" in USES:

    @hoards.related("v1", "ConfigMap")
    def tenants(hoard: Hoard) -> Selector:
        return Selector("tenant")

    @hoards.child("v1", "PersistentVolumeClaim", **CLAIM)
    def rented(hoard: Hoard, tenants: list[Observed]) -> list[Manifest]:
        return claims(hoard, len(tenants))


if "probe" in USES:

    @hoards.probe(every=1)
    def shards(hoard: Hoard) -> int:
        return 0 if (OUTSIDE / "empty").exists() else hoard.spec.disks

    @hoards.child("v1", "PersistentVolumeClaim", **CLAIM)
    def sharded(hoard: Hoard, shards: int) -> list[Manifest]:
        return claims(hoard, shards)


if "cellar" in USES:
    cellars = operator.controller(Cellar, namespaces=[HOME])

    @hoards.child(GROUP, "Cellar")
    def cellar(hoard: Hoard) -> Manifest | None:
        return {"spec": {"disks": min(hoard.spec.disks, MOST)}} if MOST else None

    @cellars.child("v1", "PersistentVolumeClaim", **CLAIM)
    def barrels(cellar: Cellar) -> list[Manifest]:
        return claims(cellar, cellar.spec.disks)


if "password" in USES:

    @hoards.child("v1", "Secret", strategy="recreate")
    def password(hoard: Hoard, password: Observed | None) -> Manifest:
        key, fresh = BUILD.get("key", "password"), base64.b64encode(secrets.token_bytes(9)).decode()
        value = password.at("data", key, default=fresh) if password else fresh
        return {"type": hoard.spec.type, "data": {key: value}}


if "copies" in USES:

    @hoards.related("v1", "Secret")
    def originals(hoard: Hoard) -> Selector:
        return Selector("shared")

    @hoards.child("v1", "Secret")
    def copies(hoard: Hoard, originals: list[Observed]) -> list[Manifest]:
        return [
            {"metadata": {"name": f"{each['metadata']['name']}-copy"}, "data": each["data"]}
            for each in originals
        ]


if "set" in USES:

    @hoards.child("apps/v1", "StatefulSet", strategy="recreate")
    def members(hoard: Hoard) -> Manifest:
        labels, disk = {"app": hoard.metadata.name}, claim(hoard.spec.size)
        pod = {
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "a", "image": "a"}]},
        }
        policy = {"whenScaled": "Delete", "whenDeleted": "Delete"}
        return {
            "spec": {
                "replicas": min(hoard.spec.disks, MOST),
                "selector": {"matchLabels": labels},
                "template": pod,
                "volumeClaimTemplates": [{"metadata": {"name": "disk"}, "spec": disk}],
                "persistentVolumeClaimRetentionPolicy": policy,
            }
        }


if "database" in USES:

    @hoards.finalizer
    def drop(hoard: Hoard) -> None:
        (OUTSIDE / hoard.metadata.name).unlink(missing_ok=True)


if "services" in USES:

    @hoards.child("v1", "Service")
    def before(hoard: Hoard) -> Manifest | None:
        return None if hoard.spec.note == "moved" else {"spec": {"ports": [{"port": 80}]}}

    @hoards.child("v1", "Service")
    def after(hoard: Hoard) -> Manifest | None:
        if hoard.spec.note == "moved" and not (OUTSIDE / "open").exists():
            raise Wait("the gate is shut", retry_after=0.5)
        return {"spec": {"ports": [{"port": 81}]}} if hoard.spec.note == "moved" else None


if "crew" in USES:

    def is_up(live):
        return "up" in live["metadata"]["labels"]

    @hoards.child("v1", "ServiceAccount", max_unavailable=1, ready=is_up)
    def crew(hoard: Hoard) -> list[Manifest]:
        return [{"metadata": {"name": f"{hoard.spec.note}-{index}"}} for index in range(3)]
