"""The records of steps that run once for each key.

A result goes into the parent's status, and is given to no one until it is read back from there. So
nothing acts on a result that a crash could still lose. On its way it is kept in the memo and in
this process, so that a conflict or a lost message does not run the step again.

A result that may be secret goes into a record instead, and the status then only points to that.
"""

import base64
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from towline.authoring.model import to_cluster
from towline.authoring.signals import Fail, Wait
from towline.engine.errors import Explained
from towline.engine.render import Render
from towline.features.externals import fields
from towline.features.finished import work
from towline.features.finished.work import Work
from towline.k8s.secrets import Scrubber
from towline.operators.calls import records, values
from towline.operators.calls.inputs import Inputs
from towline.operators.nodes import Node
from towline.protocol import limits
from towline.protocol.messages import SlotResult, StepRecord, Verdict
from towline.protocol.names import canonical, digest
from towline.protocol.objects import status_of
from towline.protocol.records import OWN_SLOT, of_saved
from towline.protocol.slots import SlotOptions

_LONGEST_KEY = 128
_SHORT = 5
"""A value as short as "true" is too likely to be in some text by chance."""
_RECENT_RUNS = 4096
_TRUSTED_SECONDS = 30
_IN_RECORD = "in a Secret"
"""Stands for such a result in the status. It is not JSON, so no result looks like it."""
_SLOT = OWN_SLOT + "results"
_OPTIONS = SlotOptions(keep=True)

_Key = tuple[str, str, str]
"""A parent's uid, a step, and its key."""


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


def key_text(inputs: Inputs, key: Node) -> str:
    returned = key.function(inputs.parent(key), **inputs.arguments(key))
    try:
        plain = to_cluster(returned)
    except TypeError as error:
        raise Fail(f"once_per must give what JSON can hold: {error}") from None
    text = plain if isinstance(plain, str) else canonical(plain).decode()
    return text if len(text) <= _LONGEST_KEY else digest(text)


