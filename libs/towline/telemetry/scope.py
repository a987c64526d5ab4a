"""Which reconcile the running code belongs to, for its log lines and spans."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from towline.k8s.secrets import RecentScrubber


class Scope(NamedTuple):
    service: str = ""
    controller: str = ""
    parent: str = ""
    scrub: Callable[[str], str] = str
    """Masks the values of the Secrets that this reconcile has seen."""


current: ContextVar[Scope] = ContextVar("towline_scope", default=Scope())  # noqa: B039

recent = RecentScrubber()


def scrub(text: str) -> str:
    """For the operator's own output. From a thread of its own, that is in no reconcile's scope."""
    here = current.get().scrub
    return recent(text) if here is str else here(text)


def narrow(**fields: object) -> None:
    """Set fields for the rest of the running task."""
    current.set(current.get()._replace(**fields))  # type: ignore[arg-type]
