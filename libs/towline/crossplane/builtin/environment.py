"""Filling the environment from the cluster's EnvironmentConfigs."""

import copy
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from towline.authoring.selector import Selector
from towline.authoring.signals import Fail, Wait
from towline.crossplane.builtin.merge import overlay
from towline.crossplane.decode import Json, Mistake, Part, Reference, need
from towline.engine import fieldpath
from towline.engine.snapshot import NotLookedUp
from towline.protocol.controller import KindRef
from towline.protocol.names import is_path_segment

KIND = KindRef(api_version="apiextensions.crossplane.io/v1beta1", kind="EnvironmentConfig")
REFERENCES = ("spec", "environmentConfigRefs")

Lookup = Callable[[str | Selector], list[Json]]


class Label(Part):
    key: str
    type: Literal["FromCompositeFieldPath", "Value"] = "FromCompositeFieldPath"
    value: str | None = None
    value_from_field_path: str | None = None
    from_field_path_policy: Literal["Required", "Optional"] = "Required"

    def __post_init__(self) -> None:
        if self.type != "Value":
            fieldpath.parse(need(self.value_from_field_path, "valueFromFieldPath, or type: Value"))
        try:
            Selector({self.key: need(self.value, "value") if self.type == "Value" else ""})
        except ValueError as error:
            raise Mistake(str(error)) from None

    def resolve(self, composite: Json) -> Any:
        if self.type == "Value" or self.value_from_field_path is None:
            return self.value
        value = fieldpath.get(composite, self.value_from_field_path)
        if value is None and self.from_field_path_policy == "Required":
            raise Wait(f"the composite has no {self.value_from_field_path} yet")
        return value


class LabelSelector(Part):
    mode: Literal["Single", "Multiple"] = "Single"
    min_match: int = 0
    max_match: int | None = None
    sort_by_field_path: str = "metadata.name"
    match_labels: list[Label] = []

    def __post_init__(self) -> None:
        fieldpath.parse(self.sort_by_field_path)
        if min(self.min_match, self.max_match or 0) < 0:
            raise Mistake("minMatch and maxMatch can't be negative")

    def pick(self, composite: Json, lookup: Lookup) -> list[Json]:
        labels = {each.key: each.resolve(composite) for each in self.match_labels}
        try:
            selector = Selector({key: value for key, value in labels.items() if value is not None})
        except ValueError as error:
            raise Fail(str(error)) from None
        if not str(selector):
            return []
        found = lookup(selector)
        count = f'{len(found)} EnvironmentConfigs match "{selector}"'
        if self.mode == "Single" and len(found) > 1:
            raise Fail(f"{count}; the mode Single takes exactly one")
        if len(found) < (least := 1 if self.mode == "Single" else self.min_match):
            raise Wait(f"{count}; it needs {least}")
        try:
            return sorted(found, key=self._order)[: self.max_match if len(found) > 1 else None]
        except TypeError:
            raise Fail(f"the values of {self.sort_by_field_path} can't be put in order") from None

    def _order(self, config: Json) -> tuple[bool, Any, str]:
        value = fieldpath.get(config, self.sort_by_field_path)
        return value is not None, value, config["metadata"]["name"]


class Source(Part):
    type: Literal["Reference", "Selector"] = "Reference"
    ref: Reference | None = None
    selector: LabelSelector | None = None
    to_field_path: str | None = None

    def __post_init__(self) -> None:
        if self.type == "Selector":
            need(self.selector, "selector")
        elif not is_path_segment(name := need(self.ref, "ref, or type: Selector").name):
            raise Mistake(f"{name!r} is not a valid name")
        self._path = fieldpath.parse(self.to_field_path) if self.to_field_path else ()

    def pick(self, composite: Json, lookup: Lookup, optional: bool) -> list[Json]:
        found = []
        if self.type == "Selector" and self.selector is not None:
            found = self.selector.pick(composite, lookup)
        elif self.ref is not None and not (found := lookup(self.ref.name)) and not optional:
            raise Wait(f'EnvironmentConfig "{self.ref.name}" does not exist yet')
        return found

    def layer(self, config: Json) -> Any:
        holder: Json = {}
        fieldpath.write(holder, ("data", *self._path), config.get("data") or {})
        return holder["data"]


class Policy(Part):
    resolution: Literal["Required", "Optional"] = "Required"
    resolve: Literal["Always", "IfNotPresent"] = "IfNotPresent"


class Sources(Part):
    unsupported = ("dataOverrides",)

    default_data: Json = {}
    environment_configs: list[Source] = []
    policy: Policy | None = None

    def pinned(self, references: list[Json]) -> "Sources":
        """With those EnvironmentConfigs, if there are any, in place of its own choice."""
        if not (references and self.environment_configs):
            return self
        names = (str(fieldpath.get(each, "name", "")) for each in references)
        try:
            sources = [Source(ref=Reference(name)) for name in names]
        except Mistake as error:
            raise Fail(f"{fieldpath.show(REFERENCES)}: {error}") from None
        return msgspec.structs.replace(self, environment_configs=sources)

    def fill(self, environment: Json, composite: Json, lookup: Lookup) -> tuple[Json, list[Json]]:
        """The defaults, under what earlier steps left, under each EnvironmentConfig in turn.

        With it comes a reference to each of those.
        """
        optional = self.policy is not None and self.policy.resolution == "Optional"
        filled: Json = overlay(copy.deepcopy(self.default_data), environment)
        unknown, picked = None, []
        for source in self.environment_configs:
            try:
                for config in source.pick(composite, lookup, optional):
                    filled = overlay(filled, source.layer(config))
                    kind = {"apiVersion": KIND.api_version, "kind": KIND.kind}
                    picked.append(kind | {"name": config["metadata"]["name"]})
            except NotLookedUp as error:
                unknown = error  # go on, so that one round trip brings them all
        if unknown is not None:
            raise unknown
        return filled, picked
