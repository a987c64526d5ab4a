"""Reading the functions' signatures into a graph. Every mistake in one is an error at load."""

import difflib
import graphlib
import inspect
import types
import typing
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from towline.authoring.context import Context
from towline.authoring.model import DefinitionError
from towline.authoring.selector import Selector
from towline.operators import annotations
from towline.operators.nodes import Function, Node, Parameter, Role, Source

_NAMED = (Role.SLOT, Role.RELATED, Role.STEP)
_EFFECTS = (Role.STEP, Role.FINALIZER)
_NEVER_WAIT = (Role.STATUS, Role.FINALIZER)


def wire(nodes: Sequence[Node], lifespans: Collection[str]) -> list[Node]:
    """Fill in each node, and return the slots, lookups and steps in an order that they can run."""
    named = {node.name: node for node in nodes if node.role in _NAMED}
    hints = {node: _hints(node) for node in nodes}
    for node in nodes:
        _check_colour(node)
        node.optional, node.many = _shape(hints[node].get("return", Any))
        node.traits = []
    for node in nodes:
        node.parameters = _parameters(node, hints[node], named, lifespans)
        node.predecessors = [_resolve(node, each, named) for each in node.after]
    for trait in (node for node in nodes if node.role is Role.TRAIT):
        for slot in named.values():
            if slot.role is Role.SLOT and slot.name in (trait.predecessors or named):
                slot.traits.append(trait)
    return _order(named)


def needs(node: Node) -> list[str]:
    parameters = [*node.parameters, *(p for trait in node.traits for p in trait.parameters)]
    return [*node.predecessors, *(p.name for p in parameters if p.source is Source.NODE)]


def _hints(node: Node) -> dict[str, Any]:
    """Each annotation is read alone: one that names a local class must not hide the others."""
    if not inspect.isroutine(inspect.unwrap(node.function)):
        return {}  # a partial, whose bound keywords are no inputs
    signature = annotations.signature(node.function)
    written = {name: each.annotation for name, each in signature.parameters.items()}
    hints = {}
    for name, annotation in (written | {"return": signature.return_annotation}).items():
        try:
            if annotation is not signature.empty:
                hints[name] = annotations.evaluate(annotation, node.function)
        except (TypeError, SyntaxError, AttributeError) as error:
            raise DefinitionError(f'{node}: the annotation of "{name}" is wrong: {error}') from None
    return hints


def _shape(annotation: Any) -> tuple[bool, bool]:
    """Whether an annotation admits None, and whether it admits several objects."""
    annotation = getattr(annotation, "__value__", annotation)
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        shapes = [_shape(member) for member in typing.get_args(annotation)]
        return any(optional for optional, _ in shapes), any(many for _, many in shapes)
    origin = typing.get_origin(annotation) or annotation
    return annotation is types.NoneType, origin in (list, tuple, Selector) or (
        getattr(origin, "__module__", "") == "collections.abc"
        and origin.__name__ in ("Sequence", "Iterable", "Iterator", "Generator")
    )


def _check_colour(node: Node) -> None:
    is_async = inspect.iscoroutinefunction(node.function)
    if node.role in _EFFECTS and not is_async:
        raise DefinitionError(f"{node} must be async; write async def {node.name}(...)")
    if node.role not in _EFFECTS and (is_async or inspect.isasyncgenfunction(node.function)):
        raise DefinitionError(
            f"{node} is async, but it may only compute; move its I/O to a step, "
            "and take the step's result as a parameter"
        )
    if inspect.iscoroutinefunction(node.ready):
        raise DefinitionError(f"{node} has an async ready=; make it a plain function")


