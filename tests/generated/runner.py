"""Playing stories step by step, and judging each step. A subclass supplies the Towline."""

import contextlib
from abc import ABC, abstractmethod

from tests.generated.model import owner, prefix
from tests.support.installation import SERVICES

_RESTARTED = {
    "down": SERVICES,
    "restart": tuple(each for each in SERVICES if each != "renderer"),
    **dict.fromkeys(("release", "revision", "environment"), ("renderer",)),
}
_KILLED_IN_A_CALL = {"outage": (), "crash": ("renderer",), "blackout": SERVICES}


class Runner(ABC):
    def play(self, stages):
        """They share the services, so they need like frames. Each ends at its first fault."""
        self.stages, self._playing = stages, list(stages)
        self.install(new_revision=True)
        self.start(SERVICES)
        for stage in stages:
            stage.begin()
        self._rest(0)
        for index in range(len(stages[0].story.steps)):
            if self._playing:
                self._step(index)

    @abstractmethod
    def install(self, new_revision):
        """The code that each stage's model has now."""

    @abstractmethod
    def start(self, services):
        """Those of them that are not running."""

    @abstractmethod
    def stop(self, services, kill): ...

    @abstractmethod
    def fog(self):
        """A context in which a proxy gives its own 404."""

    @abstractmethod
    def pause(self):
        """Long enough, as a rule, for what has been done to reach a provider."""

    @abstractmethod
    def approve(self, stage, whom):
        """`whom` is a controller's name, or "outer/" and a parent's."""

    @abstractmethod
    def follow_rollout(self, stage, patient=False):
        """Start `rollout --wait`. Returns a function that gives its exit code and its words."""

    @abstractmethod
    def wait(self, stages, for_probes):
        """Until each is at rest, and has looked at its objects. Returns those that are not."""

    def _step(self, index):
        steps = {stage: stage.story.steps[index] for stage in self._playing}
        frame, code = next((step.frame, step.code) for step in steps.values())
        before = {stage: (stage.things, _ready(stage) & stage.model.served()) for stage in steps}
        for stage, step in steps.items():
            stage.model.begin(step)
        if code and frame != "down":
            self.install(new_revision=frame == "revision")
        self.stop(_RESTARTED.get(frame, ()), kill=frame == "restart")
        if code and frame == "down":
            self.install(new_revision=False)
        with self.fog() if frame == "fog" else contextlib.nullcontext():
            for stage, step in steps.items():
                stage.act(step)
        self.start(_RESTARTED.get(frame, ()))
        for stage, step in steps.items():
            if step.approve in ("outer", "inner"):
                self.approve(stage, f"{stage.home}-{step.approve}")
            elif step.approve in stage.things:
                self.approve(stage, f"outer/{step.approve}")
        self._follow_up(steps, frame)
        rollouts = {stage: self.follow_rollout(stage) for stage in steps if code}
        self._rest(index + 1)
        for stage in self._playing if code else ():
            if fault := self._judge_rollout(stage, rollouts[stage]()[0], *before[stage]):
                stage.faults.append((index + 1, "rollout", fault))
        self._playing = [stage for stage in self._playing if not stage.faults]

    def _follow_up(self, steps, frame):
        if frame in _KILLED_IN_A_CALL:
            self.pause()
        for stage, step in steps.items():
            stage.follow_up(step)
        if frame == "outage":
            self.pause()
        self.stop(_KILLED_IN_A_CALL.get(frame, ()), kill=True)
        for stage in steps:
            stage.end_trouble()
        self.start(_KILLED_IN_A_CALL.get(frame, ()))

    def _judge_rollout(self, stage, code, things, were_ready):
        """The command began with the release. If it gave up early, it is asked again at rest."""
        held = sorted(name for name in stage.model.holds() if not owner(owner(name)))
        served = stage.model.served()
        worse = sorted((were_ready & served) - _ready(stage))
        # It need not wait for a parent that was not Ready, while that waits for a child's status.
        late = {owner(name) for name in stage.things.keys() - things if prefix(name) == "echo"}
        known = [name for name in held if owner(name) not in late - were_ready]
        if code == 0 and (known or worse):
            why = f"{known[0]} is held" if known else f"{worse[0]} is no longer Ready"
            return f"rollout --wait exited 0, but {why}"
        if code and served and served <= _ready(stage) and not held:
            code, said = self.follow_rollout(stage, patient=True)()
            return code and f"rollout --wait exited {code}: {said}"
        return None

    def _rest(self, number):
        """Wait for what the model awaits. Then reconcile again, in case that loses something."""
        late = self.wait(self._playing, for_probes=True)
        timely = [stage for stage in self._playing if stage not in late]
        for stage in timely:
            stage.tick()
        late += self.wait(timely, for_probes=False)
        for stage in self._playing:
            stage.judge(number)
        self._playing = [stage for stage in self._playing if not (stage in late or stage.faults)]


def _ready(stage):
    return {name for name, thing in stage.things.items() if thing.ready and not owner(name)}
