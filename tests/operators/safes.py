"""An operator with a precious child, which the last release of Towline can run too."""

from towline import Manifest, Model, Operator, Resource, resource

BUILD = {}


class SafeSpec(Model):
    locked: bool = True
    note: str = ""


@resource("safes.example.com/v1")
class Safe(Resource):
    spec: SafeSpec


operator = Operator("safes")
safes = operator.controller(Safe)


@safes.child("v1", "Secret")
def key(safe: Safe) -> Manifest | None:
    return {"stringData": {"key": "k"}} if safe.spec.locked and not BUILD else None
