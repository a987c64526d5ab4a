"""One story's namespace and outside world: what people do there, and what they can see."""

import base64
import contextlib
import math
import time

from tests.generated import kinds
from tests.generated.model import Call, Model, Thing
from tests.generated.stories import MOST
from tests.support.cluster import Refused, condition

OUTER, INNER, WIDGET = (f"{kinds.GROUP}/{kind}" for kind in ("Outer", "Inner", "Widget"))
KINDS = (OUTER, INNER, WIDGET, "ConfigMap", "Secret", "PersistentVolumeClaim", "StatefulSet")
_NOTICE_SECONDS = 4
"""How far ahead a schedule's moment is set."""


class Stage:
    """`kube` is an administrator in the namespace, of a real cluster or of a dict."""

    def __init__(self, story, kube, outside):
        self.story, self.kube, self.home = story, kube, kube.namespace
        self.model = Model(story)
        self.faults = []
        self.things = {}
        self.back_off = 0
        """How much longer this step may take, since Towline retries what fails ever less often."""
        self._outside = outside / self.home
        self._peers = self._calls_read = self._rings_at = 0

    def begin(self):
        code = self.story.code
        self._outside.mkdir(parents=True, exist_ok=True)
        for name in ("peers", "health", "quota"):
            self._set(name, MOST)
        self._set("trouble", "")
        self._set("calls", "")
        self.kube.create("ConfigMap", "tick", data={"n": "0"})
        for parent in self.story.parents:
            for name in self.model.first_backups(parent):
                labels = {"labels": {"backup-of": parent}}
                self.kube.create("Secret", name, metadata=labels, data={"n": "MQ=="})
            if code.patch:
                self.kube.create("ConfigMap", f"{parent}-board0")
            if code.finalizer:
                (self._outside / f"{parent}-database0").touch()
            self.kube.create(OUTER, parent, spec={"a": MOST, "b": MOST})

    def act(self, step):
        """All of a step but its frame, its code and its approval, which are the runner's."""
        self._set("trouble", step.trouble)
        self.back_off = 120 if step.frame == "outage" else 0
        if step.ring is not None:
            self._rings_at = math.ceil(time.time()) + _NOTICE_SECONDS - 1
            self.tick(alarm=self._rings_at + step.ring / 1000)
        for name in self.model.drifting:
            path = self._outside / f"{name}.account"
            if step.drift[1] == "remove":
                path.unlink()
            else:
                kinds.put(path, f"9 {self.things[name].uid}")
        if step.outside and step.outside[0] != "limit":
            self._set(*step.outside)
        if step.edit and step.edit[0] in self.things:
            parent, field, value = step.edit
            label = {"metadata": {"labels": {"retired": "yes"}}}
            self.kube.patch(
                OUTER, parent, label if field == "retired" else {"spec": {field: value}}
            )
        if step.delete in self.things and not (step.edit or step.drift):
            self.kube.delete(OUTER, step.delete)
        if step.catch_up:
            self._catch_up(lambda echo: echo.echoed != echo.shape)
        if step.outside and step.outside[0] == "quota":  # nothing else would run the step again
            self.tick()

    def follow_up(self, step):
        """The rest of it, once `act` has had time to take effect."""
        if step.undone and (parent := step.edit[0]) in self.things:
            spec = self.model.spec_of(parent)
            with contextlib.suppress(Refused):  # its deletion has just ended
                self.kube.patch(OUTER, parent, {"spec": {"a": spec.a, "b": spec.b}})
        if step.delete in self.things and (step.edit or step.drift):
            self.kube.delete(OUTER, step.delete)

    def end_trouble(self):
        self._set("trouble", "")

    def tick(self, **data):
        """Have every parent reconciled once more."""
        self.model.tick += 1
        data = {key: str(value) for key, value in (data | {"n": self.model.tick}).items()}
        self.kube.patch("ConfigMap", "tick", {"data": data})

    def look(self, objects):
        """Take in the namespace's objects, each with its kind, and say what has yet to happen."""
        ours = ((kind, each) for kind, each in objects if each["metadata"]["name"][0] in "pq")
        self.things = {each["metadata"]["name"]: _thing(kind, each) for kind, each in ours}
        self.things |= {path.name: Thing("file") for path in self._outside.glob("*-database0")}
        for path in self._outside.glob("*.account"):
            with contextlib.suppress(FileNotFoundError):
                n, serial = path.read_text().split()
                self.things[path.stem] = Thing(serial, shape=int(n))
        self._catch_up(lambda echo: echo.echoed is None)
        if time.time() < self._rings_at:
            self.model.before_the_moment(self.things)
        if time.time() < self._rings_at + 0.5:
            return [("stuck", "the moment has not come")]
        return self.model.awaited(self.things)

    def judge(self, number):
        """At rest, after that step."""
        lines = (self._outside / "calls").read_text().splitlines()
        calls, self._calls_read = [e.split() for e in lines[self._calls_read :]], len(lines)
        calls = [Call(verb, name, existed == "1") for verb, name, existed in calls]
        found = self.model.judge(self.things, calls)
        self.faults += [(number, *each) for each in dict.fromkeys(found)]

    def _catch_up(self, behind):
        for name, thing in self.things.items():
            if name.endswith("-echo0") and behind(thing):
                with contextlib.suppress(Refused):  # it has just been deleted
                    self.kube.set_status(WIDGET, name, n=thing.shape)

    def _set(self, name, number):
        if name == "due":
            self.tick(alarm=math.floor(time.time() - 0.01) + number / 1000)
        elif name == "peers":
            self._set_peers(number)
        else:
            kinds.put(self._outside / name, str(number))

    def _set_peers(self, number):
        for index in range(self._peers, number):
            self.kube.create("ConfigMap", f"a-peer{index}", metadata={"labels": {"peer": ""}})
        for index in range(number, self._peers):
            self.kube.delete("ConfigMap", f"a-peer{index}")
        self._peers = number


def _thing(kind, found):
    metadata, spec, data = found["metadata"], found.get("spec", {}), found.get("data", {})
    status = found.get("status", {})
    thing = Thing(metadata["uid"], going="deletionTimestamp" in metadata)
    if kind in (OUTER, INNER):
        ready, synced = condition(found, "Ready"), condition(found, "Synced")
        fresh = ready.get("observedGeneration") == metadata["generation"]
        thing.shape, thing.seen = spec["a"], status.get("seen") if fresh else None
        thing.ready = fresh and ready["status"] == "True"
        thing.reason = synced.get("reason", "") if fresh else ""
        thing.serial = status.get("serial")
        thing.says = ready.get("message", "")
    elif kind == WIDGET:
        thing.shape, thing.echoed = spec["n"], status.get("n")
    elif kind == "StatefulSet":
        thing.shape = spec["replicas"]
    elif kind == "PersistentVolumeClaim":
        thing.shape = int(spec["storageClassName"][1:])
    elif "n" in data:
        thing.shape = int(base64.b64decode(data["n"]) if kind == "Secret" else data["n"])
    elif data:
        thing.keys = {int(key[1:]): value for key, value in data.items()}
        thing.shape = min(thing.keys) if len(data) == 1 else None
    return thing
