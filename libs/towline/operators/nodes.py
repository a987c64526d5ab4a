"""What a decorator records about a function."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from towline.authoring.observed import Observed
from towline.protocol.controller import KindRef
from towline.protocol.slots import DEFAULTS, SlotOptions

if TYPE_CHECKING:
    from towline.operators.providers import Checked, Method

Function = Callable[..., Any]


class Role(enum.StrEnum):
    SLOT = "slot"
    RELATED = "related"
    STEP = "step"
    STATUS = "status"
    FINALIZER = "finalizer"
    TRAIT = "trait"
    PATCH = "patch"
    DELETE = "delete"
    PROBE = "probe"
    EXTERNAL = "external"
    SCHEDULE = "schedule"
    KEY = "once_per of"
    LIFESPAN = "lifespan"


EFFECTS = (Role.STEP, Role.FINALIZER, Role.PROBE)
NEVER_WAIT = (Role.STATUS, Role.FINALIZER)


class Source(enum.Enum):
    """Where an argument comes from."""

    NODE = enum.auto()
    OWN = enum.auto()
    CONTEXT = enum.auto()
    LIFESPAN = enum.auto()


@dataclass(frozen=True)
class Parameter:
    name: str
    source: Source
    optional: bool = False
    many: bool = False
    model: type | None = None
    """The class that it takes live objects as, if not Observed."""


@dataclass(eq=False)
class Node:
    role: Role
    name: str
    function: Function
    api_version: str = ""
    kind: str = ""
    after: tuple[Function | str, ...] = ()
    """For a trait, the slots that it reshapes."""
    ready: Callable[[Observed], bool] | None = None
    options: SlotOptions = DEFAULTS
    timeout: float = 0
    declared: type | None = None
    """The class that named its kind, if one did."""
    kinds: tuple[KindRef, ...] = ()
    """For a slot of several."""
    after_created: tuple[Function | str, ...] = ()
    metadata_only: bool = False
    once_per: Function | None = None
    before_delete: bool = False
    every: float = 0
    provided_by: "Checked | None" = None
    adopts: bool = False
    of: Function | str | None = None
    """For a patch or a delete, the lookup whose objects it acts on."""

    # Worked out by `wire`, once every function is declared.
    optional: bool = False
    many: bool = False
    parameters: list[Parameter] = field(default_factory=list)
    predecessors: list[str] = field(default_factory=list)
    gates: list[str] = field(default_factory=list)
    """The names in `after_created`."""
    traits: list["Node"] = field(default_factory=list)
    target: str = ""
    """The name of `of`. Empty for a patch of the parent."""
    parent_model: type | None = None
    target_model: type | None = None
    returns: Any = Any
    key: "Node | None" = None
    """Stands for `once_per`, which takes inputs of its own."""
    is_secret: bool = False
    """For a step: its result is stored in a record, since it is Sensitive or may reach a Secret."""
    methods: "dict[str, Method]" = field(default_factory=dict)

    @property
    def provider(self) -> "Checked":
        assert self.provided_by is not None
        return self.provided_by

    def __str__(self) -> str:
        return f'{self.role} "{self.name}"'


def needs(node: Node) -> list[str]:
    return [*node.predecessors, *node.gates, *(each.name for each in inputs_of(node))]


def inputs_of(node: Node) -> list[Parameter]:
    helpers = [*node.traits, *filter(None, [node.key])]
    parameters = [*node.parameters, *(p for each in helpers for p in each.parameters)]
    return [each for each in parameters if each.source is Source.NODE]
