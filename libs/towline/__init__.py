"""Towline: Kubernetes operators as typed Python functions.

This module, `towline.helm`, `towline.testing` and `towline.oam` are public. The rest may change.
"""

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
)
from towline.authoring.model import DefinitionError, Model
from towline.authoring.observed import Manifest, Observed
from towline.authoring.request import Request
from towline.authoring.resource import Condition, ObjectMeta, OwnerReference, Resource, resource
from towline.authoring.rollout import Rollout
from towline.authoring.scalars import EmbeddedResource, FreeForm, IntOrString, Quantity
from towline.authoring.selector import Selector
from towline.authoring.signals import Fail, Wait
from towline.operators.controller import Controller
from towline.operators.operator import Operator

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
    "Quantity",
    "Request",
    "Resource",
    "Rollout",
    "Rule",
    "Scale",
    "Selectable",
    "Selector",
    "Wait",
    "resource",
]
