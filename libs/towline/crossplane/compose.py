"""Running a Composition's stages over one composite. Nothing here touches the Plan.

Patches read what is observed and write what is desired. A template that can't be rendered records
why and goes on: its live child still feeds the composite's status, the environment and the
connection Secret, and its neighbours never notice.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field

from towline.authoring.signals import Fail, Wait
from towline.crossplane.checks import Check
from towline.crossplane.composition import Composition, EnvironmentPatches, Template
from towline.crossplane.connection import Detail
from towline.crossplane.decode import Json
from towline.crossplane.environment import Lookup, Sources
from towline.crossplane.patches import NoSource, Patch, Side
from towline.engine import fieldpath
from towline.engine.errors import Explained
from towline.protocol.controller import KindRef


@dataclass
class Draft:
    """One child, as far as the stages have got."""

    kind: KindRef
    manifest: Json
    live: Json | None
    checks: list[Check] = field(default_factory=list)
    details: list[Detail] = field(default_factory=list)
    held: Exception | None = None
    owes: str = ""
    """What a Required patch wants from the live child. It is still written, or it never could."""

    def hold(self, why: Exception) -> None:
        if self.held is None or (isinstance(self.held, Wait) and not isinstance(why, Wait)):
            self.held = why


class Composer:
    def __init__(
        self,
        composition: Composition,
        observed: Json,
        find_live: Callable[[Template], Json | None],
        lookup: Lookup,
    ) -> None:
        self.drafts: dict[str, Draft] = {}
        self.composite: Json = copy.deepcopy(observed) | {"status": {}}
        """As desired. Its status starts empty, so that a field no patch writes leaves it."""
        self.environment_trouble: Exception | None = None
        self._composition = composition
        self._observed = observed
        self._find_live = find_live
        self._lookup = lookup
        self._environment: Json = {}
        self._silent: list[Patch] = []
        """Patches that have nothing to say this time. What they said before stands."""

    def run(self) -> "Composer":
        for stage in self._composition.stages:
            if isinstance(stage, Template):
                self._template(stage)
            elif isinstance(stage, EnvironmentPatches):
                for patch in stage.patches:
                    self._environment_patch(patch)
            else:
                self._fill(stage)
        self._keep_earlier_status()
        return self

    def _fill(self, sources: Sources) -> None:
        try:
            self._environment = sources.fill(self._environment, self._observed, self._lookup)
        except (Wait, Fail, Explained) as error:
            self.environment_trouble = self.environment_trouble or error

    def _environment_patch(self, patch: Patch) -> None:
        if self.environment_trouble is not None:
            self._silent.append(patch)
            return
        try:
            self._apply(patch, None)
        except NoSource as absence:
            if patch.required:
                self.environment_trouble = Wait(str(absence))
        except Fail as failure:
            self.environment_trouble = failure

    def _template(self, template: Template) -> None:
        if template.base is not None:
            base = copy.deepcopy(template.base)
            self.drafts[template.name] = Draft(template.kind, base, self._find_live(template))
        draft = self.drafts[template.name]
        draft.checks += template.checks
        draft.details += template.details
        for patch in template.patches:
            if patch.source is Side.CHILD and draft.live is None:
                self._silent.append(patch)
            elif patch.source is Side.ENVIRONMENT and self.environment_trouble is not None:
                # Half an environment would take fields from a child that has them.
                draft.hold(Wait(f"the environment is not ready: {self.environment_trouble}"))
            else:
                self._template_patch(patch, draft)

    def _template_patch(self, patch: Patch, draft: Draft) -> None:
        try:
            self._apply(patch, draft)
        except NoSource as absence:
            if patch.required and patch.source is Side.CHILD:
                draft.owes = draft.owes or str(absence)
            elif patch.required:
                draft.hold(Wait(str(absence)))
        except Fail as failure:
            # After a wait, a later patch may fail only for want of what the earlier one brings.
            if draft.held is None or fieldpath.WILDCARD not in patch.writes:
                draft.hold(failure)

    def _apply(self, patch: Patch, draft: Draft | None) -> None:
        sources = {Side.COMPOSITE: self._observed, Side.ENVIRONMENT: self._environment}
        targets = {Side.COMPOSITE: self.composite, Side.ENVIRONMENT: self._environment}
        if draft is not None:
            sources[Side.CHILD], targets[Side.CHILD] = draft.live or {}, draft.manifest
        secret = draft is not None and draft.kind.key == "Secret"
        try:
            patch.apply(sources[patch.source], targets[patch.target], secret=secret)
        except (NoSource, Fail) as error:
            # In Crossplane, only a pipeline takes a field from the status when its source goes.
            if isinstance(error, Fail) or not self._composition.is_pipeline:
                self._silent.append(patch)
            raise

    def _keep_earlier_status(self) -> None:
        for patch in self._silent:
            if patch.target is not Side.COMPOSITE or patch.writes[0] != "status":
                continue
            earlier = fieldpath.get(self._observed, patch.writes)
            if earlier is not None and fieldpath.get(self.composite, patch.writes) is None:
                try:
                    fieldpath.write(self.composite, patch.writes, earlier)
                except fieldpath.PathError:
                    continue  # another patch has since put a value of another shape above it
