"""Stands in for each database's admin API, which the sandbox can't run.

python admin_service.py &
ADMIN_URL='http://127.0.0.1:8098/{namespace}/{name}' towline dev clustered.py --apply sample.yaml
curl -X PUT 127.0.0.1:8098/default/orders/health/red
"""

import http.server
import json


class AdminService(http.server.ThreadingHTTPServer):
    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.colors: dict[tuple[str, str], str] = {}
        self.snapshots: dict[tuple[str, str], list[str]] = {}


class Handler(http.server.BaseHTTPRequestHandler):
    server: AdminService

    def answer(self) -> None:
        match self.command, self.path.split("/")[1:]:
            case "GET", [namespace, name, "health"]:
                said = self.server.colors.get((namespace, name), "green")
            case "PUT", [namespace, name, "health", color]:
                said = self.server.colors[namespace, name] = color
            case "POST", [namespace, name, "snapshots", version]:
                taken = self.server.snapshots.setdefault((namespace, name), [])
                taken.append(version)
                said = f"{name}-{len(taken)}"
            case _:
                self.send_error(404)
                return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(said).encode())

    do_GET = do_PUT = do_POST = answer

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    AdminService(8098).serve_forever()
