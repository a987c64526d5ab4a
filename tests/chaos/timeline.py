"""The cluster's histories. A restore ends one, and starts another from the snapshot."""

from tests.chaos.flock import NEAR
from tests.chaos.history import History
from tests.support.etcd import Snapshot


class Timeline:
    def __init__(self, kube, kinds, directory):
        self._kube, self._directory = kube, directory
        self._histories = {kind: History(kube, kind) for kind in kinds}
        self._undone = []

    def take_snapshot(self):
        self._snapshot = Snapshot(self._kube.control_plane, self._directory)

    def restore(self):
        self._catch_up()
        self.close()
        revision = self._snapshot.restore()
        self._undone.append([history.rewind(revision) for history in self._histories.values()])
        for history in self._histories.values():
            history.resume()
        self._kube.control_plane.restart_controller_manager()

    def histories(self):
        """For each one, the events of each kind."""
        self._catch_up()
        return [*self._undone, [list(history.events) for history in self._histories.values()]]

    def close(self):
        for history in self._histories.values():
            history.close()

    def _catch_up(self):
        for kind, history in self._histories.items():
            history.catch_up(self._kube.list(kind, NEAR))
