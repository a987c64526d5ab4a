"""Towline: Kubernetes operators as typed Python functions.

This module, `towline.helm`, `towline.testing` and `towline.oam` are public. The rest may change.
"""

from typing import TYPE_CHECKING

from towline import helm as helm
from towline.authoring.context import Context
from towline.authoring.markers import (
    Atomic,
    Column,
    Format,
    Granular,
    Immutable,
    ListMap,
    ListSet,
    PreserveUnknown,
    Rule,
    Scale,
    Selectable,
    Sensitive,
)
from towline.authoring.model import DefinitionError, Model
from towline.authoring.observed import Manifest, Observed
from towline.authoring.provider import Provider
from towline.authoring.request import Request
from towline.authoring.resource import Condition, ObjectMeta, OwnerReference, Resource, resource
from towline.authoring.rollout import Rollout
from towline.authoring.scalars import EmbeddedResource, FreeForm, IntOrString, Quantity
from towline.authoring.selector import Selector
from towline.authoring.signals import Fail, Wait

if TYPE_CHECKING:
    from towline.operators.controller import Controller
    from towline.operators.operator import Operator
else:

    def __getattr__(name):
        """These two bring the whole engine, which three of the four services never use."""
        if name not in ("Controller", "Operator"):
            raise AttributeError(f"module 'towline' has no attribute {name!r}")
        from towline.operators.controller import Controller
        from towline.operators.operator import Operator

        globals().update(Controller=Controller, Operator=Operator)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "Atomic",
    "Column",
    "Condition",
    "Context",
    "Controller",
    "DefinitionError",
    "EmbeddedResource",
    "Fail",
    "Format",
    "FreeForm",
    "Granular",
    "Immutable",
    "IntOrString",
    "ListMap",
    "ListSet",
    "Manifest",
    "Model",
    "ObjectMeta",
    "Observed",
    "Operator",
    "OwnerReference",
    "PreserveUnknown",
    "Provider",
    "Quantity",
    "Request",
    "Resource",
    "Rollout",
    "Rule",
    "Scale",
    "Selectable",
    "Selector",
    "Sensitive",
    "Wait",
    "resource",
]
