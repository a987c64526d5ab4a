"""Checking a Provider at load, and working out how to call its methods."""

import inspect
import typing
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from towline.authoring.context import Context
from towline.authoring.model import DefinitionError
from towline.authoring.provider import Provider
from towline.features.externals import fields
from towline.operators import annotations
from towline.operators.calls import values
from towline.protocol.names import canonical

_METHODS = {"observe": "thing", "create": "thing", "update": "thing, old", "delete": "thing"}


class Method(NamedTuple):
    function: Any
    contexts: list[str]
    lifespans: list[str]


@dataclass(eq=False)
class Checked:
    """A provider that keeps to the form."""

    provider: Provider[Any]
    model: type[msgspec.Struct]
    kind: str

    def identity(self, thing: msgspec.Struct) -> list[Any]:
        return self.identity_in(fields.plain(thing))

    def identity_in(self, plain: dict[str, Any]) -> list[Any]:
        names = zip(self.model.__struct_fields__, self.model.__struct_encode_fields__, strict=True)
        shown = dict(names)
        return [plain.get(shown[name]) for name in self.provider.identity]

    def name(self, thing: msgspec.Struct) -> str:
        parts = self.identity(thing)
        return "/".join(e if isinstance(e, str) else canonical(e).decode() for e in parts)

    def methods(self, lifespans: Collection[str]) -> dict[str, Method]:
        return {name: self._method(name, lifespans) for name in _METHODS}

    def _method(self, name: str, lifespans: Collection[str]) -> Method:
        function, where = getattr(self.provider, name), f"{type(self.provider).__name__}.{name}"
        declared = list(annotations.signature(function).parameters.values())
        leading = _METHODS[name].count(",") + 1
        if sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in declared) < leading:
            raise DefinitionError(f"{where} must take (self, {_METHODS[name]}) first")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise DefinitionError(f"{where} yields, so its body would never run; make it return")
        found = Method(function, [], [])
        for each in declared[leading:]:
            if each.name == "ctx" or each.annotation in (Context, "Context"):
                found.contexts.append(each.name)
            elif each.name in lifespans:
                found.lifespans.append(each.name)
            elif each.default is each.empty:
                raise DefinitionError(
                    f'{where} takes "{each.name}", which is neither ctx nor a lifespan; '
                    "make what it needs a field of the Model"
                )
        return found


def check(provider: object) -> Checked:
    if isinstance(provider, type) and issubclass(provider, Provider):
        raise DefinitionError(f"give an instance of the provider: {provider.__name__}()")
    if not isinstance(provider, Provider):
        raise DefinitionError("give a Provider first, as in @controller.external(Roles())")
    name, model = type(provider).__name__, _model_of(type(provider))
    if model is None:
        raise DefinitionError(f"{name} does not name its Model; write class {name}(Provider[Role])")
    if why := values.why_unfit(model):
        raise DefinitionError(f"{model.__name__} is kept as JSON, but {why}")
    for method, parameters in _METHODS.items():
        if not callable(getattr(provider, method, None)):
            raise DefinitionError(f"{name} needs a method {method}(self, {parameters})")
    identity: object = provider.identity
    if not identity or not isinstance(identity, tuple | list):
        raise DefinitionError(f'{name} needs the fields that name one thing: identity = ("name",)')
    for field in identity:
        if field not in model.__struct_fields__:
            raise DefinitionError(f'{name}.identity has "{field}", which {model.__name__} lacks')
        if field in fields.marked(model):
            raise DefinitionError(
                f'{name}.identity has "{field}", which is Sensitive, though an identity is shown'
            )
    return Checked(provider, model, provider.kind or model.__name__)


def _model_of(cls: type) -> type[msgspec.Struct] | None:
    bases = (base for each in cls.__mro__ for base in vars(each).get("__orig_bases__", ()))
    given = (argument for base in bases for argument in typing.get_args(base))
    return next((e for e in given if isinstance(e, type) and issubclass(e, msgspec.Struct)), None)
