"""Reading the functions' signatures into a graph. Every mistake in one is an error at load."""

import difflib
import graphlib
import inspect
import types
import typing
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from towline.authoring.context import Context
from towline.authoring.foreign import lightkube_kind
from towline.authoring.model import DefinitionError
from towline.authoring.observed import Observed
from towline.authoring.selector import Selector
from towline.features.externals import fields
from towline.operators import annotations, checks
from towline.operators.nodes import (
    EFFECTS,
    NEVER_WAIT,
    Function,
    Node,
    Parameter,
    Role,
    Source,
    inputs_of,
    needs,
)

_NAMED = (Role.SLOT, Role.RELATED, Role.STEP, Role.PROBE, Role.EXTERNAL, Role.SCHEDULE)


def wire(
    nodes: Sequence[Node],
    lifespans: Collection[str],
    parent_model: type | None = None,
    parent_type: type | None = None,
) -> list[Node]:
    """Fill in each node, and return those that are inputs, in an order that they can run.

    `parent_model` is the lightkube class that the controller was declared with, and
    `parent_type` the Resource class.
    """
    named = {node.name: node for node in nodes if node.role in _NAMED}
    for node in (each for each in nodes if each.once_per is not None):
        node.key = Node(Role.KEY, node.name, _plain(node.once_per))
    nodes = [*nodes, *(each.key for each in nodes if each.key)]
    hints = {node: _hints(node) for node in nodes}
    for node in nodes:
        checks.colour(node)
        returns = hints[node].get("return", Any)
        node.optional, node.many = _shape(returns)
        node.many |= bool(node.kinds)
        node.returns = Any if annotations.mentions_unknown(returns) else returns
        node.traits = []
        checks.result(node)
        if node.role is Role.EXTERNAL:
            checks.external(node)
            node.methods = node.provider.methods(lifespans)
        if node.of is not None:
            lookup = named[_resolve(node, node.of, named)]
            node.target, node.api_version, node.kind = lookup.name, lookup.api_version, lookup.kind
    for node in nodes:
        node.parameters = _parameters(node, hints[node], named, lifespans)
        node.predecessors = [_resolve(node, each, named) for each in node.after]
        node.gates = [_resolve(node, each, named) for each in node.after_created]
        first, *rest = (
            hints[node].get(n, Any) for n in annotations.signature(node.function).parameters
        )
        node.parent_model = parent_model if first is Any else _model(first, None)
        checks.parent_type(node, first, node.parent_model or parent_type or Observed)
        if node.role is Role.PATCH and node.target:
            node.target_model = _model_for(node, rest[0], named[node.target])
        if node.role is Role.DELETE and node.target not in (p.name for p in node.parameters):
            raise DefinitionError(
                f'{node} must choose among "{node.target}"; give it a parameter of that name'
            )
    for trait in (node for node in nodes if node.role is Role.TRAIT):
        for slot in named.values():
            if slot.role is Role.SLOT and slot.name in (trait.predecessors or named):
                slot.traits.append(trait)
    order = _order(named)
    checks.deletion(nodes, named)
    _mark_secret_steps(nodes, named)
    return order


def _plain(key: Any) -> Function:
    """A built-in, such as an attrgetter, has no signature to read."""
    try:
        annotations.signature(key)
    except ValueError:
        return lambda parent: key(parent)
    return typing.cast(Function, key)


def _mark_secret_steps(nodes: Sequence[Node], named: dict[str, Node]) -> None:
    def is_sink(node: Node) -> bool:
        kinds = {node.kind, *(each.kind for each in node.kinds)}
        writes_secret = node.role in (Role.SLOT, Role.PATCH) and "Secret" in kinds
        return writes_secret or node.role is Role.EXTERNAL

    pending, reached = [each for each in nodes if is_sink(each)], set()
    while pending:
        node = pending.pop()
        taken = [*node.parameters, *(p for trait in node.traits for p in trait.parameters)]
        for giver in (named[each.name] for each in taken if each.source is Source.NODE):
            if giver.role in (Role.STEP, Role.PROBE) and giver not in reached:
                reached.add(giver)
                pending.append(giver)
    for node in (each for each in nodes if each.role is Role.STEP and each.key):
        node.is_secret = node in reached or fields.mentions_sensitive(_written_result(node))


def _written_result(node: Node) -> Any:
    written = annotations.signature(node.function).return_annotation
    return annotations.evaluate(written, node.function, extras=True)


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


