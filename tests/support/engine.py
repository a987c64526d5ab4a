"""As much of Docker's API as the sandbox uses, on loopback. It is no engine: nothing is pulled.

Starting a container starts the real server as a program instead, from the container's own files and
at its published port. So this tests Towline's side of testcontainers, and nothing in any image.
"""

import contextlib
import http.server
import io
import json
import re
import struct
import tarfile
import threading

from towline.sandbox import ControlPlane, NatsServer


class Engine(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.containers = []
        self.removed = set()
        self.refuse_to_start = False
        engine = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
                path = re.sub(r"^/v[\d.]+|\?.*", "", self.path)
                status, reply = engine._handle(self.command, path.split("/")[1:], body)
                self.send_response(status)
                self.end_headers()
                if isinstance(reply, bytes):  # a stream, which the client reads from the socket
                    self.wfile.flush()
                    threading.Event().wait(0.1)
                self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

            do_GET = do_POST = do_PUT = do_DELETE = answer

            def log_message(self, *_):
                pass

        server = self.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.callback(server.shutdown)
        self.url = f"tcp://127.0.0.1:{server.server_port}"

    def _handle(self, method, path, body):
        match method, path:
            case "POST", ["containers", "create"]:
                self.containers.append(json.loads(body) | {"Files": {}})
                return 201, {"Id": str(len(self.containers) - 1)}
            case "PUT", ["containers", number, "archive"]:
                with tarfile.open(fileobj=io.BytesIO(body)) as archive:
                    files = {each.name: archive.extractfile(each).read() for each in archive}
                self.containers[int(number)]["Files"] |= files
            case "POST", ["containers", number, "start"]:
                if self.refuse_to_start:
                    return 500, {"message": "no space left"}
                self._start(self.containers[int(number)])
            case "GET", ["containers", number, "json"]:
                return 200, {"Id": number, "State": {"Status": "running"}}
            case "POST", ["exec", _, "start"]:
                return 200, struct.pack(">BxxxL", 1, len(self._authority)) + self._authority
            case "DELETE", ["containers", number]:
                self.removed.add(int(number))
        return 200, {"ApiVersion": "1.44", "Id": "any", "ExitCode": 0}

    def _start(self, container):
        bindings = container["HostConfig"]["PortBindings"]
        ports = {inner: int(outer[0]["HostPort"]) for inner, outer in bindings.items()}
        files = {name: text.decode() for name, text in container["Files"].items()}
        if container["Image"].startswith("nats:"):
            config = files[container["Cmd"][1].removeprefix("--config=")]
            monitor = f'http: "127.0.0.1:{ports["8222/tcp"]}"'
            config = config.replace("http_port: 8222", monitor).replace("jetstream {}", "")

            class Server(NatsServer):
                def _start(self):
                    self.port = ports["4222/tcp"]
                    self._launch()

            self.enter_context(Server(config=config))
            return
        (tokens,) = re.findall(r"token-auth-file=(\S+)", " ".join(container["Cmd"]))

        class Cluster(ControlPlane):
            def _start_api_server(self):
                self.port = ports["6443/tcp"]
                super()._start_api_server()

        cluster = Cluster()
        cluster._tokens = {row.split(",")[1]: row.split(",")[0] for row in files[tokens].split()}
        self._authority = self.enter_context(cluster).ca_file.read_bytes()
