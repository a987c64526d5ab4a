"""The records of steps that run once for each key.

A result goes into the parent's status, and is given to no one until it is read back from there. So
nothing acts on a result that a crash could still lose. On its way it is held in the memo and in
this process, so that a conflict or a lost message does not run the step again.
"""

import threading
import time
from collections.abc import Callable, Collection
from typing import Any

import msgspec

from towline.authoring.model import to_cluster
from towline.authoring.signals import Fail, Wait
from towline.engine.errors import Explained
from towline.engine.render import Render
from towline.k8s.secrets import Scrubber
from towline.operators.calls import values
from towline.operators.nodes import Node
from towline.protocol import limits
from towline.protocol.messages import StepRecord
from towline.protocol.names import canonical, digest
from towline.protocol.objects import status_of

_LONGEST_KEY = 128
_RECENT_RUNS = 4096
_TRUSTED_SECONDS = 30

_Key = tuple[str, str, str]
"""A parent's uid, a step, and its key."""


class _Status(msgspec.Struct):
    steps: list[StepRecord] = msgspec.field(name="completedSteps", default_factory=list)


class _Run:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.record: StepRecord | None = None
        self.status = ""
        """A digest of the status that it was run beside."""
        self.ended = 0.0

    def holds(self, status: str) -> bool:
        """Else another renderer may have seen it stored, and someone have removed it since."""
        return status == self.status or time.monotonic() - self.ended < _TRUSTED_SECONDS


class RecentRuns:
    """One controller's, in this process. Two renders of one parent can overlap after a restart."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: dict[_Key, _Run] = {}

    def once(self, key: _Key, status: str, seconds: float, run: Callable[[], str]) -> StepRecord:
        with self._lock:
            found = self._runs.setdefault(key, _Run())
            if len(self._runs) > _RECENT_RUNS:
                del self._runs[next(iter(self._runs))]
        if not found.lock.acquire(timeout=seconds):
            raise Wait("it is still running for an earlier reconcile", retry_after=1)
        try:
            if found.record is None or not found.holds(status):
                found.record = StepRecord(*key[1:], run())
                found.status, found.ended = status, time.monotonic()
            return found.record
        finally:
            found.lock.release()

    def forget(self, key: _Key) -> None:
        with self._lock:
            self._runs.pop(key, None)


class Records:
    """One render's view of them. It keeps the render's output up to date."""

    def __init__(self, render: Render, steps: Collection[str], recent: RecentRuns) -> None:
        self._render = render
        self._recent = recent if render.steps and not render.offline else RecentRuns()
        self._status = status_of(render.change.body)
        try:
            stored = msgspec.json.decode(self._status, type=_Status).steps
        except msgspec.ValidationError:
            stored = []
        self._stored = {(each.step, each.key): each for each in stored if each.step in steps}
        self._unstored = {
            (each.step, each.key): each
            for each in render.change.memo.unstored
            if each.step in steps and (each.step, each.key) not in self._stored
        }
        self._publish()

    def result(self, node: Node, key: Any, run: Callable[[], str]) -> Any:
        """Raises Wait while the result is on its way into the status."""
        text = self._text(key)
        whole_key = (self._render.change.parent.uid, node.name, text)
        if (record := self._stored.get((node.name, text))) is not None:
            self._recent.forget(whole_key)
        else:
            if (record := self._unstored.get((node.name, text))) is None:
                # It may have to wait for an earlier run, which is no fault of this function's.
                self._render.deadline.enter(node.name, node.timeout + limits.RENDER_SECONDS, True)
                record = self._recent.once(whole_key, digest(self._status), node.timeout, run)
                self._unstored[node.name, text] = record
                self._publish()
            if not self._render.offline:
                raise Wait("its result is being stored", retry_after=10)
        try:
            return values.decode(node, record.result)
        except Explained as error:
            remedy = "to run it again, remove it from status.completedSteps"
            raise Fail(f"{error}; {remedy}") from None

    def encode(self, node: Node, result: Any) -> str:
        """Raises Fail, since running the step again would mend nothing."""
        try:
            encoded = values.encode(node, result, limits.MAX_STEP_RESULT_BYTES).decode()
        except Explained as error:
            raise Fail(str(error)) from None
        if self._is_secret(encoded):
            raise Fail("its result holds a Secret's value, and would be stored in the status")
        return encoded

    def _is_secret(self, text: str) -> bool:
        """A very short value, such as "true", is too likely to be there by chance."""
        return Scrubber(each for each in self._render.scrub.values if len(each) > 5)(text) != text

    def _text(self, key: Any) -> str:
        try:
            plain = to_cluster(key)
        except TypeError as error:
            raise Fail(f"once_per must give what JSON can hold: {error}") from None
        text = plain if isinstance(plain, str) else canonical(plain).decode()
        return text if len(text) <= _LONGEST_KEY else digest(text)

    def _publish(self) -> None:
        output, by_step = self._render.output, dict[str, list[StepRecord]]()
        for each in (*self._stored.values(), *self._unstored.values()):
            by_step.setdefault(each.step, []).append(each)
        output.status.steps = [
            r for kept in by_step.values() for r in kept[-limits.MAX_STEP_KEYS :]
        ]
        output.unstored = [each for each in output.status.steps if each in self._unstored.values()]
        self._render.read_parent_status |= bool(output.unstored)
