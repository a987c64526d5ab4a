"""Checking what is passed to a decorator. Each mistake is a DefinitionError with its remedy."""

import inspect
import math
import re
from collections.abc import Sequence
from typing import TypeAlias

from towline.authoring.foreign import lightkube_kind
from towline.authoring.model import DefinitionError
from towline.authoring.resource import Resource, resource_info
from towline.operators.nodes import Function
from towline.protocol.controller import KindRef

Kind: TypeAlias = type | tuple[str, str]

_API_VERSION = re.compile(r"(?:[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?/)?[a-z][-a-z0-9]*")
_KIND = re.compile(r"[A-Za-z][-A-Za-z0-9]*")


def kind_ref(api_version: object, kind: object = None) -> KindRef:
    """From two strings, a lightkube resource class, or a Resource class."""
    if isinstance(cls := api_version, type) and kind is None:
        if issubclass(cls, Resource):
            api_version, kind = resource_info(cls).api_version, resource_info(cls).kind
        elif found := lightkube_kind(cls):
            api_version, kind = found
        else:
            raise DefinitionError(
                f"{cls.__module__}.{cls.__name__} does not say which kind it is; use a class from "
                'lightkube.resources, or write it like "apps/v1", "Deployment"'
            )
    if not (
        isinstance(api_version, str)
        and isinstance(kind, str)
        and _API_VERSION.fullmatch(api_version)
        and _KIND.fullmatch(kind)
    ):
        raise DefinitionError(
            f'{api_version!r}, {kind!r} is not an apiVersion and a kind, like "apps/v1", '
            '"Deployment"'
        )
    return KindRef(api_version=api_version, kind=kind)


def kinds(given: Sequence[Kind]) -> tuple[KindRef, ...]:
    listed = isinstance(given, list | tuple) and given
    if not listed or any(not isinstance(k, type | tuple | list) for k in given):
        raise DefinitionError('kinds= takes a list, like [("v1", "Service"), ("v1", "Secret")]')
    found = [kind_ref(k) if isinstance(k, type) else kind_ref(*(*k, None)[:2]) for k in given]
    versions: dict[str, str] = {}
    for each in found:
        if versions.setdefault(each.key, each.api_version) != each.api_version:
            raise DefinitionError(f"kinds= has {each.key} in two versions; keep one")
    return tuple(found)


def listed(option: str, given: Sequence[Function | str]) -> tuple[Function | str, ...]:
    if isinstance(given, str) or callable(given):
        raise DefinitionError(f"{option}= takes a list, like {option}=[migration]")
    return tuple(given)


def seconds(timeout: float, most: float = 600) -> float:
    if not (isinstance(timeout, int | float) and 0 < timeout <= most):
        raise DefinitionError(
            f"timeout is {timeout!r}; it must be above 0 and at most {most} seconds"
        )
    return timeout


def interval(every: float) -> float:
    if not (isinstance(every, int | float) and 0.1 <= every < math.inf):
        raise DefinitionError(f"every is {every!r}; it must be a number of seconds, 0.1 or more")
    return every


def key_function(once_per: Function | None) -> Function | None:
    if once_per is not None and (not callable(once_per) or inspect.iscoroutinefunction(once_per)):
        raise DefinitionError(
            "once_per= takes a plain function of the parent, "
            "like once_per=lambda db: db.spec.version"
        )
    return once_per
