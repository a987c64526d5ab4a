"""A pipeline: steps that run in order, each going on from the state that the last one desired.

Nothing here touches the Plan. A child that can't be rendered records why, and its neighbours never
notice. A step that fails stops the pipeline, and then nothing that was desired counts.
"""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from opentelemetry import trace

from towline.authoring.signals import Fail, Wait
from towline.crossplane.builtin import checks
from towline.crossplane.builtin.checks import Check
from towline.crossplane.connection import Detail
from towline.crossplane.decode import Json
from towline.crossplane.functions.messages import Condition, Result
from towline.crossplane.observed import Observed, gather
from towline.engine import fieldpath
from towline.engine.errors import Explained
from towline.k8s.readiness import Readiness
from towline.protocol.controller import KindRef

ENVIRONMENT = "apiextensions.crossplane.io/environment"
"""The environment's key in the context."""
SECONDS = 40
"""For all of a pipeline's calls, so that the reconcile has time left to say that it failed."""

_tracer = trace.get_tracer("towline")


@dataclass
class Draft:
    """One child, as far as the steps have got."""

    kind: KindRef | None
    """None if a function gave it no valid one."""
    manifest: Json
    live: Json | None
    verdict: Readiness | None = None
    """What a function has said of its readiness."""
    checks: list[Check] | None = None
    """How patch-and-transform judges it, if no function has."""
    automatic: bool = False
    """Whether auto-ready judges it, if neither has."""
    details: list[Detail] = field(default_factory=list)
    suspended: Exception | None = None
    owes: str = ""
    """What a Required patch wants from the live child. It is still written, or it never could."""

    def suspend(self, why: Exception) -> None:
        if self.suspended is None or (
            isinstance(self.suspended, Wait) and not isinstance(why, Wait)
        ):
            self.suspended = why

    def readiness(self, live: Json) -> Readiness:
        if self.owes:
            return Readiness("Waiting", self.owes)
        if self.verdict is not None:
            return self.verdict
        if self.checks is not None:
            return checks.readiness(self.checks, live)
        if self.automatic:
            return checks.automatic(live)
        return Readiness("Progressing", "no step says that it is ready; add function-auto-ready")


class Desired:
    def __init__(self, observed: Observed) -> None:
        self.children: dict[str, Draft] = {}
        self.composite: Json = copy.deepcopy(observed.composite) | {"status": {}}
        """Its status starts empty, so that a field that no step writes leaves it."""
        self.from_functions: Json = {}
        """The rest of the composite as functions gave it, which only later functions see."""
        self.verdict: Readiness | None = None
        """What a function has said of the composite's readiness."""
        self.connection: dict[str, str] = {}
        """The composite's connection details from functions, in base64."""
        self.context: Json = {}
        self.environment_trouble: Exception | None = None
        self.unsaid: list[fieldpath.Path] = []
        """Where patches had nothing to say this time. What they said before stands."""
        self.results: list[Result] = []
        self.conditions: dict[str, Condition] = {}
        self.ttl: float | None = None
        self.deadline = time.monotonic() + SECONDS

    def connection_details(self, observed: Observed) -> dict[str, str]:
        """Those from functions, under those that patch-and-transform takes from children."""
        sources = []
        for draft in self.children.values():
            key = draft.kind.key if draft.kind else ""
            if draft.details and (why := observed.render.change.unavailable.get(key)):
                raise Wait(why)
            sources += [(detail, draft.live) for detail in draft.details if draft.live]
        values = gather(
            range(len(sources)),
            lambda at: sources[at][0].encoded(sources[at][1], observed.connection_details),
        )
        taken = {sources[at][0].key: value for at, value in values.items() if value is not None}
        return self.connection | taken


class Step(ABC):
    name: str

    @abstractmethod
    def run(self, observed: Observed, desired: Desired) -> None:
        """Raises Wait, Fail or Explained to stop the pipeline."""


class Stopped(Exception):
    def __init__(self, step: Step, why: Exception) -> None:
        self.step = f'step "{step.name}"'
        self.why = why


def run(steps: Sequence[Step], observed: Observed, desired: Desired) -> None:
    """Raises Stopped."""
    for step in steps:
        try:
            # An exception's text may quote a Secret.
            with _tracer.start_as_current_span(
                f"step {step.name}", record_exception=False, set_status_on_exception=False
            ):
                step.run(observed, desired)
        except (Wait, Fail, Explained) as error:
            raise Stopped(step, error) from None
    for path in desired.unsaid:
        earlier = fieldpath.get(observed.composite, path)
        if earlier is not None and fieldpath.get(desired.composite, path) is None:
            try:
                fieldpath.write(desired.composite, path, earlier)
            except fieldpath.PathError:
                continue  # another patch has since put a value of another shape above it
