"""How one shard's parents and children stand, as of their last reconciles."""

import contextlib
from collections import Counter
from collections.abc import Mapping

from prometheus_client import Gauge

from towline.protocol.messages import Done, Outcome, State
from towline.telemetry import metrics
from towline_services.watcher.cache import CacheEntry

_FAILED = (Outcome.FAILED, Outcome.BLOCKED, Outcome.REJECTED)
_STATES: tuple[State, ...] = ("Ready", "Progressing", "Waiting", "Failed")


class Gauges:
    def __init__(self, controller: str, shard: int) -> None:
        self._labels = (controller, str(shard))
        self._published: set[tuple[Gauge, str]] = set()
        self.parents: Counter[str] = Counter()
        self._children: Counter[str] = Counter()

    def add(self, entry: CacheEntry) -> None:
        self._set(entry, "Pending", {})

    def remove(self, entry: CacheEntry) -> None:
        self._set(entry, "", {})

    def record(self, entry: CacheEntry, done: Done) -> None:
        if done.outcome in _FAILED or done.states.get("Failed"):
            self._set(entry, "Failed", done.states)
        elif done.outcome is Outcome.WAITING:
            self._set(entry, "Waiting", done.states)
        elif done.outcome is Outcome.SETTLED:
            self._set(entry, "Ready" if done.ready else "Progressing", done.states)

    def publish(self, depths: Mapping[str, int], ages: Mapping[str, float]) -> None:
        gauges: dict[Gauge, Mapping[str, float]] = {
            metrics.PARENTS: {state: self.parents[state] for state in ("Pending", *_STATES)},
            metrics.CHILDREN: {state: self._children[state] for state in _STATES},
            metrics.QUEUE_DEPTH: depths,
            metrics.QUEUE_AGE: ages,
        }
        for gauge, values in gauges.items():
            for label, value in values.items():
                gauge.labels(*self._labels, label).set(value)
                self._published.add((gauge, label))

    def withdraw(self) -> None:
        """Another watcher reports this shard from now on."""
        for gauge, label in self._published:
            with contextlib.suppress(KeyError):
                gauge.remove(*self._labels, label)

    def _set(self, entry: CacheEntry, state: str, states: dict[State, int]) -> None:
        for sign, parent, children in ((-1, entry.state, entry.states), (1, state, states)):
            if parent:
                self.parents[parent] += sign
            for state, count in children.items():
                self._children[state] += sign * count
        entry.state, entry.states = state, states
