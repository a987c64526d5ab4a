"""The decorators. Each records its function and returns it unchanged."""

import re
import typing
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from towline.authoring.model import DefinitionError
from towline.authoring.observed import Observed
from towline.operators.nodes import Function, Node, Role
from towline.operators.program import FunctionProgram
from towline.protocol.controller import KindRef
from towline.protocol.messages import Strategy

F = TypeVar("F", bound=Callable[..., Any])

_API_VERSION = re.compile(r"(?:[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?/)?[a-z][-a-z0-9]*")
_KIND = re.compile(r"[A-Za-z][-A-Za-z0-9]*")


def kind_ref(api_version: str, kind: str) -> KindRef:
    texts = isinstance(api_version, str) and isinstance(kind, str)
    if not (texts and _API_VERSION.fullmatch(api_version) and _KIND.fullmatch(kind)):
        raise DefinitionError(
            f'{api_version!r}, {kind!r} is not an apiVersion and a kind, like "apps/v1", '
            '"Deployment"'
        )
    return KindRef(api_version=api_version, kind=kind)


class Controller:
    """The functions that serve one kind of parent. `Operator.controller` makes one."""

    def __init__(self, program: FunctionProgram) -> None:
        self._program = program

    @property
    def name(self) -> str:
        return self._program.name

    def child(
        self,
        api_version: str,
        kind: str,
        /,
        *,
        slot: str | None = None,
        after: Sequence[Function | str] = (),
        ready: Callable[[Observed], bool] | None = None,
        strategy: Strategy = "apply",
        keep: bool = False,
        once: bool | None = None,
    ) -> Callable[[F], F]:
        """Declare a slot: a function that returns a child's manifest, a list of them, or None.

        `after` waits until those slots are Ready at what was just rendered, and deletes in
        reverse. `ready` replaces the built-in readiness rules. With `strategy="replace"` other
        managers' fields go; with `"recreate"` a change to an immutable field deletes and creates
        the child. With `keep` it is never pruned, and outlives the parent. With `once`, the default
        for a Job with a TTL, a child that has finished is not made again for the same render.
        """
        kind_ref(api_version, kind)
        if strategy not in typing.get_args(Strategy):
            raise DefinitionError(f'strategy is "apply", "replace" or "recreate", not {strategy!r}')
        if keep and strategy == "recreate":
            raise DefinitionError('keep=True never deletes, and strategy="recreate" does; drop one')
        return self._declare(
            Role.SLOT,
            slot,
            api_version=api_version,
            kind=kind,
            after=_listed(after),
            ready=ready,
            strategy=strategy,
            keep=keep,
            once=once,
        )

    def related(self, api_version: str, kind: str, /) -> Callable[[F], F]:
        """Declare a lookup: a function that returns a name, a list of names, a Selector or None."""
        kind_ref(api_version, kind)
        return self._declare(Role.RELATED, api_version=api_version, kind=kind)

    def status(self, function: F, /) -> F:
        """Declare the function that gives the parent's own status fields. It never waits."""
        return self._declare(Role.STATUS)(function)

    @overload
    def step(self, function: F, /) -> F: ...
    @overload
    def step(
        self, /, *, after: Sequence[Function | str] = (), timeout: float = 30
    ) -> Callable[[F], F]: ...
    def step(
        self, function: Any = None, /, *, after: Sequence[Function | str] = (), timeout: float = 30
    ) -> Any:
        """Declare an async effect outside the cluster. It runs at least once in each reconcile."""
        declare = self._declare(Role.STEP, after=_listed(after), timeout=_seconds(timeout))
        return declare if function is None else declare(function)

    @overload
    def finalizer(self, function: F, /) -> F: ...
    @overload
    def finalizer(self, /, *, timeout: float = 30) -> Callable[[F], F]: ...
    def finalizer(self, function: Any = None, /, *, timeout: float = 30) -> Any:
        """Declare an async clean-up. Returning releases the parent; raising holds it."""
        declare = self._declare(Role.FINALIZER, timeout=_seconds(timeout))
        return declare if function is None else declare(function)

    def trait(self, *slots: Function | str) -> Callable[[F], F]:
        """Declare a function that reshapes what those slots render. With none named: every slot."""
        if len(slots) == 1 and callable(slots[0]) and not self._program.declares(slots[0]):
            raise DefinitionError(
                f'"{slots[0].__name__}" is no slot of this controller; '
                "for every slot write @controller.trait(), with the brackets"
            )
        return self._declare(Role.TRAIT, after=slots)

    def retire(self, api_version: str, kind: str, /) -> None:
        """Keep the permission to prune a kind that no slot renders any more."""
        self._program.retire(kind_ref(api_version, kind))

    def _declare(self, role: Role, name: str | None = None, **options: Any) -> Callable[[F], F]:
        def decorate(function: F) -> F:
            chosen = name or getattr(function, "__name__", "")
            if not callable(function) or not re.fullmatch(r"[\w.-]{1,253}", chosen):
                raise DefinitionError(
                    f"{chosen!r} can't name a {role}: use up to 253 letters, digits, _, . and -"
                )
            self._program.add(Node(role, chosen, function, **options))
            return function

        return decorate


def _listed(after: Sequence[Function | str]) -> tuple[Function | str, ...]:
    if isinstance(after, str) or callable(after):
        raise DefinitionError("after= takes a list, like after=[migration]")
    return tuple(after)


def _seconds(timeout: float) -> float:
    if not 0 < timeout <= 600:
        raise DefinitionError(f"timeout is {timeout}; it must be above 0 and at most 600 seconds")
    return timeout
