"""Hooks that do what an object tells them to. STAGE says how far the Tank's API has come."""

import base64
import os
import time

from towline import Fail, Manifest, Model, Observed, Operator, Request, Resource, resource

GROUP = os.environ.get("GROUP", "gates.test")
STAGE = os.environ.get("STAGE", "both")


class GateSpec(Model):
    do: str = ""
    version: int = 1
    owner: str | None = None


class GateStatus(Model):
    note: str = ""


@resource(f"{GROUP}/v1")
class Gate(Resource):
    spec: GateSpec
    status: GateStatus | None = None


operator = Operator("gates")
gates = operator.controller(Gate, render_timeout=120)


@gates.child("v1", "ConfigMap")
def marker(gate: Gate) -> Manifest:
    while gate.spec.do == "block a slot":
        time.sleep(1)
    return {"data": {"version": str(gate.spec.version)}}


@gates.finalizer
async def close(gate: Gate) -> None: ...


def obey(order: str, request: Request) -> None:
    if order == "deny":
        raise Fail(f"no {request.operation} by {request.user}, «please»")
    if order == "crash":
        raise KeyError("a private detail")
    while order == "spin":
        pass
    if order == "warn":
        request.warn(f"dry run:\n{request.dry_run}")


@operator.validate(Gate, timeout=2)
def judge(gate: Gate, old: Gate | None, request: Request) -> None:
    obey(gate.spec.do, request)
    if old and gate.spec.version < old.spec.version:
        raise Fail("version can't go down")


@operator.validate(Gate, operations=["DELETE"], selector="protected")
def protect(gate: Gate) -> None:
    raise Fail("it is protected")


@operator.mutate(Gate, operations=["CREATE"])
def sign(gate: Gate, request: Request) -> Gate:
    gate.spec.owner = request.user
    return gate


@operator.validate(("v1", "ConfigMap"), selector="do", timeout=2)
async def lenient(found: Observed, request: Request) -> None:
    obey(found["metadata"]["labels"]["do"], request)


@operator.validate(("v1", "Secret"), selector="do", on_error="deny")
def strict(secret: Observed, request: Request) -> None:
    if secret["metadata"]["labels"]["do"] == "admit":
        return
    password = base64.b64decode(secret["data"]["password"]).decode()
    request.warn(f"saw {password}")
    if secret["metadata"]["labels"]["do"] == "deny":
        raise Fail(f"{password} is too weak")
    raise ValueError(f"cannot parse {password}")


@operator.mutate(("v1", "Pod"), selector="inject=true")
def sidecar(pod: Observed) -> Manifest:
    pod["spec"]["containers"].append({"name": "sidecar", "image": "sidecar:1"})
    return pod


class OldSpec(Model):
    litres: int
    colour: str = "grey"


class OldStatus(Model):
    litres: int = 0


@resource(f"{GROUP}/v1alpha1", kind="Tank")
class OldTank(Resource):
    spec: OldSpec
    status: OldStatus | None = None


class Volume(Model):
    millilitres: int


class TankSpec(Model):
    volume: Volume
    paint: str = "grey"


class TankStatus(Model):
    millilitres: int = 0


@resource(f"{GROUP}/v1", also_served=[OldTank] if STAGE == "both" else [])
class Tank(Resource):
    spec: TankSpec
    status: TankStatus | None = None


if STAGE == "old":
    old_tanks = operator.controller(OldTank)

    @old_tanks.child("v1", "ConfigMap", slot="gauge")
    def old_gauge(tank: OldTank) -> Manifest:
        return {"data": {"ml": str(tank.spec.litres * 1000)}}

    @old_tanks.status
    def old_status(tank: OldTank) -> OldStatus:
        return OldStatus(litres=tank.spec.litres)
else:
    tanks = operator.controller(Tank)

    @tanks.child("v1", "ConfigMap")
    def gauge(tank: Tank) -> Manifest:
        return {"data": {"ml": str(tank.spec.volume.millilitres)}}

    @tanks.status
    def status(tank: Tank) -> TankStatus:
        return TankStatus(millilitres=tank.spec.volume.millilitres)


if STAGE == "both":

    @operator.convert
    def up(old: OldTank) -> Tank:
        spec = TankSpec(volume=Volume(millilitres=old.spec.litres * 1000), paint=old.spec.colour)
        status = old.status and TankStatus(millilitres=old.status.litres * 1000)
        return Tank(spec=spec, status=status)

    @operator.convert
    def down(tank: Tank) -> OldTank:
        spec = OldSpec(litres=tank.spec.volume.millilitres // 1000, colour=tank.spec.paint)
        status = tank.status and OldStatus(litres=tank.status.millilitres // 1000)
        return OldTank(spec=spec, status=status)
