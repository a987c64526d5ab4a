"""An operator's hooks with no cluster, run in the order and on the terms of an API server."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import msgspec

from towline import targets
from towline.authoring.observed import Manifest
from towline.authoring.request import Request
from towline.authoring.resource import Resource, decode_resource, resource_info
from towline.documents import Document
from towline.operators.operator import Operator
from towline.testing.inputs import InvalidObject, Kinds, Source, documents

R = TypeVar("R", bound=Resource)


@dataclass(frozen=True)
class Admitted:
    object: Manifest
    """As it would be stored: with its defaults and mutations, and in the stored version."""
    warnings: list[str]


def admit(
    operator: Operator | str | os.PathLike[str],
    new: Source | None,
    old: Source | None = None,
    *,
    request: Request | None = None,
) -> Admitted:
    """A create of `new`, an update from `old` to it or, if `new` is None, a delete of `old`.

    `request` gives the user, the groups and the dry run. Raises Denied if a hook refuses it, and
    InvalidObject if the schema does.
    """
    if new is None and old is None:
        raise TypeError("admit needs a new object, an old one, or both")
    kinds = Kinds(operators_of(operator))
    before = None if old is None else kinds.admit(_only(old), "default", whole=True, hooks=False)
    request = replace(request or Request(), warnings=[])
    if new is None:
        assert old is not None and before is not None
        kinds.hooks.run("validate", _only(old), request, None, before)
        return Admitted(before, request.warnings)
    stored = kinds.admit(_only(new), "default", whole=True, old=before, request=request)
    return Admitted(stored, request.warnings)


def convert(operator: Operator | str | os.PathLike[str], given: Source, to: type[R]) -> R:
    """An object of any served version, as the class of another."""
    kinds, document = Kinds(operators_of(operator)), _only(given)
    stored = kinds.admit(document, "default", whole=True, hooks=False)
    converted = kinds.hooks.convert(document, stored, resource_info(to).api_version)
    return decode_resource(msgspec.json.encode(converted), to)


def operators_of(operator: Operator | str | os.PathLike[str]) -> Sequence[Operator]:
    return [operator] if isinstance(operator, Operator) else targets.load(os.fspath(operator))


def _only(source: Source) -> Document:
    if len(found := documents(source)) != 1:
        raise InvalidObject(f"{source} holds {len(found)} objects, and must hold one")
    return found[0]
