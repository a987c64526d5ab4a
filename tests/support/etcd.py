"""Snapshots of a sandbox's etcd, restored with no revision bump."""

import http.client
import json
import os
import shutil
import signal
from contextlib import closing
from urllib.parse import urlsplit

from towline.sandbox.ports import on_free_ports


class Snapshot:
    def __init__(self, control_plane, directory):
        self._plane, self._copy = control_plane, directory / "etcd-snapshot"
        self._data = control_plane._files / "etcd"
        shutil.rmtree(self._copy, ignore_errors=True)
        pid = control_plane.pids["etcd"]
        os.kill(pid, signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOWAIT)
            shutil.copytree(self._data, self._copy, ignore=shutil.ignore_patterns("*.tmp"))
        finally:
            os.kill(pid, signal.SIGCONT)

    def restore(self):
        """Returns the snapshot's revision. The controller manager is left down."""
        plane = self._plane
        for process in reversed(plane._processes.values()):
            process.kill()
        shutil.rmtree(self._data)
        shutil.copytree(self._copy, self._data)
        on_free_ports(plane._start_etcd)
        tls = plane.ssl_context()
        tls.load_cert_chain(plane.certificates.client_cert, plane.certificates.client_key)
        address = urlsplit(plane._etcd_url).netloc
        with closing(http.client.HTTPSConnection(address, context=tls)) as etcd:
            etcd.request("POST", "/v3/kv/range", '{"key": "AA=="}')
            revision = int(json.load(etcd.getresponse())["header"]["revision"])
        on_free_ports(plane._start_api_server)
        return revision
