"""The random edits and the random faults."""

import contextlib
import threading
import time

from tests.chaos.checker import FOREIGN
from tests.chaos.flock import FAR
from tests.chaos.keeper_edits import KeeperEdits
from tests.support import skewed
from tests.support.cluster import Refused, uid
from tests.support.installation import SERVICES
from tests.support.nesting import deep

FLOCK = "chaos.example.com/v1/Flock"
MEMBERS = "abcd"


class Editor:
    def __init__(self, kube, rng, parents):
        self._kube, self._rng = kube, rng
        self._names = [f"p{index}" for index in range(parents)]
        self._keepers = KeeperEdits(kube, rng, max(4, parents // 5))
        self.deleted_by_hand = set()
        self.edits = 0
        self.turn = threading.Lock()

    def populate(self):
        self._keepers.populate()
        for name in self._names:
            self._kube.create("ConfigMap", f"{name}-theirs", data={FOREIGN: "yes"})
            self._kube.create(FLOCK, name, spec=self._spec())

    def edit(self):
        # Half of the edits go to a few parents, so that they overtake each other.
        name = self._rng.choice(self._names[:10] if self._rng.random() < 0.5 else self._names)
        actions = [self._respecify, self._remake, self._delete_child, self._strip, self._imitate]
        (action,) = self._rng.choices(actions, [14, 1, 2, 2, 1])
        with self.turn, contextlib.suppress(Refused):  # it is gone, or not gone yet
            action(name, f"{name}-{self._rng.choice(MEMBERS)}", self._spec())
            self.edits += 1
        if self._rng.random() < 0.3:
            with self.turn, contextlib.suppress(Refused):
                self._keepers.edit()
                self.edits += 1

    @contextlib.contextmanager
    def poisoned(self):
        """One new parent stays too deep to read. One of the busiest is so for a while."""
        self._kube.create(FLOCK, f"poison-{self.edits}", spec={"members": ["a"], "junk": deep()})
        with contextlib.suppress(Refused):
            self._kube.edit(FLOCK, self._names[0], junk=deep())
        yield
        with contextlib.suppress(Refused):
            self._kube.edit(FLOCK, self._names[0], junk=None)

    def _spec(self):
        rng = self._rng
        return {
            "members": [member for member in MEMBERS if rng.random() < 0.5],
            "far": rng.random() < 0.2,
            "contested": rng.random() < 0.1,
            "broken": rng.random() < 0.1,
            "nonce": rng.randrange(10**6),
        }

    def _respecify(self, name, _, spec):
        if self._kube.get(FLOCK, name) is None:
            self._kube.create(FLOCK, name, spec=spec)
        else:
            self._kube.edit(FLOCK, name, **spec)

    def _remake(self, name, _, spec):
        self._kube.delete(FLOCK, name, cascade="Foreground" if spec["nonce"] % 2 else "Background")
        self._kube.create(FLOCK, name, spec=spec)

    def _delete_child(self, _, child, __):
        if found := self._kube.get("ConfigMap", child):
            self.deleted_by_hand.add(uid(found))
            options = {"preconditions": {"uid": uid(found)}}
            self._kube.request("DELETE", self._kube.path("ConfigMap", child), options)

    def _strip(self, _, child, spec):
        strip = (
            {"metadata": {"labels": None}} if spec["nonce"] % 2 else {"data": {"generation": None}}
        )
        self._kube.patch("ConfigMap", child, strip)

    def _imitate(self, _, child, spec):
        if found := self._kube.get("ConfigMap", child):
            marks = {key: found["metadata"].get(key) for key in ("labels", "annotations")}
            where = FAR if spec["far"] else None
            self._kube.create("ConfigMap", f"{child}-copy", where, marks, data={FOREIGN: "yes"})


class Saboteur:
    """Each fault lasts a while, and is mended before the next."""

    def __init__(self, towline, bus, link, proxy, editor, timeline, rng):
        self._towline, self._bus, self._link, self._proxy = towline, bus, link, proxy
        self._editor, self._timeline, self._rng = editor, timeline, rng
        self.kinds = [name for name in dir(self) if name.startswith("fault_")]
        self._deck = []
        self.faults = []

    def strike(self):
        if not self._deck:
            self._deck = self._rng.sample(self.kinds, len(self.kinds))
        name = self._deck.pop()
        self.faults.append(name.removeprefix("fault_"))
        getattr(self, name)()

    def _victim(self):
        return self._rng.choice(self._towline.all(self._rng.choice(SERVICES)))

    def _last(self, longest):
        time.sleep(self._rng.uniform(0.3, longest))

    def fault_kill(self):
        victim = self._victim()
        victim.kill()
        self._towline.start(victim.service)
        self._last(2)

    def fault_terminate(self):
        victim = self._victim()
        self._towline.start(victim.service)
        victim.stop()

    def fault_freeze(self):
        victim = self._victim()
        victim.freeze()
        time.sleep(7)  # past both a message's redelivery and a claim's time to live
        victim.thaw()

    def fault_wipe_nats(self):
        self._bus.restart()
        self._last(2)

    def fault_cut_nats(self):
        self._link.cut()
        self._last(1)

    def fault_refuse(self):
        status = self._rng.choice([429, 500, 503])
        with self._proxy.answer(status, retry_after=1 if status == 429 else None):
            self._last(2)

    def fault_drop_requests(self):
        with self._proxy.hang():
            self._last(2)

    def fault_delay_writes(self):
        """An applier's writes land after it has died, and its plans have gone to another."""
        victim = self._rng.choice(self._towline.all("applier"))
        with self._proxy.hold(lambda request: request.method != "GET", times=12):
            self._last(1)
            victim.kill()
            self._towline.start("applier")
            time.sleep(7)

    def fault_lose_events(self):
        plural = self._rng.choice(["flocks", "keepers", "configmaps"])
        with self._proxy.silence_watches(lambda request: request.path.endswith(plural)):
            self._last(3)
            self._proxy.expire_watches().remove()

    def fault_restore_etcd(self):
        self._timeline.take_snapshot()
        time.sleep(self._rng.uniform(2, 4))
        # Neither the editor nor Towline may write before the history is being recorded again.
        with self._editor.turn, self._proxy.answer(503):
            self._timeline.restore()
        self._last(3)

    def fault_skew_clock(self):
        """The replacement keeps its clock for the rest of the run."""
        victim = self._victim()
        skew = self._rng.choice([-3600, -90, 90, 3600])
        self._towline.start(victim.service, command=skewed.COMMAND, SKEW=skew).wait_ready()
        victim.stop()

    def fault_poison(self):
        with self._editor.poisoned():
            self._last(3)
