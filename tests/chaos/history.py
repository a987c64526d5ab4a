"""Every change to a kind, as the API server's own watch tells it."""

import contextlib
import http.client
import json
import socket
import threading
import time

from tests.support.waiting import eventually


class History:
    """`events` has (resourceVersion, type, object). One etcd numbers the changes of every kind."""

    def __init__(self, kube, kind):
        self.events = []
        self._kube = kube
        self._path = kube.path(kind, namespace="")
        self.resume()

    def resume(self):
        """From now. Nothing else may write this kind meanwhile."""
        since = self._kube.request("GET", f"{self._path}?limit=1")["metadata"]["resourceVersion"]
        plane = self._kube.control_plane
        self._connection = http.client.HTTPSConnection(
            "127.0.0.1", plane.port, context=plane.ssl_context()
        )
        self._headers = {"Authorization": f"Bearer {plane.token}"}
        self._version = int(since)
        self._closing = False
        self._thread = threading.Thread(target=self._record, daemon=True)
        self._thread.start()

    def rewind(self, revision):
        """Forget what a restore has undone. Returns the history as it was."""
        undone, self.events = self.events, [each for each in self.events if each[0] <= revision]
        return undone

    def catch_up(self, objects):
        newest = max((int(each["metadata"]["resourceVersion"]) for each in objects), default=0)
        eventually(lambda: self._version >= newest)
        assert self._thread.is_alive(), "the history has a gap"

    def close(self):
        self._closing = True
        with contextlib.suppress(OSError, AttributeError):
            self._connection.sock.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._connection.close()

    def _record(self):
        while not self._closing:  # the server drops a watcher that falls behind; none is skipped
            with contextlib.suppress(OSError, http.client.HTTPException, json.JSONDecodeError):
                target = f"{self._path}?watch=true&resourceVersion={self._version}"
                self._connection.request("GET", target, headers=self._headers)
                with self._connection.getresponse() as response:
                    if response.status != 200:  # its cache is still filling, after a restore
                        response.read()
                        time.sleep(0.05)
                    for event in map(json.loads, response):
                        if event["type"] == "ERROR":
                            return
                        event["object"]["metadata"].pop("managedFields", None)
                        version = int(event["object"]["metadata"]["resourceVersion"])
                        self.events.append((version, event["type"], event["object"]))
                        self._version = version
