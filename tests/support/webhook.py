"""A validating webhook on loopback that refuses every update of one kind in one namespace."""

import base64
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.cluster import Refused, split
from tests.support.waiting import eventually
from towline.sandbox.certificates import Certificates

_API = "admissionregistration.k8s.io/v1"
_CONFIGURATION = f"{_API}/ValidatingWebhookConfiguration"


class Webhook:
    """Entering waits until an update of the object `name` is refused."""

    def __init__(self, kube, directory, kind, name, code, message):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = {"code": code, "message": message}
                review["response"] = {"uid": review.pop("request")["uid"], "status": status}
                body = json.dumps(review).encode()
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._kube, self._kind, self._name, self._code = kube, kind, name, code
        self._certificates = Certificates.create(directory)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._certificates.server_cert, self._certificates.server_key)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        group = split(self._kind)[0].rpartition("/")[0]
        rule = {"apiGroups": [group], "apiVersions": ["*"], "resources": ["*"]}
        here = {"kubernetes.io/metadata.name": self._kube.namespace}
        webhook = {
            "name": "immutable.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "namespaceSelector": {"matchLabels": here},
            "rules": [rule | {"operations": ["UPDATE"], "scope": "Namespaced"}],
            "clientConfig": {
                "url": f"https://127.0.0.1:{self._server.server_port}",
                "caBundle": base64.b64encode(self._certificates.ca.read_bytes()).decode(),
            },
        }
        self._kube.create(_CONFIGURATION, self._kube.namespace, webhooks=[webhook])
        eventually(self._refuses)
        return self

    def __exit__(self, *_):
        self._kube.delete(_CONFIGURATION, self._kube.namespace)
        self._server.shutdown()
        self._server.server_close()

    def _refuses(self):
        path = f"{self._kube.path(self._kind, self._name)}?dryRun=All"
        try:
            self._kube.request("PATCH", path, {"spec": {}}, "application/merge-patch+json")
        except Refused as refusal:
            return refusal.status == self._code
        return False
