"""The steps that Towline has built in: patch-and-transform, environment-configs and auto-ready.

Patches read what is observed and write what is desired. The live child of a template that can't be
rendered still feeds the composite's status, the environment and the connection Secret.
"""

import copy
import functools
from dataclasses import dataclass

from towline.authoring.signals import Fail, Wait
from towline.crossplane.builtin import environment
from towline.crossplane.builtin.checks import Check
from towline.crossplane.builtin.patches import NoSource, Patch, Side
from towline.crossplane.connection import Detail
from towline.crossplane.decode import Json
from towline.crossplane.observed import Observed
from towline.crossplane.pipeline import ENVIRONMENT, Desired, Draft, Step
from towline.engine import fieldpath
from towline.engine.errors import Explained
from towline.protocol.controller import KindRef


@dataclass(frozen=True)
class Template:
    name: str
    kind: KindRef | None
    """None if only a function knows."""
    base: Json | None
    """None if it goes on from the child of this name that an earlier step desires."""
    patches: list[Patch]
    checks: list[Check]
    details: list[Detail]


@dataclass
class PatchAndTransform(Step):
    name: str
    environment_patches: list[Patch]
    templates: list[Template]
    is_function: bool
    """The function writes only the composite's status, and takes a field from it when the source
    goes. The `spec.resources` form does neither."""

    def run(self, observed: Observed, desired: Desired) -> None:
        patcher = _Patcher(observed, desired, self.is_function)
        for patch in self.environment_patches:
            patcher.environment_patch(patch)
        names = {template.name for template in self.templates}
        for place, template in enumerate(self.templates):
            # A template that has been given a name keeps the child that it made with none.
            unnamed = f"resource-{place}"
            patcher.template(template, None if self.is_function or unnamed in names else unnamed)


@dataclass
class EnvironmentConfigs(Step):
    name: str
    sources: environment.Sources
    once: bool = False
    """Whether the first choice of EnvironmentConfigs is written on the composite, and stands."""

    def run(self, observed: Observed, desired: Desired) -> None:
        lookup = functools.partial(observed.lookup, environment.KIND)
        try:
            sources, remembers = self.sources, self.once and observed.legacy
            if remembers:
                sources = sources.pinned(
                    fieldpath.get(observed.composite, environment.REFERENCES, [])
                )
            filled, picked = sources.fill(_environment(desired), observed.composite, lookup)
            desired.context[ENVIRONMENT] = filled
            if remembers and sources is self.sources and picked:
                fieldpath.write(desired.composite, environment.REFERENCES, picked)
        except (Wait, Fail, Explained) as error:
            desired.environment_trouble = desired.environment_trouble or error


@dataclass
class AutoReady(Step):
    name: str

    def run(self, observed: Observed, desired: Desired) -> None:
        for draft in desired.children.values():
            draft.automatic = True


def _environment(desired: Desired) -> Json:
    found = desired.context.setdefault(ENVIRONMENT, {})
    if not isinstance(found, dict):
        raise Fail(f"an earlier step left {fieldpath.type_name(found)} as the environment")
    return found


@dataclass
class _Patcher:
    observed: Observed
    desired: Desired
    is_function: bool

    def environment_patch(self, patch: Patch) -> None:
        if self.desired.environment_trouble is not None:
            self._unsaid(patch)
            return
        try:
            self._apply(patch, None)
        except NoSource as absence:
            if patch.required:
                self.desired.environment_trouble = Wait(str(absence))
        except Fail as failure:
            self.desired.environment_trouble = failure

    def template(self, template: Template, formerly: str | None) -> None:
        drafts, name = self.desired.children, template.name
        if template.base is not None:
            live = self.observed.child(name, template.kind)
            if live is None and formerly is not None:
                live = self.observed.child(formerly, template.kind)
            drafts[name] = Draft(template.kind, copy.deepcopy(template.base), live)
        elif name not in drafts:
            raise Fail(f'the template "{name}" has no base, and no earlier step desires it')
        draft = drafts[name]
        draft.checks = [*(draft.checks or ()), *template.checks]
        draft.verdict = None if template.checks else draft.verdict
        draft.details += template.details
        trouble = self.desired.environment_trouble
        for patch in template.patches:
            if patch.source is Side.CHILD and draft.live is None:
                self._unsaid(patch)
            elif patch.source is Side.ENVIRONMENT and trouble is not None:
                # Half an environment would take fields from a child that has them.
                draft.suspend(Wait(f"the environment is not ready: {trouble}"))
            else:
                self._template_patch(patch, draft)

    def _template_patch(self, patch: Patch, draft: Draft) -> None:
        try:
            self._apply(patch, draft)
        except NoSource as absence:
            if patch.required and patch.source is Side.CHILD:
                draft.owes = draft.owes or str(absence)
            elif patch.required:
                draft.suspend(Wait(str(absence)))
        except Fail as failure:
            # After a wait, a later patch may fail only for want of what the earlier one brings.
            if draft.suspended is None or fieldpath.WILDCARD not in patch.writes:
                draft.suspend(failure)

    def _apply(self, patch: Patch, draft: Draft | None) -> None:
        sources = {Side.COMPOSITE: self.observed.composite}
        targets = {Side.COMPOSITE: self.desired.composite}
        if self.is_function and patch.writes[0] != "status":
            targets[Side.COMPOSITE] = self.desired.from_functions
        if Side.ENVIRONMENT in (patch.source, patch.target):
            sources[Side.ENVIRONMENT] = targets[Side.ENVIRONMENT] = _environment(self.desired)
        if draft is not None:
            sources[Side.CHILD], targets[Side.CHILD] = draft.live or {}, draft.manifest
        secret = draft is not None and draft.kind is not None and draft.kind.key == "Secret"
        try:
            patch.apply(sources[patch.source], targets[patch.target], secret=secret)
        except (NoSource, Fail) as error:
            if isinstance(error, Fail) or not self.is_function:
                self._unsaid(patch)
            raise

    def _unsaid(self, patch: Patch) -> None:
        if patch.target is Side.COMPOSITE and patch.writes[0] == "status":
            self.desired.unsaid.append(patch.writes)
