"""Checking a Provider against what Towline relies on, with one thing that it really makes."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from towline.authoring.context import Context
from towline.authoring.model import Model
from towline.authoring.provider import Provider
from towline.features.externals import fields
from towline.k8s.secrets import Scrubber
from towline.operators import providers

T = TypeVar("T", bound=Model)


def check_provider(
    provider: Provider[T], thing: T, changed: T | None = None, **shared: Any
) -> None:
    """Create `thing`, update it to `changed` and back, and delete it, observing after each.

    `thing` must not exist yet. `changed` is the same thing with other values. Keywords stand in for
    lifespans. Raises AssertionError, with the rule that was broken.
    """
    __tracebackhide__ = True
    checked = providers.check(provider)
    if changed is not None and checked.identity(changed) != checked.identity(thing):
        raise AssertionError("`changed` has another identity than `thing`, so it is another thing")
    with asyncio.Runner() as runner:
        trial = _Trial(checked, checked.methods(shared), shared, runner.run)
        if trial.call("observe", thing) is not None:
            raise AssertionError("observe must return None for a thing that does not exist yet")
        try:
            trial.change("create", thing)
            # As after a crash during a create: only the identity can find it.
            trial.expect(thing, "create", given=thing)
            trial.change("update", thing)
            for each in (changed, thing) if changed is not None else ():
                trial.change("update", each)
        finally:
            trial.call("delete", trial.with_filled(thing))
        if trial.call("observe", thing) is not None:
            raise AssertionError("observe must return None after delete")


class _Trial:
    def __init__(
        self,
        checked: providers.Checked,
        methods: dict[str, providers.Method],
        shared: dict[str, Any],
        run: Callable[[Any], Any],
    ) -> None:
        self._checked, self._methods, self._shared, self._run = checked, methods, shared, run
        self._filled: dict[str, Any] = {}
        self._there: Any = None

    def event(self, reason: str, message: str, warning: bool, *, counts: bool) -> None:
        """A provider may post Events, and nothing here needs them."""

    def requeue(self, after: float) -> None:
        """Nor this."""

    def call(self, name: str, *given: Any) -> Any:
        method, context = self._methods[name], Context(self, logging.getLogger("towline.operator"))
        inputs = {each: self._shared[each] for each in method.lifespans}
        answer = method.function(*given, **inputs, **dict.fromkeys(method.contexts, context))
        answer = self._run(answer) if inspect.iscoroutine(answer) else answer
        is_allowed = name == "delete" or (name == "observe" and answer is None)
        if not (is_allowed or isinstance(answer, self._checked.model)):
            kinds = f"{type(answer).__name__}, not {self._checked.model.__name__}"
            raise AssertionError(f"{name} returned {kinds}")
        return answer

    def with_filled(self, thing: Any) -> Any:
        left_out = {k: v for k, v in self._filled.items() if getattr(thing, k) is None}
        return msgspec.structs.replace(thing, **left_out)

    def change(self, name: str, thing: Any) -> None:
        answer = self.call(name, self.with_filled(thing), *[self._there] * (name == "update"))
        if self._checked.identity(answer) != self._checked.identity(thing):
            raise AssertionError(
                f"{name} must return the thing with the identity that it was given"
            )
        given = msgspec.structs.asdict(answer).items()
        self._filled |= {k: v for k, v in given if v is not None and getattr(thing, k) is None}
        self.expect(thing, name, given=self.with_filled(thing))

    def expect(self, thing: Any, after: str, *, given: Any) -> None:
        if (there := self.call("observe", given)) is None:
            raise AssertionError(f"observe must find the thing by its identity after {after}")
        scrub = Scrubber([*fields.secrets(thing), *fields.secrets(there)])
        for name in fields.drifted(thing, there):
            values = scrub(f"{getattr(there, name)!r}, not {getattr(thing, name)!r}")
            raise AssertionError(
                f"after {after}, observe gives {name} as {values}, so it would be updated again "
                "and again; give what was rendered, or None if it can't be read"
            )
        self._there = there
