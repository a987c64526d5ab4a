"""Keeps the certificate and the users of the NATS server beside which it runs.

The truth is in Secrets: one with the server's key, and for each user one with its password and the
certificates to trust. This makes what is missing, renews the certificate, writes the server's
files and has it reload them, which drops no connection. Every write carries the resourceVersion
that it was decided on, so each server of a cluster runs one of these.
"""

import asyncio
import contextlib
import json
import logging
import os
import secrets
import signal
import time
from collections import defaultdict
from pathlib import Path

from towline.bus import users
from towline.generate.install import OPERATOR
from towline.kube.cluster import Cluster
from towline.kube.errors import ApiError, tolerating
from towline.protocol import logins
from towline.telemetry import metrics
from towline.telemetry.logs import ThrottledLog
from towline.webhooks import certificates
from towline.webhooks.certificates import Files
from towline_services.issuer.storage import read_secret, write_files, write_secret

SERVER_SECRET = "towline-nats-tls"
HOST = "towline-nats"

_LIFETIME = 90 * 86400
_SETTLE_SECONDS = 86400
"""How long the kubelets get to hand a new certificate to every client, before it is served."""
_POLL_SECONDS = 10
_RETRY_SECONDS = 2
_REVISIONS_KEPT = 8
"""A renderer of an earlier revision may still be finishing its work."""

_log = logging.getLogger("towline.issuer")


class BusIssuer:
    """`folder` is shared with the server, which puts its process id there, in nats.pid."""

    def __init__(self, cluster: Cluster, namespace: str, folder: Path) -> None:
        self._client, _, self._registry = cluster
        self._namespace = namespace
        self._folder = folder
        self._passwords: dict[str, str] = {}
        self._revisions: dict[str, list[str]] = {}
        self._loaded: tuple[int, Files] | None = None
        self._error_log = ThrottledLog(_log)
        self.problem = "it has not written the server's files yet"

    async def run(self) -> None:
        changed = asyncio.Event()
        await self._registry.synced.wait()
        self._registry.on_change(changed.set)
        while True:
            changed.clear()
            pause = _RETRY_SECONDS
            try:
                with tolerating(409):  # another server's issuer was first
                    if refused := await self._sync():
                        self._error_log.set(
                            f"no right to keep the Secret {refused[0]}, so that renderer cannot "
                            "log in; apply its operator's `towline manifests`"
                        )
                    else:
                        self._error_log.clear("the logins to NATS are current")
                        pause = _POLL_SECONDS
                    self.problem = ""
            except (ApiError, OSError) as error:
                self._error_log.set(f"cannot keep the logins to NATS current: {error}")
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await changed.wait()
            await asyncio.sleep(0.2)  # a Controller's status can change many times a second

    async def _sync(self) -> list[str]:
        """Returns the Secrets that it may not keep. Those hold up no other user."""
        server = await self._server_files()
        everyone, refused = {**users.SERVICES, **self._renderers()}, []
        for user in everyone:
            try:
                self._passwords[user] = await self._login(user, server["ca.crt"])
            except ApiError as error:
                if error.status != 403 or user in users.SERVICES:
                    raise
                refused.append(logins.secret(user))
        tls = {"cert_file": self._folder / "tls.crt", "key_file": self._folder / "tls.key"}
        config = {
            "tls": tls | {"timeout": 10},
            "authorization": users.authorization(everyone, self._passwords),
        }
        files = {name: server[name] for name in ("ca.crt", "tls.crt", "tls.key")}
        files["access.conf"] = json.dumps(config, indent=2, default=str).encode()
        write_files(self._folder, files)
        self._reload(files)
        metrics.CERTIFICATE_EXPIRY.labels(HOST).set(certificates.expiry(server))
        return refused

    def _renderers(self) -> dict[str, users.Permissions]:
        allowed: dict[str, list[tuple[str, str]]] = defaultdict(list)
        earlier, self._revisions = self._revisions, {}
        for name, each in self._registry.all.items():
            current = [each.spec.revision, *([each.release.revision] if each.release else [])]
            known = list(dict.fromkeys([*current, *earlier.get(name, ())]))
            self._revisions[name] = known[:_REVISIONS_KEPT]
            allowed[logins.renderer_of(each)] += [(name, one) for one in self._revisions[name]]
        return {user: users.renderer(user, self._namespace, own) for user, own in allowed.items()}

    async def _server_files(self) -> Files:
        files, version = await read_secret(self._client, self._namespace, SERVER_SECRET)
        now = time.time()
        wanted = certificates.advance(
            files,
            HOST,
            now,
            _LIFETIME,
            trusted_for=now - certificates.changed(files),
            settle=_SETTLE_SECONDS,
            # A Service's longer name, the servers of a cluster, and `kubectl port-forward`.
            aliases=[f"{HOST}.{self._namespace}.svc", f"*.{HOST}-peers", "127.0.0.1"],
        )
        if wanted != files:
            await write_secret(self._client, self._namespace, SERVER_SECRET, wanted, version, {})
            if wanted["tls.crt"] != files.get("tls.crt"):
                _log.info("issued a certificate for %s", HOST)
        return wanted

    async def _login(self, user: str, trusted: bytes) -> str:
        """Keeps that user's Secret, and returns its password."""
        name = logins.secret(user)
        files, version = await read_secret(self._client, self._namespace, name)
        password = files.get("password", b"").strip() or secrets.token_hex(24).encode()
        wanted = {"password": password, "ca.crt": trusted}
        if not wanted.items() <= files.items():
            operator = user.removeprefix(logins.RENDERER_PREFIX)
            labels = {} if user in users.SERVICES else {OPERATOR: operator}
            await write_secret(self._client, self._namespace, name, wanted, version, labels)
        return password.decode(errors="replace")

    def _reload(self, files: Files) -> None:
        """A server that has just started is told too: it may have read the earlier files."""
        with contextlib.suppress(FileNotFoundError, ValueError, ProcessLookupError):
            pid = int((self._folder / "nats.pid").read_text())
            if pid > 0 and self._loaded != (pid, files):
                os.kill(pid, signal.SIGHUP)
                self._loaded = (pid, files)
