"""A slot's options. They are declared here, and passed whole from the decorator to the applier."""

import typing
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from towline.authoring.model import DefinitionError

Strategy: TypeAlias = Literal["apply", "replace", "recreate"]


class SlotOptions(Struct, frozen=True, omit_defaults=True, gc=False):
    strategy: Strategy = "apply"
    """With "replace" other managers' fields go. With "recreate" a child that can't be changed in
    place is deleted and created."""
    keep: bool = False
    """The child is never pruned, and outlives the parent."""
    once: bool | None = None
    """A child that has finished is not made again for the same render. By default that is true of
    a Job with a TTL."""
    max_unavailable: int | None = None
    """A list's members are updated in turn, with at most this many not Ready."""
    orphan: bool = False
    """A recreate leaves the child's dependents."""
    on_conflict: Literal["fail", "skip"] = "fail"
    """With "skip", a name that is someone else's is passed over."""
    precious: bool | None = None
    """Whether a loss that nobody asked for waits for approval. By default its kind decides."""

    def checked(self) -> "SlotOptions":
        """For what an author wrote. Each mistake is a DefinitionError with its remedy."""
        if mistake := self._mistake():
            raise DefinitionError(mistake)
        return self

    def _mistake(self) -> str:
        most: Any = self.max_unavailable
        if self.strategy not in typing.get_args(Strategy):
            return f'strategy is "apply", "replace" or "recreate", not {self.strategy!r}'
        if self.keep and self.strategy == "recreate":
            return 'keep=True never deletes, and strategy="recreate" does; drop one'
        if self.orphan and self.strategy != "recreate":
            return 'orphan=True says how a recreate deletes; add strategy="recreate", or drop it'
        if self.on_conflict not in ("fail", "skip"):
            return f'on_conflict is "fail" or "skip", not {self.on_conflict!r}'
        if most is not None and not (type(most) is int and most > 0):
            return f"max_unavailable is a count of 1 or more, not {most!r}"
        if type(self.precious) not in (bool, type(None)):
            return f"precious is True or False, not {self.precious!r}"
        return ""


DEFAULTS = SlotOptions()