def _parameters(
    node: Node, hints: dict[str, Any], named: dict[str, Node], lifespans: Collection[str]
) -> list[Parameter]:
    declared = list(annotations.signature(node.function).parameters.values())
    leading = ["the parent", "the child"] if node.role is Role.TRAIT else ["the parent"]
    for position, each in enumerate(declared):
        first = (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        later = (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        if each.kind not in (first if position < len(leading) else later):
            raise DefinitionError(f'{node} takes "{each}"; give each input a plain parameter')
    if len(declared) < len(leading):
        raise DefinitionError(f"{node} must take {' and '.join(leading)} first")

    parameters = []
    for each in declared[len(leading) :]:
        name, hint = each.name, hints.get(each.name, Any)
        optional, many = _shape(hint)
        if hint is Context or (hint is Any and name == "ctx"):
            source = Source.CONTEXT
        elif name in lifespans:
            source = Source.LIFESPAN
        elif name == node.name and node.role is Role.SLOT:
            source = Source.OWN
        elif name in named:
            source = Source.NODE
        elif each.default is not each.empty and hint is Any:
            continue  # a loop variable bound as a default
        else:
            raise DefinitionError(
                f'{node} takes "{name}", which is no slot{_suggest(name, [*named, *lifespans])}'
            )
        if source in (Source.CONTEXT, Source.LIFESPAN) and node.role not in _EFFECTS:
            raise DefinitionError(f'{node} takes "{name}", which only a step or a finalizer may')
        if hint is Any and source in (Source.NODE, Source.OWN):
            many = named[name].many
            optional = source is Source.OWN or node.role in _NEVER_WAIT
        parameter = Parameter(name, source, optional, many)
        if source in (Source.NODE, Source.OWN):
            _check_fit(node, parameter, named[name])
        parameters.append(parameter)
    return parameters


def _check_fit(node: Node, parameter: Parameter, giver: Node) -> None:
    takes = f'{node} takes "{giver.name}"'
    if giver.role is Role.STEP:
        if node.role is Role.FINALIZER:
            raise DefinitionError(
                f"{takes}, but no step runs once the parent is being deleted; "
                "take what it needs from the parent or its status"
            )
        if node.role is Role.STATUS and not parameter.optional:
            raise DefinitionError(f'{takes}, but it never waits; add "| None" to its type')
    elif giver.many != parameter.many:
        right = "list[Observed]" if giver.many else "Observed"
        gives = "several objects" if giver.many else "one object"
        raise DefinitionError(
            f"{takes}, whose return annotation says {gives}; write {giver.name}: {right}"
        )
    elif not (parameter.many or parameter.optional):
        if parameter.source is Source.OWN:
            why = "which does not exist at first"
        elif node.role in _NEVER_WAIT:
            why = "but it never waits"
        elif giver.optional:
            why = "which may be unwanted"
        else:
            return
        raise DefinitionError(f"{takes}, {why}; write {giver.name}: Observed | None")


def _resolve(node: Node, reference: Function | str, named: dict[str, Node]) -> str:
    roles = (Role.SLOT,) if node.role is Role.TRAIT else (Role.SLOT, Role.STEP)
    candidates = {name: other for name, other in named.items() if other.role in roles}
    for name, other in candidates.items():
        if reference == name or reference is other.function:
            return name
    name = getattr(reference, "__name__", str(reference))
    raise DefinitionError(
        f'{node} names "{name}", which is no {" or ".join(roles)} of this controller'
        f"{_suggest(name, candidates)}"
    )


def _suggest(name: str, names: Iterable[str]) -> str:
    known = sorted(names)
    if close := difflib.get_close_matches(name, known, n=1):
        return f'; did you mean "{close[0]}"?'
    return f"; there are: {', '.join(known)}" if known else ""


def _order(named: dict[str, Node]) -> list[Node]:
    sorter = graphlib.TopologicalSorter({name: needs(node) for name, node in named.items()})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        raise DefinitionError(f"these wait for each other, so none could run: {cycle}") from None
    # Lookups go first and steps last, so that a render sent back for a lookup has had no effect.
    rank = {Role.RELATED: 0, Role.SLOT: 1, Role.STEP: 2}
    position = {name: (rank[node.role], i) for i, (name, node) in enumerate(named.items())}
    order: list[Node] = []
    runnable: list[str] = []
    while sorter.is_active():
        runnable = sorted([*runnable, *sorter.get_ready()], key=position.__getitem__)
        order.append(named[runnable.pop(0)])
        sorter.done(order[-1].name)
    return order