def _model(annotation: Any, declared: type | None) -> type | None:
    """The lightkube class in an annotation, or the class that its kind was `declared` with."""
    annotation = getattr(annotation, "__value__", annotation)
    if lightkube_kind(annotation) or (declared is not None and annotation is declared):
        return typing.cast(type, annotation)
    return next(filter(None, (_model(a, declared) for a in typing.get_args(annotation))), None)


def _model_for(node: Node, annotation: Any, giver: Node) -> type | None:
    if giver.role not in (Role.SLOT, Role.RELATED):
        return None
    model = _model(annotation, giver.declared)
    if model is None:
        return None
    takes = f'{node} takes "{giver.name}" as {model.__name__}'
    if model is not giver.declared and lightkube_kind(model) != (giver.api_version, giver.kind):
        gives = "several kinds" if giver.kinds else f"{giver.kind} in {giver.api_version}"
        raise DefinitionError(f"{takes}, but that gives {gives}; write Observed")
    if giver.metadata_only:
        raise DefinitionError(f"{takes}, but that gives only metadata; write Observed")
    return model


def _parameters(
    node: Node, hints: dict[str, Any], named: dict[str, Node], lifespans: Collection[str]
) -> list[Parameter]:
    declared = list(annotations.signature(node.function).parameters.values())
    if node.role is Role.KEY:  # what has a default, or gathers the rest, is no input
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        declared[1:] = [p for p in declared[1:] if p.default is p.empty and p.kind not in variadic]
    leading = ["the parent", "the child"] if node.role is Role.TRAIT else ["the parent"]
    if node.role is Role.PATCH and node.target:
        leading.append("the object")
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
        if source in (Source.CONTEXT, Source.LIFESPAN) and node.role not in EFFECTS:
            raise DefinitionError(
                f'{node} takes "{name}", which only a step or a finalizer may, or a probe'
            )
        if hint is Any and source in (Source.NODE, Source.OWN):
            many = named[name].many
            optional = source is Source.OWN or node.role in NEVER_WAIT
        parameter = Parameter(name, source, optional, many)
        if source in (Source.NODE, Source.OWN):
            parameter = replace(parameter, model=_model_for(node, hint, named[name]))
            checks.input_shape(node, parameter, named[name])
            checks.input_type(node, hint, named[name], parameter)
        parameters.append(parameter)
    return parameters


def _resolve(node: Node, reference: Function | str, named: dict[str, Node]) -> str:
    roles: tuple[Role, ...] = (Role.SLOT,) if node.role is Role.TRAIT else (Role.SLOT, Role.STEP)
    if node.role in (Role.PATCH, Role.DELETE):
        roles = (Role.RELATED,)
    admitted = (*roles, Role.EXTERNAL) if Role.STEP in roles else roles
    candidates = {name: other for name, other in named.items() if other.role in admitted}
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
    def awaited(node: Node) -> list[str]:
        """What can go ahead without a probe may also be that probe's input."""
        taken = (
            p for p in inputs_of(node) if not (p.optional and named[p.name].role is Role.PROBE)
        )
        return [*node.predecessors, *node.gates, *(each.name for each in taken)]

    try:
        graphlib.TopologicalSorter({n: awaited(node) for n, node in named.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        probes = [name for name in error.args[1] if named[name].role is Role.PROBE]
        remedy = f'; add "| None" where "{probes[0]}" is taken' if probes else ""
        raise DefinitionError(
            f"these wait for each other, so none could run: {cycle}{remedy}"
        ) from None
    # A reconcile only reads a probe's last result, which needs nothing.
    sorter = graphlib.TopologicalSorter(
        {name: [] if node.role is Role.PROBE else needs(node) for name, node in named.items()}
    )
    sorter.prepare()
    # Lookups go first and steps last, so that a render sent back for a lookup has had no effect.
    rank = {Role.PROBE: 0, Role.SCHEDULE: 0, Role.RELATED: 1, Role.SLOT: 2}
    position = {name: (rank.get(node.role, 3), i) for i, (name, node) in enumerate(named.items())}
    order: list[Node] = []
    runnable: list[str] = []
    while sorter.is_active():
        runnable = sorted([*runnable, *sorter.get_ready()], key=position.__getitem__)
        order.append(named[runnable.pop(0)])
        sorter.done(order[-1].name)
    return order
