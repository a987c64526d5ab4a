"""`Provider`: how to look at, make, change and delete one kind of thing outside the cluster."""

from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

from towline.authoring.model import Model

T = TypeVar("T", bound=Model)


class Provider(Generic[T]):
    """A subclass gives `identity` and four methods. Each is async or plain, and may also take `ctx`
    and lifespans by name.

    - `observe(thing)` returns what is there now, or None. A field that it can't read is None.
    - `create(thing)` and `update(thing, old)` return the thing, with what they have filled in.
    - `delete(thing)` removes it.
    """

    identity: ClassVar[tuple[str, ...]] = ()
    """The fields that name the thing. With other values it is another thing."""
    kind: ClassVar[str] = ""
    """What its records are stored under, if not the name of its Model."""

    # A subclass adds parameters of its own, which no signature here could admit.
    observe: Callable[..., Any]
    create: Callable[..., Any]
    update: Callable[..., Any]
    delete: Callable[..., Any]
