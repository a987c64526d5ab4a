"""What a decorator records about a function."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from towline.authoring.observed import Observed
from towline.protocol.messages import Strategy

Function = Callable[..., Any]


class Role(enum.StrEnum):
    SLOT = "slot"
    RELATED = "related"
    STEP = "step"
    STATUS = "status"
    FINALIZER = "finalizer"
    TRAIT = "trait"
    LIFESPAN = "lifespan"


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
    strategy: Strategy = "apply"
    keep: bool = False
    once: bool | None = None
    timeout: float = 0

    # Worked out by `wire`, once every function is declared.
    optional: bool = False
    many: bool = False
    parameters: list[Parameter] = field(default_factory=list)
    predecessors: list[str] = field(default_factory=list)
    traits: list["Node"] = field(default_factory=list)

    def __str__(self) -> str:
        return f'{self.role} "{self.name}"'
