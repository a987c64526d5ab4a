"""A stand-in for the outside service, on loopback: `python backup_service.py PORT`."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class BackupService(ThreadingHTTPServer):
    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.accounts: dict[str, str] = {}
        """Each account's plan."""
        self.down = False


class _Handler(BaseHTTPRequestHandler):
    server: BackupService

    def do_PUT(self) -> None:
        plan = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["plan"]
        if self.server.down or plan not in ("hourly", "daily"):
            self._answer(503 if self.server.down else 422)
            return
        new = self._owner not in self.server.accounts
        self.server.accounts[self._owner] = plan
        self._answer(201 if new else 200)

    def do_DELETE(self) -> None:
        if self.server.down:
            self._answer(503)
        else:
            self._answer(200 if self.server.accounts.pop(self._owner, None) else 404)

    @property
    def _owner(self) -> str:
        return self.path.removeprefix("/accounts/")

    def _answer(self, status: int) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"id": f"acct-{self._owner[:8]}"}).encode())


if __name__ == "__main__":
    BackupService(int(sys.argv[1])).serve_forever()
