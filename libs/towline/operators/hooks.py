"""What `validate`, `mutate` and `convert` record, and the mistakes in declaring them."""

import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from towline.authoring.foreign import lightkube_kind
from towline.authoring.model import DefinitionError
from towline.authoring.request import Operation, Request
from towline.authoring.resource import Resource, resource_info
from towline.authoring.selector import Selector
from towline.operators.annotations import evaluate, signature
from towline.protocol.controller import KindRef
from towline.protocol.names import token

Function = Callable[..., Any]
Role = Literal["validate", "mutate"]
OnError = Literal["deny", "allow"]

HOOK_SECONDS = 5.0
_MOST_SECONDS = 25
"""The API server waits for 30 s at most."""


@dataclass(frozen=True, kw_only=True, eq=False)
class AdmissionHook:
    role: Role
    operator: str
    function: Function
    kind: KindRef
    cls: type[Resource] | None
    """None for a kind that others define."""
    declared: type | None
    """The class that named the kind, which may be lightkube's."""
    selector: Selector
    namespaces: list[str]
    operations: list[str]
    on_error: OnError | None
    timeout: float

    def __post_init__(self) -> None:
        if not self.operations or set(self.operations) - set(typing.get_args(Operation)):
            raise DefinitionError(
                f'{self}: operations takes a list of "CREATE", "UPDATE" and "DELETE"'
            )
        if self.role == "mutate" and "DELETE" in self.operations:
            raise DefinitionError(f"{self}: a DELETE has no object to change; use validate")
        if self.on_error not in (None, "deny", "allow"):
            raise DefinitionError(f'{self}: on_error is "deny" or "allow", not {self.on_error!r}')
        if not 0 < self.timeout <= _MOST_SECONDS:
            raise DefinitionError(
                f"{self}: timeout must be above 0 and at most {_MOST_SECONDS} seconds"
            )
        if self.namespaces and self.cls and not resource_info(self.cls).namespaced:
            raise DefinitionError(f"{self}: the kind is cluster-scoped, so it has no namespaces=")

    def __str__(self) -> str:
        return f'{self.role} "{self.function.__name__}"'

    @cached_property
    def name(self) -> str:
        """As the API server quotes it in a denial."""
        return f"{token(self.function.__name__.replace('_', '-'))}.{self.operator}.towline.dev"

    @property
    def denies_on_error(self) -> bool:
        return self.on_error == "deny" or (self.on_error is None and self.cls is not None)

    def matches(self, operation: str, namespace: str, labels: Sequence[Mapping[str, str]]) -> bool:
        """As the API server decides it: the labels of the new object or of the old may match."""
        return (
            operation in self.operations
            and (not self.namespaces or not namespace or namespace in self.namespaces)
            and any(map(self.selector.matches, labels))
        )

    @cached_property
    def inputs(self) -> dict[str, Literal["old", "request"]]:
        """Its parameters after the object. Raises DefinitionError."""
        parameters = list(signature(self.function).parameters.values())
        if not parameters or parameters[0].kind is inspect.Parameter.KEYWORD_ONLY:
            raise DefinitionError(f"{self} must take the {self.kind.kind} as its first parameter")
        taken = _hint(self.function, parameters[0].annotation)
        if _is_resource(taken) and taken is not self.cls:
            raise DefinitionError(
                f"{self} takes a {taken.__name__}; write @operator.{self.role}({taken.__name__})"
            )
        if lightkube_kind(taken) not in (None, (self.kind.api_version, self.kind.kind)):
            raise DefinitionError(f"{self} takes a {taken.__name__}, but is for {self.kind.kind}")
        found: dict[str, Literal["old", "request"]] = {}
        for each in parameters[1:]:
            hint = _hint(self.function, each.annotation)
            if hint is Request or each.name == "request":
                found[each.name] = "request"
            elif each.name == "old":
                found[each.name] = "old"
                if "CREATE" in self.operations and not _admits_none(hint):
                    raise DefinitionError(
                        f'{self}: a new object has no "old"; add "| None" to its type, '
                        'or give operations=["UPDATE"]'
                    )
            elif each.default is each.empty:
                raise DefinitionError(
                    f'{self} takes "{each.name}"; after the object it may take "old" and "request"'
                )
        return found

    @cached_property
    def model(self) -> Any:
        """The lightkube class in which it takes its objects, if it does."""
        first = next(iter(signature(self.function).parameters.values()))
        taken = _hint(self.function, first.annotation)
        chosen = self.declared if taken is Any else taken
        return chosen if lightkube_kind(chosen) else None

    @cached_property
    def may_return_none(self) -> bool:
        hint = _hint(self.function, signature(self.function).return_annotation)
        return hint is not Any and _admits_none(hint)


class Hooks:
    """One operator's."""

    def __init__(self) -> None:
        self.admission: list[AdmissionHook] = []
        self.converters: list[Function] = []

    def add(self, hook: AdmissionHook) -> None:
        if any((other.role, other.name) == (hook.role, hook.name) for other in self.admission):
            raise DefinitionError(f"{hook} is declared twice; give each its own function name")
        self.admission.append(hook)

    def conversions(self) -> dict[tuple[type[Resource], type[Resource]], Function]:
        """Each converter, by the class that it takes and the one that it returns."""
        found: dict[tuple[type[Resource], type[Resource]], Function] = {}
        for function in self.converters:
            if found.setdefault(pair := _direction(function), function) is not function:
                raise DefinitionError(
                    f'"{found[pair].__name__}" and "{function.__name__}" both convert '
                    f"{pair[0].__name__} to {pair[1].__name__}; remove one"
                )
        for (source, target), function in found.items():
            if (target, source) not in found:
                raise DefinitionError(
                    f'convert "{function.__name__}" has no way back; add an @operator.convert that '
                    f"takes a {target.__name__} and returns a {source.__name__}"
                )
        return found


def named(function: Any, decorator: str) -> Function:
    if not callable(function) or not re.fullmatch(r"\w+", getattr(function, "__name__", "")):
        raise DefinitionError(f"@operator.{decorator} goes on a function that has a name")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError(f'{decorator} "{function.__name__}" must return, not yield')
    return typing.cast(Function, function)


def _direction(function: Function) -> tuple[type[Resource], type[Resource]]:
    where, declared = f'convert "{function.__name__}"', signature(function)
    taken = [each.annotation for each in declared.parameters.values()]
    classes = [_hint(function, each) for each in (*taken, declared.return_annotation)]
    if len(taken) != 1 or not all(map(_is_resource, classes)):
        raise DefinitionError(
            f"{where} must say which version it takes and which it returns, "
            "like def up(old: OldCache) -> Cache"
        )
    if inspect.iscoroutinefunction(function):
        raise DefinitionError(f"{where} only computes, so it can't be async")
    source, target = classes
    if source not in resource_info(target).also_served and (
        target not in resource_info(source).also_served
    ):
        raise DefinitionError(
            f"{where}: of {source.__name__} and {target.__name__}, one must be the stored version, "
            "and list the other in its also_served"
        )
    return source, target


def _hint(function: Function, annotation: Any) -> Any:
    if annotation is inspect.Parameter.empty:
        return Any
    try:
        return evaluate(annotation, function)
    except (TypeError, SyntaxError, AttributeError) as error:
        raise DefinitionError(
            f'cannot read an annotation of "{function.__name__}": {error}'
        ) from None


def _is_resource(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, Resource) and hint is not Resource


def _admits_none(hint: Any) -> bool:
    return hint in (Any, types.NoneType) or types.NoneType in typing.get_args(hint)
