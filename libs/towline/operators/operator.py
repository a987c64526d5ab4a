"""An Operator: the controllers that ship together, in one image and one renderer."""

import inspect
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

from towline.authoring.foreign import lightkube_kind
from towline.authoring.model import DefinitionError
from towline.authoring.request import Operation
from towline.authoring.resource import Resource, resource_info
from towline.authoring.rollout import Rollout
from towline.authoring.selector import Selector
from towline.engine.program import Program
from towline.operators.annotations import signature
from towline.operators.controller import Controller, P, kind_ref
from towline.operators.hooks import HOOK_SECONDS, AdmissionHook, Hooks, OnError, Role, named
from towline.operators.nodes import Function
from towline.operators.program import FunctionProgram
from towline.protocol.controller import ANYWHERE, ControllerSpec, share_parents
from towline.protocol.limits import RENDER_SECONDS
from towline.protocol.names import DNS_LABEL, token
from towline.protocol.rollout import RolloutSpec

F = TypeVar("F", bound=Function)
Hook = TypeVar("Hook", bound=Callable[[], AsyncIterator[Any]])

_LIBRARIES = ("lightkube.", "kubernetes.", "kubernetes_asyncio.")
_ANNOTATION = re.compile(r"(?:[a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9][-\w.]{0,62}", re.ASCII)


class Contents:
    """What the tools read from an Operator, and what a format such as OAM adds to one."""

    def __init__(self) -> None:
        self.programs: list[Program] = []
        self.types: list[type[Resource]] = []
        """Kinds that the operator defines, but has no controller for."""
        self.definitions: list[dict[str, Any]] = []
        """CRDs that come from data, not from types."""
        self.hooks = Hooks()

    def add(self, program: Program, spec: ControllerSpec) -> None:
        for other in self.programs:
            if share_parents(other.spec, spec):
                raise DefinitionError(
                    f'the controller "{other.name}" already serves these {spec.parent.kind} '
                    "objects; keep the two apart with namespaces= or selector="
                )
            if other.name == program.name:
                raise DefinitionError(
                    f'two controllers are called "{program.name}"; give one another with name='
                )
        self.programs.append(program)


