"""An operator whose outside world is a folder, with externals, a schedule and work that finishes.

A call waits while the file `hold-<what>` exists, and fails while `fail-<what>` does.
"""

import json
import os
import secrets
import time
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

from towline import (
    Context,
    Manifest,
    Model,
    Observed,
    Operator,
    Provider,
    Resource,
    Rollout,
    Sensitive,
    Wait,
    resource,
)

BUILD = {}
WORLD = Path(os.environ.get("ERRANDS_WORLD", "."))


class ErrandSpec(Model):
    things: list[str] = []
    value: str = "a"
    kept: bool = False
    version: str | None = None
    job: str | None = None
    image: str = "a"
    period: float | None = None
    disk: bool = False
    waits: bool = False


@resource(f"{BUILD.get('group', 'errands')}.example.com/v1")
class Errand(Resource):
    spec: ErrandSpec


class Thing(Model):
    name: str
    value: Annotated[str | None, Sensitive()] = None
    number: str | None = None


def note(what, name, detail=""):
    with (WORLD / "calls").open("a") as calls:
        calls.write(json.dumps([what, name, detail]) + "\n")
    while (WORLD / f"hold-{what}-{name}").exists():
        time.sleep(0.05)
    if (WORLD / f"fail-{what}-{name}").exists():
        raise RuntimeError(f"the world refuses {detail}")


class Things(Provider[Thing]):
    identity = ("name",)

    def observe(self, thing):
        path = WORLD / f"thing-{thing.name}"
        return (
            Thing(name=thing.name, number=json.loads(path.read_text())[1])
            if path.exists()
            else None
        )

    def create(self, thing):
        if (WORLD / f"fail-prepare-{thing.name}").exists():
            note("prepare", thing.name)
        thing.number = secrets.token_hex(4)
        return self.update(thing, None, "create")

    def update(self, thing, old, verb="update"):
        (WORLD / f"new-{thing.name}").write_text(json.dumps([thing.value, thing.number]))
        (WORLD / f"new-{thing.name}").rename(WORLD / f"thing-{thing.name}")
        note(verb, thing.name, thing.value)
        return thing

    def delete(self, thing):
        note("delete", thing.name, thing.number)
        (WORLD / f"thing-{thing.name}").unlink()


operator = Operator("errands")
errands = operator.controller(Errand, rollout=Rollout(batch=1) if BUILD.get("paced") else None)


def pod(image, hold=False):
    notes = {"sandbox.towline.dev/hold": ""} if hold else {}
    spec = {"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]}
    return {"template": {"metadata": {"annotations": notes}, "spec": spec}}


def wait_if_asked(errand):
    if errand.spec.waits:
        raise Wait("an input is missing")


def uid(errand):
    return errand.metadata.namespace


if not BUILD.get("no_things"):

    @errands.external(Things(), every=1, keep=BUILD.get("keep", False))
    def things(errand: Errand) -> list[Thing]:
        wait_if_asked(errand)
        value = errand.spec.value + BUILD.get("suffix", "")
        return [Thing(name=each, value=value) for each in errand.spec.things]

    @errands.external(Things(), every=1, keep=True)
    def kept(errand: Errand) -> Thing | None:
        return Thing(name=f"kept-{uid(errand)}") if errand.spec.kept else None

    @errands.child("v1", "ConfigMap")
    def numbers(errand: Errand, things: list[Thing]) -> Manifest:
        return {"data": {each.name: each.number for each in things}}

elif BUILD.get("retired"):
    errands.retire(Things())


@errands.step(once_per=lambda errand: errand.spec.version, name=BUILD.get("step", "account"))
def account(errand: Errand, ctx: Context) -> str | None:
    if errand.spec.version is None:
        return None
    made = secrets.token_hex(8)
    note("account", uid(errand), made)
    ctx.event("Opened", "an account was opened")
    return made


if "step" not in BUILD:

    @errands.child("v1", "Secret")
    def key(errand: Errand, account: str | None) -> Manifest | None:
        return {"stringData": {"key": account}} if account else None

    @errands.related("v1", "ConfigMap")
    def settings(errand: Errand) -> str:
        return "settings"

    @errands.finalizer
    def close(errand: Errand, account: str | None, key: Observed | None, settings: Observed | None):
        note("close", uid(errand), [account, bool(key), bool(settings)])


if not BUILD.get("no_job"):

    @errands.child("batch/v1", "Job", precious=BUILD.get("precious"))
    def job(errand: Errand) -> Manifest | None:
        ttl = {"ttlSecondsAfterFinished": 0} if errand.spec.job == "ttl" else {}
        named = {"metadata": {"name": "job"}, "spec": pod(BUILD.get("image", "a")) | ttl}
        return named if errand.spec.job else None


@errands.schedule
def due(errand: Errand) -> timedelta | None:
    return timedelta(seconds=errand.spec.period) if errand.spec.period else None


def moment(errand: Errand, due: datetime | None) -> datetime | None:
    return due


@errands.child("batch/v1", "Job", once_per=moment)
def dump(errand: Errand, due: datetime | None) -> Manifest | None:
    return due and {"metadata": {"name": "dump"}, "spec": pod(errand.spec.image)}


@errands.child("v1", "PersistentVolumeClaim")
def volume(errand: Errand, due: datetime | None) -> Manifest | None:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return due and {"metadata": {"name": f"at-{due.timestamp():.0f}"}, "spec": spec}


@errands.child("v1", "PersistentVolumeClaim", keep=BUILD.get("keep", False), ready=lambda _: True)
def disk(errand: Errand) -> Manifest | None:
    wait_if_asked(errand)
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return {"spec": spec} if errand.spec.disk else None


if BUILD.get("backup"):

    @errands.child("batch/v1", "Job", before_delete=True)
    def last(errand: Errand, key: Observed | None) -> Manifest:
        return {"metadata": {"name": "last"}, "spec": pod("a", hold=True)}
