"""The decorators. Each records its function and returns it unchanged."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    overload,
)

from towline.authoring.model import DefinitionError
from towline.authoring.observed import Observed
from towline.authoring.provider import Provider
from towline.authoring.selector import Selector
from towline.features.schedules import Schedule
from towline.operators import options, providers
from towline.operators.nodes import Function, Node, Role
from towline.operators.options import kind_ref as kind_ref
from towline.operators.program import FunctionProgram
from towline.protocol.messages import MIXED
from towline.protocol.records import EXTERNAL
from towline.protocol.slots import SlotOptions, Strategy

if TYPE_CHECKING:
    from typing_extensions import TypeVar as TypeVarWithDefault

    P = TypeVarWithDefault("P", default=Any)
else:
    P = TypeVar("P")
Inputs = ParamSpec("Inputs")
R = TypeVar("R")
Names = TypeVar("Names", bound=str | Iterable[str] | Selector | None)
When = TypeVar("When", bound=Schedule)
Key: TypeAlias = (
    Callable[[P], object] | Callable[[P, Any], object] | Callable[[P, Any, Any], object]
)
"""A type checker can't work out a lambda against any number of inputs."""

_MAX_PROBE_SECONDS = 60


class Decorator(Protocol[P]):
    """For a function that takes the parent first."""

    def __call__(
        self, function: Callable[Concatenate[P, Inputs], R], /
    ) -> Callable[Concatenate[P, Inputs], R]: ...


class LookupDecorator(Protocol[P]):
    def __call__(
        self, function: Callable[Concatenate[P, Inputs], Names], /
    ) -> Callable[Concatenate[P, Inputs], Names]: ...


