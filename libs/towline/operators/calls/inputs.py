"""What each function has given so far in one render, and the arguments that others get from it."""

import copy
import logging
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from towline.authoring.context import Context
from towline.authoring.model import from_cluster
from towline.authoring.observed import Observed
from towline.authoring.signals import Wait
from towline.engine.errors import Explained
from towline.engine.render import Render
from towline.operators.calls.lookups import Found
from towline.operators.nodes import Node, Parameter, Role, Source
from towline.protocol.messages import Verdict

_log = logging.getLogger("towline.operator")

Json = dict[str, Any]


class Upstream(Wait):
    """Something that this function needs is itself suspended."""


class Undecided(Upstream):
    """It needs a probe that had a result before a restart, and soon will again."""


class Inputs:
    def __init__(
        self, render: Render, nodes: Mapping[str, Node], parent: Callable[[], Any]
    ) -> None:
        self._render = render
        self._nodes = nodes
        self._parent = parent
        self.suspended: dict[str, str] = {}
        self.undecided: set[str] = set()
        self.related: dict[str, Found] = {}
        self.children: dict[str, tuple[list[Json], str]] = {}
        """In a probe's run, which renders no slot: each one's live children, and what is absent."""
        self.results = render.step_results
        self.values: dict[str, Any] = {}
        """What each schedule and each slot of externals gives."""
        self.unripe: dict[str, str] = {}
        """Why a schedule has no moment yet."""
        self.last_seen: dict[str, list[Json]] = {}
        """Once the parent is being deleted: copies of objects that may have gone before it."""
        self.read: list[Json] = []
        """The live objects that the running function has been given."""

    def parent(self, node: Node) -> Any:
        """A new copy for each call, so no function can change what another sees."""
        if node.parent_model is None:
            return self._parent()
        return typed(self._render.parent(), node.parent_model, "the parent")

    def require(self, name: str) -> None:
        if name in self.suspended:
            raise (Undecided if name in self.undecided else Upstream)(self.suspended[name])

    def is_reproducible(self, node: Node) -> bool:
        """Whether it takes nothing but the parent and related objects."""
        return all(
            each.source is Source.CONTEXT
            or (each.source is Source.NODE and self._nodes[each.name].role is Role.RELATED)
            for each in node.parameters
        )

    def context(self) -> Context:
        return Context(self._render, _log)

    def arguments(self, node: Node) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        for parameter in node.parameters:
            if parameter.source is Source.CONTEXT:
                arguments[parameter.name] = self.context()
            elif parameter.source is Source.NODE:
                arguments[parameter.name] = self._argument(node, parameter)
        return arguments

    def _argument(self, taker: Node, parameter: Parameter) -> Any:
        name = parameter.name
        role = self._nodes[name].role
        patient = taker.role not in (Role.STATUS, Role.FINALIZER)
        # None would be a guess where there was a result, and would undo what that had caused.
        if name in self.undecided or (patient and not (role is Role.PROBE and parameter.optional)):
            self.require(name)
        if role in (Role.STEP, Role.PROBE):
            return self.results.get(name)
        if role in (Role.EXTERNAL, Role.SCHEDULE):
            if patient and not parameter.optional and name in self.unripe:
                raise Wait(self.unripe[name])
            self.read += self._render.existing(name) if role is Role.EXTERNAL else ()
            return copy.deepcopy(self.values.get(name, [] if parameter.many else None))
        if role is Role.RELATED:
            # A finalizer may take an absent input, but not one that merely could not be read.
            result = self._render.results.get(str(self._nodes[name]))
            if taker.role is Role.FINALIZER and result and result.verdict is Verdict.FAILED:
                self.require(name)
            objects, absent, _ = self.related.get(name, Found())
            absent = "" if parameter.optional or name == taker.target else absent
        else:
            objects, absent = self.children.get(name) or self._children(name)
        if copies := self.last_seen.get(name):
            objects, absent = (
                list({name_of(each): each for each in (*copies, *objects)}.values()),
                "",
            )
        elif taker.before_delete and not (objects or parameter.optional or parameter.many):
            absent = absent or f"{name} does not exist"
        if patient and absent:
            raise Wait(absent)
        self.read += objects
        return shaped(parameter, objects)

    def _children(self, slot: str) -> tuple[list[Json], str]:
        render = self._render
        result = render.results.get(slot)
        if result is None or result.verdict is not Verdict.RENDERED:
            return render.existing(slot), ""
        render.read.add(slot)
        members = render.members(result)
        live = [found for each in members if (found := render.child(each.identity))]
        if is_whole(live, len(members)):
            return live, ""
        if any(each.has_finished and each.identity not in render.children for each in members):
            return live, f"{slot} has finished and is gone; name it in after=, not as a parameter"
        return live, f"{slot} does not exist yet"


def name_of(body: Json) -> tuple[str, str]:
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]


def is_whole(live: list[Json], wanted: int) -> bool:
    return len(live) == wanted and not any(e["metadata"].get("deletionTimestamp") for e in live)


def shaped(parameter: Parameter, objects: list[Json]) -> Any:
    name, model = parameter.name, parameter.model
    if parameter.many:
        return [typed(each, model, f"{name}[{i}]") for i, each in enumerate(objects)]
    return typed(objects[0], model, name) if objects else None


def typed(live: Json, model: type | None, name: str) -> Any:
    if model is None:
        return Observed(live, name)
    encoded = msgspec.json.encode(live)
    if issubclass(model, dict):  # one of lightkube's generic resources
        return model(msgspec.json.decode(encoded))
    try:
        return from_cluster(encoded, model)
    except msgspec.ValidationError as error:
        raise Explained(f"{name} is not a valid {model.__name__}: {error}") from None
