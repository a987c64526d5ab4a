"""An operator that renders the manifest in its parent's spec, with the slot options asked for."""

import json
import os

from towline import Manifest, Model, Operator, Resource, resource

GROUP = os.environ.get("VERBATIM_GROUP", "verbatim.example.com")
KINDS = os.environ.get("VERBATIM_KINDS", "v1/ConfigMap").split()
OPTIONS = {
    "apply": {},
    "replace": {"strategy": "replace"},
    "recreate": {"strategy": "recreate"},
    "once": {"once": True},
    "always": {"once": False},
}


class WrapperSpec(Model):
    kind: str = ""
    options: str = "apply"
    manifest: str = "{}"
    """As JSON, so that the API server leaves it as it is."""
    follower: bool = False


@resource(f"{GROUP}/v1")
class Wrapper(Resource):
    spec: WrapperSpec


operator = Operator("verbatim")
wrappers = operator.controller(Wrapper)


def declare(kind, options):
    def slot(parent: Wrapper) -> Manifest | None:
        wanted = (parent.spec.kind, parent.spec.options) == (kind, options)
        return json.loads(parent.spec.manifest) if wanted else None

    version, _, name = kind.rpartition("/")
    wrappers.child(version, name, slot=f"{name}-{options}", **OPTIONS[options])(slot)


for kind in KINDS:
    for options in OPTIONS if kind.endswith(("/Job", "/ConfigMap", "/Pod")) else list(OPTIONS)[:3]:
        declare(kind, options)

if os.environ.get("VERBATIM_FOLLOWER"):

    @wrappers.child("v1", "Secret", after=["Job-apply", "Job-once"])
    def follower(parent: Wrapper) -> Manifest | None:
        notes = {"seen": json.dumps(parent.metadata.annotations)}
        return {"stringData": notes} if parent.spec.follower else None
