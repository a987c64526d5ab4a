"""The mistakes in one function's signature that are refused at load, each with its remedy."""

import inspect
import types
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from towline.authoring.model import DefinitionError
from towline.authoring.observed import Observed
from towline.operators import fit
from towline.operators.calls import values
from towline.operators.nodes import EFFECTS, NEVER_WAIT, Node, Parameter, Role, Source, needs


def deletion(nodes: Sequence[Node], named: dict[str, Node]) -> None:
    for node in nodes:
        for giver in (named[name] for name in needs(node) if node.role is not Role.TRAIT):
            is_late = node.before_delete or node.role in (Role.FINALIZER, Role.KEY)
            if giver.before_delete and not is_late and node.role is not Role.STATUS:
                raise DefinitionError(
                    f'{node} needs "{giver.name}", which is rendered only once the parent is '
                    "being deleted; give it before_delete=True too"
                )
            runs = giver.role is Role.PROBE or (giver.role is Role.STEP and not giver.key)
            if runs and (node.before_delete or node.role is Role.FINALIZER):
                raise DefinitionError(
                    f'{node} takes "{giver.name}", but no {giver.role} runs once the parent is '
                    "being deleted; take what it needs from the parent, its status, or a step "
                    "with once_per="
                )


def parent_type(node: Node, annotation: Any, given: type) -> None:
    if not fit.can_give(given, annotation):
        raise DefinitionError(
            f"{node} takes the parent as {fit.spell(annotation)}, but it is given a "
            f"{given.__name__}; make that its first parameter"
        )


def input_type(node: Node, wanted: Any, giver: Node, parameter: Parameter) -> None:
    match giver.role:
        case Role.STEP | Role.PROBE:
            given = giver.returns
        case Role.SCHEDULE:
            given = datetime
        case _:
            one = giver.provider.model if giver.provided_by else parameter.model or Observed
            given = types.GenericAlias(list, one) if giver.many else one
    if not fit.can_give(given, wanted):
        raise DefinitionError(
            f'{node} takes "{giver.name}" as {fit.spell(wanted)}, but that gives '
            f"{fit.spell(given)}; write {giver.name}: {fit.spell(given)}"
        )


def result(node: Node) -> None:
    if node.options.max_unavailable and not node.many:
        raise DefinitionError(
            f"{node} has max_unavailable=, which is for a list; annotate it -> list[Manifest]"
        )
    if (node.role is Role.PROBE or (node.role is Role.STEP and node.key)) and (
        why := values.why_unfit(node.returns)
    ):
        raise DefinitionError(f"{node}: its result is kept as JSON, but {why}; return one of those")


def external(node: Node) -> None:
    model = node.provider.model
    if not fit.can_give(node.returns, model | types.GenericAlias(Iterable, model)):
        raise DefinitionError(
            f"{node} returns {fit.spell(node.returns)}, but its provider is for {model.__name__}"
        )


def colour(node: Node) -> None:
    is_async = inspect.iscoroutinefunction(node.function)
    yields = inspect.isgeneratorfunction(node.function) or inspect.isasyncgenfunction(node.function)
    if node.role in EFFECTS and yields:
        raise DefinitionError(f"{node} yields, so its body would never run; make it return")
    if node.role not in EFFECTS and (is_async or inspect.isasyncgenfunction(node.function)):
        raise DefinitionError(
            f"{node} is async, but it may only compute; move its I/O to a step, "
            "and take the step's result as a parameter"
        )
    if inspect.iscoroutinefunction(node.ready):
        raise DefinitionError(f"{node} has an async ready=; make it a plain function")


def input_shape(node: Node, parameter: Parameter, giver: Node) -> None:
    takes = f'{node} takes "{giver.name}"'
    one = giver.provider.model.__name__ if giver.provided_by else "Observed"
    if giver.role in (Role.STEP, Role.PROBE, Role.SCHEDULE):
        is_given = node.role is Role.STATUS or giver.key or giver.role is Role.SCHEDULE
        if node.role in NEVER_WAIT and is_given and not parameter.optional:
            raise DefinitionError(f'{takes}, but it never waits; add "| None" to its type')
    elif giver.many != parameter.many:
        right = f"list[{one}]" if giver.many else one
        gives = "several objects" if giver.many else "one object"
        raise DefinitionError(
            f"{takes}, whose return annotation says {gives}; write {giver.name}: {right}"
        )
    elif not (parameter.many or parameter.optional):
        if parameter.source is Source.OWN:
            why = "which does not exist at first"
        elif node.role in NEVER_WAIT:
            why = "but it never waits"
        elif giver.optional and giver.name != node.target:
            why = "which may be unwanted"
        else:
            return
        raise DefinitionError(f"{takes}, {why}; write {giver.name}: {one} | None")
