"""NATS with JetStream: one server, or a cluster whose members can be killed one by one."""

import http.client
import json
import secrets
import shutil
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from towline.sandbox.binaries import find_binary
from towline.sandbox.part import Part
from towline.sandbox.ports import HOST, free_port, on_free_ports

MAX_PAYLOAD = 8 * 1024 * 1024
_USER = "sandbox"


class NatsServer(Part):
    """One server, with a random password.

    `config` is appended to its configuration file. An `authorization` block there replaces ours.
    """

    port: int

    def __init__(self, *, config: str = "") -> None:
        self._config = config
        self._name = "nats"
        self._password = secrets.token_hex(16)

    @property
    def url(self) -> str:
        """It holds the login."""
        return self.url_at(self.port)

    def url_at(self, port: int) -> str:
        """The URL through a proxy on that loopback port."""
        return f"nats://{_USER}:{self._password}@{HOST}:{port}"

    @property
    def _authorization(self) -> str:
        return f'authorization {{ user: {_USER}, password: "{self._password}" }}'

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def store_dir(self) -> Path:
        """Where JetStream keeps whatever it writes to disk."""
        return self.directory / self._name / "store"

    def kill(self) -> None:
        """End the server as a crash would. `restart` brings it back."""
        self._process.kill()

    def stop(self) -> None:
        """End the server in good order, so that its peers know at once."""
        self._process.stop(10)

    def restart(self) -> None:
        """Kill the server if it runs, and wait for an empty one on the same port."""
        self.kill()
        shutil.rmtree(self.store_dir, ignore_errors=True)
        on_free_ports(self._launch)

    def _start(self) -> None:
        def launch() -> None:
            self.port = free_port()
            self._launch()

        on_free_ports(launch)

    def _launch(self) -> None:
        file = self._workspace.folder(self._name) / "nats.conf"
        file.write_text(
            f"server_name: {self._name}\n"
            f'listen: "{HOST}:{self.port}"\n'
            f"max_payload: {MAX_PAYLOAD}\n"
            f"jetstream {{ store_dir: {json.dumps(str(self.store_dir), ensure_ascii=False)} }}\n"
            f"{self._authorization}\n"
            f"{self._config}\n"
        )
        command: list[str | Path] = [find_binary("nats-server"), "--config", file]
        self._process = self._workspace.spawn(self._name, command)
        # The log, because `config` may put the port behind TLS or credentials.
        self._process.wait_for_output("Server is ready")


class NatsCluster(Part):
    """Servers that form one JetStream cluster. `config` goes to each, and can't set `http`."""

    def __init__(self, size: int = 3, *, config: str = "") -> None:
        if size < 2:
            raise ValueError("a NATS cluster has at least two servers; for one, use NatsServer")
        self.servers = [NatsServer() for _ in range(size)]
        self._config = config

    @property
    def url(self) -> str:
        """Every server's URL, separated by commas."""
        return ",".join(server.url for server in self.servers)

    def _start(self) -> None:
        on_free_ports(self._launch)

    def _launch(self) -> None:
        addresses = [f"{HOST}:{free_port()}" for _ in self.servers]
        monitors = [free_port() for _ in self.servers]
        password = secrets.token_hex(16)
        routes = json.dumps([f"nats://{_USER}:{password}@{address}" for address in addresses])
        for index, server in enumerate(self.servers):
            server._name = f"nats-{index + 1}"
            server._workspace = self._workspace
            server._password = password  # a client also tries the servers that it is told of
            server._config = (
                f'cluster {{ name: sandbox, listen: "{addresses[index]}", routes: {routes}\n'
                f"{server._authorization} }}\n"
                f"{self._config}\n"
                f'http: "{HOST}:{monitors[index]}"'
            )
        started = []
        try:
            for server in self.servers:
                server._start()
                started.append(server)
            for server in self.servers:
                server._process.wait_until(partial(_has_joined, server._name, monitors))
        except Exception:
            for server in started:
                server.kill()
            raise


def _has_joined(name: str, monitors: list[int]) -> bool:
    """By the leader's account. A follower's log won't do: it may never mention a leader."""
    for port in monitors:
        connection = http.client.HTTPConnection(HOST, port, timeout=5)
        with closing(connection), suppress(OSError, http.client.HTTPException, KeyError):
            connection.request("GET", "/jsz")
            with connection.getresponse() as response:
                meta = json.load(response)["meta_cluster"]
            followers = [each["name"] for each in meta["replicas"] if each["current"]]
            if name in (meta["leader"], *followers):
                return True
    return False