class Records:
    """One render's view of them. It keeps the render's output up to date.

    Those of a step that is no longer declared stay, since a rollback may bring it back.
    """

    def __init__(self, render: Render, nodes: Mapping[str, Node], recent: RecentRuns) -> None:
        self._render = render
        self._nodes = nodes
        self._recent = recent if render.steps and not render.offline else RecentRuns()
        self._status = status_of(render.change.body)
        self._stored = {(e.step, e.key): e for e in work.completed_steps(self._status)}
        unstored = ((each.step, each.key, each) for each in render.change.memo.unstored)
        self._unstored = {(s, k): each for s, k, each in unstored if (s, k) not in self._stored}
        change = render.change
        where = (change.ticket.controller, change.parent.namespace, change.parent.name)
        self._key = of_saved(change.records, "results", *where)
        live = render.children.get(self._key)
        data = render.body_of(live).get("data", {}) if live else {}
        self._saved = {name: base64.b64decode(text).decode() for name, text in data.items()}
        self._publish()

    def result(self, node: Node, key: str, run: Callable[[], str]) -> Any:
        """Raises Wait while the result is on its way into the status."""
        render, pair = self._render, (node.name, key)
        whole_key = (render.change.parent.uid, *pair)
        has_finished = pair in self._stored or pair in self._unstored
        render.work[str(node)] = {None: work.of_step(*pair, has_finished=has_finished)}
        if (record := self._stored.get(pair)) is not None:
            self._recent.forget(whole_key)
            return self._decode(node, record)
        if (record := self._unstored.get(pair)) is None:
            self._refuse_repeat(render.work[str(node)][None])
            # It may have to wait for an earlier run, which is no fault of this function's.
            render.deadline.enter(node.name, node.timeout + limits.RENDER_SECONDS, True)
            record = self._recent.once(whole_key, digest(self._status), node.timeout, run)
            render.work[str(node)] = {None: work.of_step(*pair, has_finished=True)}
            self._unstored[pair] = record
            self._publish()
        result = self._decode(node, record)
        if not render.offline:
            raise Wait("its result is being stored", retry_after=10)
        return result

    def latest(self, node: Node) -> Any:
        """For a parent that is being deleted: the last result, stored or not, or None."""
        found = [
            e for e in (*self._stored.values(), *self._unstored.values()) if e.step == node.name
        ]
        return self._decode(node, found[-1]) if found else None

    def encode(self, node: Node, result: Any) -> str:
        """Raises Fail, since running the step again would mend nothing."""
        try:
            encoded = values.encode(node, result, limits.MAX_STEP_RESULT_BYTES).decode()
        except Explained as error:
            raise Fail(str(error)) from None
        if not node.is_secret and self._quotes_secret(encoded):
            raise Fail(
                "its result holds a Secret's value, and would be stored in the status; "
                "leave that out, or mark it Sensitive"
            )
        return encoded

    def _refuse_repeat(self, due: Work) -> None:
        """It may not run before the evidence on it has been weighed, which is after this render."""
        render = self._render
        if render.knows_release or render.output.pending or not render.steps:
            return
        slots = {*self._nodes, *map(str, self._nodes.values())}
        ended = list(render.ended.values())
        others = [e for e in ended if e.slot == due.slot or e.slot not in slots]
        if work.is_repeat(due, ended, work.replaced(others, {due.id}), slots):
            render.output.unchecked.add(due.slot)
            raise Wait("this release would run it again, though it has finished")

    def _decode(self, node: Node, record: StepRecord) -> Any:
        remedy = "to run it again, remove it from status.completedSteps"
        if (text := self._text(record)) is None:
            records.namespace(self._render)
            raise Fail(f"its result was in {self._key}, and is not there now; {remedy}")
        try:
            result = values.decode(node, text)
        except Explained as error:
            raise Fail(f"{error}; {remedy}") from None
        if self._is_secret(record):
            found = list(fields.secrets(result)) or fields.texts(msgspec.json.decode(text))
            self._render.scrub.values.update(each for each in found if len(each) > _SHORT)
        return result

    def _text(self, record: StepRecord) -> str | None:
        is_saved = record.result == _IN_RECORD
        return self._saved.get(_name(record)) if is_saved else record.result

    def _is_secret(self, record: StepRecord) -> bool:
        node = self._nodes.get(record.step)
        return record.result == _IN_RECORD or (node is not None and node.is_secret)

    def _quotes_secret(self, text: str) -> bool:
        known = (each for each in self._render.scrub.values if len(each) > _SHORT)
        return Scrubber(known)(text) != text

    def _publish(self) -> None:
        render, by_step = self._render, dict[str, list[StepRecord]]()
        for each in (*self._stored.values(), *self._unstored.values()):
            by_step.setdefault(each.step, []).append(each)
        kept = [each for found in by_step.values() for each in found[-limits.MAX_STEP_KEYS :]]
        secret = {each: self._text(each) for each in kept if self._is_secret(each)}
        listed = []
        for each in kept:
            if each in secret and (render.offline or self._saved.get(_name(each)) == secret[each]):
                listed.append(StepRecord(each.step, each.key, _IN_RECORD))
            elif each not in secret or (each.step, each.key) in self._stored:
                listed.append(each)
        render.output.status.steps = listed
        render.output.unstored = [each for each in kept if each in self._unstored.values()]
        render.read_parent_status |= bool(render.output.unstored)
        if secret and not (render.offline or render.change.parent.deleting):
            self._save({_name(each): text for each, text in secret.items() if text is not None})

    def _save(self, results: dict[str, str]) -> None:
        render = self._render
        try:
            records.namespace(render)
        except Explained as error:
            render.suspend(_SLOT, error)
            return
        data = {name: base64.b64encode(text.encode()).decode() for name, text in results.items()}
        wanted = [records.desired(render, _SLOT, self._key, data, _OPTIONS)]
        result = SlotResult(_SLOT, Verdict.RENDERED, "v1", "Secret", "", wanted, _OPTIONS)
        result.inputs, render.results[_SLOT] = digest(data), result
        render.read.add(_SLOT)


def _name(record: StepRecord) -> str:
    return digest(record.step, record.key)
