"""W in cloudcoil, which needs Python 3.14. Like Towline, it watches and repairs its children."""

from cloudcoil.application import Application
from cloudcoil.controller import Context
from cloudcoil.crd import custom_resource
from cloudcoil.models.kubernetes.apps.v1 import Deployment
from cloudcoil.models.kubernetes.autoscaling.v2 import HorizontalPodAutoscaler
from cloudcoil.models.kubernetes.core.v1 import ConfigMap, Service
from cloudcoil.pydantic import BaseModel
from cloudcoil.resources import Resource

from benchmarks import workload


class Spec(BaseModel):
    image: str
    greeting: str
    width: int = 0


class Status(BaseModel):
    greeting: str = ""


@custom_resource(api_version=f"{workload.GROUP}/v1", plural="apps")
class App(Resource):
    spec: Spec
    status: Status | None = None


application = Application("bench")
apps = application.controller(
    App, owns=(ConfigMap, Deployment, Service, HorizontalPodAutoscaler), workers=16
)


@apps.reconcile()
async def reconcile(app: App, ctx: Context[App]) -> None:
    for kind, body in (
        (ConfigMap, workload.config_map(app.spec.greeting)),
        (Deployment, workload.deployment(app.name, app.spec.image)),
        (Service, workload.service(app.name)),
        (HorizontalPodAutoscaler, workload.autoscaler(app.name)),
    ):
        await ctx.ensure(kind.model_validate(body))
    ctx.set_status(greeting=app.spec.greeting)


application.main()
