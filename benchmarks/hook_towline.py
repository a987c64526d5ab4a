"""A validating hook in Towline. It also defines the kinds that have no hook, and kopf's."""

from benchmarks import workload
from towline import Fail, Model, Operator, Resource, resource


class Spec(Model):
    image: str
    greeting: str


@resource(f"{workload.GROUP}/v1", plural="guardeds")
class Guarded(Resource):
    spec: Spec


@resource(f"{workload.GROUP}/v1", plural="opens")
class Open(Guarded):
    pass


@resource(f"{workload.GROUP}/v1", plural="watcheds")
class Watched(Guarded):
    pass


operator = Operator("hook")
for _kind in (Guarded, Open, Watched):
    operator.controller(_kind)


@operator.validate(Guarded)
def polite(guarded: Guarded) -> None:
    if guarded.spec.greeting != "hello":
        raise Fail("say hello")