class Controller(Generic[P]):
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
        once_per: Key[P] | None = None,
        before_delete: bool = False,
    ) -> Decorator[P]:
        """Declare a slot: a function that returns a child's manifest, a list of them, or None.

        The kind is two strings, or a class. `after` waits until those slots are Ready at what was
        just rendered, and deletes in reverse; `after_created` delays only the first creation.
        `ready` replaces the built-in readiness rules. With `once_per` the child is made once for
        each key, and with `before_delete` only when the parent is deleted. `SlotOptions` has
        the rest.
        """
        given = SlotOptions(strategy, keep, once, max_unavailable, orphan, on_conflict, precious)
        return self._slot(
            slot,
            after,
            after_created,
            given,
            once_per,
            before_delete,
            ready=ready,
            **_kind(api_version, kind),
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
        once_per: Key[P] | None = None,
        before_delete: bool = False,
    ) -> Decorator[P]:
        """Declare a slot of several kinds, whose manifests each name their own. See `child`."""
        named = {"api_version": MIXED[0], "kind": MIXED[1], "kinds": options.kinds(kinds)}
        given = SlotOptions(strategy, keep, once, max_unavailable, orphan, on_conflict, precious)
        return self._slot(
            slot, after, after_created, given, once_per, before_delete, ready=ready, **named
        )

    def related(
        self, api_version: str | type, kind: str | None = None, /, *, metadata_only: bool = False
    ) -> LookupDecorator[P]:
        """Declare a lookup: a function that returns a name, a list of names, a Selector or None."""
        return self._declare(Role.RELATED, metadata_only=metadata_only, **_kind(api_version, kind))

    def patch(self, related: Function | str | None = None, /) -> Decorator[P]:
        """Declare a function that returns fields to set on each object of that lookup.

        It takes the parent, the object and any inputs. With no lookup it patches the parent, and
        takes that and any inputs.
        """
        self._require_declared(related, "lookup", "for the parent write @controller.patch()")
        return self._declare(Role.PATCH, of=related)

    def delete(self, related: Function | str, /) -> Decorator[P]:
        """Declare a function that takes that lookup's objects, and returns those that must go."""
        self._require_declared(related, "lookup", "write @controller.delete(pods), with a lookup")
        return self._declare(Role.DELETE, of=related or "")

    @overload
    def probe(
        self, function: Callable[Concatenate[P, Inputs], R], /
    ) -> Callable[Concatenate[P, Inputs], R]: ...
    @overload
    def probe(self, /, *, every: float = 30, timeout: float = 5) -> Decorator[P]: ...
    def probe(self, function: Any = None, /, *, every: float = 30, timeout: float = 5) -> Any:
        """Declare a look at the outside world, every so many seconds. No reconcile waits for it."""
        timeout = options.seconds(timeout, _MAX_PROBE_SECONDS)
        declare = self._declare(Role.PROBE, every=options.interval(every), timeout=timeout)
        return declare if function is None else declare(function)

    def external(
        self,
        provider: Provider[Any],
        /,
        *,
        every: float = 300,
        slot: str | None = None,
        after: Sequence[Function | str] = (),
        keep: bool = False,
        precious: bool | None = None,
        timeout: float = 30,
        on_conflict: Literal["fail", "adopt"] = "fail",
    ) -> Decorator[P]:
        """Declare a slot of things outside the cluster: it returns a Model, a list, or None.

        The provider makes them so, and observes them every so many seconds. With
        `on_conflict="adopt"`, one that exists already is taken over.
        """
        if on_conflict not in ("fail", "adopt"):
            raise DefinitionError(f'on_conflict is "fail" or "adopt", not {on_conflict!r}')
        return self._declare(
            Role.EXTERNAL,
            slot,
            kind=EXTERNAL,
            provided_by=providers.check(provider),
            adopts=on_conflict == "adopt",
            every=options.interval(every),
            after=options.listed("after", after),
            timeout=options.seconds(timeout),
            options=SlotOptions(keep=keep, precious=precious).checked(),
        )

    def schedule(
        self, function: Callable[Concatenate[P, Inputs], When], /
    ) -> Callable[Concatenate[P, Inputs], When]:
        """Declare when something is due: as cron text, a period, one moment, or None for never.

        Functions that take it get the latest such moment that has passed.
        """
        self._declare(Role.SCHEDULE)(function)
        return function

    def status(
        self, function: Callable[Concatenate[P, Inputs], R], /
    ) -> Callable[Concatenate[P, Inputs], R]:
        """Declare the function that gives the parent's own status fields. It never waits."""
        self._declare(Role.STATUS)(function)
        return function

    @overload
    def step(
        self, function: Callable[Concatenate[P, Inputs], R], /
    ) -> Callable[Concatenate[P, Inputs], R]: ...
    @overload
    def step(
        self,
        /,
        *,
        after: Sequence[Function | str] = (),
        timeout: float = 30,
        once_per: Key[P] | None = None,
        name: str | None = None,
    ) -> Decorator[P]: ...
    def step(
        self,
        function: Any = None,
        /,
        *,
        after: Sequence[Function | str] = (),
        timeout: float = 30,
        once_per: Key[P] | None = None,
        name: str | None = None,
    ) -> Any:
        """Declare an effect outside the cluster. It runs at least once in each reconcile.

        With `once_per`, it runs until it has succeeded for the key that this gives for the parent,
        and its result is stored under `name`, or else the function's.
        """
        declare = self._declare(
            Role.STEP,
            name,
            after=options.listed("after", after),
            timeout=options.seconds(timeout),
            once_per=options.key_function(once_per),
        )
        return declare if function is None else declare(function)

    @overload
    def finalizer(
        self, function: Callable[Concatenate[P, Inputs], R], /
    ) -> Callable[Concatenate[P, Inputs], R]: ...
    @overload
    def finalizer(self, /, *, timeout: float = 30) -> Decorator[P]: ...
    def finalizer(self, function: Any = None, /, *, timeout: float = 30) -> Any:
        """Declare a clean-up. The deletion goes on once it has returned."""
        declare = self._declare(Role.FINALIZER, timeout=options.seconds(timeout))
        return declare if function is None else declare(function)

    def trait(self, *slots: Function | str) -> Decorator[P]:
        """Declare a function that reshapes what those slots render. With none named: every slot."""
        if len(slots) == 1:
            remedy = "for every slot write @controller.trait(), with the brackets"
            self._require_declared(slots[0], "slot", remedy)
        return self._declare(Role.TRAIT, after=slots)

    def retire(self, api_version: str | type | Provider[Any], kind: str | None = None, /) -> None:
        """Keep the permission to prune a kind that no slot renders any more, with no approval.

        For externals, give their provider.
        """
        if isinstance(api_version, Provider):
            given = providers.check(api_version)
            node = Node(Role.EXTERNAL, given.kind, type, provided_by=given, timeout=30)
            self._program.retire_provider(node)
        else:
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
        once_per: Function | None,
        before_delete: bool,
        **fields: Any,
    ) -> Decorator[P]:
        fields["after"] = options.listed("after", after)
        fields["after_created"] = options.listed("after_created", after_created)
        fields["once_per"], fields["before_delete"] = options.key_function(once_per), before_delete
        if once_per is not None and given.once is False:
            raise DefinitionError("once_per= makes the child once for each key; drop once=False")
        return self._declare(Role.SLOT, name, options=given.checked(), **fields)

    def _declare(self, role: Role, name: str | None = None, **fields: Any) -> Decorator[P]:
        def decorate(function: Any) -> Any:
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
