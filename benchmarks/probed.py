"""Parents with one child each, and a probe whose result never changes."""

from benchmarks import workload
from towline import Condition, Manifest, Model, Operator, Resource, resource

EVERY_SECONDS = 10


class Spec(Model):
    image: str
    greeting: str


class Status(Model):
    greeting: str = ""
    conditions: list[Condition] = []


@resource(f"{workload.GROUP}/v1")
class App(Resource):
    spec: Spec
    status: Status | None = None


operator = Operator("probed")
apps = operator.controller(App, ready_when=["Healthy"], resync=0)


@apps.child("v1", "ConfigMap")
def config_map(app: App) -> Manifest:
    return workload.config_map(app.spec.greeting)


@apps.probe(every=EVERY_SECONDS)
async def health(app: App) -> str:
    return "hello"


@apps.status
def status(app: App, health: str | None) -> Status:
    healthy = Condition(type="Healthy", status="True" if health else "False", reason="Probed")
    return Status(greeting=health or "", conditions=[healthy])
