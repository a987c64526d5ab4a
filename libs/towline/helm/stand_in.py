"""What helm is shown in place of an API server, since the renderer has no credentials.

It serves discovery, for `.Capabilities`, and reads, for `lookup`. It listens on loopback for one
run of helm, under a secret path that only helm's kubeconfig has.
"""

import contextlib
import secrets
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec

from towline.k8s.builtin import Apis
from towline.k8s.keys import ObjectKey, group_of

Json = dict[str, Any]
Find = Callable[[ObjectKey], list[Json]]
"""The objects of that key, in which an empty namespace or name stands for any."""

_NOT_FOUND = {"apiVersion": "v1", "kind": "Status", "reason": "NotFound", "code": 404}


class StandIn:
    def __init__(self, apis: Apis, find: Find) -> None:
        self.error: Exception | None = None
        """What `find` raised. helm's output is then worthless."""
        self._apis = apis
        self._find = find
        self._discovered = ""

    def answer(self, path: list[str]) -> Json | None:
        discovered, self._discovered = self._discovered, ""
        match path:
            case ["version"]:
                major, minor, *_ = self._apis.version.lstrip("v").split(".")
                return {"major": major, "minor": minor, "gitVersion": self._apis.version}
            case ["api"]:
                return {"kind": "APIVersions", "versions": ["v1"]}
            case ["apis"]:
                return {"kind": "APIGroupList", "groups": self._groups()}
            case ["api", version, *rest]:
                pass
            case ["apis", group, version, *rest]:
                version = f"{group}/{version}"
            case _:
                return None
        if not rest:
            return self._resources(version)
        # A lookup starts with discovery. Any other read is an install's check for conflicts.
        return self._read(version, rest) if discovered == version else None

    @contextlib.contextmanager
    def serving(self) -> Iterator[Json]:
        """Gives the kubeconfig."""
        secret, answer = secrets.token_hex(16), self.answer

        class Handler(BaseHTTPRequestHandler):
            timeout = 5

            def do_GET(self) -> None:
                given, *path = map(unquote, urlsplit(self.path).path[1:].split("/"))
                is_helm = secrets.compare_digest(given.encode(), secret.encode())
                found = answer(path) if is_helm else None
                with contextlib.suppress(OSError):
                    self.send_response(200 if found else 404)
                    self.send_header("Content-Type", "application/json")
                    self.end_headers()
                    self.wfile.write(msgspec.json.encode(found or _NOT_FOUND))

            def log_message(self, format: str, *args: object) -> None:
                pass

        with _Server(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            cluster = {"server": f"http://127.0.0.1:{server.server_port}/{secret}"}
            try:
                yield {
                    "current-context": "towline",
                    "contexts": [{"name": "towline", "context": {"cluster": "towline"}}],
                    "clusters": [{"name": "towline", "cluster": cluster}],
                }
            finally:
                server.shutdown()

    def _groups(self) -> list[Json]:
        groups: dict[str, list[Json]] = {}
        for each in self._apis.kinds:
            if group := group_of(each):
                version = {"groupVersion": each, "version": each.partition("/")[2]}
                groups.setdefault(group, []).append(version)
        return [{"name": n, "versions": v, "preferredVersion": v[0]} for n, v in groups.items()]

    def _resources(self, version: str) -> Json | None:
        if (kinds := self._apis.kinds.get(version)) is None:
            return None
        self._discovered = version
        resources = [
            {"name": _resource(kind), "kind": kind, "namespaced": namespaced, "verbs": ["get"]}
            for kind, namespaced in kinds.items()
        ]
        return {"kind": "APIResourceList", "groupVersion": version, "resources": resources}

    def _read(self, version: str, path: list[str]) -> Json | None:
        namespace, (resource, *name) = (
            (path[1], path[2:]) if path[0] == "namespaces" else ("", path)
        )
        kind = next((k for k in self._apis.kinds[version] if _resource(k) == resource), None)
        if kind is None:
            return None
        try:
            found = self._find(ObjectKey(group_of(version), kind, namespace, "".join(name)))
        except Exception as error:
            self.error = error
            return None
        if name:
            return found[0] if found else None
        return {"apiVersion": version, "kind": f"{kind}List", "metadata": {}, "items": found}


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    """helm asks about every API version at once."""

    def server_bind(self) -> None:
        """HTTPServer's own would ask DNS for the host's name."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]


def _resource(kind: str) -> str:
    """No template sees it, so it need not be the real plural."""
    return f"{kind.lower()}-objects"
