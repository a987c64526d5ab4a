"""How one shard's parents and children stand, as of their last reconciles."""

import contextlib
import functools
from collections import Counter
from collections.abc import Collection, Mapping

from prometheus_client import Gauge

from towline.k8s.readiness import State
from towline.protocol.controller import ControllerResource
from towline.protocol.messages import Done, Outcome
from towline.protocol.rollout import RolloutSummary
from towline.telemetry import metrics
from towline_services.watcher.states import Summary

_STATES: tuple[State, ...] = ("Ready", "Progressing", "Waiting", "Failed")


def summarize(done: Done) -> Summary | None:
    """None if the reconcile says nothing of how the parent stands."""
    counts = tuple(done.states.items())
    if done.outcome.is_failure or done.states.get("Failed"):
        return _shared("Failed", counts)
    if done.outcome is Outcome.WAITING:
        return _shared("Waiting", counts)
    if done.outcome is Outcome.SETTLED:
        return _shared("Ready" if done.ready else "Progressing", counts)
    return None


@functools.lru_cache(maxsize=256)
def _shared(parent: str, children: tuple[tuple[State, int], ...]) -> Summary:
    return Summary(parent, dict(children))


class Gauges:
    def __init__(self, controller: str, shard: int) -> None:
        self._labels = (controller, str(shard))
        self._published: set[tuple[Gauge, str]] = set()
        self.parents: Counter[str] = Counter()
        self._children: Counter[str] = Counter()

    def count(self, before: Summary | None, after: Summary | None) -> None:
        for sign, summary in ((-1, before), (1, after)):
            if summary is not None:
                self.parents[summary.parent] += sign
                for state, count in summary.children.items():
                    self._children[state] += sign * count

    def publish(self, depths: Mapping[str, int], ages: Mapping[str, float]) -> None:
        gauges: dict[Gauge, Mapping[str, float]] = {
            metrics.PARENTS: {state: self.parents[state] for state in ("Pending", *_STATES)},
            metrics.CHILDREN: {state: self._children[state] for state in (*_STATES, "Skipped")},
            metrics.QUEUE_DEPTH: depths,
            metrics.QUEUE_AGE: ages,
        }
        self._set(gauges)

    def publish_release(
        self,
        controller: ControllerResource,
        summary: RolloutSummary,
        running: Collection[str],
        build: str | None,
    ) -> None:
        phase = controller.release.phase if controller.release else ""
        conditions = controller.status.conditions if controller.status else []
        true = {each.type for each in conditions if each.status == "True"}
        reached = (
            summary.parents - summary.unexamined - summary.pending if phase != "Complete" else 0
        )
        gauges: dict[Gauge, Mapping[str, float]] = {
            metrics.HELD: {"deletes": summary.held, "parents": summary.erasable},
            metrics.ROLLOUT_PARENTS: {"reached": reached, "pending": summary.pending},
            metrics.RELEASE_PHASE: {p: p == phase for p in ("Progressing", "Halted", "Complete")},
            metrics.BUILDS: {"active": build in running, "standby": len({*running} - {build})},
            metrics.CONTROLLER_READY: {each: each in true for each in ("Ready", "Released")},
        }
        self._set(gauges)

    def _set(self, gauges: Mapping[Gauge, Mapping[str, float]]) -> None:
        for gauge, values in gauges.items():
            for label, value in values.items():
                gauge.labels(*self._labels, label).set(value)
                self._published.add((gauge, label))

    def withdraw(self) -> None:
        """Another watcher reports this shard from now on."""
        for gauge, label in self._published:
            with contextlib.suppress(KeyError):
                gauge.remove(*self._labels, label)
