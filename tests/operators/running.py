"""Controllers for what comes after creation. A folder, RUNNING_WORLD, is their outside world."""

import asyncio
import os
import time
from pathlib import Path

from lightkube.resources.core_v1 import ConfigMap

from towline import (
    Condition,
    Fail,
    FreeForm,
    Manifest,
    Model,
    Observed,
    Operator,
    Resource,
    Selector,
    resource,
)

GROUP = os.environ.get("RUNNING_GROUP", "running.example.com")
WORLD = Path(os.environ.get("RUNNING_WORLD", "."))

operator = Operator("running")


def note(parent, line):
    with (WORLD / f"{parent.metadata.namespace}.journal").open("a") as journal:
        journal.write(f"{line}\n")


def world(parent, default):
    path = WORLD / f"{parent.metadata.namespace}.state"
    return path.read_text() if path.exists() else default


class TunerSpec(Model):
    maps: FreeForm | None = None
    app: FreeForm | None = None
    accounts: FreeForm | None = None
    pods: FreeForm | None = None
    own: FreeForm | None = None
    doomed: list[str] = []
    evict: bool = False
    far: str | None = None
    mishap: bool = False


@resource(f"{GROUP}/v1")
class Tuner(Resource):
    spec: TunerSpec


tuners = operator.controller(Tuner, selector="!off", on_leave="delete", related_namespaces=["*"])


@tuners.related(ConfigMap)
def maps(tuner: Tuner) -> Selector:
    return Selector("tuned", namespace=tuner.spec.far or "")


@tuners.related("apps/v1", "Deployment", metadata_only=True)
def app(tuner: Tuner) -> str | None:
    return "app" if tuner.spec.app else None


@tuners.related("v1", "Pod")
def pods(tuner: Tuner) -> Selector | None:
    return Selector("tuned") if tuner.spec.evict or tuner.spec.pods else None


@tuners.patch(maps)
def tune(tuner: Tuner, found: ConfigMap) -> Manifest | None:
    if tuner.spec.mishap and found.metadata.name == "a":
        raise Fail("a mishap")
    return tuner.spec.maps


@tuners.patch(app)
def inject(tuner: Tuner, found: Observed) -> Manifest | None:
    return tuner.spec.app


@tuners.patch()
def label(tuner: Tuner) -> Manifest | None:
    return tuner.spec.own


@tuners.related("v1", "ServiceAccount")
def accounts(tuner: Tuner) -> Selector | None:
    return Selector("tuned") if tuner.spec.accounts else None


@tuners.patch(accounts)
def pull(tuner: Tuner, found: Observed) -> Manifest | None:
    return tuner.spec.accounts


@tuners.patch(pods)
def tolerate(tuner: Tuner, found: Observed) -> Manifest | None:
    return tuner.spec.pods


@tuners.delete(maps)
def sweep(tuner: Tuner, maps: list[ConfigMap]) -> list[ConfigMap]:
    return [each for each in maps if each.metadata.name in tuner.spec.doomed]


@tuners.delete(pods)
def evict(tuner: Tuner, pods: list[Observed]) -> list[Observed]:
    return pods if tuner.spec.evict else []


@tuners.child("v1", "Secret")
def seen(tuner: Tuner, maps: list[Observed]) -> Manifest:
    return {"stringData": {"maps": " ".join(each["metadata"]["name"] for each in maps)}}


class PatientSpec(Model):
    size: int = 1


class PatientStatus(Model):
    health: str | None = None
    conditions: list[Condition] = []


@resource(f"{GROUP}/v1")
class Patient(Resource):
    spec: PatientSpec
    status: PatientStatus | None = None


patients = operator.controller(Patient, ready_when=["Healthy"])


@patients.child("v1", "ConfigMap")
def size(patient: Patient) -> Manifest:
    return {"data": {"size": str(patient.spec.size)}}


@patients.step
def token(patient: Patient) -> str:
    return "t"


@patients.probe(every=0.3, timeout=50)
async def health(patient: Patient, size: Observed, token: str) -> str:
    note(patient, f"probe {size['data']['size']} {token}")
    while (state := world(patient, "green")) == "hang":  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    if state == "fail":
        raise ConnectionError(f"refused at {time.time()}")
    return state


@patients.child("v1", "ConfigMap")
def patient_one(patient: Patient, health: str) -> Manifest:
    return {"metadata": {"name": "waits"}, "data": {"health": health}}


@patients.child("v1", "ConfigMap")
def eager_one(patient: Patient, health: str | None) -> Manifest:
    return {"metadata": {"name": "guesses"}, "data": {"health": health or "none"}}


@patients.status
def report(patient: Patient, health: str | None) -> PatientStatus:
    healthy = Condition(type="Healthy", status=str(health == "green"), reason="Probed")
    return PatientStatus(health=health, conditions=[healthy])


class ArchiveSpec(Model):
    version: str


class Backup(Model):
    name: str


@resource(f"{GROUP}/v1")
class Archive(Resource):
    spec: ArchiveSpec


archives = operator.controller(Archive)


@archives.step(once_per=lambda archive: archive.spec.version, timeout=60)
def backup(archive: Archive) -> Backup:
    note(archive, f"began {archive.spec.version}")
    while (state := world(archive, "")) == "hang":
        time.sleep(0.05)
    if state == "fail":
        raise ConnectionError("refused")
    note(archive, f"took {archive.spec.version}")
    return Backup(name=f"{archive.spec.version}-{time.time_ns()}")


@archives.child("v1", "ConfigMap")
def receipt(archive: Archive, backup: Backup) -> Manifest:
    return {"data": {"backup": backup.name}}


class FleetSpec(Model):
    members: list[str] = []
    version: str = "1"
    late: str | None = None
    bundle: list[FreeForm] = []
    shared: list[str] = []


@resource(f"{GROUP}/v1")
class Fleet(Resource):
    spec: FleetSpec


fleets = operator.controller(Fleet)


def is_blessed(member: Observed) -> bool:
    return member.at("metadata", "labels", "ready", default="") == member["data"]["version"]


@fleets.child("v1", "ConfigMap", max_unavailable=2, ready=is_blessed)
def members(fleet: Fleet) -> list[Manifest]:
    data = {"version": fleet.spec.version}
    return [{"metadata": {"name": each}, "data": data} for each in fleet.spec.members]


@fleets.child("v1", "ConfigMap", after_created=[members])
def late(fleet: Fleet) -> Manifest | None:
    wanted = fleet.spec.late
    return {"metadata": {"name": "late"}, "data": {"v": wanted}} if wanted else None


@fleets.child("v1", "ConfigMap", on_conflict="skip")
def shared(fleet: Fleet) -> list[Manifest]:
    return [{"metadata": {"name": each}} for each in fleet.spec.shared]


@fleets.child("v1", "Secret")
def tally(fleet: Fleet, shared: list[Observed]) -> Manifest:
    return {"metadata": {"labels": {"count": str(len(shared))}}}


@resource(f"{GROUP}/v1")
class Bundle(Resource):
    spec: FleetSpec


bundles = operator.controller(Bundle, child_namespaces=["*"])


@bundles.children(
    kinds=[
        ConfigMap,
        ("v1", "Namespace"),
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
        (f"{GROUP}/v1", "Gadget"),
    ]
)
def bundle(parent: Bundle):
    return parent.spec.bundle
