"""W in Towline, through the public API. BENCH_KINDS says which of the kinds it serves."""

import os
import time

from benchmarks import workload
from towline import Controller, Manifest, Model, Observed, Operator, Resource, resource


class Spec(Model):
    image: str
    greeting: str
    width: int = 0


class Status(Model):
    greeting: str = ""


@resource(f"{workload.GROUP}/v1")
class App(Resource):
    spec: Spec
    status: Status | None = None


@resource(f"{workload.GROUP}/v1")
class Calm(App):
    """The same work as an App, for a second controller."""


@resource(f"{workload.GROUP}/v1")
class Plain(App):
    """The same again, for a bare client."""


@resource(f"{workload.GROUP}/v1")
class Single(App):
    """A parent with one child."""


@resource(f"{workload.GROUP}/v1")
class Fan(App):
    """One parent with many children."""


@resource(f"{workload.GROUP}/v1")
class Ring(App):
    """A parent with many different Secrets, whose slot fails when it is told to."""


@resource(f"{workload.GROUP}/v1")
class Burner(App):
    """A render that costs 20 ms of CPU."""


def serve_w(apps: Controller) -> None:
    @apps.child("v1", "ConfigMap")
    def config_map(app: App) -> Manifest:
        return workload.config_map(app.spec.greeting)

    @apps.child("apps/v1", "Deployment")
    def deployment(app: App) -> Manifest:
        return workload.deployment(app.metadata.name, app.spec.image)

    @apps.child("v1", "Service")
    def service(app: App) -> Manifest:
        return workload.service(app.metadata.name)

    @apps.child("autoscaling/v2", "HorizontalPodAutoscaler")
    def autoscaler(app: App) -> Manifest:
        return workload.autoscaler(app.metadata.name)

    @apps.status
    def status(app: App) -> Status:
        return Status(greeting=app.spec.greeting)


def serve_single(singles: Controller, kind: str = "ConfigMap") -> None:
    @singles.child("v1", kind)
    def only(app: App) -> Manifest:
        content = {"greeting": app.spec.greeting}
        name = f"{type(app).__name__.lower()}-{app.metadata.name}"
        return {
            "metadata": {"name": name},
            "data" if kind == "ConfigMap" else "stringData": content,
        }

    @singles.status
    def status(app: App) -> Status:
        return Status(greeting=app.spec.greeting)


def serve_fan(fans: Controller) -> None:
    @fans.child("apps/v1", "Deployment")
    def blades(fan: Fan) -> list[Manifest]:
        names = [f"{fan.metadata.name}-{index}" for index in range(fan.spec.width)]
        return [{"metadata": {"name": n}} | workload.deployment(n, fan.spec.image) for n in names]

    @fans.status
    def status(fan: Fan, blades: list[Observed]) -> Status:
        ready = sum(each.at("status", "readyReplicas", default=0) for each in blades)
        return Status(greeting=f"{ready} of {len(blades)}")


def serve_ring(rings: Controller) -> None:
    @rings.child("v1", "Secret")
    def keys(ring: Ring) -> list[Manifest]:
        if ring.spec.greeting.startswith("fail"):
            raise RuntimeError("the key service is down")
        names = [f"{ring.metadata.name}-{index}" for index in range(ring.spec.width)]
        return [{"metadata": {"name": n}, "stringData": {"k": f"password-of-{n}"}} for n in names]

    @rings.status
    def status(ring: Ring) -> Status:
        return Status(greeting=ring.spec.greeting)


def serve_burner(burners: Controller) -> None:
    @burners.status
    def status(burner: Burner) -> Status:
        until = time.thread_time() + 0.02
        while time.thread_time() < until:
            sum(range(500))
        return Status(greeting=burner.spec.greeting)


operator = Operator("bench")
_SERVERS = {App: serve_w, Calm: serve_w, Plain: serve_w, Fan: serve_fan, Burner: serve_burner}
_SERVERS |= {Single: serve_single, Ring: serve_ring}
for _kind, _serve in _SERVERS.items():
    if _kind.__name__ in os.environ.get("BENCH_KINDS", "App").split():
        _shards = int(os.environ.get("BENCH_SHARDS", "1"))
        _resync = float(os.environ.get("BENCH_RESYNC", "600"))
        _serve(operator.controller(_kind, shards=_shards, resync=_resync))
for _index in range(int(os.environ.get("BENCH_VAULTS", "0"))):
    _vault = type(App)(f"Vault{_index}", (App,), {"__module__": __name__})
    resource(f"{workload.GROUP}/v1", plural=f"vault{_index}s")(_vault)
    serve_single(operator.controller(_vault), "Secret")
