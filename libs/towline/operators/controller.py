"""The decorators. Each records its function and returns it unchanged."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, overload

from towline.authoring.model import DefinitionError
from towline.authoring.observed import Observed
from towline.operators import options
from towline.operators.nodes import Function, Node, Role
from towline.operators.options import kind_ref as kind_ref
from towline.operators.program import FunctionProgram
from towline.protocol.messages import MIXED
from towline.protocol.slots import SlotOptions, Strategy

F = TypeVar("F", bound=Callable[..., Any])

_MAX_PROBE_SECONDS = 60


class Controller:
    """The functions that serve one kind of parent. `Operator.controller` makes one."""

    def __init__(self, program: FunctionProgram) -> None:
        self._program = program

    @property
    def name(self) -> str:
        return self._program.name

    def child(
        self,
        api_version: str | type,
        kind: str | None = None,
        /,
        *,
        slot: str | None = None,
        after: Sequence[Function | str] = (),
        ready: Callable[[Observed], bool] | None = None,
        strategy: Strategy = "apply",
        keep: bool = False,
        once: bool | None = None,
        after_created: Sequence[Function | str] = (),
        max_unavailable: int | None = None,
        orphan: bool = False,
        on_conflict: Literal["fail", "skip"] = "fail",
        precious: bool | None = None,
    ) -> Callable[[F], F]:
        """Declare a slot: a function that returns a child's manifest, a list of them, or None.

        The kind is two strings, or a class. `after` waits until those slots are Ready at what was
        just rendered, and deletes in reverse; `after_created` delays only the first creation.
        `ready` replaces the built-in readiness rules. `SlotOptions` describes the rest.
        """
        given = SlotOptions(strategy, keep, once, max_unavailable, orphan, on_conflict, precious)
        return self._slot(
            slot, after, after_created, given, ready=ready, **_kind(api_version, kind)
        )

    def children(
        self,
        /,
        *,
        kinds: Sequence[options.Kind],
        slot: str | None = None,
        after: Sequence[Function | str] = (),
        ready: Callable[[Observed], bool] | None = None,
        strategy: Strategy = "apply",
        keep: bool = False,
        once: bool | None = None,
        after_created: Sequence[Function | str] = (),
        max_unavailable: int | None = None,
        orphan: bool = False,
        on_conflict: Literal["fail", "skip"] = "fail",
        precious: bool | None = None,
    ) -> Callable[[F], F]:
        """Declare a slot of several kinds, whose manifests each name their own. See `child`."""
        named = {"api_version": MIXED[0], "kind": MIXED[1], "kinds": options.kinds(kinds)}
        given = SlotOptions(strategy, keep, once, max_unavailable, orphan, on_conflict, precious)
        return self._slot(slot, after, after_created, given, ready=ready, **named)

    def related(
        self, api_version: str | type, kind: str | None = None, /, *, metadata_only: bool = False
    ) -> Callable[[F], F]:
        """Declare a lookup: a function that returns a name, a list of names, a Selector or None."""
        return self._declare(Role.RELATED, metadata_only=metadata_only, **_kind(api_version, kind))

    def patch(self, related: Function | str | None = None, /) -> Callable[[F], F]:
        """Declare a function that returns fields to set on each object of that lookup.

        It takes the parent, the object and any inputs. With no lookup it patches the parent, and
        takes that and any inputs.
        """
        self._require_declared(related, "lookup", "for the parent write @controller.patch()")
        return self._declare(Role.PATCH, of=related)

    def delete(self, related: Function | str, /) -> Callable[[F], F]:
        """Declare a function that takes that lookup's objects, and returns those that must go."""
        self._require_declared(related, "lookup", "write @controller.delete(pods), with a lookup")
        return self._declare(Role.DELETE, of=related or "")

    @overload
    def probe(self, function: F, /) -> F: ...
    @overload
    def probe(self, /, *, every: float = 30, timeout: float = 5) -> Callable[[F], F]: ...
    def probe(self, function: Any = None, /, *, every: float = 30, timeout: float = 5) -> Any:
        """Declare a look at the outside world, every so many seconds. No reconcile waits for it."""
        timeout = options.seconds(timeout, _MAX_PROBE_SECONDS)
        declare = self._declare(Role.PROBE, every=options.interval(every), timeout=timeout)
        return declare if function is None else declare(function)

    def status(self, function: F, /) -> F:
        """Declare the function that gives the parent's own status fields. It never waits."""
        return self._declare(Role.STATUS)(function)

    @overload
    def step(self, function: F, /) -> F: ...
    @overload
    def step(
        self,
        /,
        *,
        after: Sequence[Function | str] = (),
        timeout: float = 30,
        once_per: Callable[[Any], object] | None = None,
    ) -> Callable[[F], F]: ...
    def step(
        self,
        function: Any = None,
        /,
        *,
        after: Sequence[Function | str] = (),
        timeout: float = 30,
        once_per: Callable[[Any], object] | None = None,
    ) -> Any:
        """Declare an effect outside the cluster. It runs at least once in each reconcile.

        With `once_per`, it runs until it has succeeded for the key that this gives for the parent,
        and its result is stored.
        """
        declare = self._declare(
            Role.STEP,
            after=options.listed("after", after),
            timeout=options.seconds(timeout),
            once_per=options.key_function(once_per),
        )
        return declare if function is None else declare(function)

    @overload
    def finalizer(self, function: F, /) -> F: ...
    @overload
    def finalizer(self, /, *, timeout: float = 30) -> Callable[[F], F]: ...
    def finalizer(self, function: Any = None, /, *, timeout: float = 30) -> Any:
        """Declare a clean-up. Returning releases the parent; raising holds it."""
        declare = self._declare(Role.FINALIZER, timeout=options.seconds(timeout))
        return declare if function is None else declare(function)

    def trait(self, *slots: Function | str) -> Callable[[F], F]:
        """Declare a function that reshapes what those slots render. With none named: every slot."""
        if len(slots) == 1:
            remedy = "for every slot write @controller.trait(), with the brackets"
            self._require_declared(slots[0], "slot", remedy)
        return self._declare(Role.TRAIT, after=slots)

    def retire(self, api_version: str | type, kind: str | None = None, /) -> None:
        """Keep the permission to prune a kind that no slot renders any more, with no approval."""
        self._program.retire(kind_ref(api_version, kind))

    def _require_declared(self, given: object, what: str, remedy: str) -> None:
        if callable(given) and not self._program.declares(given):
            name = getattr(given, "__name__", given)
            raise DefinitionError(f'"{name}" is no {what} of this controller; {remedy}')

    def _slot(
        self,
        name: str | None,
        after: Sequence[Function | str],
        after_created: Sequence[Function | str],
        given: SlotOptions,
        **fields: Any,
    ) -> Callable[[F], F]:
        fields["after"] = options.listed("after", after)
        fields["after_created"] = options.listed("after_created", after_created)
        return self._declare(Role.SLOT, name, options=given.checked(), **fields)

    def _declare(self, role: Role, name: str | None = None, **fields: Any) -> Callable[[F], F]:
        def decorate(function: F) -> F:
            chosen = name or getattr(function, "__name__", "")
            if not callable(function) or not re.fullmatch(r"[\w.-]{1,253}", chosen):
                raise DefinitionError(
                    f"{chosen!r} can't name a {role}: use up to 253 letters, digits, _, . and -"
                )
            self._program.add(Node(role, chosen, function, **fields))
            return function

        return decorate


def _kind(api_version: str | type, kind: str | None) -> dict[str, Any]:
    found = kind_ref(api_version, kind)
    declared = api_version if isinstance(api_version, type) else None
    return {"api_version": found.api_version, "kind": found.kind, "declared": declared}
