"""The operator under chaos. Every child says which generation it was rendered from."""

from tests.chaos import keeper
from towline import FreeForm, Manifest, Model, Operator, Resource, resource

NEAR, FAR = "chaos", "chaos-far"


class FlockSpec(Model):
    members: list[str] = []
    far: bool = False
    contested: bool = False
    broken: bool = False
    nonce: int = 0
    junk: FreeForm | None = None


@resource("chaos.example.com/v1")
class Flock(Resource):
    spec: FlockSpec


operator = Operator("chaos")
flocks = operator.controller(Flock, child_namespaces=[FAR], shards=2)
keeper.serve(operator.controller(keeper.Keeper))


def child(flock, suffix, namespace=NEAR):
    meta = flock.metadata
    data = {"parent": meta.uid, "generation": str(meta.generation)}
    return {"metadata": {"name": f"{meta.name}-{suffix}", "namespace": namespace}, "data": data}


@flocks.child("v1", "ConfigMap")
def members(flock: Flock) -> list[Manifest]:
    return [child(flock, member) for member in flock.spec.members]


@flocks.child("v1", "ConfigMap")
def far(flock: Flock) -> Manifest | None:
    return child(flock, "far", FAR) if flock.spec.far else None


@flocks.child("v1", "ConfigMap")
def contested(flock: Flock) -> Manifest | None:
    """Someone else's object always has this name."""
    return child(flock, "theirs") if flock.spec.contested else None


@flocks.child("v1", "ConfigMap")
def fragile(flock: Flock) -> Manifest:
    """Always wanted, so it must outlast its slot's failures."""
    if flock.spec.broken:
        raise RuntimeError("broken on request")
    return child(flock, "fragile")
