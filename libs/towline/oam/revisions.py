"""The controller of Components: each edit of a spec is kept as a ControllerRevision."""

from towline.authoring.selector import Selector
from towline.engine.fieldpath import get
from towline.engine.inherited import label_value
from towline.engine.manifest import plain
from towline.engine.program import Program
from towline.engine.render import Render
from towline.oam.kinds import Json, own
from towline.oam.types import API_VERSION, Component
from towline.protocol.controller import ControllerSpec, KindRef

REVISION = KindRef(api_version="apps/v1", kind="ControllerRevision")
KEPT = 50
"""Besides these latest, a revision stays for as long as a configuration is pinned to it."""

_SLOT = "revisions"


class RevisionsProgram(Program):
    parent_type = Component

    def __init__(self, operator: str) -> None:
        self.name = f"{operator}-component"
        self.spec = ControllerSpec(
            operator=operator,
            parent=own("Component"),
            children=[REVISION],
            related=[own("ApplicationConfiguration")],
        )

    def render(self, render: Render) -> None:
        component, name = render.parent(), render.change.parent.name
        specs = {
            get(each, "revision", 0): get(each, "data.spec") for each in render.existing(_SLOT)
        }
        # The status remembers a number whose revision was deleted, so none is given out twice.
        latest = max([*specs, get(component, "status.latestRevision.revision", 0)])
        if specs.get(latest) != (spec := plain(component.get("spec"))):
            latest += 1
            specs[latest] = spec
        numbers = sorted(specs)
        pinned = _pinned(render) if len(numbers) > KEPT else set()
        kept = [n for n in numbers if n in numbers[-KEPT:] or f"{name}-v{n}" in pinned]
        revisions = [_revision(name, number, specs[number]) for number in kept]
        render.put(_SLOT, REVISION.api_version, REVISION.kind, revisions)
        render.set_status({"latestRevision": {"name": f"{name}-v{latest}", "revision": latest}})


def _pinned(render: Render) -> set[str]:
    configurations = render.lookup(API_VERSION, "ApplicationConfiguration", Selector())
    uses = (use for each in configurations for use in get(each, "spec.components", []))
    return {use["revisionName"] for use in uses if "revisionName" in use}


def _revision(component: str, number: int, spec: Json) -> Json:
    return {
        "metadata": {
            "name": f"{component}-v{number}",
            "labels": {"controller.oam.dev/component": label_value(component)},
        },
        "revision": number,
        "data": {
            "apiVersion": API_VERSION,
            "kind": "Component",
            "metadata": {"name": component},
            "spec": spec,
        },
    }
