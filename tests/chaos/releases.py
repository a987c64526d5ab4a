"""Bad releases and their rollbacks, one after another, while the faults and the edits go on."""

import contextlib
import threading
import time
from pathlib import Path

from tests.chaos import vault
from tests.support.cluster import Refused, condition
from tests.support.releases import variant
from tests.support.waiting import eventually

VAULT, CONTROLLER = "chaos.example.com/v1/Vault", "vaults-vault"
QUIET = [f"vault-quiet-{index}" for index in range(12)]
"""Never edited, so whatever happens to their children is a release's doing."""
BUSY = [f"vault-busy-{index}" for index in range(6)]
SOURCE = Path(vault.__file__)


class Releaser:
    """`towline` has the others' namespace but its own renderers. `turn` keeps out a restore."""

    def __init__(self, towline, kube, rng, directory):
        self._towline, self._kube, self._rng, self._directory = towline, kube, rng, directory
        self._bad_until = None
        self.releases = 0

    def populate(self):
        self._towline.install(SOURCE)
        self._towline.start("renderer", SOURCE)
        for name in (*QUIET, *BUSY):
            self._kube.create(VAULT, name, spec={})
        eventually(self._is_calm, 120)

    @contextlib.contextmanager
    def running(self, turn):
        """Nothing is approved before the end, when the good build is back."""
        over = threading.Event()

        def keep_going():
            while not over.wait(0.3):
                with turn, contextlib.suppress(Refused):
                    self._step()

        thread = threading.Thread(target=keep_going)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
        if self._bad_until is not None:
            self._release(SOURCE)

    def approve_the_good_build(self):
        """What an edit dropped under a bad build is still held after the rollback."""
        notes = {"metadata": {"annotations": {"towline.dev/approve": self._good}}}
        self._kube.patch("Controller", CONTROLLER, notes, self._towline.namespace)

    def _step(self):
        rng = self._rng
        spec = {"locked": rng.random() < 0.7, "nonce": rng.randrange(10**6)}
        self._kube.edit(VAULT, rng.choice(BUSY), **spec)
        if self._bad_until is None and self._is_calm():
            build = {"name": f"bad-{self.releases}", "drops": self.releases % 4 != 2}
            self._release(variant(SOURCE, self._directory, build))
            self._bad_until = time.monotonic() + rng.uniform(8, 16)
        elif self._bad_until is not None and time.monotonic() > self._bad_until:
            self._release(SOURCE)
            self._bad_until = None

    def _release(self, target):
        for process in self._towline.all("renderer"):
            self._rng.choice([process.popen.terminate, process.popen.kill])()
        self._towline.start("renderer", target)
        self.releases += 1

    def _is_calm(self):
        found = self._kube.get("Controller", CONTROLLER, self._towline.namespace)
        record = found.get("status", {}).get("release", {})
        name = f"dev/{record.get('build')}"
        if not self.releases:
            self._good = name
        quiet = (each for each in self._kube.list(VAULT) if each["metadata"]["name"] in QUIET)
        ready = all(condition(each, "Ready").get("status") == "True" for each in quiet)
        return ready and name == self._good and record.get("phase") == "Complete"
