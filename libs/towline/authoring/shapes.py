"""Reads annotations: strips aliases, NewTypes, type variables and None down to a `Shape`.

This is the one place that knows the ways of spelling a type, which is why a marker means the same
in all of them. Markers are collected innermost first, so a later one is nearer to the field and
wins. Nothing is cached or changed, so one use of an alias cannot affect another.

Type variables are not substituted. Each is bound to its argument together with the scope where the
argument was written, which also tells a recursive type from `Box[Box[int]]`.
"""

import inspect
import sys
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import (
    Annotated,
    Any,
    Final,
    ForwardRef,
    Literal,
    NewType,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

import msgspec

from towline.authoring.markers import class_markers
from towline.authoring.model import DefinitionError


@dataclass(frozen=True)
class Scope:
    """Where an annotation was written."""

    where: str
    bindings: Mapping[Any, tuple[Any, "Scope"]] = field(default_factory=dict)
    enclosing: tuple[Any, ...] = ()
    module: str = "builtins"


@dataclass(frozen=True)
class Shape:
    """A type with its wrappers taken off: `base[*args]`, or a Union of `args`."""

    base: Any
    args: tuple[Any, ...]
    scope: Scope
    markers: tuple[object, ...] = ()
    optional: bool = False

    @property
    def is_model(self) -> bool:
        return isinstance(self.base, type) and issubclass(self.base, msgspec.Struct)

    @property
    def model(self) -> type | None:
        return self.base if self.is_model else None

    def argument(self, index: int) -> "Shape":
        """The shape of a type argument, which is Any where it was left out."""
        return shape_of(self.args[index] if self.args else Any, self.scope)


@dataclass(frozen=True)
class Field:
    """A Model's field. `owner` is the class in whose body it is written."""

    name: str
    cluster_name: str
    owner: type
    shape: Shape
    info: msgspec.structs.FieldInfo


def shape_of(annotation: Any, scope: Scope) -> Shape:
    """Take the wrappers off `annotation`, one at a time."""
    base, args = get_origin(annotation) or annotation, get_args(annotation)
    if base is Annotated:
        inner = shape_of(args[0], scope)
        return replace(inner, markers=inner.markers + args[1:])
    if base is Final:
        return shape_of(args[0] if args else Any, scope)
    if isinstance(base, NewType):
        return shape_of(base.__supertype__, scope)
    if isinstance(base, TypeVar):
        return shape_of(*scope.bindings.get(base, (base.__bound__ or Any, scope)))
    if isinstance(base, str | ForwardRef):
        return shape_of(_evaluate(base, scope), scope)
    if type(base).__name__ == "TypeAliasType":  # typing's or typing_extensions'
        inside = _enter(base, _bind(base.__type_params__, args, scope), scope)
        return shape_of(base.__value__, replace(inside, module=base.__module__))
    if base is Union or base is types.UnionType:
        present = tuple(arg for arg in args if arg is not types.NoneType)
        shape = shape_of(present[0], scope) if len(present) == 1 else Shape(Union, present, scope)
        return replace(shape, optional=shape.optional or len(present) < len(args))
    if base is Literal and None in args:
        return Shape(base, tuple(arg for arg in args if arg is not None), scope, optional=True)
    return Shape(base, args, scope, class_markers(base) if isinstance(base, type) else ())


def fields_of(model: Shape | type) -> list[Field]:
    """The fields of a Model, in order, with its type arguments bound."""
    if isinstance(model, type):
        model = shape_of(model, Scope(model.__name__))
    cls = model.base
    inside = _enter(
        cls, _bind(getattr(cls, "__parameters__", ()), model.args, model.scope), model.scope
    )
    scopes = _scopes_of_bases(cls, inside)
    try:
        infos = msgspec.structs.fields(cls)
        hints = {base: _own_hints(base) for base in cls.__mro__ if base in scopes}
    except NameError as error:
        raise DefinitionError(
            f"{cls.__name__}: an annotation cannot be resolved ({error}); "
            "define or import that name at the top level of the module"
        ) from None
    fields = []
    for info in infos:
        owner = next(base for base in hints if info.name in hints[base])
        scope = replace(scopes[owner], where=f"{cls.__name__}.{info.name}", module=owner.__module__)
        shape = shape_of(hints[owner][info.name], scope)
        fields.append(Field(info.name, info.encode_name, owner, shape, info))
    return fields


def _enter(definition: Any, bindings: Mapping[Any, tuple[Any, Scope]], scope: Scope) -> Scope:
    enclosing = (*scope.enclosing, definition)
    if definition in scope.enclosing:
        cycle = " -> ".join(d.__name__ for d in enclosing[enclosing.index(definition) :])
        raise DefinitionError(
            f"{scope.where}: the type is recursive ({cycle}), and a CRD's schema cannot be; "
            "refer to entries by name, or use FreeForm where it recurs"
        )
    return replace(scope, bindings=bindings, enclosing=enclosing)


def _bind(
    parameters: tuple[Any, ...], args: tuple[Any, ...], scope: Scope
) -> dict[Any, tuple[Any, Scope]]:
    return {parameter: (arg, scope) for parameter, arg in zip(parameters, args, strict=False)}


def _scopes_of_bases(cls: type, scope: Scope) -> dict[type, Scope]:
    """Each Struct among `cls` and its bases, with what its own type variables stand for."""
    scopes = {cls: scope}
    for written in vars(cls).get("__orig_bases__", cls.__bases__):
        base = get_origin(written) or written
        if issubclass(base, msgspec.Struct):
            bindings = _bind(getattr(base, "__parameters__", ()), get_args(written), scope)
            scopes = _scopes_of_bases(base, replace(scope, bindings=bindings)) | scopes
    return scopes


def _own_hints(cls: type) -> dict[str, Any]:
    # On a stand-in, so that neither the bases nor fields named like a type (`date: date`) count.
    namespace = {"__annotations__": inspect.get_annotations(cls), "__module__": cls.__module__}
    names = {
        name: value for name, value in vars(cls).items() if not inspect.ismemberdescriptor(value)
    }
    names |= {parameter.__name__: parameter for parameter in getattr(cls, "__type_params__", ())}
    return typing.get_type_hints(type("Own", (), namespace), localns=names, include_extras=True)


def _evaluate(reference: str | ForwardRef, scope: Scope) -> Any:
    """Resolve a quoted name inside an alias, which `get_type_hints` does not look into."""
    holder = types.SimpleNamespace(__annotations__={"value": reference})
    names = vars(sys.modules[scope.module]) if scope.module in sys.modules else {}
    try:
        return typing.get_type_hints(holder, names, include_extras=True)["value"]
    except NameError as error:
        raise DefinitionError(
            f"{scope.where}: an annotation cannot be resolved ({error}); "
            "define or import that name at the top level of the module"
        ) from None
