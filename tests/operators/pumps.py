"""An operator whose probes and steps look at what it has written. BUILD makes its releases."""

import base64
import itertools
from pathlib import Path

from towline import (
    Condition,
    Fail,
    Manifest,
    Model,
    Observed,
    Operator,
    Resource,
    Rollout,
    Wait,
    resource,
)

BUILD = {}
HOME, OUTSIDE = BUILD.get("home", "pumps"), Path(BUILD.get("outside", "."))
USES, BROKEN = BUILD.get("uses"), BUILD.get("broken")


class PumpSpec(Model):
    password: str = "old"


class PumpStatus(Model):
    reading: int | None = None
    conditions: list[Condition] = []


@resource("pumps.example.com/v1")
class Pump(Resource):
    spec: PumpSpec
    status: PumpStatus | None = None


operator = Operator(HOME)
pumps = operator.controller(
    Pump,
    namespaces=[HOME],
    ready_when=["Healthy"] * (USES == "health"),
    rollout=Rollout(batch=2, timeout=3) if BUILD.get("paced") else None,
)


@pumps.child("v1", "ConfigMap")
def settings(pump: Pump) -> Manifest:
    if BROKEN == "slot":
        raise Fail("the slot is broken")
    return {"data": {"valve": "shut" if BROKEN == "system" else "open"}}


if USES == "meter":
    readings = itertools.count(1)

    @pumps.probe(every=0.1)
    def reading(pump: Pump) -> int:
        return next(readings)

    @pumps.child("v1", "ConfigMap")
    def dial(pump: Pump, reading: int) -> Manifest:
        return {"metadata": {"name": "dial"}, "data": {"reading": str(reading)}}

    @pumps.status
    def shown(pump: Pump, reading: int | None) -> PumpStatus:
        return PumpStatus(reading=reading)


if USES == "login":

    @pumps.child("v1", "Secret")
    def login(pump: Pump) -> Manifest:
        return {"stringData": {"password": pump.spec.password}}

    @pumps.step
    def set_password(pump: Pump, login: Observed) -> None:
        password = base64.b64decode(login["data"]["password"]).decode()
        (OUTSIDE / password).touch()
        if password != "old" and not (OUTSIDE / "accepted").exists():
            raise Wait("the server has yet to accept it", retry_after=0.2)


if USES == "health":

    @pumps.probe(every=30)
    def flows(pump: Pump, settings: Observed) -> bool:
        return settings["data"]["valve"] == "open"

    @pumps.status
    def health(pump: Pump, flows: bool | None) -> PumpStatus:
        healthy = Condition(type="Healthy", status=str(bool(flows)), reason="Probed")
        return PumpStatus(conditions=[healthy])


if USES == "priming":

    @pumps.step
    def prime(pump: Pump) -> None:
        if BROKEN == "step":
            (OUTSIDE / f"spilt-{pump.metadata.name}").touch()
            raise Fail("the step is broken")
