"""The one extension point: whatever can say which children a parent should have."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

from towline.authoring.resource import Resource
from towline.engine import safeguards
from towline.engine.errors import describe
from towline.engine.render import Render
from towline.features.holds.evidence import Policy
from towline.protocol.controller import ControllerSpec
from towline.protocol.messages import Lookup, Plan, Probed
from towline.protocol.nesting import is_too_deep, why_too_deep
from towline.protocol.rollout import RolloutSpec


class Program(ABC):
    """One controller's logic. Its methods run in the renderer, several at once, in threads."""

    name: str
    """The name of its Controller resource."""
    spec: ControllerSpec
    parent_type: type[Resource] | None = None
    """The class that its parents' CRD is generated from, if there is one."""
    build: str = "unknown"
    """A digest of the code and the files that it was loaded from."""
    rollout: RolloutSpec | None = None
    """What the command line asks for, in place of `spec.rollout`."""
    schema: dict[str, Any] = {}
    """Its parents' schema, if it runs in a renderer and its operator defines their CRD."""

    @property
    def precious(self) -> Mapping[str, bool]:
        """The slots that say for themselves whether their children are precious."""
        return {}

    @property
    def retired(self) -> Collection[str]:
        """The keys of the kinds that no slot renders any more, and whose children may go."""
        return ()

    @property
    def blocks(self) -> bool:
        """Whether a render may spend its time waiting, so that more threads would help."""
        return False

    @property
    def has_finalizers(self) -> bool:
        """Whether `finalize` has effects outside the cluster."""
        return False

    @property
    def stores_steps(self) -> bool:
        """Whether its parents' status needs `completedSteps`."""
        return False

    @property
    def has_open_kinds(self) -> bool:
        """Whether a render with no cluster may use kinds that `spec` does not list."""
        return False

    @abstractmethod
    def render(self, render: Render) -> None:
        """Give each slot a result, in the order in which the status should list them."""

    def finalize(self, render: Render) -> None:  # noqa: B027
        """The parent is being deleted. A slot that waits or fails here makes the deletion wait."""

    def probe(self, render: Render) -> Probed | None:
        """Run the probe that the snapshot names. None if the render has given up."""
        return None

    def presumed_cluster_scoped(self, parent_namespace: str) -> Collection[str]:
        """The keys of the kinds to take as having no namespace, when there is no cluster to ask."""
        return ()

    @property
    def problem(self) -> str:
        """Why no parent can be served just now, for the Controller's status."""
        return ""

    @property
    def needs_restart(self) -> str:
        """What is wrong that only a new process would cure."""
        return ""

    def check(self) -> None:  # noqa: B027
        """Raise DefinitionError for a mistake that shows only once everything is declared."""

    def start(self) -> None:  # noqa: B027
        """Begin, without blocking, whatever renders will share."""

    def stop(self) -> None:  # noqa: B027
        """End what `start` or a render began."""


def evaluate(program: Program, render: Render) -> Plan | Lookup:
    """Run a program over a snapshot. Nothing that the program raises escapes."""
    policy = Policy(program.precious, program.retired, program.has_finalizers, program.schema)
    safeguards.run(render, policy, lambda each: _run(program, each))
    return render.finish()


def _run(program: Program, render: Render) -> None:
    change = render.change
    try:
        if change.parent.paused:
            pass
        elif change.parent_trimmed:
            render.give_up("TooLarge", change.too_large)
        elif change.parent.deleting:
            program.finalize(render)
        elif is_too_deep(change.body):
            render.give_up("TooDeep", why_too_deep(f"{render.spec.parent.kind} {change.parent}"))
        elif change.probe:
            render.output.probed = program.probe(render)
        else:
            program.render(render)
    except (Exception, SystemExit) as error:
        render.give_up("RenderFailed", describe(error), error)