class Operator:
    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not DNS_LABEL.fullmatch(name):
            raise DefinitionError(
                f"{name!r} can't name an operator: use up to 63 lower-case letters, digits and -"
            )
        self.name = name
        self._contents = Contents()
        self._lifespans: dict[str, Function] = {}

    def controller(
        self,
        parent: type[P] | tuple[str, str],
        /,
        *,
        namespaces: Sequence[str] = (),
        selector: Selector | Mapping[str, str] | str | None = None,
        resync: float = 600,
        child_namespaces: Sequence[str] = (),
        shards: int = 1,
        render_timeout: float = RENDER_SECONDS,
        name: str | None = None,
        annotations: Mapping[str, str | None] | None = None,
        on_leave: Literal["keep", "delete"] = "keep",
        related_namespaces: Sequence[str] = (),
        ready_when: Sequence[str] = (),
        rollout: Rollout | None = None,
    ) -> Controller[P]:
        """Serve a Resource class, or a kind that others define, such as `("v1", "Namespace")`.

        `namespaces`, `selector` and `annotations` limit which parents it serves, and with
        `on_leave="delete"` one that stops matching loses its children. `resync` is the seconds
        between reconciles of a settled parent. `child_namespaces` is where else a namespaced
        parent's children may go, and `related_namespaces` where else it may look. `shards` divides
        the parents among the watchers. `render_timeout` is the seconds that each plain function
        may take. `ready_when` names the conditions of your own that Ready also needs. With
        `rollout`, a release reaches one batch of parents at a time.
        """
        parent_type: type[Resource] | None = None
        parent_model = None
        if isinstance(parent, tuple):
            kind = kind_ref(*parent)
        elif (
            isinstance(parent, type) and parent.__module__.startswith(_LIBRARIES)
        ) or lightkube_kind(parent):
            parent_model, kind = parent, kind_ref(parent)
        else:
            info = resource_info(parent)
            parent_type, kind = info.cls, kind_ref(info.api_version, info.kind)
            if namespaces and not info.namespaced:
                raise DefinitionError(f"{info.kind} is cluster-scoped, so it has no namespaces=")
            if related_namespaces and not info.namespaced:
                raise DefinitionError(
                    f"{info.kind} is cluster-scoped, so it needs no related_namespaces="
                )
        if on_leave not in ("keep", "delete"):
            raise DefinitionError(f'on_leave is "keep" or "delete", not {on_leave!r}')
        if not isinstance(rollout, Rollout | None):
            raise DefinitionError(f'write rollout=Rollout(batch="10%"), not {rollout!r}')
        if ready_when and parent_type is None:
            raise DefinitionError(
                f"others define {kind.kind}, so its status is left alone; drop ready_when="
            )
        if not (resync >= 0 and render_timeout > 0 and shards in range(1, 65)):
            raise DefinitionError(
                f"the controller of {kind.kind} needs resync >= 0, render_timeout > 0, "
                "and shards from 1 to 64"
            )
        try:
            labels = selector if isinstance(selector, Selector) else Selector(selector or "")
        except ValueError as error:
            raise DefinitionError(f"the controller of {kind.kind}: {error}") from None
        spec = ControllerSpec(
            operator=self.name,
            parent=kind,
            namespaces=_namespaces("namespaces", namespaces),
            child_namespaces=_namespaces("child_namespaces", child_namespaces, ANYWHERE),
            selector=str(labels),
            resync_seconds=resync,
            shards=shards,
            rollout=RolloutSpec.of(rollout) if rollout else None,
            status=parent_type is not None,
            annotations=_annotations(annotations),
            on_leave="delete" if on_leave == "delete" else None,
            related_namespaces=_namespaces("related_namespaces", related_namespaces, ANYWHERE)
            or None,
        )
        full_name = token(f"{self.name}-{name or kind.kind.lower()}")
        program = FunctionProgram(
            full_name,
            parent_type,
            spec,
            self._lifespans,
            render_timeout,
            ready_when=_conditions(ready_when),
            parent_model=parent_model,
        )
        self._contents.add(program, spec)
        return Controller(program)

    def lifespan(self, hook: Hook, /) -> Hook:
        """Declare a start-up and shutdown hook: an async generator that yields once.

        Steps and finalizers get what it yields by its name. It is entered once for each controller
        that has any, since each of those has an event loop of its own.
        """
        yields = inspect.isasyncgenfunction(hook)
        if signature(hook).parameters or not bool(yields):
            raise DefinitionError(
                f'lifespan "{hook.__name__}" must be an async def with no parameters that yields'
            )
        self._lifespans[hook.__name__] = hook
        return hook

    def validate(
        self,
        kind: type | tuple[str, str],
        /,
        *,
        selector: Selector | Mapping[str, str] | str | None = None,
        namespaces: Sequence[str] = (),
        operations: Sequence[Operation] = ("CREATE", "UPDATE"),
        on_error: OnError | None = None,
        timeout: float = HOOK_SECONDS,
    ) -> Callable[[F], F]:
        """Declare a validating hook: it takes the object, and raises Fail to deny the request.

        It may also take `old` and `request`. `on_error` says what an exception, an overrun of
        `timeout` or a dead renderer does: "deny" for a Resource class, else "allow".
        """
        return self._admit("validate", kind, selector, namespaces, operations, on_error, timeout)

    def mutate(
        self,
        kind: type | tuple[str, str],
        /,
        *,
        selector: Selector | Mapping[str, str] | str | None = None,
        namespaces: Sequence[str] = (),
        operations: Sequence[Operation] | None = None,
        on_error: OnError | None = None,
        timeout: float = HOOK_SECONDS,
    ) -> Callable[[F], F]:
        """Declare a mutating hook: as `validate`, but it returns the object as it should be.

        It is called for creates and updates; for a Pod, whose spec is immutable, only for creates.
        """
        return self._admit("mutate", kind, selector, namespaces, operations, on_error, timeout)

    def convert(self, function: F, /) -> F:
        """Declare one direction between a served version and the stored one, by its annotations."""
        self._contents.hooks.converters.append(named(function, "convert"))
        return function

    def _admit(
        self,
        role: Role,
        given: type | tuple[str, str],
        selector: Selector | Mapping[str, str] | str | None,
        namespaces: Sequence[str],
        operations: Sequence[Operation] | None,
        on_error: OnError | None,
        timeout: float,
    ) -> Callable[[F], F]:
        if isinstance(given, tuple) and len(given) == 2:
            cls, kind = None, kind_ref(*given)
        elif isinstance(given, type):
            cls, kind = given if issubclass(given, Resource) else None, kind_ref(given)
        else:
            raise DefinitionError(
                f'{role} takes a kind: @operator.{role}(Db), or @operator.{role}(("v1", "Pod"))'
            )
        try:
            labels = selector if isinstance(selector, Selector) else Selector(selector or "")
        except ValueError as error:
            raise DefinitionError(f"{role} of {kind.kind}: {error}") from None
        if operations is None:
            operations = ["CREATE"] if kind.key == "Pod" else ["CREATE", "UPDATE"]

        def decorate(function: F) -> F:
            hook = AdmissionHook(
                role=role,
                operator=self.name,
                function=named(function, role),
                kind=kind,
                cls=cls,
                declared=given if isinstance(given, type) else None,
                selector=labels,
                namespaces=_namespaces("namespaces", namespaces),
                operations=sorted(set(operations)),
                on_error=on_error,
                timeout=timeout,
            )
            self._contents.hooks.add(hook)
            return function

        return decorate

    def __repr__(self) -> str:
        return f"Operator({self.name!r})"


def contents(operator: Operator) -> Contents:
    return operator._contents


def _annotations(given: Mapping[str, str | None] | None) -> list[str] | None:
    if not isinstance(given, Mapping | None):
        raise DefinitionError('annotations= takes a dict, like {"example.com/copy": None}')
    for key, value in (given or {}).items():
        if not (isinstance(key, str) and _ANNOTATION.fullmatch(key)):
            raise DefinitionError(f"annotations has {key!r}, which is not a valid annotation key")
        if not isinstance(value, str | None):
            raise DefinitionError(
                f"annotations[{key!r}] is {value!r}; give a string, or None for any"
            )
    return sorted(k if v is None else f"{k}={v}" for k, v in (given or {}).items()) or None


def _conditions(types: Sequence[str]) -> list[str]:
    if isinstance(types, str) or not all(isinstance(each, str) and each for each in types):
        raise DefinitionError('ready_when takes a list of types, like ready_when=["Healthy"]')
    for each in set(types) & {"Ready", "Synced", "Stable", "Paused"}:
        raise DefinitionError(f"ready_when has {each}, which is Towline's own; name one of yours")
    return list(dict.fromkeys(types))


def _namespaces(option: str, names: Sequence[str], *also: str) -> list[str]:
    if isinstance(names, str):
        raise DefinitionError(f'{option} takes a list; write {option}=["{names}"]')
    for name in names:
        if name not in also and not DNS_LABEL.fullmatch(name):
            raise DefinitionError(f"{option} has {name!r}, which is not a valid namespace")
    return sorted(set(names))
