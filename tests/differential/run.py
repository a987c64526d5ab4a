"""Guarantee 15 for random renders: A, perhaps a hand edit, then B, and after a refusal A again.

After each step, the live child is what a fresh create would give, or Synced is False with a
remedy. Then nothing more is written. There is no controller manager, so only Towline writes.
"""

import contextlib
import json
import random
import time
from collections import Counter
from dataclasses import dataclass

from tests.differential import kinds, oracle
from tests.support import verbatim
from tests.support.audit import Audit
from tests.support.cluster import Kube, Refused, condition, uid
from tests.support.installation import Installation
from tests.support.lab import ANYWHERE, ours
from tests.support.waiting import eventually
from towline.sandbox import Sandbox

STRATEGIES = ("apply", "apply", "replace", "recreate")
_QUIET_SECONDS = 2.5
"""Longer than the wait before a slot that has just written is looked at again."""


@dataclass
class Case:
    name: str
    kind: str
    strategy: str
    a: dict
    b: dict
    edit: dict | None
    """A merge patch."""

    def __str__(self):
        shown = (json.dumps(each) for each in (self.a, self.edit, self.b))
        return "{} ({}, {})\n  A: {}\n  edit: {}\n  B: {}".format(
            self.name, self.kind, self.strategy, *shown
        )


class Run:
    def __init__(self, kube, audit, wrappers):
        self.kube, self.audit, self.wrappers = kube, audit, wrappers
        self.counts = Counter()
        self.violations = []

    def play(self, seed, per_kind):
        rng = random.Random(seed)
        cases = [
            self._case(rng, f"{kind.rpartition('/')[2].lower()}-{seed}-{number}", kind)
            for kind in kinds.KINDS
            for number in range(per_kind)
        ]
        self.counts["cases"] += len(cases)
        self._render(cases, "a")
        self._check(cases, "a", "A")
        edited = [case for case in cases if case.edit and self._edit(case)]
        self.counts["hand edits"] += len(edited)
        self._settle(edited)
        self._check(edited, "a", "the hand edit")
        before = {case.name: uid(self.kube.get(case.kind, case.name)) for case in cases}
        self._render(cases, "b")
        refused = self._check(cases, "b", "B")
        self.counts["B matches"] += len(cases) - len(refused)
        self.counts["B is refused with a remedy"] += len(refused)
        for case in cases:
            if uid(self.kube.get(case.kind, case.name)) != before[case.name]:
                self.counts["recreated"] += 1
                if case.strategy != "recreate":
                    self.violations.append(f"deleted unasked: {case}")
        self._check_rest(cases)
        self._render(refused, "a")
        for case in self._check(refused, "a", "undoing B"):
            if not case.edit:
                self.violations.append(f"undoing B did not mend it: {case}")
        for case in cases:
            self.kube.delete(self.wrappers.parent, case.name)
            self.kube.delete(case.kind, case.name)

    def _case(self, rng, name, kind):
        def valid(make):
            while True:
                if oracle.fresh(self.kube, kind, kinds.build(kind, choices := make())):
                    return choices

        a = valid(lambda: kinds.choose(rng, kind))
        b = valid(lambda: kinds.vary(rng, kind, a, 4))
        edit = None
        if rng.random() < 0.6:
            by_hand = valid(lambda: kinds.vary(rng, kind, a, 2))
            edit = _merge_patch(*(_with_metadata(kinds.build(kind, each)) for each in (a, by_hand)))
        strategy = rng.choice(STRATEGIES)
        return Case(name, kind, strategy, kinds.build(kind, a), kinds.build(kind, b), edit)

    def _render(self, cases, which):
        for case in cases:
            self.wrappers.send(self.kube, case.kind, getattr(case, which), case.strategy, case.name)
        self._settle(cases)

    def _edit(self, case):
        if (case.edit.get("spec") or {}).get("clusterIP") == "None":
            return False  # it is immutable, and the API server may hang up instead of refusing
        path = f"{self.kube.path(case.kind, case.name)}?fieldManager={oracle.HAND}"
        with contextlib.suppress(Refused):  # the field is immutable
            return self.kube.request("PATCH", path, case.edit, "application/merge-patch+json")
        return False

    def _settle(self, cases):
        """Wait until each parent's status is current, and Towline has stopped writing."""

        def is_current(parent):
            return parent["status"]["observedGeneration"] == parent["metadata"]["generation"]

        def is_quiet():
            nonlocal mark, last
            self._release_claims()
            now = self.audit.mark()
            if written := self._writes(mark):
                mark, last = now, written
            assert time.time() - mark.time > _QUIET_SECONDS, f"still writing: {last[-3:]}"
            return not self.wrappers.towline.metric("watcher", "towline_queue_depth")

        if cases:
            eventually(lambda: all(map(is_current, self.kube.list(self.wrappers.parent))), 120)
            mark, last = self.audit.mark(), []
            eventually(is_quiet)

    def _writes(self, mark):
        return [w for w in ours(self.audit.writes(mark), ANYWHERE) if w.resource != "controllers"]

    def _release_claims(self):
        """As the controller manager would."""
        for claim in self.kube.list("PersistentVolumeClaim"):
            if "deletionTimestamp" in (metadata := claim["metadata"]):
                released = {"metadata": {"finalizers": None}}
                self.kube.patch("PersistentVolumeClaim", metadata["name"], released)

    def _check(self, cases, which, step):
        """Returns the cases that are not Synced."""
        refused = []
        for case in cases:
            self.counts["comparisons"] += 1
            synced = condition(self.kube.get(self.wrappers.parent, case.name), "Synced")
            if synced["status"] == "True":
                live = self.kube.get(case.kind, case.name)
                found = oracle.mismatches(self.kube, case.kind, getattr(case, which), live)
            else:
                refused.append(case)
                excused = "undo the change" in synced["message"] and case.strategy != "recreate"
                found = [] if excused and step != "A" else [synced["message"]]
            if found:
                self.violations.append(f"after {step}, {'; '.join(found)}: {case}")
        return refused

    def _check_rest(self, cases):
        mark = self.audit.mark()
        for case in cases:
            self.kube.edit(self.wrappers.parent, case.name, manifest=f"{json.dumps(case.b)} ")
        self._settle(cases)
        written = {w.name for w in self._writes(mark) if not w.subresource}
        self.violations += [f"written at rest: {case}" for case in cases if case.name in written]


def _with_metadata(manifest):
    """So that an edit never removes all annotations, which would disown a cluster-scoped child."""
    return manifest | {"metadata": {"labels": {}, "annotations": {}} | manifest.get("metadata", {})}


def _merge_patch(before, after):
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return after
    changed = {k: _merge_patch(before.get(k), v) for k, v in after.items() if before.get(k) != v}
    return {key: None for key in before if key not in after} | changed


@contextlib.contextmanager
def running(directory):
    variables = verbatim.variables(kinds.KINDS)
    with (
        Sandbox(controller_manager=False, kubelet=False, audit=True) as sandbox,
        contextlib.closing(Kube(sandbox.cluster)) as kube,
        Installation(kube, sandbox.env, verbatim.TARGET, directory, **variables) as towline,
    ):
        kube.create("Namespace", oracle.ELSEWHERE)
        for namespace in (kube.namespace, oracle.ELSEWHERE):
            for account in ("default", "admin", "viewer"):
                kube.create("ServiceAccount", account, namespace)
        yield Run(kube, Audit(sandbox.cluster.audit_log), verbatim.Verbatim(towline.up()))
